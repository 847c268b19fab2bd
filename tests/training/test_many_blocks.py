"""The path of data past memory, taken here by making a block small."""

import numpy as np
import pandas as pd
import pytest
from projects import patients
from scipy.special import expit, logit
from sklearn.metrics import roc_auc_score

import mlpipe
from mlpipe.data.dataset import COUNT, LABEL
from mlpipe.estimators.catalogue import ALGORITHMS
from mlpipe.tasks.classification import BinaryClassification
from mlpipe.training import loading, plan, screening
from mlpipe.training.sampling import plan_rates

LEARN_ONLINE = {"logistic_regression", "naive_bayes", "svm", "knn", "neural_network", "random_forest"}
NAMES = [*sorted(LEARN_ONLINE), "gradient_boosting", "decision_tree"]


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(loading, "_MOST_CELLS_AT_ONCE", 25_000)


def lines(result):
    return {line["algorithm"]: line for line in result["candidates"]}


def aucs(result):
    return np.array([lines(result)[name]["metrics"]["roc_auc"] for name in NAMES])


def test_blocks_learn_from_every_row_and_updates_are_as_good_as_fresh_fits(folder, small_blocks):
    frame = patients(30_000, strength=1.5).sort_values("ill")
    first = folder.contract(algorithms=NAMES).add("a", frame[:15_000]).add("b", frame[15_000:]).run()
    sides = first["split"]["rows"]
    assert {line["rows_used"] for line in first["candidates"]} == {sides["training"]}
    assert first["audit"]["overall"]["n"] == sides["test"] > first["test"]["rows"]
    assert aucs(first).min() > 0.83

    updated = folder.add("c", patients(3000, 1, strength=1.5)).run()
    assert {name for name, line in lines(updated).items() if line["updated"]} == LEARN_ONLINE
    assert {line["rows_used"] for line in updated["candidates"]} == {updated["split"]["rows"]["training"]}
    fresh = folder.run(force=True)
    assert not any(line["updated"] for line in fresh["candidates"])
    assert (aucs(fresh) - aucs(updated)).max() < 0.005

    (folder.data / "c.parquet").unlink()
    assert not any(line["updated"] for line in folder.add("d", patients(4000, 2)).run()["candidates"])


def test_a_heavy_file_counts_by_its_weight_in_blocks_and_in_a_later_run(folder, small_blocks):
    names = ["logistic_regression", "naive_bayes"]
    folder.contract(algorithms=names, weight="weight", fairness=None).add(
        "a", patients(24_000).assign(weight=1.0)
    ).run()
    heavy = patients(6000, 1).assign(weight=100.0)
    folder.add("b", heavy.assign(noise=heavy.noise + 1.0 * (heavy.ill == "yes"))).run()
    pair = patients(1, 2).iloc[[0, 0]].assign(marker=1.25, noise=[-0.5, 1.5])
    for name in names:
        low, high = logit(mlpipe.predict(folder.path, pair, model=name).probability)
        assert high - low == pytest.approx(2, abs=0.4), "the heavy rows have a slope of 1, and the others none"


def test_an_update_by_time_takes_in_the_rows_that_the_cut_off_passed(folder, small_blocks):
    frame = patients(22_000).assign(day=pd.date_range("2020-01-01", periods=22_000, freq="h"))
    folder.contract(time="day", algorithms=["naive_bayes"]).add("a", frame[:20_000]).run()
    result = folder.add("b", frame[20_000:]).run()
    [line] = result["candidates"]
    assert line["updated"] and line["rows_used"] == result["split"]["rows"]["training"] == 14_300


def test_a_sample_is_stated_and_stands_for_the_whole(folder, small_blocks, monkeypatch):
    monkeypatch.setattr(ALGORITHMS["decision_tree"], "block_rows", 3000)
    result = folder.contract(algorithms=["decision_tree"]).add("a", patients(30_000)).run()
    assert result["candidates"][0]["rows_used"] == pytest.approx(3000, rel=0.1)
    assert mlpipe.predict(folder.path, patients(5000, 1)).probability.mean() == pytest.approx(0.35, abs=0.02)


def test_a_sample_keeps_rare_classes_and_small_groups(folder):
    counts = pd.DataFrame(
        {"sex": ["male", "male", "other", None], LABEL: ["no", "yes", "no", "no"], COUNT: [10**7, 900, 300, 50]}
    )
    task = BinaryClassification(folder.project.contract, {"no": 0, "yes": 1}, ["no", "yes"])
    rates = plan_rates(task, counts, 100_000).of(np.array([0, 1, 0, 0]), counts[["sex"]].astype("category"))
    assert rates[1:].tolist() == [1, 1, 1] and rates @ counts[COUNT] == pytest.approx(100_000, rel=0.01)


def test_a_linear_model_of_many_blocks_is_that_of_one_block(folder, monkeypatch):
    folder.contract(parameters={"logistic_regression": {"tol": 1e-10}}, fairness=None).add("a", patients(30_000))
    monkeypatch.setattr(plan, "_ROWS_TO_AUDIT_ALL", dict.fromkeys(plan._ROWS_TO_AUDIT_ALL, 0))
    monkeypatch.setattr(plan, "_MOST_ROWS_TO_REFIT", 0)

    def slopes():
        [line] = folder.run(force=True)["candidates"]
        return {term["term"]: term["coefficient"] for term in line["explanation"]["terms"] if "=" not in term["term"]}

    whole = slopes()
    monkeypatch.setattr(ALGORITHMS["logistic_regression"], "block_rows", 2000)
    assert len(whole) > 1 and slopes() == pytest.approx(whole, abs=1e-4)


def routes(rows, seed):
    """Only the pair of two categories tells, and a small sample has too few rows of each pair."""
    random, effects = np.random.default_rng(seed), np.random.default_rng(9).normal(size=(40, 40))
    start, end = random.integers(40, size=(2, rows))
    is_late = random.random(rows) < expit(1.5 * effects[start, end])
    columns = {"start": np.char.add("s", start.astype(str)), "end": np.char.add("e", end.astype(str))}
    return pd.DataFrame(columns | {"noise": random.normal(size=rows), "ill": np.where(is_late, "yes", "no")})


ROUTES = {"start": {"type": "category"}, "end": {"type": "category"}, "noise": {"type": "number"}}


def test_boosting_has_effects_from_every_row_and_adds_a_new_file_to_them(folder, small_blocks, monkeypatch):
    monkeypatch.setattr(ALGORITHMS["gradient_boosting"], "block_rows", 4000)
    folder.contract(algorithms=["gradient_boosting"], fairness=None, columns=ROUTES)
    unseen = routes(5000, 3)

    def auc():
        return roc_auc_score(unseen.ill, mlpipe.predict(folder.path, unseen, model="gradient_boosting").probability)

    result = folder.add("a", routes(50_000, 0)).run()
    assert result["candidates"][0]["rows_used"] == result["split"]["rows"]["training"]
    assert auc() > 0.77, "the sample alone gives under 0.7, and the truth 0.81"
    result = folder.add("b", routes(10_000, 1)).run()
    [line], updated = result["candidates"], auc()
    assert line["updated"] and line["rows_used"] == result["split"]["rows"]["training"]
    folder.run(force=True)
    assert updated > auc() - 0.005


def test_on_many_rows_only_the_algorithms_that_might_lead_get_them_all(folder, monkeypatch):
    monkeypatch.setattr(screening, "_ROWS_TO_SCREEN", 10_000)
    monkeypatch.setattr(screening, "_ROWS_A_TRIAL", 4000)
    random = np.random.default_rng(0)
    x, z = random.normal(size=(2, 30_000))
    frame = pd.DataFrame({"x": x, "z": z, "ill": np.where(random.logistic(size=30_000) < 3 * x * z, "yes", "no")})
    columns = {"x": {"type": "number"}, "z": {"type": "number"}}
    result = folder.contract(algorithms=None, fairness=None, columns=columns).add("a", frame).run()
    used, training = (
        {name: line["rows_used"] for name, line in lines(result).items()},
        result["split"]["rows"]["training"],
    )
    assert used["logistic_regression"] == used["naive_bayes"] == 4000
    assert used["neural_network"] >= training and result["outcome"] == "promoted"
