import json
import os
import shutil
from subprocess import PIPE, Popen
from sys import executable

import mlflow
import numpy as np
import pytest
from projects import CONTRACT, Folder, patients, useless_for_women

import mlpipe
from mlpipe.errors import InputError


def mlflow_runs(folder):
    client = folder.mlflow
    return len(client.search_runs([client.get_experiment_by_name("model").experiment_id]))


def better_with_noise(rows, seed):
    frame = patients(rows, seed)
    return frame.assign(noise=frame.noise + 3 * (frame.ill == "yes"))


def test_touched_renamed_and_copied_files_and_comments_are_not_news(folder):
    first = folder.add("a", patients(500)).run()
    logged = mlflow_runs(folder)
    os.utime(folder.data / "a.parquet")
    (folder.data / "a.parquet").rename(folder.data / "b.parquet")
    shutil.copy(folder.data / "b.parquet", folder.data / "c.parquet")
    folder.path.write_text(folder.path.read_text() + "\n# a comment\n")
    idle = folder.run()
    assert (idle["outcome"], idle["rows"], idle["champion"]) == ("unchanged", first["rows"], first["champion"])
    assert mlflow_runs(folder) == logged


def test_new_changed_and_deleted_files_and_a_changed_contract_are(folder):
    folder.add("a", patients(500)).run()
    assert folder.add("b", patients(300, 1)).run()["rows"]["accepted"] == 800
    assert folder.add("b", patients(200, 2)).run()["rows"]["accepted"] == 700
    (folder.data / "b.parquet").unlink()
    assert folder.run(accept=True)["rows"]["accepted"] == 500
    assert folder.contract(seed=1).run()["candidates"]


def test_a_cold_run_on_the_same_rows_gives_the_same_model(folder, tmp_path):
    frame, fresh = patients(900), patients(200, 1)
    other = Folder(tmp_path / "other").contract(algorithms=None).add("x", frame[500:]).add("y", frame[:500])
    results = [folder.contract(algorithms=None).add("a", frame).run(), other.run()]
    assert results[0]["champion"] == results[1]["champion"]
    for line in results[0]["candidates"]:
        one, two = (mlpipe.predict(own.path, fresh, model=line["algorithm"]) for own in (folder, other))
        assert one.equals(two), line["algorithm"]


def test_the_challenger_must_be_better_and_a_rollback_lasts(folder):
    folder.add("a", patients(1000)).run()
    same = folder.run(force=True)
    assert (same["outcome"], same["previous_champion"]["challenger_advantage"]["value"]) == ("kept", 0)

    better = folder.add("b", better_with_noise(3000, 1)).run()
    assert (better["outcome"], better["champion"]["version"]) == ("promoted", 2)
    assert better["previous_champion"]["challenger_advantage"]["low"] > 0
    assert [column["column"] for column in better["drift"]["columns"] if column["size"] != "small"] == ["noise"]

    assert mlpipe.rollback(folder.path)["champion"]["version"] == 1
    assert (folder.run()["outcome"], folder.run()["champion"]["version"]) == ("unchanged", 1)
    story = [run["outcome"] for run in mlpipe.status(folder.path)["runs"]]
    assert story == ["rolled back", "promoted", "kept", "promoted"]
    with pytest.raises(InputError, match="none to go back to"):
        mlpipe.rollback(folder.path)
    assert mlpipe.promote(folder.path, 2)["champion"]["version"] == 2


@pytest.mark.parametrize(
    ("changes", "why"),
    [
        ({"columns": CONTRACT["columns"] | {"noise": {"type": "number", "feature": False}}}, "it uses noise"),
        ({"operating_point": {"min_specificity": 0.99}}, "operating point"),
        ({"algorithms": ["decision_tree"]}, "no longer lists its algorithm"),
        ({"reading": {"missing_values": ["east"]}}, "may have learned from the audited rows"),
        ({"id": "patient"}, "may have learned from the audited rows"),
    ],
)
def test_a_champion_that_no_longer_fits_is_replaced_and_never_compared(folder, changes, why):
    folder.add("a", better_with_noise(1500, 0)).run()
    result = folder.contract(**changes).run()
    assert result["outcome"] == "promoted" and why in result["reason"]
    assert result["previous_champion"]["metrics"] is None


def test_a_champion_that_fails_a_new_batch_is_reported_loudly(folder):
    folder.add("a", patients(30_000, strength=4)).run()
    result = folder.add("b", useless_for_women(2000, 1)).run()
    assert "Version 1 fails on today's data" in result["warnings"][0] and "sex = female" in result["warnings"][0]
    assert result["previous_champion"]["audit"]["verdict"] == "fail"
    assert result["outcome"] == "blocked" and "also fails the gate on the new rows" in result["reason"]
    assert folder.add("c", useless_for_women(10, 2)).run()["outcome"] == "blocked", "the alarm lasts"
    assert "female" in folder.mlflow.get_model_version("model", "1").tags["failing"]


def test_a_blocked_challenger_leaves_the_champion(folder):
    folder.add("a", patients(1000, strength=4)).run()
    result = folder.add("b", useless_for_women(8000, 1)).run()
    assert (result["outcome"], result["champion"]["version"]) == ("blocked", 1)
    assert "WARNING: version 1 is still the champion" in result["reason"]
    assert "last run was blocked" in folder.run()["reason"]


def test_a_winner_waits_for_approval(folder):
    result = folder.contract(retrain={"approval": True}).add("a", patients(500)).run()
    assert (result["outcome"], result["champion"], result["waiting_version"]) == ("kept", None, 1)
    with pytest.raises(InputError, match="Version 1 is"):
        mlpipe.promote(folder.path, 2)
    with pytest.raises(InputError, match="contract has changed"):
        mlpipe.promote(folder.contract(floors={"roc_auc": 0.9999}).path, 1)
    mlpipe.promote(folder.contract(retrain={"approval": True}).path, 1)
    assert folder.run()["champion"]["version"] == 1 and mlpipe.status(folder.path)["waiting_version"] is None


def test_a_minimum_of_new_rows(folder):
    folder.contract(retrain={"min_new_rows": 300}).add("a", patients(500)).run()
    early = folder.add("b", patients(200, 1)).run()
    assert (early["outcome"], early["rows"]["accepted"]) == ("unchanged", 700)
    assert folder.add("c", patients(100, 2)).run()["candidates"]


def test_a_bad_file_is_set_aside_once_and_stops_nothing(folder):
    folder.add("a", patients(500)).run()
    (folder.data / "bad.parquet").write_text("this is no Parquet file")
    assert mlpipe.status(folder.path)["waiting_files"] == ["bad.parquet"]
    first = folder.run()
    assert first["outcome"] == "blocked" and [file["name"] for file in first["newly_rejected"]] == ["bad.parquet"]
    assert folder.run()["outcome"] == "unchanged"
    later = folder.add("b", patients(500, 1)).run()
    assert later["candidates"] and later["rows"]["accepted"] == 1000 and later["newly_rejected"] == []
    assert [file["name"] for file in mlpipe.status(folder.path)["rejected_files"]] == ["bad.parquet"]


def test_a_file_still_being_written_waits(folder):
    folder.add("a", patients(500)).run()
    whole = patients(300, 1).to_parquet()
    for name in ("a", "b"):
        (folder.data / f"{name}.parquet").write_bytes(whole[:1000])
    waiting = folder.run()
    assert waiting["outcome"] == "unchanged" and "Still being written, or cut short: a.parquet, b" in waiting["reason"]
    (folder.data / "a.parquet").write_bytes(whole)
    os.utime(folder.data / "b.parquet", (0, 0))
    result = folder.run()
    assert result["rows"]["accepted"] == 300 and [file["name"] for file in result["rejected_files"]] == ["b.parquet"]


def test_nothing_is_trained_without_a_file_that_is_being_written_again(folder):
    folder.add("a", patients(400)).add("b", patients(400, 1)).run()
    whole = (folder.data / "b.parquet").read_bytes()
    (folder.data / "b.parquet").write_bytes(whole[:500])
    folder.contract(columns=CONTRACT["columns"] | {"noise": {"type": "number", "minimum": -50}})
    assert "Still being written" in folder.run()["reason"]
    (folder.data / "b.parquet").write_bytes(whole)
    assert folder.run()["split"]["rows"]["training"] > 450


def test_making_some_files_the_test_set_is_a_change(folder):
    folder.add("a", patients(600)).add("b", patients(300, 1)).run()
    assert folder.contract(test_data="incoming/b.parquet").run()["split"]["rows"]["test"] == 300


def test_a_mistyped_label_is_quarantined_and_named(folder):
    folder.add("a", patients(600)).run()
    frame = patients(300, 1)
    frame.loc[:1, "ill"] = "yse"
    result = folder.add("b", frame).run()
    assert result["rows"]["quarantined"] == 2 and result["previous_champion"]["metrics"]
    assert "A class needs 10 rows to be learned, so these are quarantined: 'yse' (2 rows)." in result["notes"]


def test_a_champion_that_no_finished_run_recorded_enters_the_story(folder):
    folder.add("a", patients(400)).run()
    for file in [folder.project.local / "state.json", *(folder.project.local / "history").iterdir()]:
        file.unlink()
    folder.run()
    assert [run["outcome"] for run in mlpipe.status(folder.path)["runs"]] == ["kept", "promoted"]


def test_late_and_corrected_labels_take_effect(folder):
    frame = patients(1500)
    wrong = frame.assign(ill=np.where(frame.index < 500, frame.ill.map({"yes": "no", "no": "yes"}), None))
    folder.contract(id="patient", fairness=None).add("export1", wrong).run()
    result = folder.add("export2", frame).run()
    assert result["outcome"] == "promoted" and result["rows"] == {"read": 3000, "accepted": 1500, "quarantined": 1500}
    scored = mlpipe.predict(folder.path, patients(500, 1))
    assert (scored.prediction == scored.ill).mean() > 0.85


def test_two_runs_at_once_take_turns(folder):
    folder.add("a", patients(500))
    command = [executable, "-m", "mlpipe", "run", str(folder.path), "--json"]
    runs = [Popen(command, stdout=PIPE, stderr=PIPE) for _ in "ab"]
    assert sorted(json.loads(run.communicate()[0])["outcome"] for run in runs) == ["promoted", "unchanged"]


def test_a_moved_project_keeps_its_models_and_its_state(folder, tmp_path):
    folder.add("a", patients(500)).run()
    before = mlpipe.predict(folder.path, patients(20, 1))
    moved = Folder(shutil.move(folder.root, tmp_path / "elsewhere é"))
    idle = moved.run()
    assert idle["outcome"] == "unchanged" and os.path.exists(idle["report"])
    mlflow.set_tracking_uri(moved.project.tracking_uri)
    try:
        loaded = mlflow.pyfunc.load_model("models:/model@champion")
    finally:
        mlflow.set_tracking_uri(None)
    assert loaded.predict(patients(20, 1)).probability.equals(before.probability)
    assert moved.add("b", patients(500, 2)).run()["previous_champion"]["metrics"]


def test_state_from_a_later_release_is_refused(folder):
    (folder.add("a", patients(500)).project.storage / "state.json").write_json({"format": 99})
    with pytest.raises(InputError, match="pip install -U mlpipe-audit"):
        folder.run()


def test_clean_frees_old_parts_and_losers_and_keeps_what_is_needed(folder):
    folder.contract(algorithms=["logistic_regression", "naive_bayes"], retrain={"keep_runs": 1})
    folder.add("a", patients(600)).run()
    folder.add("a", better_with_noise(600, 1)).run()
    parts = next((folder.project.local / "parts").iterdir())
    done = mlpipe.clean(folder.path)
    assert done["models"] == 1 and done["bytes"] > 0
    kept = {file.name for file in parts.iterdir()}
    assert len(kept) == 2 and mlpipe.clean(folder.path) == {"bytes": 0, "models": 0, "versions_holding_rows": []}
    for model in (1, 2, "naive_bayes", "logistic_regression"):
        assert len(mlpipe.predict(folder.path, patients(5), model=model)) == 5
    assert folder.run(force=True)["rows"]["accepted"] == 600 and {file.name for file in parts.iterdir()} == kept
