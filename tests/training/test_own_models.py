"""The team's own estimators, scores and metric, through the real pipeline."""

import numpy as np
import pandas as pd
import pytest
from manual import write_example
from projects import Folder, patients

import mlpipe
from mlpipe.errors import InputError
from mlpipe.model.model import load_model
from mlpipe.tracking.lookup import find_model

LIBRARIES = """
import numpy as np
from catboost import CatBoostClassifier
from sklearn.linear_model import LogisticRegression, SGDClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from xgboost import XGBClassifier

from helpers import NUMBERS


def xgb():
    return XGBClassifier(n_estimators=15, max_depth=2, enable_categorical=True)


def cat():
    return CatBoostClassifier(iterations=20, cat_features=["site"], verbose=False, allow_writing_files=False)


def with_lambda():
    return make_pipeline(FunctionTransformer(lambda rows: rows[NUMBERS]), LogisticRegression())


class Broken(LogisticRegression):
    def fit(self, X, y):
        return open("no such file")


class Touchy(LogisticRegression):
    def fit(self, X, y):
        assert len(X) > 200
        return super().fit(X[NUMBERS], y)

    def predict_proba(self, X):
        assert X.noise.abs().max() < 6
        return super().predict_proba(X[NUMBERS])
"""
COUNTING = """
from sklearn.linear_model import SGDClassifier


class Counting(SGDClassifier):
    def partial_fit(self, X, y, classes=None):
        self.blocks_ = [*getattr(self, "blocks_", []), len(X)]
        return super().partial_fit(X, y, classes=classes)
"""


def lines(result):
    return {line["algorithm"]: line for line in result["candidates"]}


def saved(folder, name):
    return load_model(find_model(folder.project, name)[1])


def with_points(rows, seed=0):
    """Few points mean ill, and they tell more than `marker` does."""
    frame = patients(rows, seed, strength=1.5)
    return frame.assign(points=np.round(600 - 90 * (frame.ill == "yes") + np.random.default_rng(9).normal(0, 30, rows)))


def test_the_manuals_example(folder):
    frame = with_points(1200)
    result = write_example("own-models.md", folder).add("a", frame).run()
    assert result["outcome"] == "promoted" and result["chosen"] == "card"
    assert lines(result)["ours"]["metrics"]["roc_auc"] == pytest.approx(0.856, abs=0.04)
    profit = result["test"]["metrics"]["profit"]
    assert profit["low"] < profit["value"] < profit["high"] and profit["value"] == pytest.approx(1.25, abs=0.2)
    scored = mlpipe.predict(folder.path, frame, explain=True)
    assert scored.probability.mean() == pytest.approx((frame.ill == "yes").mean(), abs=0.02)
    assert scored.sort_values("points").probability.is_monotonic_decreasing and "points = " in scored.reasons[0]
    with pytest.raises(InputError, match="lack 'points'"):
        mlpipe.predict(folder.path, frame.drop(columns="points"))

    odd = frame.drop(columns="points").assign(site="unheard of", marker=frame.marker.where(frame.index > 0))
    ours = mlpipe.predict(folder.path, odd, model="ours", explain=True)
    assert ours.probability.notna().all() and ours.reasons[1:].str.startswith("marker").mean() > 0.8
    kinds = {name: (saved(folder, name).holds_code, saved(folder, name).holds_rows) for name in ("ours", "card")}
    assert kinds == {"ours": (False, True), "card": (False, False)}

    assert folder.run()["outcome"] == "unchanged"
    team = folder.root / "team.py"
    team.write_text(team.read_text().replace("LogisticRegression()", "LogisticRegression(C=1e-9)"))
    assert lines(folder.run())["ours"]["metrics"] != lines(result)["ours"]["metrics"]


def test_any_library_is_a_candidate_and_a_failure_is_its_own(folder):
    (folder.root / "team.py").write_text(LIBRARIES)
    (folder.root / "helpers.py").write_text("NUMBERS = ['marker', 'noise']")
    models = {name: {"estimator": f"team.py:{name}"} for name in ("xgb", "cat", "with_lambda", "Broken", "Touchy")}
    frame = patients(900)
    result = folder.contract(models=models, algorithms=[*models, "blend"]).add("a", frame).run()
    found = lines(result)
    assert result["outcome"] == "promoted" and found["Broken"]["verdict"] == "error"
    assert 'open("no such file")' in found["Broken"]["error"] and 'team.py", line 26' in found["Broken"]["error"]
    for file in folder.root.glob("*.py"):
        file.unlink()
    for name, holds_code in {"xgb": False, "cat": False, "with_lambda": True, "Touchy": True}.items():
        assert found[name]["metrics"]["roc_auc"] > 0.93 and saved(folder, name).holds_code == holds_code
        assert found[name]["holds_code"] == holds_code
        assert (mlpipe.predict(folder.path, frame, model=name).prediction == frame.ill).mean() > 0.85
    assert "xgboost" in saved(folder, "xgb").imports


def test_partial_fit_learns_from_every_block_and_others_from_a_sample(folder):
    (folder.root / "team.py").write_text(COUNTING)
    models = {
        "all": {"estimator": "team.py:Counting", "max_rows": 500},
        "some": {"estimator": "sklearn.linear_model:LogisticRegression", "max_rows": 500},
    }
    columns = {"marker": {"type": "number"}}
    result = folder.contract(models=models, algorithms=list(models), columns=columns).add("a", patients(3000)).run()
    found, blocks = lines(result), saved(folder, "all").fitted.estimator.blocks_
    assert len(blocks) > 3 and sum(blocks) == found["all"]["rows_used"] > 2000
    assert 400 < found["some"]["rows_used"] < 600 and found["some"]["metrics"]["roc_auc"] > 0.93


def test_a_regression_blends_an_estimator_with_a_derived_score(folder):
    a, b, noise = np.random.default_rng(0).normal(size=(3, 800))
    frame = pd.DataFrame({"a": a, "b": b, "cost": 3 * a + 3 * b + noise})
    models = {"ours": {"estimator": "sklearn.linear_model:Ridge"}, "rule": {"score": "old"}}
    result = (
        folder.contract(
            task="regression",
            target="cost",
            positive=None,
            fairness=None,
            columns={"a": {"type": "number"}, "b": {"type": "number", "feature": False}},
            derived={"old": {"sql": "100 - 10 * b", "type": "number", "feature": False}},
            models=models,
            algorithms=[*models, "blend"],
            metric="sklearn.metrics:mean_absolute_error",
        )
        .add("a", frame)
        .run()
    )
    assert result["chosen"] == "blend" and not result["higher_is_better"]
    assert np.allclose(mlpipe.predict(folder.path, frame, model="rule").prediction, 3 * b, atol=1.2)
    assert np.corrcoef(mlpipe.predict(folder.path, frame).prediction, a + b)[0, 1] > 0.98


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"models": {"ours": {"estimator": "gone.py:build"}}}, "gone.py cannot be read"),
        ({"models": {"ours": {"estimator": "team.py:biuld"}}}, "Did you mean 'build'"),
        ({"models": {"ours": {"estimator": "team.py:build"}}}, "ZeroDivisionError"),
        ({"models": {"ours": {"estimator": "team.py"}}}, "write FILE.py:NAME"),
        ({"models": {"svm": {"score": "noise"}}}, "name is taken"),
        ({"models": {"card": {"score": "site"}}}, "cannot be a score"),
        ({"models": {"card": {"score": "points"}}}, "no file has a column 'points'"),
        ({"metric": "team.py:profit"}, "no function 'profit'"),
    ],
)
def test_check_names_what_is_wrong(tmp_path, keys, cause):
    (tmp_path / "team.py").write_text("def build():\n    return 1 / 0")
    with pytest.raises(InputError, match=rf"contract.yaml.*{cause}"):
        mlpipe.check(Folder(tmp_path).contract(**keys).add("a", patients(60)).path)


def test_a_champion_gives_way_when_a_column_becomes_monotone(folder):
    assert folder.add("a", patients(600)).run()["outcome"] == "promoted"
    columns = {"marker": {"type": "number", "monotone": "increasing"}, "noise": {"type": "number"}}
    result = folder.contract(columns=columns | {"site": {"type": "category"}}).run()
    assert result["outcome"] == "promoted" and "monotone" in result["previous_champion"]["misfit"]


def test_partial_fit_goes_on_from_the_last_run(folder):
    def notes(rows, seed):  # Long texts, so that few rows make several blocks.
        return patients(rows, seed).assign(note="x" * 5000)

    (folder.root / "team.py").write_text(
        COUNTING.replace("partial_fit(X,", "partial_fit(X[['marker']],")
        + "\n    def fit(self, X, y):\n        return super().fit(X[['marker']], y)\n"
        + "\n    def decision_function(self, X):\n        return super().decision_function(X[['marker']])\n"
    )
    columns = {"marker": {"type": "number"}, "note": {"type": "text"}}
    folder.contract(models={"ours": {"estimator": "team.py:Counting"}}, algorithms=["ours"], columns=columns)
    first = lines(folder.add("a", notes(5000, 0)).run())["ours"]
    second = lines(folder.add("b", notes(600, 1)).run())["ours"]
    assert second["updated"] and second["rows_used"] > first["rows_used"] and second["metrics"]["roc_auc"] > 0.93
