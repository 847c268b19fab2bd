"""The path of data past memory, taken here by making a block small."""

import numpy as np
import pandas as pd
import pytest
from projects import patients
from scipy.special import logit

import mlpipe
from mlpipe.data.dataset import COUNT, LABEL
from mlpipe.estimators.catalogue import ALGORITHMS
from mlpipe.tasks.classification import BinaryClassification
from mlpipe.training import loading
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
