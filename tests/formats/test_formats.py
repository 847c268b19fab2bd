"""What a release stored opens, whole, in this one."""

import json
import zipfile
from pathlib import Path

import pandas as pd
import pytest

import mlpipe

RELEASES = sorted(Path(__file__).parent.glob("*.zip"))


@pytest.fixture(params=RELEASES, ids=lambda file: file.stem)
def recorded(request, tmp_path):
    with zipfile.ZipFile(request.param) as archive:
        archive.extractall(tmp_path)
    return tmp_path


def test_this_release_is_recorded():
    assert mlpipe.__version__ in [file.stem for file in RELEASES]


def test_every_stored_model_keeps_its_answers(recorded):
    rows = pd.read_parquet(recorded / "incoming")[:5]
    for name, models in json.loads((recorded / "answers.json").read_text()).items():
        for model, answers in models.items():
            scored = mlpipe.predict(recorded / f"{name}.yaml", rows, model=model)[list(answers[0])]
            for found, expected in zip(json.loads(scored.to_json(orient="records")), answers, strict=True):
                for column, value in expected.items():
                    assert found[column] == pytest.approx(value, abs=1e-6), (name, model, column)


@pytest.mark.parametrize("name", ["repaired", "classes", "dated", "large"])
def test_stored_state_is_carried_on(recorded, servers, name):
    contract, state = recorded / f"{name}.yaml", recorded / ".mlpipe" / "models" / name
    assert mlpipe.run(contract)["outcome"] == "unchanged"
    assert [run["outcome"] for run in mlpipe.status(contract)["runs"]] == ["promoted"]
    again = mlpipe.run(contract, force=True, quiet=True)
    assert again["previous_champion"]["misfit"] is None and again["previous_champion"]["metrics"]
    assert again["champion"]["version"] == 1 and not again["warnings"]
    assert not (state / "answers").exists()


def test_a_stored_model_loads_through_its_own_loader(recorded):
    import mlflow.pyfunc

    [folder] = (recorded / ".mlpipe" / "artifacts" / "grown").glob("models/*/artifacts")
    rows, answers = pd.read_parquet(recorded / "incoming")[:5], json.loads((recorded / "answers.json").read_text())
    expected = [row["probability"] for row in answers["grown"]["champion"]]
    assert mlflow.pyfunc.load_model(str(folder)).predict(rows).probability.tolist() == pytest.approx(expected, abs=1e-6)
