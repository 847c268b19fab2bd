"""`monitor`, the check in `predict`, scheduled scoring and `lineage`, on one trained project."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from lending import CONTRACT, LIVE, alarms, applicants
from projects import patients

import mlpipe
from mlpipe.cli.main import main
from mlpipe.errors import InputError
from mlpipe.model import batches
from mlpipe.model.batches import score_table
from mlpipe.model.model import load_model
from mlpipe.monitoring import schedule
from mlpipe.monitoring.history import last_checks
from mlpipe.monitoring.schedule import score_new_files
from mlpipe.monitoring.watch import Watch
from mlpipe.tracking.lookup import find_model


def batch(seed, rows=2000, **world):
    return applicants(rows, seed, **world).drop(columns="defaults")


def by_twelve(seed):
    return batch(seed).eval("income = income * 12")


def tick(folder):
    events = []
    score_new_files(folder.project, lambda name, payload: events.append((name, payload)))
    return events


def test_monitor_exits_by_its_verdict_and_keeps_a_history(live, capsys):
    batch(1).to_csv(live.root / "good.csv", index=False)
    by_twelve(2).astype({"sex": str}).replace({"male": "<script>"}).to_parquet(live.root / "bad.parquet")
    for _ in range(2):
        assert main(["monitor", str(live.path), str(live.root / "good.csv")]) == 0
    assert "estimated" in capsys.readouterr().out
    report = live.root / "page.html"
    assert main(["monitor", str(live.path), str(live.root / "bad.parquet"), "--json", "--report", str(report)]) == 3
    assert alarms(json.loads(capsys.readouterr().out), "input") == [("income", {}), ("sex", {})]
    assert "income has moved up" in report.read_text() and "<script>" not in report.read_text()

    status = mlpipe.status(live.path)
    assert [each["status"] for each in status["monitoring"]["batches"]] == ["alarm", "ok"]
    assert "income has moved up" in status["to_do"][-1] and main(["status", str(live.path)]) == 0
    experiment = live.mlflow.get_experiment_by_name("model").experiment_id
    (run,) = live.mlflow.search_runs([experiment], "attributes.run_name = 'monitoring'")
    declined = {m.step: m.value for m in live.mlflow.get_metric_history(run.info.run_id, "selection_rate/sex/female")}
    assert declined[1] > 0.25 and declined[2] < 0.01


def test_predict_flags_a_bad_batch_and_still_scores_it(live, capsys):
    by_twelve(1).to_parquet(live.root / "bad.parquet")
    assert main(["predict", str(live.path), str(live.root / "bad.parquet"), "--out", str(live.root / "out.csv")]) == 0
    assert "income has moved up" in capsys.readouterr().out and len(pd.read_csv(live.root / "out.csv")) == 2000
    with pytest.warns(UserWarning, match="income has moved up"):
        mlpipe.predict(live.path, by_twelve(1))
    batch(1).assign(sex=[f"name {n}" for n in range(2000)]).to_parquet(live.root / "names.parquet")
    done = mlpipe.predict(live.path, live.root / "names.parquet", live.root / "out.csv")
    assert done["monitoring"]["status"] == "ok" and "cannot be a group" in done["monitoring"]["notes"][0]


def test_a_model_without_a_reference_is_watched_by_its_profile(trained):
    model, contract = load_model(find_model(trained.project, "champion").saved), trained.project.contract
    del model.origin["reference"]
    for frame, expected in [(batch(1), []), (by_twelve(1), [("income", {})])]:
        watch = Watch(contract, model)
        score_table(model, pa.table(frame), contract.reading, False, watch.add)
        assert alarms(watch.findings(), "input") == expected and watch.findings()["groups"][1]["sensitivity"]


def test_each_file_is_scored_once_whatever_the_others_are(live):
    inbox, scored = live.root / "to_score", live.root / "scored"
    (inbox / "0-broken.csv").write_text("nothing,useful\n1,2\n")
    by_twelve(1).to_parquet(inbox / "bad.parquet")
    batch(2).to_csv(inbox / "today.csv", index=False)
    assert [name for name, _ in tick(live)] == ["file.rejected", "monitor.alarm"]
    assert sorted(file.name for file in scored.iterdir()) == ["bad.parquet", "today.parquet"]
    assert set(pd.read_parquet(scored / "today.parquet").model_version) == {1}

    (scored / "bad.parquet").unlink()  # Its reader has taken it away.
    shutil.copy(inbox / "bad.parquet", inbox / "copy.parquet")
    batch(3, 50).to_csv(inbox / "today.csv", index=False)
    assert tick(live) == [] == tick(live)
    assert sorted(len(pd.read_parquet(file)) for file in scored.iterdir()) == [50, 2000]
    found = mlpipe.status(live.path)["scoring"]
    assert [each["version"] for each in found["scored"]] == [1, 1, 1] and found["failed"][0]["name"] == "0-broken.csv"


@pytest.mark.parametrize("is_written", [False, True])
def test_a_run_that_is_cut_short_leaves_one_output(live, monkeypatch, is_written):
    by_twelve(1).to_parquet(live.root / "to_score" / "a.parquet")

    def die(*_, **__):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(*((schedule, "record_check") if is_written else (batches, "kept_names")), die)
        tick(live)
    before = [file.stat().st_ino for file in live.root.glob("scored/*")]
    assert len(before) == is_written and [name for name, _ in tick(live)] == ["monitor.alarm"]
    (output,) = (live.root / "scored").iterdir()
    assert output.name == "a.parquet" and before in ([], [output.stat().st_ino])


def test_a_kill_9_at_any_step_leaves_one_output_and_one_check_for_each_file(live):
    subprocess.run([sys.executable, Path(__file__).with_name("killed_ticks.py"), live.path], check=True)
    files = sorted(int(file.stem) for file in (live.root / "to_score").iterdir())
    outputs = {file.name: pd.read_parquet(file).loan.tolist() for file in (live.root / "scored").iterdir()}
    assert len(files) > 8 and outputs == {f"{number}.parquet": [str(number)] for number in files}
    assert [check["source"] for check in last_checks(live.project)] == [f"{number}.csv" for number in files]


def test_an_output_that_was_taken_away_is_not_written_again_after_a_kill(live, monkeypatch):
    by_twelve(1).to_parquet(live.root / "to_score" / "a.parquet")
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(schedule, "record_check", lambda *_, **__: sys.exit())
        tick(live)
    (live.root / "scored" / "a.parquet").unlink()
    assert [name for name, _ in tick(live)] == ["monitor.alarm"] and not list((live.root / "scored").iterdir())


def test_a_check_that_fails_is_told_and_stops_no_scoring(live, monkeypatch):
    for seed in (1, 2):
        batch(seed, 50).to_parquet(live.root / "to_score" / f"{seed}.parquet")
    monkeypatch.setattr(Watch, "measured", lambda *_: 1 / 0)
    assert ["checking them failed" in payload["reason"] for _, payload in tick(live)] == [True, True]
    assert len(list((live.root / "scored").iterdir())) == 2 and tick(live) == []


def test_outputs_may_not_lie_among_the_inputs(live):
    live.contract(**CONTRACT, scoring={"data": "to_score/", "out": "to_score/done"})
    with pytest.raises(InputError, match="another place"):
        tick(live)


def test_late_labels_measure_what_was_really_answered(live):
    usual, changed = applicants(1500, 1), applicants(1500, 2, debt_counts=-1)
    for name, frame in {"a": usual, "b": changed}.items():
        frame.drop(columns="defaults").to_csv(live.root / "to_score" / f"{name}.csv", index=False)
    assert tick(live) == []
    usual[["loan", "defaults"]][:1000].to_parquet(live.root / "outcomes" / "a.parquet")
    assert tick(live) == []
    first = mlpipe.status(live.path)["monitoring"]["batches"][-1]
    assert first["labelled"] == 1000 and first["waiting"]["sex = female"] == (usual.sex[1000:] == "female").sum()
    changed[["loan", "defaults"]].to_parquet(live.root / "outcomes" / "b.parquet")
    assert [name for name, _ in tick(live)] == ["monitor.alarm", "monitor.failure"] and tick(live) == []
    assert "fails on the labels" in mlpipe.status(live.path)["to_do"][-1]


def test_small_batches_show_a_failure_together(live):
    frame = applicants(400, 1)
    answers = mlpipe.predict(live.path, frame).prediction
    frame["defaults"] = answers.where(frame.index % 3 > 0, answers.map({"no": "yes", "yes": "no"}))
    for start in range(0, 400, 40):
        frame[start : start + 40].drop(columns="defaults").to_parquet(live.root / "to_score" / f"{start}.parquet")
    tick(live)
    frame[["loan", "defaults"]].to_parquet(live.root / "outcomes" / "a.parquet")
    assert [name for name, _ in tick(live)] == ["monitor.failure"]


def test_lineage_has_hashes_that_sha256sum_confirms(live, capsys):
    assert main(["lineage", str(live.path), "1", "--verify"]) == 0
    said = subprocess.run(
        ["sha256sum", "-c"], input=capsys.readouterr().out.encode(), cwd=live.root, capture_output=True
    )
    assert said.stdout == b"incoming/a.parquet: OK\n"
    found = mlpipe.lineage(live.path)
    assert found["contract"] == live.path.read_text() and found["libraries"]["pandas"] == pd.__version__
    assert found["rebuild"].endswith(f"mlpipe run {live.path} --force")

    (live.data / "a.parquet").rename(live.data / "b.parquet")
    assert mlpipe.lineage(live.path, verify=True)["files"][0]["status"] == "moved"
    live.add("a", applicants(10)).contract(**CONTRACT, seed=3).data.joinpath("b.parquet").unlink()
    found = mlpipe.lineage(live.path, verify=True)
    assert not found["verified"] and found["files"][0]["status"] == "changed" and "--show-contract" in found["rebuild"]


def test_lineage_of_a_version_without_a_record_gives_what_is_known(live):
    full = mlpipe.lineage(live.path)
    next(live.project.home.rglob("lineage.json")).unlink()
    found = mlpipe.lineage(live.path, verify=True)
    assert not found["complete"] and found["verified"] and found["files"][0]["sha256"] == full["files"][0]["sha256"]
    assert [found[key] for key in ("contract", "python")] == [full[key] for key in ("contract", "python")]
    assert found["libraries"]["pandas"] == pd.__version__


def test_respelled_groups_are_still_watched_and_unknown_ones_raise_an_alarm(live):
    def findings(rows):
        return mlpipe.monitor(live.path, rows, record=False)

    rows = batch(3)
    assert findings(rows.assign(sex=rows.sex.str.swapcase()))["groups"] == findings(rows)["groups"]
    [alarm] = findings(rows.assign(sex=rows.sex.astype(str) + "?"))["alarms"]
    assert (alarm["column"], alarm["measure"]) == ("sex", "unseen")


def test_labelled_rows_are_measured_under_a_gate_on_calibration(live):
    live.contract(**CONTRACT | {"fairness": {"groups": [{"column": "sex", "gate_on": "calibration"}]}})
    rows = applicants(2000, 3)
    assert mlpipe.monitor(live.path, rows, record=False)["labelled"] == 2000
    assert "outcome that the model knows" in str(mlpipe.monitor(live.path, rows.assign(defaults="?"))["notes"])


@pytest.mark.parametrize("is_fair", [True, False])
def test_the_gate_on_calibration_is_applied_to_labelled_rows_and_to_late_labels(live, is_fair):
    live.contract(**CONTRACT | {"fairness": {"groups": [{"column": "sex", "gate_on": "calibration"}]}}, **LIVE)
    rows = batch(3, 3000)
    chances = mlpipe.predict(live.path, rows).probability + 0.15 * (rows.sex == "female") * (not is_fair)
    labels = rows[["loan"]].assign(defaults=np.where(np.random.default_rng(0).random(3000) < chances, "yes", "no"))
    at_once = mlpipe.monitor(live.path, rows.merge(labels), record=False)
    rows.to_parquet(live.root / "to_score" / "a.parquet")
    labels.to_parquet(live.root / "outcomes" / "a.parquet")
    tick(live)
    for findings in (at_once, last_checks(live.project)[0]["findings"]):
        failed = [alarm["where"] for alarm in findings["alarms"] if alarm["measure"] == "gate"]
        assert findings["labelled"] == 3000 and failed == ([] if is_fair else [{"sex": "female"}])


def test_a_score_column_that_wins_is_watched(folder):
    def with_points(seed):
        frame = patients(1000, seed, strength=0)
        return frame.assign(
            points=600 - 90 * (frame.ill == "yes") + np.random.default_rng(seed + 9).normal(0, 30, 1000)
        )

    folder.contract(models={"card": {"score": "points"}}, algorithms=["card"]).add("a", with_points(0)).run()
    rows = with_points(1)
    assert mlpipe.monitor(folder.path, rows, record=False)["alarms"] == []
    for changed in (rows.assign(points=rows.points + 40), rows.assign(points=rows.points.where(rows.index > 300))):
        assert alarms(mlpipe.monitor(folder.path, changed, record=False), "input") == [("points", {})]


def test_rows_of_baskets_are_held_to_the_contracts_expectations(folder):
    rule = {"type": "expect_column_values_to_match_regex", "kwargs": {"column": "item", "regex": "^[a-z]+$"}}
    baskets = {"task": "association", "id": "order", "association": {"item": "item"}, "expectations": [rule]}
    unused = dict.fromkeys(["target", "positive", "algorithms", "fairness"])
    folder.contract(**baskets, **unused, columns={"item": {"type": "category"}})
    folder.add(
        "a", pd.DataFrame({"order": np.arange(400) // 2, "item": ["bread", "butter", "tea", "milk"] * 100})
    ).run()
    scored = mlpipe.predict(folder.path, pd.DataFrame({"order": [1, 2], "item": ["bread", "#1"]}))
    assert scored.problems.notna().tolist() == [False, True]
    assert mlpipe.predict(folder.path, pd.DataFrame({"item": [["bread"]]})).problems.isna().all()


def test_a_total_row_keeps_its_place_and_is_not_counted(live):
    rows = applicants(300, 1)[["loan", "income", "debt", "noise", "job", "sex", "defaults"]].round({"income": 0})
    clean, with_total = live.root / "clean.csv", live.root / "to_score" / "a.csv"
    rows.to_csv(clean, index=False)
    with_total.write_text(f"{clean.read_text()}Total,{rows.income.sum()},,,,,\n")
    done = mlpipe.predict(live.path, with_total, live.root / "out.csv")
    assert done["rows"] == 301
    assert done["monitoring"] == mlpipe.predict(live.path, clean, live.root / "out.csv")["monitoring"]
