import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import mlpipe


def payments(rows, seed=0):
    """One in fifty has an amount that does not go with its weight."""
    random = np.random.default_rng(seed)
    odd, weight = random.random(rows) < 0.02, random.normal(size=rows)
    columns = {"weight": weight, "amount": weight + random.normal(size=rows) / 3 + 5 * odd}
    choices = {"channel": random.choice(["web", "shop"], rows), "sex": random.choice(["f", "m"], rows)}
    return pd.DataFrame(columns | choices | {"fraud": np.where(odd, "yes", "no")})


def test_mammography_without_labels(folder, drafted, reference):
    rows = pd.read_parquet(reference / "mammography.parquet")
    drafted(rows.drop(columns="class"), task="anomaly")
    assert folder.run()["outcome"] == "promoted"
    scored = mlpipe.predict(folder.path, rows)
    assert roc_auc_score(rows["class"], scored["score"]) >= 0.85
    assert scored["prediction"].mean() == pytest.approx(0.01, abs=0.004)


def test_labels_give_the_audit_and_change_no_score(folder, drafted, edit, served):
    frame, new = payments(8000), payments(5000, 1)
    frame.loc[::3, "fraud"] = None
    drafted(frame, task="anomaly", ignore=["fraud"], groups=["sex"])
    edit("alert_budget: 0.01", "alert_budget: 0.03")
    blind = folder.run()
    scored = mlpipe.predict(folder.path, new, explain=True)
    assert blind["audit"]["verdict"] == "not_audited"
    assert [group["flag_rate"]["value"] for group in blind["audit"]["groups"]] == pytest.approx([0.03] * 2, abs=0.02)
    assert scored["prediction"].mean() == pytest.approx(0.03, abs=0.01)
    assert scored["reasons"][new["fraud"] == "yes"].str.startswith("amount = ").mean() > 0.9
    strangers = pd.DataFrame({"weight": [0, 0, 1e9], "amount": 0.0, "channel": ["web", "telex", "web"]})
    assert served().predict(strangers)["prediction"].tolist() == [False, True, True]

    drafted(frame, task="anomaly", target="fraud", groups=["sex"])
    edit("alert_budget: 0.01", "alert_budget: 0.03")
    result = folder.run()
    audit = result["audit"]
    assert (result["rows"]["quarantined"], result["chosen"]) == (0, blind["chosen"])
    assert mlpipe.predict(folder.path, new, model=result["chosen"])["score"].equals(scored["score"])
    assert audit["overall"]["sensitivity"]["value"] > 0.9
    assert audit["overall"]["n"] == pytest.approx(audit["all_rows"]["overall"]["n"] * 2 / 3, rel=0.06)
    assert result["test"]["rows"] == audit["all_rows"]["overall"]["n"] == result["split"]["rows"]["test"]
    assert {"test_flag_rate/sex/f", "test_sensitivity/sex/f"} <= set(
        folder.mlflow.get_run(result["mlflow"]["run_id"]).data.metrics
    )


def test_a_detector_that_misses_one_groups_anomalies_is_blocked(folder, drafted, edit):
    frame = payments(15_000)
    frame.loc[(frame["sex"] == "f") & (frame["fraud"] == "yes"), "amount"] -= 5
    drafted(frame, task="anomaly", target="fraud", groups=["sex"])
    result = folder.run()
    assert (result["outcome"], result["audit"]["verdict"], result["champion"]) == ("blocked", "fail", None)
    assert not any("repair" in advice for advice in result["advice"])
