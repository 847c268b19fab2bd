import pandas as pd
import pytest
from lending import CONTRACT, applicants

import mlpipe
from mlpipe.data.late_labels import stored_labels


@pytest.fixture
def late(folder):
    folder.contract(**CONTRACT, labels="incoming/outcomes/")
    (folder.data / "outcomes").mkdir()
    return folder


def add_labels(folder, name, frame, target="defaults"):
    frame[["loan", target]].to_csv(folder.data / "outcomes" / f"{name}.csv", index=False)


def stored(folder):
    (file,) = (file for each in (folder.project.storage / "labels").children() for file in each.children())
    return stored_labels(file)


def test_rows_wait_for_their_labels_and_are_learned_from_when_they_come(late):
    first, second = applicants(1500), applicants(1000, 1)
    late.add("a", first.drop(columns="defaults")).add("b", second.drop(columns="defaults"))
    assert "All 2,500 usable rows wait" in late.run()["reason"]

    is_known = (first.sex == "male") | (first.index % 2 == 0)
    add_labels(late, "1", first[is_known])
    result = late.run()
    known, women = int(is_known.sum()), (first.sex[~is_known] == "female").sum() + (second.sex == "female").sum()
    assert result["outcome"] == "promoted" and result["test"]["metrics"]["roc_auc"]["value"] > 0.75
    assert result["rows"] == {"read": 2500, "accepted": known, "quarantined": 0, "waiting": 2500 - known}
    assert {group["name"]: group["waiting"] for group in result["quality"]["groups"]}["sex = female"] == women
    assert any("sex = female have no label yet" in note for note in result["notes"])
    assert len(pd.read_parquet(result["quality"]["quarantine"])) == 0
    assert set(mlpipe.predict(late.path, second).prediction) == {"no", "yes"}

    late.add("c", applicants(500, 2).drop(columns="defaults"))
    assert late.run()["outcome"] == "unchanged"

    add_labels(late, "2", first[~is_known])
    assert mlpipe.status(late.path)["waiting_files"] == ["2.csv"]
    result = late.run()
    assert result["rows"]["accepted"] == 1500 and result["previous_champion"]["new_rows"] == 1500 - known


def test_corrections_count_bad_labels_do_not_and_removed_ones_are_erased(late):
    frame = applicants(1200).astype({"defaults": str})
    columns = CONTRACT["columns"] | {"defaults": {"type": "label", "values": ["no", "yes"]}}
    late.contract(**CONTRACT | {"columns": columns}, labels="incoming/outcomes/")
    late.add("a", frame.assign(defaults=frame.defaults.where(frame.index < 200)))
    unclear = pd.DataFrame({"loan": [200, 201, 201], "defaults": ["maybe", "no", "yes"]})
    add_labels(late, "z", pd.concat([frame[202:], unclear]))
    result = late.run()
    assert result["rows"]["waiting"] == 2 and any("only one defaults in a file (2 rows)" in n for n in result["notes"])

    def positives(result):
        audit = result["audit"]["overall"]
        return audit["tp"] + audit["fn"]

    add_labels(late, "a", frame[:400:2].assign(defaults="yes"))
    (late.data / "outcomes" / "broken.csv").write_text("loan,result\n1,yes\n")
    corrected = late.run()
    assert positives(corrected) > positives(result) and corrected["rows"]["waiting"] == 1
    assert [file["name"] for file in corrected["rejected_files"]] == ["broken.csv"]

    (late.data / "outcomes" / "z.csv").unlink()
    mlpipe.check(late.path)
    assert len(stored(late).keys) == 200


def test_a_number_can_come_late(late):
    frame, regression = applicants(800), {"task": "regression", "target": "loss", "positive": None, "fairness": None}
    regression["algorithms"] = ["linear_regression"]
    late.contract(**CONTRACT | regression, labels="incoming/outcomes/")
    add_labels(late.add("a", frame.drop(columns="loss")), "1", frame[:600], "loss")
    assert late.run()["test"]["metrics"]["rmse"]["value"] < 1.2
    everyone = mlpipe.monitor(late.path, frame[300:].drop(columns="loss"))["groups"][0]
    errors = (mlpipe.predict(late.path, frame[300:600]).prediction - frame.loss[300:600]).abs()
    assert everyone["labelled"] == 300 and everyone["mae"]["value"] == pytest.approx(errors.mean())
