"""A contract and its data folder, for tests that run the real pipeline on the shared servers."""

import json

import numpy as np
import pandas as pd
import pytest

import mlpipe
from mlpipe.data.project import load_project
from mlpipe.tracking.store import open_store

CONTRACT = {
    "name": "model",
    "data": "incoming/",
    "target": "ill",
    "positive": "yes",
    "algorithms": ["logistic_regression"],
    "columns": {
        "marker": {"type": "number", "minimum": -20, "maximum": 20, "required": True},
        "noise": {"type": "number"},
        "site": {"type": "category"},
    },
    "fairness": {"groups": ["sex"]},
}


def patients(rows, seed=0, strength=2.5):
    """`marker` tells who is ill, equally well for both sexes."""
    random = np.random.default_rng(seed)
    ill = random.random(rows) < 0.35
    return pd.DataFrame(
        {
            "patient": [f"p{seed}-{number}" for number in range(rows)],
            "marker": random.normal(size=rows) + strength * ill,
            "noise": random.normal(size=rows),
            "site": random.choice(["north", "south", "east"], rows),
            "sex": random.choice(["female", "male"], rows),
            "ill": np.where(ill, "yes", "no"),
        }
    )


def useless_for_women(rows, seed=0):
    frame = patients(rows, seed, strength=4)
    return frame.assign(marker=frame.marker.where(frame.sex == "male", frame.noise[::-1].to_numpy()))


class Folder:
    def __init__(self, root):
        self.root, self.path, self.data = root, root / "contract.yaml", root / "incoming"
        self.data.mkdir(parents=True, exist_ok=True)
        self.contract()

    def contract(self, **changes):
        """The usual contract with these keys replaced; None removes one."""
        keys = {key: value for key, value in (CONTRACT | changes).items() if value is not None}
        self.path.write_text(json.dumps(keys, indent=1, ensure_ascii=False), "utf-8")
        return self

    def add(self, name, frame, **options):
        frame.to_parquet(self.data / f"{name}.parquet", index=False, **options)
        return self

    def run(self, **options):
        return mlpipe.run(self.path, quiet=True, **options)

    @property
    def project(self):
        return load_project(self.path)

    @property
    def mlflow(self):
        return open_store(self.project)


@pytest.fixture(scope="session")
def empty_store(tmp_path_factory):
    """Making a store takes seconds, so every test starts from a copy of one."""
    folder = Folder(tmp_path_factory.mktemp("store"))
    open_store(folder.project)
    return (folder.project.home / "mlflow.db").read_bytes()


@pytest.fixture
def folder(tmp_path, servers, empty_store):
    made = Folder(tmp_path / "project")
    made.project.home.mkdir()
    (made.project.home / "mlflow.db").write_bytes(empty_store)
    return made
