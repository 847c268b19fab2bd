"""Files as people keep them, through `check`, `predict` and `audit`."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake
from projects import CONTRACT, Folder, patients

import mlpipe
from mlpipe.data.snapshot import take_snapshot
from mlpipe.errors import InputError
from mlpipe.io import stray_rows


def rows(count, seed=0):
    frame = patients(count, seed).drop(columns="patient").round(3)
    return frame.assign(ill=frame.ill.map({"yes": "+ve", "no": "-ve"}))[["sex", "marker", "noise", "site", "ill"]]


def drafted(folder, **options):
    return mlpipe.init(folder.data, folder.path, target="ill", groups=["sex"], force=True, **options).contract


def test_rows_that_are_not_data_are_set_aside_by_name(folder):
    joined = "".join(rows(100, seed).to_csv(index=False) for seed in range(4))
    (folder.data / "a.csv").write_text(joined + ",,,,\nTotal,9000,9000,,213\n")
    contract = drafted(folder)
    assert contract.columns["ill"].values == ("+ve", "-ve") and contract.columns["marker"].maximum < 100
    found = mlpipe.check(folder.path)
    assert found["rows"] == {"read": 404, "accepted": 400, "quarantined": 4}
    assert [group["name"] for group in found["groups"]] == ["sex = female", "sex = male"]
    lost = pd.read_parquet(found["quarantine"])
    assert list(lost.rules_broken) == [stray_rows.HEADER] * 3 + [stray_rows.TOTAL]


def test_infinities_views_and_unused_duplicates_cost_no_rows(folder):
    frame = rows(400).assign(noise=lambda own: own.noise.mask(own.index < 17, np.inf))
    table = pa.table(frame)
    table = table.set_column(0, "sex", table["sex"].cast(pa.string_view()))
    for _ in range(2):
        table = table.append_column("updated", table["site"])
    pq.write_table(table, folder.data / "a.parquet")
    assert list(drafted(folder, ignore=["updated"]).features) == ["marker", "noise", "site"]
    assert mlpipe.check(folder.path)["rows"]["accepted"] == 400


def test_long_unique_integers_are_not_repeats(folder):
    folder.contract(columns=CONTRACT["columns"] | {"order_no": {"type": "integer", "unique": True, "feature": False}})
    folder.add("a", patients(400).assign(order_no=17 * 10**17 + 7 * np.arange(400)))
    assert mlpipe.check(folder.path)["rows"]["accepted"] == 400


def test_a_delta_table_is_checked_on_its_live_rows(folder):
    write_deltalake(folder.data, patients(400).assign(n=range(400)), partition_by=["sex"])
    DeltaTable(folder.data).delete("n < 100")
    assert mlpipe.check(folder.path)["rows"] == {"read": 300, "accepted": 300, "quarantined": 0}


def test_compaction_and_a_cleaned_log_are_no_new_data(folder):
    for seed in range(2):
        write_deltalake(folder.data, patients(200, seed), mode="append")
    first = take_snapshot(folder.project).digest
    for upkeep in (lambda table: table.optimize.compact(), lambda table: table.alter.set_table_description("visits")):
        upkeep(DeltaTable(folder.data))
        DeltaTable(folder.data).create_checkpoint()
        for commit in sorted(folder.data.glob("_delta_log/*.json"))[:-1]:
            commit.unlink()
        assert take_snapshot(folder.project).digest == first
        assert mlpipe.check(folder.path)["rows"]["accepted"] == 400
    DeltaTable(folder.data).update({"noise": "0"})
    assert take_snapshot(folder.project).digest != first


def test_a_group_of_many_numbers_is_not_audited_value_by_value_unasked(folder):
    folder.add("a", patients(400).assign(age=20 + np.arange(400) % 70))
    folder.contract(fairness={"groups": ["age"]})
    with pytest.raises(InputError, match="70 different numbers and has no cuts"):
        mlpipe.check(folder.path)
    folder.contract(fairness={"groups": [{"column": "age", "cuts": []}]})
    assert len(mlpipe.check(folder.path)["groups"]) == 70


@pytest.fixture(scope="module")
def trained(tmp_path_factory, shared_services):
    """On a file with a title, semicolons and decimal commas."""
    folder = Folder(tmp_path_factory.mktemp("trained"))
    (folder.data / "a.csv").write_text("Ward 3\n" + rows(1200).to_csv(index=False, sep=";", decimal=","))
    reading = drafted(folder, positive="+ve").reading
    assert (reading.delimiter, reading.decimal, reading.header_row) == (";", ",", 2)
    folder.path.write_text(folder.path.read_text() + "algorithms: [logistic_regression]\n")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PREFECT_API_URL", shared_services.prefect_url())
        folder.run(scheduler=shared_services.scheduler_address())
    return folder


@pytest.mark.parametrize(
    ("title", "options"),
    [("", {}), ("", {"sep": ";"}), ("Ward 3\nMarch\n\n", {"sep": "\t", "decimal": ","}), ("Ward 3\n", {})],
)
def test_a_later_file_saved_another_way_is_scored_alike(trained, tmp_path, title, options):
    frame = rows(30, 1).assign(marker=lambda own: (own.marker.abs() + 1).round(2) + 0.001).round(3)
    (tmp_path / "in.csv").write_text(title + frame.to_csv(index=False, **options))
    scored = mlpipe.predict(trained.path, tmp_path / "in.csv")
    assert list(scored.probability) == list(mlpipe.predict(trained.path, frame).probability)


def test_predict_writes_a_row_for_each_row_and_audit_reads_it(trained, tmp_path):
    lines = [f"{line},a,b" for line in rows(300, 2).to_csv(index=False).splitlines()]
    lines[0] = lines[0].replace(",a,b", ",updated,updated")
    lines[4], lines[9] = ",,,,,,", lines[0]
    (tmp_path / "in.csv").write_text("\n".join([*lines, "Total,50,50,,,,"]))
    assert mlpipe.predict(trained.path, tmp_path / "in.csv", tmp_path / "out.csv")["rows"] == 301
    flagged = pd.read_csv(tmp_path / "out.csv").problems.dropna().to_dict()
    assert flagged == {3: stray_rows.EMPTY, 8: stray_rows.HEADER, 300: stray_rows.TOTAL}
    for name in ("out.csv", "out.parquet"):
        mlpipe.predict(trained.path, tmp_path / "in.csv", tmp_path / name)
        audit = mlpipe.audit(tmp_path / name, "ill", "+ve", "prediction", groups=["sex"]).to_dict()
        assert audit["rows"]["audited"] == 298


def test_check_names_skipped_files_bounds_and_a_table_s_version(folder):
    write_deltalake(folder.data / "visits", patients(200))
    patients(200, 1).assign(noise="<1.8").to_csv(folder.data / "a.csv", index=False)
    (folder.data / "b.sas7bdat").write_text("rows")
    notes = " ".join(mlpipe.check(folder.path)["notes"])
    assert "b.sas7bdat" in notes and "visits at version 0" in notes and "beyond it, in: noise" in notes
