"""Drafted contracts run on data that is small, dated, gappy or of unusual types."""

import numpy as np
import pandas as pd
import pytest

import mlpipe


def mixed(rows):
    random = np.random.default_rng(0)
    kind, action = random.integers(2, size=rows), random.choice(["call", "mail"], rows)
    words = np.array([["red", "rose", "wine", "ruby", "jam"], ["sea", "sky", "ice", "navy", "ink"]])
    return pd.DataFrame(
        {
            "day": pd.date_range("2020-01-01", periods=rows, freq="h"),
            "pixels": list(random.normal(size=(rows, 5)) + 4 * kind[:, None]),
            "note": [" ".join(random.choice(words[own], 8)) for own in kind],
            "tags": [random.choice(words[own], 2, replace=False).tolist() for own in kind],
            "gappy": np.where(random.random(rows) < 0.3, np.nan, kind),
            "member": kind == 1,
            "site": random.choice(["north", "south", None], rows),
            "label": [None] * (rows // 4) + ["ok"] * 15 + ["odd"] * 6 + [None] * (rows - rows // 4 - 21),
            "action": action,
            "propensity": 0.5,
            "reward": ((action == "call") == kind) + random.normal(size=rows) / 9,
        }
    )


@pytest.mark.parametrize(
    ("rows", "options"),
    [
        (80, {"task": "clustering", "ignore": ["label"]}),
        (80, {"task": "association"}),
        (200, {"task": "anomaly", "target": "label"}),
        (1000, {"task": "decision", "target": "reward"}),
    ],
)
def test_a_drafted_contract_runs_and_scores(folder, drafted, rows, options):
    frame = mixed(rows)
    drafted(frame, time="day", groups=["site"], **options)
    result = folder.run()
    assert result["outcome"] == "promoted", result["reason"]
    assert not [line["error"] for line in result["candidates"] if "error" in line]
    together = mlpipe.predict(folder.path, frame, explain=True)
    alone = mlpipe.predict(folder.path, frame[5:6], explain=True)
    assert np.array_equal(alone["prediction"][5], together["prediction"][5])
    assert list(mlpipe.predict(folder.path, frame[:0], explain=True)) == list(together)


def test_baskets_without_rules_are_blocked(folder, drafted):
    drafted(pd.DataFrame({"items": [[f"item {row % 9}"] for row in range(99)]}), task="association")
    result = folder.run()
    assert (result["outcome"], result["candidates"][0]["explanation"]["rules"]) == ("blocked", [])
    assert "Lower association.min_support" in result["reason"]


def test_rows_of_three_kinds_make_three_clusters(folder, drafted):
    drafted(pd.DataFrame({"kind": list("abc") * 50}), task="clustering")
    assert folder.run()["candidates"][0]["decision"]["clusters"] == [0, 1, 2]
