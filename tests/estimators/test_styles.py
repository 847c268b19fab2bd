"""The sets of defaults that the forest and boosting choose between, and the blend's weights."""

import numpy as np
import pyarrow as pa
import pytest
from direct_fits import fit, learn_encoding
from sklearn.ensemble import ExtraTreesClassifier

from mlpipe import stored
from mlpipe.estimators import extra_trees, random_forest
from mlpipe.estimators.base import STYLE, Batch
from mlpipe.estimators.blend import choose_weights
from mlpipe.training.block_fits import Fit, settled_params

RANDOM = np.random.default_rng


def sides(x, y, classes):
    table = pa.table({f"x{place}": pa.array(column, from_pandas=True) for place, column in enumerate(x.T)})
    encoder, rows = learn_encoding(table[1000:], dict.fromkeys(table.column_names, "number"), y[1000:], classes)
    return rows, Batch(encoder.encode(table[:1000]), y[:1000], np.ones(1000))


def families(classes):
    """Rows come in small families that share a class. Nothing else tells it."""
    family = RANDOM(0).integers(1000, size=4000)
    x = RANDOM(1).normal(size=(1000, 6))[family] + RANDOM(2).normal(0, 0.01, (4000, 6))
    x[family % 9 == 0, 0] = np.nan
    return sides(x, RANDOM(3).integers(max(classes, 2), size=1000)[family], classes)


def noisy():
    x = RANDOM(0).normal(size=(4000, 3))
    return sides(x, (RANDOM(1).logistic(size=4000) < x[:, 0]) * 1, 2)


@pytest.mark.parametrize("classes", [2, 3])
def test_forest_grows_fully_where_near_rows_are_alike(classes):
    rows, check = families(classes)
    forest = fit("random_forest", classes, rows, check)
    model, params = forest.model_, forest.params_
    margins = stored.loads(stored.dumps(model)).margins(check.x)
    assert params[STYLE] == "fully grown"
    assert np.mean((margins.argmax(axis=1) if classes > 2 else margins[:, 0] > 0) == check.y) > 0.93
    assert stored.dumps(fit("random_forest", classes, rows, params=params).model_) == stored.dumps(model)
    np.testing.assert_allclose(model.margins(check.x[:1]), margins[:1], atol=1e-9)


def test_forest_stays_limited_on_noise_for_a_number_and_when_told_how_to_grow():
    cases = [(noisy(), 2, {}), (families(0), 0, {}), (families(2), 2, {"max_depth": 3})]
    for (rows, check), classes, params in cases:
        model = fit("random_forest", classes, rows, params=params, check=check).model_
        assert isinstance(model, random_forest.Forest)


def test_stored_trees_vote_as_scikit_learns_do():
    rows, check = noisy()
    theirs = ExtraTreesClassifier(10, random_state=0).fit(rows.x.for_trees(), rows.y)
    ours = extra_trees.forest_of([tree.tree_ for tree in theirs.estimators_])
    expected = extra_trees.log_odds(theirs.predict_proba(check.x.for_trees())[:, 1:], 0.02)
    np.testing.assert_allclose(ours.margins(check.x), expected, atol=1e-5)


def test_last_boosting_fit_takes_more_and_smaller_steps_unless_the_contract_sets_any():
    rows, check = noisy()
    for asked, is_slowed in [({}, True), ({"learning_rate": 0.1}, False)]:
        trial = fit("gradient_boosting", 2, rows[:2400], params=asked, check=check).params_
        last = fit("gradient_boosting", 2, rows, params=trial).params_
        assert (last["num_iterations"] > trial["num_iterations"]) == is_slowed
        assert (last["learning_rate"] < trial["learning_rate"]) == is_slowed


def test_folds_settle_on_their_commonest_style():
    tried = [{STYLE: "deep", "rounds": 5}, {"rounds": 90}, {"rounds": 70}, {"rounds": 80}, {STYLE: "deep", "rounds": 7}]
    assert settled_params([Fit(None, params, 1, 0) for params in tried]) == {"rounds": 80}


@pytest.mark.parametrize("unit", [None, 1e-4, 1e6])
def test_blend_shares_weight_between_halves_of_the_truth_and_leaves_out_the_useless(unit):
    one, other, noise = RANDOM(0).normal(size=(3, 20_000, 1))
    signal, classes = (one + other)[:, 0], 0 if unit else 2
    y = (
        unit * (signal + RANDOM(1).normal(size=len(signal)))
        if unit
        else (RANDOM(1).logistic(size=len(signal)) < signal) * 1
    )
    rows, unit = (y, np.ones(len(y)), classes), unit or 1
    weights = choose_weights({"one": 2 * one * unit, "noise": 3 * noise * unit, "other": 2 * other * unit}, *rows)
    assert weights == pytest.approx({"one": 0.5, "other": 0.5}, abs=0.03)
    assert choose_weights({"right": (one + other) * unit, "noise": noise * unit}, *rows) == {}
