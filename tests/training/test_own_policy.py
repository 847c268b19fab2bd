"""Derived features, an estimator, a score and a policy in one contract, from the files to a served model."""

import os
import socket
import subprocess
import sysconfig
import venv

import httpx
import numpy as np
import pandas as pd
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st
from projects import Folder
from servers import eventually

import mlpipe
from mlpipe.model.model import load_model
from mlpipe.tracking.lookup import find_model

TEAM = """
import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.ensemble import RandomForestClassifier
from sklearn.pipeline import make_pipeline
from xgboost import XGBClassifier


class Risk(TransformerMixin, BaseEstimator):
    def fit(self, rows, y=None):
        return self

    def transform(self, rows):
        return np.c_[np.log(rows.burden.clip(1e-9)), np.sin(9 * rows.season) * (2 * rows.is_online - 1)]


def build():
    return make_pipeline(Risk(), XGBClassifier(n_estimators=30, max_depth=1, monotone_constraints=(1, 1)))


def forest():
    return RandomForestClassifier(10)


def is_online(rows):
    return rows.channel.str.startswith("web")


def profit(y_true, y_pred):
    return np.mean((1 - y_pred) * np.where(y_true == 1, -3, 1))
"""
CONTRACT = {
    "target": "default",
    "columns": {
        "income": {"type": "number", "minimum": 1, "monotone": "decreasing"},
        "debt": {"type": "number", "minimum": 0, "feature": False},
        "season": {"type": "number"},
        "born": {"type": "integer", "feature": False},
    },
    "derived": {
        "burden": {"sql": "debt / income", "type": "number", "monotone": "increasing"},
        "is_online": {"python": "team.py:is_online", "from": ["channel"], "type": "boolean"},
        "generation": {"sql": "if(born < 1980, 'older', 'younger')", "type": "category"},
    },
    "models": {
        "ours": {"estimator": "team.py:build", "keeps_monotone": True},
        "unconstrained": {"estimator": "team.py:forest"},
        "false_promise": {"estimator": "team.py:forest", "keeps_monotone": True},
        "card": {"score": "points"},
    },
    "algorithms": ["logistic_regression", "gradient_boosting", "ours", "unconstrained", "false_promise", "card"],
    "metric": "team.py:profit",
    "operating_point": {"costs": {"false_negative": 3, "false_positive": 1}},
    "prefer": "simple",
    "fairness": {"groups": ["generation"]},
}


def loans(rows, seed=0):
    """Only the team's estimator knows how the season and the channel work together."""
    random = np.random.default_rng(seed)
    income, debt, season = *random.lognormal(10, 0.5, (2, rows)), random.uniform(0, 30, rows)
    is_online = random.random(rows) < 0.5
    risk = 2 * np.log(debt / income) + 4 * np.sin(9 * season) * (2 * is_online - 1) - 1
    return pd.DataFrame(
        {
            "income": income,
            "debt": debt,
            "season": season,
            "channel": np.where(is_online, "web shop", "branch"),
            "born": random.integers(1955, 2005, rows),
            "points": np.round(600 - 10 * risk + random.normal(0, 60, rows)),
            "default": np.where(random.logistic(size=rows) < risk, "yes", "no"),
        }
    )


@pytest.fixture(scope="module")
def trained(tmp_path_factory, shared_services):
    folder = Folder(tmp_path_factory.mktemp("policy")).contract(**CONTRACT).add("a", loans(3000))
    (folder.root / "team.py").write_text(TEAM)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PREFECT_API_URL", shared_services.prefect_url())
        folder.result = folder.run(scheduler=shared_services.scheduler_address())
    (folder.root / "team.py").unlink()
    names = ("champion", "logistic_regression", "gradient_boosting", "card")
    folder.models = [load_model(find_model(folder.project, name)[1]) for name in names]
    return folder


def test_the_teams_estimator_wins_under_the_teams_policy(trained):
    result, champion = trained.result, trained.models[0]
    lines = {line["algorithm"]: line for line in result["candidates"]}
    assert (result["outcome"], result["chosen"], result["metric"]) == ("promoted", "ours", "profit")
    assert {group["where"].get("generation") for group in result["audit"]["groups"]} >= {"older", "younger"}
    assert "not monotone" in lines["false_promise"]["error"]
    assert not lines.get("unconstrained", {}).get("metrics") and "unconstrained" in str(result["notes"])
    assert 0.6 < lines["card"]["metrics"]["roc_auc"] < lines["ours"]["metrics"]["roc_auc"]
    assert champion.holds_code and champion.holds_rows and not champion.decision_rule.rule
    scored = champion.predict(loans(500, 1))
    assert ((scored.prediction == "yes") == (scored.probability >= 0.25)).all()


@given(row=st.integers(0, 199), incomes=st.lists(st.floats(1, 1e7), min_size=2, max_size=30))
def test_more_income_never_raises_the_probability(trained, row, incomes):
    rows = loans(200, 2).iloc[[row] * len(incomes)].assign(income=sorted(incomes))
    for model in trained.models:
        assert (np.diff(model.predict(rows).probability) <= 1e-9).all(), model.name


def environment_without_mlpipe(folder):
    """It has the installed libraries, but runs none of their .pth files, one of which finds this checkout."""
    venv.create(folder, symlinks=True)
    libraries = sysconfig.get_path("purelib")
    next(folder.glob("lib/*/site-packages")).joinpath("libraries.pth").write_text(libraries)
    for program in ("mlflow", "uvicorn"):
        (folder / "bin" / program).write_text(f'#!/bin/sh\nexec "{folder}/bin/python" -m {program} "$@"\n')
        (folder / "bin" / program).chmod(0o755)
    kept = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "VIRTUAL_ENV")}
    return kept | {"PATH": f"{folder}/bin:{os.defpath}"}


def test_mlflow_serves_the_champion_without_the_teams_file(trained, tmp_path):
    from mlflow.artifacts import download_artifacts

    source = trained.mlflow.get_model_version_download_uri("model", str(trained.result["champion"]["version"]))
    model = download_artifacts(source, dst_path=tmp_path / "model", tracking_uri=trained.project.tracking_uri)
    with open(f"{model}/requirements.txt") as file:
        required = {line.partition("==")[0].removesuffix("-cpu") for line in file}
    assert required >= {"xgboost", "scikit-learn", "duckdb"}

    place = {"env": environment_without_mlpipe(tmp_path / "env"), "cwd": tmp_path}
    found = subprocess.run(["python", "-c", "import mlpipe"], capture_output=True, text=True, **place)
    assert "No module named 'mlpipe'" in found.stderr
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    server = psutil.Popen(["mlflow", "models", "serve", "-m", model, "-p", str(port), "--env-manager=local"], **place)

    def is_up():
        assert server.poll() is None
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    rows = loans(20, 3).drop(columns=["default", "points", "born"])
    try:
        eventually(is_up)
        body = {"dataframe_records": rows.to_dict("records")}
        answer = httpx.post(f"http://127.0.0.1:{port}/invocations", json=body, timeout=120)
    finally:
        for process in [*server.children(recursive=True), server]:
            process.kill()
        server.wait()
    served, expected = pd.DataFrame(answer.json()["predictions"]), mlpipe.predict(trained.path, rows)
    assert served.prediction.tolist() == expected.prediction.tolist() and served.problems.isna().all()
    assert np.allclose(served.probability, expected.probability)
