"""No row leaves the private state, and a removed row leaves no copy."""

import dataclasses

import numpy as np
import pandas as pd
import pytest
from projects import patients

import mlpipe
from mlpipe.model.model import load_model

COLUMNS = {name: {"type": "number"} for name in ("marker", "noise", "third")}


def people(rows, seed=0):
    return patients(rows, seed).assign(third=np.random.default_rng(seed + 1).normal(size=rows))


def arrays_in(value):
    if isinstance(value, np.ndarray):
        yield value
    elif dataclasses.is_dataclass(value):
        yield from arrays_in([getattr(value, field.name) for field in dataclasses.fields(value)])
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from arrays_in(item)


def rows_found_in(saved, frame):
    """How many rows have all their numbers in one array of the model, as they are or as the model scales them."""
    model, raw = load_model(saved), frame[list(COLUMNS)].to_numpy()
    scaled = np.column_stack([(frame[own.column] - own.center) / own.scale for own in model.encoder.numbers])
    most = 0
    for array in arrays_in(model):
        as_bytes = array.tobytes() if array.dtype == np.uint8 else None
        views = (
            [array]
            if as_bytes is None
            else [np.frombuffer(as_bytes, "f4", (len(as_bytes) - i) // 4, i) for i in range(4)]
        )
        for view in (own for own in views if own.dtype.kind == "f" and own.size):
            for numbers in (raw, scaled):
                most = max(most, int(np.isin(numbers.astype("f4"), view.astype("f4")).all(axis=1).sum()))
    return most


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("copies", [1, 4])
def test_no_model_in_mlflow_holds_rows_by_default(folder, copies):
    frame = people(1000)
    result = folder.contract(algorithms=None, columns=COLUMNS).add("a", pd.concat([frame] * copies)).run()
    saved = list((folder.project.home / "artifacts").rglob("model.msgpack"))
    assert len(saved) == len(result["candidates"]) - 1
    assert [rows_found_in(file.read_bytes(), frame) for file in saved] == [0] * len(saved)
    assert rows_found_in((folder.project.local / "candidates" / "knn").read_bytes(), frame) > 500
    assert len(mlpipe.predict(folder.path, frame[:3], model="knn")) == 3


def test_knn_wins_only_if_the_contract_lists_it(folder):
    frame = people(2000).assign(
        ill=lambda own: np.where(np.sin(5 * own.marker) * np.sin(5 * own.noise) > 0, "yes", "no")
    )
    keys = {"columns": {name: COLUMNS[name] for name in ("marker", "noise")}, "fairness": None}
    keys["parameters"] = {
        "knn": {"n_neighbors": 5},
        "random_forest": {"max_depth": 2},
        "gradient_boosting": {"max_depth": 1},
    }
    result = folder.contract(algorithms=None, **keys).add("a", frame).run()
    assert result["candidates"][0]["algorithm"] == "knn" != result["chosen"]
    assert folder.contract(algorithms=["knn", "logistic_regression"], **keys).run()["champion"]["algorithm"] == "knn"
    assert mlpipe.status(folder.path)["versions_holding_rows"] == [2]


@pytest.mark.parametrize("rows_left", [999, 100])
def test_a_removed_person_leaves_no_copy_even_if_the_run_stops_to_ask(folder, rows_left):
    frame = people(1000)
    folder.contract(algorithms=None, columns=COLUMNS).add("a", frame).run()
    folder.add("a", frame[:rows_left]).run()
    gone = frame[rows_left:]
    for file in (own for own in folder.project.home.rglob("*") if own.is_file()):
        assert gone.marker.iloc[-1].tobytes() not in file.read_bytes(), file
    for file in (folder.project.local / "candidates").glob("*"):
        assert rows_found_in(file.read_bytes(), gone) == 0
