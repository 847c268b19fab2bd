"""The loop that scores trees, and the combinations of columns that boosting sees."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
from direct_fits import fit, learn_encoding
from scipy.special import expit
from sklearn.metrics import r2_score, roc_auc_score

from mlpipe.estimators import combination_search, lightgbm_trees, tree_kernel
from mlpipe.estimators.base import MONOTONE, Batch
from mlpipe.estimators.combination_search import find_combinations


@pytest.mark.parametrize("is_compiled", [True, False])
@pytest.mark.parametrize(
    "params",
    [
        {"objective": "binary"},
        {"objective": "multiclass", "num_class": 3},
        {"objective": "regression", "min_data_in_leaf": 5000},
    ],
)
def test_trees_score_exactly_as_in_lightgbm(params, is_compiled, monkeypatch):
    random = np.random.default_rng(0)
    x = random.normal(size=(2000, 4)).astype(np.float32)
    y = (x[:, 0] > 0) + (x[:, 1] > 1) * (params["objective"] != "binary") * 1.0
    x[random.random(2000) < y / 4, 2] = np.nan
    text = lightgbm_trees.grow(x, y, None, params, 8)
    fresh = np.where(random.random((300, 4)) < 0.2, random.choice([np.nan, 0, 1e6, -1e6], (300, 4)), x[:300])
    kernel = tree_kernel.load_kernel() if is_compiled else tree_kernel._add_leaves
    monkeypatch.setattr(tree_kernel, "_loop_for", lambda steps: kernel)
    expected = lightgbm_trees.booster(text).predict(fresh, raw_score=True)
    assert (lightgbm_trees.margins(text, fresh) == expected.reshape(300, -1)).all()


@pytest.mark.parametrize("leaves", [20, 100, 400])
def test_small_and_large_trees_score_exactly_in_a_batch_of_any_size(leaves):
    random = np.random.default_rng(0)
    x = np.where(random.random((1500, 3)) < 0.1, np.nan, random.normal(size=(1500, 3))).astype(np.float32)
    text = lightgbm_trees.grow(x, random.normal(size=1500), None, {"num_leaves": leaves, "min_data_in_leaf": 1}, 3)
    expected = lightgbm_trees.booster(text).predict(x)
    for rows in (1500, 257, 30, 0):
        assert (lightgbm_trees.margins(text, x[:rows])[:, 0] == expected[:rows]).all()


def routes(rows, strength):
    """The outcome depends on the pair of two categories, and on neither alone."""
    random = np.random.default_rng(0)
    start, end, x = *random.integers(25, size=(2, rows)), random.normal(size=rows)
    y = (random.random(rows) < expit(x / 2 + strength * random.normal(size=(25, 25))[start, end])).astype(int)
    columns = {name: pa.array(values.astype(str)).dictionary_encode() for name, values in [("a", start), ("b", end)]}
    table, learned = pa.table(columns | {"x": x}), rows * 3 // 4
    encoder, batch = learn_encoding(table[:learned], {"a": "category", "b": "category", "x": "number"}, y[:learned], 2)
    return batch, Batch(encoder.encode(table[learned:]), y[learned:], np.ones(rows - learned))


def test_boosting_learns_the_effects_of_pairs_of_categories():
    rows, fresh = routes(16_000, 1.5)
    model = fit("gradient_boosting", 2, rows, params={"num_iterations": 60}).model_
    assert [[rows.x.sources[place].column for place in each.columns] for each in model.combinations] == [["a", "b"]]
    assert roc_auc_score(fresh.y, model.margins(fresh.x)) > 0.77


def test_no_combination_is_found_where_there_is_none_or_it_would_break_a_monotone_column():
    assert find_combinations(routes(16_000, 0)[0], 2).terms == []
    rows = routes(8000, 1.5)[0]
    assert find_combinations(rows, 2, barred=["a"]).terms == []
    assert fit("gradient_boosting", 2, rows, params={"num_iterations": 5, MONOTONE: {"x": 1}}).model_.combinations


def test_a_row_s_own_outcome_is_not_in_its_effects():
    rows = routes(8000, 1.5)[0]
    plan, flipped = find_combinations(rows, 2), rows.y.copy()
    flipped[rows.x.folds == 0] ^= 1
    before, after = (plan.learn(plan.sum_rows(each), each)[1] for each in (rows, replace(rows, y=flipped)))
    in_fold = rows.x.folds == 0
    assert before[in_fold] == pytest.approx(after[in_fold], abs=1e-4)
    assert np.abs(before - after)[~in_fold].mean() > 0.1


def test_pairs_of_categories_with_more_cells_than_rows_are_hashed_and_learned():
    random = np.random.default_rng(0)
    pairs = random.integers(600, size=(2, 3000))
    (start, end), effect = pairs[:, (which := random.integers(3000, size=40_000))], random.normal(size=3000)[which]
    y = (random.random(40_000) < expit(2 * effect)).astype(int)
    table = pa.table(
        {name: pa.array(codes.astype(str)).dictionary_encode() for name, codes in [("a", start), ("b", end)]}
    )
    encoder, rows = learn_encoding(table[:30_000], {"a": "category", "b": "category"}, y[:30_000], 2)
    model = fit("gradient_boosting", 2, rows, params={"num_iterations": 30}).model_
    assert model.combinations[-1].columns == [0, 1] and model.combinations[-1].buckets < 600 * 600 / 2
    best = roc_auc_score(y[30_000:], effect[30_000:])
    assert roc_auc_score(y[30_000:], model.margins(encoder.encode(table[30_000:]))) > best - 0.06


@pytest.mark.parametrize("shops_a_town", [1, 3])
def test_a_category_that_follows_from_another_leaks_nothing_and_costs_nothing(shops_a_town):
    random = np.random.default_rng(0)
    shop, x = random.integers(1500, size=30_000), random.normal(size=30_000)
    y = x + random.normal(size=1500)[shop] + 2 * random.normal(size=30_000)
    codes = {"shop": shop, "town": shop // shops_a_town}
    table = pa.table({name: pa.array(each.astype(str)).dictionary_encode() for name, each in codes.items()} | {"x": x})

    def score(*names):
        encoder, rows = learn_encoding(
            table[:20_000], {"x": "number"} | dict.fromkeys(names, "category"), y[:20_000], 0
        )
        model = fit("gradient_boosting", 0, rows, params={"num_iterations": 80}).model_
        return r2_score(y[20_000:], model.margins(encoder.encode(table[20_000:])))

    assert score("shop", "town") > score("shop") - 0.01 > 0.25


def test_a_sample_with_a_rare_class_s_surplus_at_its_end_shows_no_false_combination(monkeypatch):
    monkeypatch.setattr(combination_search, "_ROWS_TO_SEARCH", 4000)
    rows = routes(40_000, 0)[0]
    rows = replace(rows, y=(np.arange(len(rows)) % 50 == 0) | (np.arange(len(rows)) > 0.8 * len(rows)))
    rows = replace(rows, y=rows.y.astype(int), weight=np.where(rows.y, 0.1, 1))
    assert find_combinations(rows, 2).terms == []
