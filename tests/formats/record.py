"""Record a small project as this release stores it, for every later one to open. Run once for each release:

python tests/formats/record.py
"""

import json
import os
import shutil
import tempfile
import zipfile
from contextlib import nullcontext
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd

import mlpipe
from mlpipe.training import loading

HERE = Path(__file__).resolve()
FEW_TREES = {"n_estimators": 3, "num_leaves": 4}
NUMBERS = {"marker": {"type": "number"}, "noise": {"type": "number"}}
EVERY_TYPE = NUMBERS | {
    "site": {"type": "category"},
    "seen": {"type": "datetime"},
    "note": {"type": "text"},
    "scan": {"type": "vector", "size": 2},
}
SMALL = {
    "random_forest": FEW_TREES,
    "gradient_boosting": FEW_TREES,
    "svm": {"n_components": 8},
    "neural_network": {"hidden_layer_sizes": [3]},
}
REPAIRED = {"target": "ill", "positive": True, "columns": NUMBERS, "algorithms": ["logistic_regression"]}
BY_SEX = {"groups": ["sex"], "max_repair_cost": 0.2}
CONTRACTS = {
    "binary": {"target": "ill", "positive": True, "columns": EVERY_TYPE, "parameters": SMALL},
    "repaired": REPAIRED | {"fairness": BY_SEX},
    "thresholds": REPAIRED | {"fairness": BY_SEX | {"repair": "group_thresholds"}},
    "classes": {"target": "stage", "columns": NUMBERS, "algorithms": ["naive_bayes"], "id": "person"},
    "amount": {
        "task": "regression",
        "target": "cost",
        "columns": NUMBERS,
        "algorithms": ["linear_regression", "decision_tree", "blend"],
    },
    "clusters": {"task": "clustering", "columns": NUMBERS, "clustering": {"k": 2}},
    "strange": {"task": "anomaly", "columns": NUMBERS, "parameters": {"isolation_forest": {"n_estimators": 3}}},
    "baskets": {"task": "association", "association": {"item": "cart"}, "columns": {"cart": {"type": "items"}}},
    "grown": {
        "target": "ill",
        "positive": True,
        "columns": NUMBERS,
        "algorithms": ["random_forest"],
        "data": "grid/",
    },
    "large": {
        "target": "ill",
        "positive": True,
        "columns": NUMBERS,
        "algorithms": ["logistic_regression"],
        "data": "many/",
    },
    "dated": REPAIRED | {"id": "person", "time": "seen"},
    "routes": {
        "target": "late",
        "positive": True,
        "columns": {"start": {"type": "category"}, "end": {"type": "category"}},
        "algorithms": ["gradient_boosting"],
        "parameters": {"gradient_boosting": FEW_TREES},
        "data": "routes/",
    },
    "own": {
        "target": "ill",
        "positive": True,
        "columns": {"marker": {"type": "number", "monotone": "increasing"}, "noise": {"type": "number"}},
        "derived": {"size": {"sql": "abs(noise)", "type": "number"}},
        "models": {"card": {"score": "cost"}},
        "algorithms": ["logistic_regression", "card"],
    },
    "counts": {
        "task": "regression",
        "target": "stage",
        "loss": "poisson",
        "columns": NUMBERS,
        "algorithms": ["linear_regression", "gradient_boosting"],
        "parameters": {"gradient_boosting": FEW_TREES},
    },
    "policy": {
        "task": "decision",
        "target": "reward",
        "decision": {"action": "offer", "propensity": "chance"},
        "columns": NUMBERS,
    },
}


def table(rows=1500):
    random = np.random.default_rng(0)
    is_man, offer = random.random(rows) < 0.5, random.random(rows) < 0.5
    ill = random.random(rows) < np.where(is_man, 0.65, 0.12)
    marker, noise = (random.normal(size=rows) + 1.5 * ill).round(2), (random.normal(size=rows) + 5 * is_man).round(2)
    return pd.DataFrame(
        {
            "person": np.arange(rows),
            "marker": marker,
            "noise": noise,
            "site": random.choice(["north", "south", None], rows),
            "seen": pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(0, 99, rows), "D"),
            "note": np.where(ill ^ (random.random(rows) < 0.3), "short of breath", "feels well"),
            "scan": list(random.normal(size=(rows, 2)).round(1)),
            "cart": [["bread", "butter"] if own else ["tea", "milk", "bread"] for own in ill],
            "sex": np.where(is_man, "male", "female"),
            "ill": ill,
            "stage": np.digitize(marker, [0, 1]),
            "cost": (marker + 2 * (noise > 2) + random.normal(size=rows)).round(2),
            "offer": np.where(offer, "call", "letter"),
            "chance": 0.5,
            "start": (start := random.integers(12, size=rows)).astype(str),
            "end": (end := random.integers(12, size=rows)).astype(str),
            "late": (start * end + start) % 5 + random.normal(size=rows) > 2,
            "reward": (offer == (marker > 0.5)) * 1.0,
        }
    )


def grid(rows=1600):
    """Near rows are alike, and no two columns can be cut apart, so fully grown trees win."""
    marker, noise = np.random.default_rng(0).uniform(0, 1, (2, rows)).round(3)
    return pd.DataFrame({"marker": marker, "noise": noise, "ill": np.sin(14 * (marker + noise)) > 0.9})


def main():
    folder, answers = Path(tempfile.gettempdir(), "recorded"), {}
    shutil.rmtree(folder, ignore_errors=True)
    tables = {"incoming": table(), "grid": grid(), "many": table(14_000)[["marker", "noise", "ill"]]}
    for name, rows in (tables | {"routes": table(3000)[["start", "end", "late"]]}).items():
        (folder / name).mkdir(parents=True)
        rows.to_parquet(folder / name / "rows.parquet")
    for name, keys in CONTRACTS.items():
        (folder / f"{name}.yaml").write_text(json.dumps({"name": name, "data": "incoming/", **keys}, indent=1))
    os.chdir(folder)  # MLflow notes the current folder.
    with mlpipe.up(folder / "binary.yaml", prefect_port=0, mlflow_port=0, dashboard_port=0):
        for name in CONTRACTS:
            # Small blocks, so that what is stored only for large data is stored too.
            with patch.object(loading, "_MOST_CELLS_AT_ONCE", 8000) if name == "large" else nullcontext():
                result = mlpipe.run(folder / f"{name}.yaml")
            assert result["outcome"] == "promoted", result["reason"]
            for model in ["champion", *(line["algorithm"] for line in result["candidates"])]:
                scored = mlpipe.predict(folder / f"{name}.yaml", table()[:5], model=model).drop(columns=list(table()))
                answers.setdefault(name, {})[model] = json.loads(scored.to_json(orient="records"))
    (folder / "answers.json").write_text(json.dumps(answers))
    with zipfile.ZipFile(HERE.with_name(f"{mlpipe.__version__}.zip"), "w", zipfile.ZIP_LZMA) as archive:
        for file in sorted(filter(is_worth_keeping, folder.rglob("*"))):
            archive.write(file, file.relative_to(folder))


def is_worth_keeping(file):
    """Reports, logs and the copies of the source are large, and no release reads them."""
    is_run_artifact = "artifacts" in file.parts and not any(part.startswith("m-") for part in file.parts)
    return file.is_file() and not ({"prefect", "logs", "runs", "mlpipe.zip"} & set(file.parts) or is_run_artifact)


if __name__ == "__main__":
    main()
