import json

import numpy as np
import pandas as pd
import pytest
from projects import CONTRACT, patients

import mlpipe
from mlpipe.errors import InputError

COLUMNS = CONTRACT["columns"]


def quarantine(found):
    return pd.read_parquet(found["quarantine"])


def test_bad_rows_are_quarantined_with_their_file_row_and_rules(folder):
    good, mixed = patients(300), patients(400, 1).astype({"marker": str})
    mixed.loc[[3, 250], "marker"] = ["99", "high"]
    mixed.loc[[3, 399], "ill"] = None
    mixed.loc[120, "marker"] = None
    found = mlpipe.check(folder.add("good", good).add("mixed", mixed, row_group_size=100).path)
    assert found["rows"] == {"read": 700, "accepted": 696, "quarantined": 4}
    assert quarantine(found).fillna("").iloc[:, :4].to_numpy().tolist() == [
        ["mixed.parquet", 3, "marker must be at least -20 and at most 20; the target is missing", "99"],
        ["mixed.parquet", 120, "marker must have a value", ""],
        ["mixed.parquet", 250, "marker must be of type number", "high"],
        ["mixed.parquet", 399, "the target is missing", mixed.marker[399]],
    ]
    assert found["ok"]


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda frame: frame.drop(columns="marker"), "no column 'marker'"),
        (lambda frame: frame.drop(columns="sex"), "no column 'sex'"),
        (lambda frame: frame[["patient"]], "no column 'marker', 'sex', 'ill'"),
        (lambda frame: frame.assign(marker=frame.marker.where(frame.index % 3 > 0, 50)), "67 of its 200 rows"),
    ],
)
def test_a_bad_file_is_rejected_whole_and_named(folder, spoil, reason):
    found = mlpipe.check(folder.add("good", patients(300)).add("bad", spoil(patients(200, 1))).path)
    [rejected] = [file for file in found["files"] if file["rejected"]]
    assert rejected["name"] == "bad.parquet" and reason in rejected["rejected"]
    assert found["rows"] == {"read": 500, "accepted": 300, "quarantined": 200}
    assert sorted(quarantine(found).row_number) == list(range(200))
    assert not found["ok"]


def test_columns_under_the_same_rule_keep_their_own_bad_rows(folder):
    frame = patients(100)
    frame.loc[[0, 99], "marker"], frame.loc[[0, 7], "noise"] = 50, [np.nan, -50]
    found = mlpipe.check(
        folder.contract(columns=dict.fromkeys(["marker", "noise"], COLUMNS["marker"])).add("a", frame).path
    )
    assert dict(zip(quarantine(found).row_number, quarantine(found).rules_broken, strict=True)) == {
        0: "marker must be at least -20 and at most 20; noise must have a value",
        7: "noise must be at least -20 and at most 20",
        99: "marker must be at least -20 and at most 20",
    }


def test_a_drafted_contract_merges_a_groups_spellings_and_a_written_one_is_told(folder):
    frame = patients(400)
    frame.loc[:30, "sex"] = frame.sex[:31].str.upper()
    assert "differ only in letter case" in " ".join(mlpipe.check(folder.add("a", frame).path)["notes"])
    mlpipe.init(folder.data, folder.path, target="ill", groups=["sex"], force=True)
    assert [group["name"] for group in mlpipe.check(folder.path)["groups"]] == ["sex = female", "sex = male"]


def test_missing_labels_do_not_count_against_a_file(folder):
    frame = patients(600)
    found = mlpipe.check(folder.add("a", frame.assign(ill=frame.ill.where(frame.index < 200))).path)
    assert found["ok"] and found["rows"] == {"read": 600, "accepted": 200, "quarantined": 400}


def test_a_group_that_loses_more_rows_is_pointed_out(folder):
    frame = patients(1000)
    lost = frame.index[frame.sex == "female"][:120]
    frame.loc[lost, "marker"] = 500
    found = mlpipe.check(folder.add("a", frame).path)
    assert {group["name"]: group["quarantined"] for group in found["groups"]} == {"sex = female": 120, "sex = male": 0}
    assert any("sex = female are quarantined, against 0%" in note for note in found["notes"])


def test_files_of_one_folder_may_differ(folder, sides_of):
    first, second, third = patients(200), patients(200, 1), patients(200, 2)
    folder.contract(positive=True).add("a", first.assign(ill=first.ill == "yes"))
    folder.add("b", second.assign(ill=(second.ill == "yes") * 1.0, added=1).iloc[:, ::-1].drop(columns="noise"))
    third.assign(ill=np.where(third.ill == "yes", "1", "0"), site=None).to_csv(folder.data / "c.csv", index=False)
    (folder.data / "_SUCCESS").touch()
    (folder.data / "empty.parquet").touch()
    validated, rows = sides_of(folder)
    assert validated.rows["accepted"] == 600 and not validated.rejected
    assert (rows.ill == "1").sum() == sum((frame.ill == "yes").sum() for frame in (first, second, third))
    notes = " ".join(mlpipe.check(folder.path)["notes"])
    assert "added" in notes and "taken as missing there: noise" in notes


def test_a_share_is_judged_on_all_files_together(folder):
    folder.contract(columns=COLUMNS | {"noise": {"type": "number", "max_missing": 0.2}})
    folder.add("full", patients(900)).add("gaps", patients(100, 1).assign(noise=np.nan))
    assert mlpipe.check(folder.path)["rows"]["accepted"] == 1000
    tipped = mlpipe.check(folder.add("more_gaps", patients(300, 2).assign(noise=np.nan)).path)
    assert tipped["rows"]["accepted"] == 900 and not tipped["problem"]
    result = folder.add("most_gaps", patients(2000, 3).assign(noise=np.nan)).run()
    assert result["outcome"] == "blocked" and "at most 20% of rows" in result["reason"]
    assert result["champion"] is None and result["candidates"] == []


def test_unique_holds_across_files_and_the_later_row_stays(folder, sides_of):
    first = patients(300)
    folder.contract(id="patient", columns=COLUMNS | {"patient": {"type": "category", "unique": True}})
    validated, rows = sides_of(folder.add("b", first).add("c", first[:3].assign(marker=7.0)))
    assert validated.rows == {"read": 303, "accepted": 300, "quarantined": 3}
    assert rows.patient.is_unique and (rows.marker == 7).sum() == 3
    assert pd.read_parquet(validated.quarantine.url).source_file.tolist() == ["b.parquet"] * 3


def test_other_expectations_pass_through(folder):
    frame = patients(500)
    by_row = {"type": "expect_column_values_to_match_regex", "kwargs": {"column": "site", "regex": "th$"}}
    folder.contract(expectations=[by_row], validation={"max_bad_rows": 0.5}).add("a", frame[:250]).add("b", frame[250:])
    assert mlpipe.check(folder.path)["rows"]["quarantined"] == (frame.site == "east").sum()
    for low, holds in [(500, True), (501, False)]:
        folder.contract(expectations=[{"type": "expect_table_row_count_to_be_between", "min_value": low}])
        assert mlpipe.check(folder.path)["ok"] is holds
    mean = {"type": "expect_column_mean_to_be_between", "column": "marker", "max_value": frame.marker.mean() - 1e-6}
    assert "expect_column_mean" in mlpipe.check(folder.contract(expectations=[mean]).path)["problem"]


def test_an_expectation_that_cannot_be_evaluated_never_passes(folder):
    unsuited = {"type": "expect_column_values_to_be_between", "column": "site", "min_value": 3}
    with pytest.raises(InputError, match="cannot be evaluated"):
        mlpipe.check(folder.contract(expectations=[unsuited]).add("a", patients(100)).path)


def test_no_file_is_validated_twice(folder, sides_of):
    def stored():
        return {file.name: file.stat().st_mtime_ns for file in intake_folder.iterdir()}

    validated, _ = sides_of(folder.add("a", patients(200)))
    intake_folder = folder.project.local / "parts" / validated.folder.name
    before = stored()
    (folder.data / "a.parquet").rename(folder.data / "renamed.parquet")
    sides_of(folder.contract(algorithms=["svm"]))
    assert stored() == before
    sides_of(folder.add("b", patients(200, 1)))
    assert before.items() < stored().items()


def test_the_suite_and_its_counts_are_stored_with_the_run(folder):
    frame = patients(400)
    frame.loc[:4, "marker"] = 123456.789
    result = folder.add("a", frame).run()
    run = folder.mlflow.download_artifacts(result["mlflow"]["run_id"], "validation", str(folder.root))
    suite, found = (json.loads((folder.root / run / name).read_text()) for name in ("suite.json", "result.json"))
    assert {"expect_column_values_to_be_between", "expect_column_values_to_not_be_null"} == {
        expectation["type"] for expectation in suite["expectations"]
    }
    assert [rule["broken"] for rule in found["rules"] if not rule["success"]] == [5]
    assert "123456" not in json.dumps(found)
