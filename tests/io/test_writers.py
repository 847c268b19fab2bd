"""One table, by every writer at hand."""

import zipfile
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from uuid import UUID

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake
from hypothesis import given, settings
from hypothesis import strategies as st
from projects import Folder, patients

import mlpipe
from mlpipe.contract.columns import Reading
from mlpipe.data.keys import KEY, key_columns, with_keys
from mlpipe.data.snapshot import take_snapshot
from mlpipe.errors import FileError, InputError
from mlpipe.io.cast import conform
from mlpipe.io.files import find_files
from mlpipe.io.read import read_batches
from mlpipe.io.write import write_batches

WRITERS = {
    "pandas.parquet": lambda frame, path: frame.to_parquet(path),
    "pandas.csv": lambda frame, path: frame.to_csv(path, index=False),
    "european.csv": lambda frame, path: frame.to_csv(path, index=False, sep=";", decimal=",", date_format="%d.%m.%Y"),
    "r.tsv": lambda frame, path: frame.to_csv(path, index=False, sep="\t", na_rep="NA"),
    "dump.csv.zip": lambda frame, path: frame.to_csv(path, index=False, na_rep="\\N"),
    "pandas.xlsx": lambda frame, path: frame.to_excel(path, index=False),
    "arrow.csv": lambda frame, path: pyarrow.csv.write_csv(pa.table(frame), path),
    "spark.parquet": lambda frame, path: pq.write_table(pa.table(frame), path, flavor="spark", store_schema=False),
    "polars.parquet": lambda frame, path: pl.from_pandas(frame).write_parquet(path),
    "polars.csv": lambda frame, path: pl.from_pandas(frame).write_csv(path),
    "duckdb.parquet": lambda frame, path: duckdb.from_arrow(pa.table(frame)).write_parquet(str(path)),
    "duckdb.csv": lambda frame, path: duckdb.from_arrow(pa.table(frame)).write_csv(str(path)),
    "delta": lambda frame, path: write_deltalake(path, pa.table(frame)),
}


@settings(max_examples=4)
@given(
    seed=st.integers(0, 999),
    words=st.lists(st.sampled_from(["a,b", 'say "x"', "é 身", "007", "x\ny", "-a", "1;2"]), min_size=2, unique=True),
    gaps=st.sampled_from([0.1, 0]),
)
def test_a_table_survives_every_writer_with_the_same_contract_counts_and_split(tmp_path_factory, seed, words, gaps):
    random, folder, rows = np.random.default_rng(seed), tmp_path_factory.mktemp("writers"), 120
    frame = pd.DataFrame(
        {
            "amount": (random.normal(size=rows) * 10.0 ** random.integers(0, 5)).round(3),
            "word": random.choice(words, rows),
            "day": (pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(0, 400, rows), "D")).as_unit("us"),
            "sex": random.choice(["f", "m"], rows),
        }
    ).mask(random.random((rows, 4)) < gaps)
    frame = frame.assign(count=random.integers(0, 30, rows), flag=random.random(rows) < 0.5, y=[0, 1] * 60)
    found = {}
    for name, write in WRITERS.items():
        write(frame, folder / name)
        contract = mlpipe.init(folder / name, folder / "a.yaml", target="y", groups=["sex"], force=True).contract
        (raw,) = read_batches(str(folder / name), contract.reading)
        cast = conform(raw, contract.all_columns, contract.reading)
        keyed, _ = with_keys(contract, key_columns(contract, []), cast.table, np.zeros(rows, int))
        # How a file spells its cells is all that may differ.
        rules = {name: own.model_dump(exclude={"missing_values", "format"}) for name, own in contract.columns.items()}
        found[name] = rules, contract.positive, cast.unreadable, cast.table.to_pydict(), keyed[KEY].to_pylist()
        assert found[name] == found["pandas.parquet"], name


TYPES = {
    "string_view": pa.array(["a", "b"], pa.string_view()),
    "binary_view": pa.array([b"a", b"\xff"], pa.binary_view()),
    "fixed_binary": pa.array([b"ab", b"cd"], pa.binary(2)),
    "half": pa.array(np.float16([1.5, 2])),
    "uint64": pa.array([2**64 - 1, 1], pa.uint64()),
    "decimal32": pa.array([Decimal("1.5"), None], pa.decimal32(5, 1)),
    "decimal256": pa.array([Decimal("1.5"), Decimal(2)], pa.decimal256(50, 1)),
    "date64": pa.array([date(2024, 1, 1), date(2024, 1, 2)], pa.date64()),
    "time": pa.array([time(1), time(2)]),
    "duration": pa.array([timedelta(1), timedelta(2)]),
    "zoned": pa.array([datetime(2024, 1, 1), datetime(2024, 1, 2)], pa.timestamp("ns", "Asia/Tokyo")),
    "null": pa.nulls(2),
    "uuid": pa.array([UUID(int=1).bytes, UUID(int=2).bytes], pa.uuid()),
    "json": pa.array(["{}", "[1]"], pa.json_()),
    "bool8": pa.ExtensionArray.from_storage(pa.bool8(), pa.array([0, 1], pa.int8())),
    "tensor": pa.FixedShapeTensorArray.from_numpy_ndarray(np.eye(2)),
    "views": pa.array([["a"], ["b", "c"]], pa.large_list(pa.string_view())),
    "list_view": pa.array([[1], [2, 3]], pa.list_view(pa.int64())),
    "struct": pa.array([{"a": "x"}, None], pa.struct({"a": pa.string_view()})),
    "map": pa.array([[("a", 1)], []], pa.map_(pa.string(), pa.int64())),
    "enum": pa.array(["a", "b"], pa.dictionary(pa.uint8(), pa.large_string())),
    "interval": pa.array(pd.arrays.IntervalArray.from_breaks([0, 1, 2])),
    "period": pa.array(pd.period_range("2020", periods=2, freq="Q").array),
}


@pytest.mark.parametrize("writer", ["arrow", "duckdb"])
def test_every_type_is_read_or_left_out_by_name(tmp_path, writer):
    path, labels = tmp_path / "a.parquet", np.random.default_rng(0).integers(0, 2, 100)
    if writer == "arrow":
        columns = {name: pa.concat_arrays([cells] * 50) for name, cells in TYPES.items()}
        pq.write_table(pa.table(columns | {"y": labels, "guess": labels}), path)
    else:
        duckdb.sql(
            "select to_days(i::int) as gap, i::hugeint as huge, uuid() as uuid, '01:00:00+02'::timetz as zoned, "
            "(i % 2)::text::enum('0', '1') as enum, [i, i]::int[2] as pair, 'infinity'::date as never, "
            "i // 7 % 2 as y, i % 2 as guess from range(100) as own(i)"
        ).write_parquet(str(path))
    result = mlpipe.init(path, tmp_path / "a.yaml", target="y")
    (table,) = read_batches(str(path), Reading())
    for name in table.column_names:
        assert name in result.contract.columns or f"Left out {name!r}" in str(result)
    assert not conform(table, result.contract.all_columns, Reading()).unreadable
    with write_batches(str(tmp_path / "b.csv")) as write:
        write(table.take(np.arange(100)))
    for own in (path, tmp_path / "b.csv"):
        assert mlpipe.audit(own, "y", 1, "guess").to_dict()["rows"]["audited"] == 100


def test_every_file_of_a_folder_is_read_or_named(tmp_path, load):
    frame = pd.DataFrame({"a": [1, 2], "b": ["x", "y"]})
    frame.to_parquet(tmp_path / "1.parquet.gzip", compression="gzip")
    frame.to_csv(tmp_path / "2.txt", sep="\t", index=False)
    frame.to_csv(tmp_path / "3.csv.zip", index=False)
    frame.to_excel(tmp_path / "4.xlsx", index=False, startrow=2, startcol=1)
    skipped = [".old.csv", "5.json", "6.sas7bdat", "7.tmp.csv", "_archive", "notes.txt"]
    for name in [*skipped, "_SUCCESS", ".1.parquet.crc"]:
        (tmp_path / name).write_text("Exported on Monday, by hand.\nAsk Ann.\n")
    assert load(tmp_path, a="integer") == {"a": [1, 2] * 4}
    assert list(find_files(str(tmp_path)).skipped) == skipped


def test_several_sheets_or_members_need_a_choice(tmp_path, load):
    with pd.ExcelWriter(tmp_path / "a.xlsx") as book:
        for name, value in (("old", 1), ("new", 1.234)):
            pd.DataFrame({"a": [value]}).to_excel(book, sheet_name=name, index=False)
    with pytest.raises(FileError, match=r"several sheets: 'old', 'new'.*sheet: NAME"):
        load(tmp_path, a="number")
    assert load(tmp_path, Reading(sheet="new", decimal=","), a="number") == {"a": [1.234]}
    with zipfile.ZipFile(tmp_path / "b.csv.zip", "w") as archive:
        archive.writestr("1.csv", "a\n1\n"), archive.writestr("2.csv", "a\n2\n")
    with pytest.raises(FileError, match="holds 2"):
        load(tmp_path / "b.csv.zip", a="number")
    (tmp_path / "a.xlsx").write_bytes((tmp_path / "a.xlsx").read_bytes()[:900])
    with pytest.raises(FileError, match="not a whole workbook"):
        load(tmp_path / "a.xlsx", a="number")


def test_a_new_version_of_a_delta_table_is_new_data_and_compaction_is_not(tmp_path, load):
    folder = Folder(tmp_path)
    path = folder.data / "visits"
    for seed in range(2):
        write_deltalake(path, patients(100, seed).assign(n=range(100)), mode="append", partition_by=["site"])
    first = take_snapshot(folder.project)
    DeltaTable(path).optimize.compact()
    DeltaTable(path).vacuum(0, dry_run=False, enforce_retention_duration=False)
    compacted = take_snapshot(folder.project)
    assert compacted.digest == first.digest and compacted.versions["visits"] > first.versions["visits"] == 1
    DeltaTable(path).delete("n >= 30")
    assert take_snapshot(folder.project).digest != first.digest
    live = load(folder.data, n="integer", site="category")
    assert (sorted(live["n"]), set(live["site"])) == (sorted([*range(30)] * 2), {"north", "south", "east"})
    for part in ("site=north", "*/*.parquet", "../**/*.parquet"):
        with pytest.raises(InputError, match="is a Delta table"):
            find_files(str(path / part))


@pytest.mark.parametrize(("mark", "kind"), [("metadata/v1.metadata.json", "Iceberg"), (".hoodie/x", "Hudi")])
def test_other_table_formats_are_refused_by_name(tmp_path, mark, kind):
    for name in (mark, "data/a.parquet"):
        (tmp_path / "t" / name).parent.mkdir(parents=True)
        (tmp_path / "t" / name).touch()
    for place in ("", "t", "t/data", "t/data/*.parquet"):
        with pytest.raises(InputError, match=f"Apache {kind} table"):
            find_files(str(tmp_path / place))
