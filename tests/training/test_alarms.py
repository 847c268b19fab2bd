"""Ways in which a failing champion could go unnoticed."""

import logging

import numpy as np
import pandas as pd
import pytest
from projects import patients

import mlpipe
from mlpipe.progress import heard_by


def reversed_relation(rows, seed):
    frame = patients(rows, seed)
    return frame.assign(marker=frame.marker + np.where(frame.ill == "yes", -2.5, 2.5) * 1.0)


class Warnings(logging.Handler):
    def __init__(self):
        super().__init__(logging.WARNING)
        self.lines = []

    def emit(self, record):
        self.lines.append(record.getMessage())


@pytest.mark.parametrize("is_one_growing_file", [False, True])
def test_new_rows_with_the_relation_reversed_raise_an_alarm_and_promote_nothing(folder, is_one_growing_file):
    frame = patients(6000)
    folder.add("a", frame).run()
    for seed in (1, 2):
        frame = pd.concat([frame, new := reversed_relation(900, seed)])
        result = folder.add(*(("a", frame) if is_one_growing_file else (seed, new))).run()
        assert (result["outcome"], result["champion"]["version"]) == ("blocked", 1)
        assert "on the new rows it is not significantly better than guessing" in " ".join(result["warnings"])
        assert result["previous_champion"]["new_rows"] == 900 * seed
    assert "The champion is failing" in mlpipe.status(folder.path)["to_do"][-1]


@pytest.mark.parametrize(
    ("keys", "fault"),
    [
        ({"operating_point": {"min_sensitivity": 0.9}}, "misses the required minimum of 90%"),
        ({"floors": {"roc_auc": 0.93}}, "misses the contract's floor of 0.93"),
        ({}, "its AUC has gone from 0.9"),
    ],
)
def test_new_rows_are_checked_for_floors_and_for_a_clear_drop(folder, keys, fault):
    folder.contract(**keys).add("a", patients(10_000)).run()
    result = folder.add("b", patients(900, 1, strength=1.4)).run()
    assert any("on the new rows" in line and fault in line for line in result["warnings"])
    assert result["champion"]["version"] == 1


def test_a_champion_stays_failing_until_its_gap_is_within_the_limit(folder):
    def day(number, handicap):
        frame = patients(600, number, strength=2)
        harmed = (frame.sex == "female") & (frame.ill == "yes")
        return frame.assign(
            marker=frame.marker - handicap * harmed, day=pd.Timestamp("2024-01-01") + pd.Timedelta(days=number)
        )

    folder.contract(time="day", fairness={"groups": ["sex"], "repair": "none"}, retrain={"approval": True})
    folder.add("first", pd.concat(day(number, 0) for number in range(8))).run()
    mlpipe.promote(folder.path, 1)
    failing = [
        "clears the gate" in " ".join(folder.add(number, day(number, 0.6)).run()["warnings"]) for number in range(8, 18)
    ]
    assert any(failing[:7]) and all(failing[failing.index(True) :])
    mended = folder.add("mended", pd.concat(day(number, 0) for number in range(18, 50))).run()
    assert not mended["warnings"] and "failing" not in mlpipe.status(folder.path)["champion_tags"]


def test_a_champion_that_was_deleted_in_mlflow_is_noticed_and_replaced(folder):
    folder.add("a", patients(500)).run()
    folder.mlflow.delete_model_version("model", "1")
    found = mlpipe.status(folder.path)
    assert not found["up_to_date"] and "gone from MLflow" in found["to_do"][-1]
    assert folder.run()["outcome"] == "promoted" and len(mlpipe.predict(folder.path, patients(5))) == 5


@pytest.mark.parametrize("force", [False, True])
def test_a_damaged_champion_is_noticed_and_replaced(folder, force):
    folder.add("a", patients(500)).run()
    [file] = folder.project.home.rglob("model.msgpack")
    file.write_bytes(file.read_bytes()[:100])
    assert "damaged" in mlpipe.status(folder.path)["to_do"][-1]
    assert "its file is damaged" in folder.run(force=force)["reason"]
    assert len(mlpipe.predict(folder.path, patients(5))) == 5


def test_whatever_goes_wrong_is_a_warning_with_its_reason(folder):
    parameters = {"logistic_regression": {"max_iter": 1, "solver": "lbfgs"}, "svm": {"n_components": 4}}
    folder.contract(algorithms=["logistic_regression", "svm"], parameters=parameters, fairness=None).add(
        "a", patients(3000)
    ).run()
    (folder.data / "bad.parquet").write_text("no Parquet file")
    folder.add("short", patients(50, 3).drop(columns="marker")).add("b", reversed_relation(900, 1))
    with heard_by(heard := Warnings()):
        folder.run()
    for part in ("bad.parquet is rejected", "short.parquet is rejected: it has no column", "version 1, is failing"):
        assert any(part in line for line in heard.lines), part
    assert "Fitting logistic_regression gave a ConvergenceWarning: lbfgs failed to converge after" in heard.lines


def test_an_ordinary_run_warns_of_nothing(folder):
    with heard_by(heard := Warnings()):
        folder.contract(algorithms=None).add("a", patients(14_000)).run()
    assert heard.lines == []


def test_a_few_bad_rows_at_the_end_of_one_growing_file_are_not_drowned_by_earlier_good_ones(folder):
    frames = [patients(5000), patients(4000, 1), reversed_relation(180, 2)]
    results = [folder.add("a", pd.concat(frames[:count])).run() for count in (1, 2, 3)]
    assert [bool(result["warnings"]) for result in results] == [False, False, True]


def test_a_file_of_one_row_raises_no_alarm(folder):
    frame = patients(1501).assign(cost=lambda rows: 2 * rows.marker + rows.noise)
    keys = {"task": "regression", "target": "cost", "positive": None, "algorithms": ["linear_regression"]}
    folder.contract(**keys, columns={"marker": {"type": "number"}}).add("a", frame[:1500]).run()
    result = folder.add("b", frame[1500:].assign(cost=lambda rows: 2 * rows.marker + 2.5)).run()
    assert (result["outcome"], result["warnings"]) == ("kept", [])
