"""A lender's year under `mlpipe up`: a file a month, labels three months late, a broken export, and a changed world."""

import json
import os
import time
from pathlib import Path

import httpx
import pandas as pd
from lending import CONTRACT, applicants
from servers import eventually

import mlpipe

BROKEN_MONTH, CHANGED_FROM, DELAY = 3, 7, 3


def drop(frame, file):
    """It appears whole, and long enough ago not to count as still being written."""
    draft = file.with_name(".draft")
    frame.to_parquet(draft)
    os.utime(draft, (time.time() - 10,) * 2)
    draft.rename(file)


def test_a_year_by_month(tmp_path):
    for name in ("incoming/live", "outcomes"):
        (tmp_path / name).mkdir(parents=True)
    contract = tmp_path / "loans.yaml"
    scoring = {"data": "incoming/live/", "out": "scored/", "every": "2s"}
    more = {"labels": "outcomes/", "scoring": scoring, "retrain": {"min_new_rows": 1_000_000}}
    contract.write_text(json.dumps(CONTRACT | more))
    drop(applicants(5000), tmp_path / "incoming" / "history.parquet")
    months = {n: applicants(2000, n, debt_counts=-1 if n >= CHANGED_FROM else 1) for n in range(1, 13)}

    def batches():
        return {Path(each["source"]).stem: each for each in mlpipe.status(contract)["monitoring"]["batches"]}

    with mlpipe.up(contract, prefect_port=0, mlflow_port=0, dashboard_port=0, workers=1) as serving:

        def post(path, **body):
            answer = httpx.post(f"{serving.prefect_api}/{path}", json=body, timeout=60)
            return answer.json() if answer.is_success else None

        def events(name):
            found = post("events/filter", filter={"event": {"name": [f"mlpipe.{name}"]}}) or {"events": []}
            return [event["payload"] for event in found["events"]]

        train = httpx.get(f"{serving.prefect_api}/deployments/name/train/model", timeout=60).json()["id"]
        eventually(lambda: post(f"deployments/{train}/create_flow_run"))
        eventually(lambda: events("model.promoted"))
        for month, frame in months.items():
            rows = frame.drop(columns="defaults").eval(f"income = income * {12 if month == BROKEN_MONTH else 1}")
            if month > DELAY and month - DELAY != BROKEN_MONTH:
                drop(months[month - DELAY][["loan", "defaults"]], tmp_path / "outcomes" / f"{month - DELAY}.parquet")
            drop(rows, tmp_path / "incoming" / "live" / f"{month}.parquet")
            eventually((tmp_path / "scored" / f"{month}.parquet").exists)
            assert month >= CHANGED_FROM + DELAY or not events("monitor.failure")
        eventually(lambda: events("monitor.failure") and batches()["9"]["labelled"])
        retrains = {"flows": {"name": {"any_": ["retrain"]}}, "flow_runs": {"state": {"type": {"any_": ["COMPLETED"]}}}}
        retraining, *_ = eventually(lambda: post("flow_runs/filter", **retrains, sort="START_TIME_ASC"))
        alarms = eventually(lambda: events("monitor.alarm"))

    assert retraining["created_by"]["type"] == "AUTOMATION" and retraining["state_name"] != "Unchanged"
    assert (
        {"3.parquet", "7.parquet"}
        <= {alarm["file"] for alarm in alarms}
        <= {f"{n}.parquet" for n in (3, *range(7, 13))}
    )
    assert [len(pd.read_parquet(file)) for file in (tmp_path / "scored").iterdir()] == [2000] * 12
    found = batches()
    assert found["3"]["alarms"][0]["column"] == "income"
    assert [found[str(month)]["labelled"] for month in (1, 2, 3, 4, 9, 10)] == [2000, 2000, 0, 2000, 2000, 0]
