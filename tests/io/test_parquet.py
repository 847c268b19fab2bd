import csv
from datetime import UTC, datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from mlpipe.contract.columns import Column, Reading
from mlpipe.errors import FileError
from mlpipe.io.cast import conform
from mlpipe.io.files import list_files
from mlpipe.io.read import column_names, plan_pieces, read_batches, read_piece, sliced
from mlpipe.limits import MAX_COLUMNS

READING = Reading()


def save(path, columns, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path, **options)
    return list_files(str(path))[0]


def test_files_of_one_folder_may_differ(tmp_path, load):
    noon = datetime(2024, 3, 1, 12)
    zoned = pa.array([noon.replace(tzinfo=UTC)], pa.timestamp("ns", "America/New_York"))
    save(tmp_path / "1.parquet", {"n": [1], "c": pa.array(["x"]).dictionary_encode(), "t": [noon], "y": [True]})
    save(tmp_path / "2.parquet", {"y": [1.0], "t": zoned, "C ": pa.array(["y"]).dictionary_encode(), "n": [2.0]})
    save(tmp_path / "3.parquet", {"n": pa.array([3], pa.int8()), "c": pa.nulls(1), "new": [0], "y": ["1"]})
    strict = pa.schema([pa.field("n", pa.float16(), nullable=False), pa.field("t", pa.timestamp("s"))])
    save(tmp_path / "4.parquet", pa.table({"n": np.float16([4]), "t": [noon]}).cast(strict))
    assert load(tmp_path, n="integer", c="category", t="datetime", y="label") == {
        "n": [1, 2, 3, 4],
        "c": ["x", "y", None, None],
        "t": [noon, noon, None, noon],
        "y": ["1", "1", "1", None],
    }


def test_hive_keys(tmp_path, load):
    for key in ("007", "__HIVE_DEFAULT_PARTITION__", "a%2Fb%3D c"):
        save(tmp_path / f"site={key}" / "x=9" / "part.parquet", {"x": [1]})
    assert load(tmp_path, site="category", x="number") == {"site": ["007", None, "a/b= c"], "x": [1, 1, 1]}
    assert load(tmp_path, site="category") == {"site": ["007", None, "a/b= c"]}
    assert column_names(list_files(str(tmp_path))[0], READING) == ["x", "site"]


@pytest.mark.parametrize("index", [pd.Index([7, 3, 5]), pd.RangeIndex(10, 16, 2)])
def test_a_pandas_index_is_a_column_only_if_it_is_named(tmp_path, load, index):
    path = tmp_path / "a.parquet"
    pd.DataFrame({"x": [1, 2, 3]}, index).to_parquet(path)
    assert next(read_batches(str(path), READING)).column_names == ["x"]
    pd.DataFrame({"x": [1, 2, 3]}, index.rename("key")).to_parquet(path, row_group_size=2)
    assert load(path, key="integer") == {"key": list(index)}


def test_decimals_and_old_times(tmp_path, load):
    times = [datetime(1, 1, 1), datetime(9999, 12, 31)]
    columns = {"d": [Decimal("0.07"), Decimal("1234567.89")], "t": times}
    save(tmp_path / "a.parquet", columns, use_deprecated_int96_timestamps=True)
    assert load(tmp_path, d="number", t="datetime") == {"d": [0.07, 1234567.89], "t": times}


def test_odd_names_and_nested_columns(tmp_path, load):
    odd = {"a.b": [1], 'x["0"], y': [2], "年齢": [3]}
    save(tmp_path / "a.parquet", {"a": [{"b": 9}], **odd})
    assert load(tmp_path, **dict.fromkeys(odd, "number")) == odd


def test_duplicate_names_matter_only_when_wanted(tmp_path, load):
    save(tmp_path / "a.parquet", pa.table([[1], [2], [3]], names=["a", "a", "b"]))
    assert load(tmp_path, b="number") == {"b": [3]}
    with pytest.raises(FileError, match=r"a\.parquet: 2 columns are called 'a'"):
        load(tmp_path, a="number")


def test_pieces_cover_every_row_once_in_bounded_batches(tmp_path):
    for group_rows, pieces_expected in ((50_000, 3), (600_000, 1)):
        file = save(tmp_path / "a.parquet", {"x": np.arange(600_000)}, row_group_size=group_rows)
        pieces = plan_pieces(file, READING)
        assert [piece.index for piece in pieces] == list(range(pieces_expected))
        assert sum(piece.rows for piece in pieces) == 600_000
        for piece in pieces:
            tables = list(read_piece(piece, READING))
            assert max(map(len, tables)) <= 250_000
            assert np.array_equal(pa.concat_tables(tables)["x"], piece.first_row + np.arange(piece.rows))


@pytest.mark.parametrize(("rows", "group_rows", "expected"), [(1_300_001, 1_300_001, 3), (1_100_000, 1_000_000, 5)])
def test_slices_of_huge_row_groups_cover_every_row_once(tmp_path, rows, group_rows, expected):
    file = save(tmp_path / "a.parquet", {"x": np.arange(rows)}, row_group_size=group_rows)
    pieces = sliced(plan_pieces(file, READING))
    assert [piece.index for piece in pieces] == list(range(expected)) and sum(piece.rows for piece in pieces) == rows
    for piece in pieces:
        assert np.array_equal(
            pa.concat_tables(read_piece(piece, READING))["x"], piece.first_row + np.arange(piece.rows)
        )
        assert sum(map(len, read_piece(piece, READING, ["absent"]))) == piece.rows


def test_rows_are_counted_when_no_wanted_column_is_there(tmp_path, load):
    save(tmp_path / "a.parquet", {"x": [1, 2]})
    assert load(tmp_path, other="number") == {"other": [None, None]}


def test_empty_files_give_one_table_with_no_rows(tmp_path):
    save(tmp_path / "a.parquet", {"x": pa.array([], pa.int64())})
    (tmp_path / "b.parquet").touch()
    assert [(len(table), table.column_names) for table in read_batches(str(tmp_path), READING)] == [(0, ["x"]), (0, [])]


@pytest.mark.parametrize("damage", [lambda data: data[:-30], lambda data: b"a,b\n1,2\n", lambda d: d[:4] + d[90:]])
def test_a_truncated_misnamed_or_damaged_file_is_named(tmp_path, load, damage):
    path = tmp_path / "bad.parquet"
    save(path, {"x": np.arange(100)})
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(FileError, match=r"^bad\.parquet: it is not a whole, readable Parquet file .* again"):
        load(path, x="number")


def test_too_many_columns_are_refused(tmp_path, load):
    save(tmp_path / "a.parquet", {f"c{index}": pa.nulls(1) for index in range(MAX_COLUMNS + 1)})
    with pytest.raises(FileError, match="the limit is 10,000"):
        load(tmp_path, c0="number")


def test_the_parquet_projects_own_files(reference):
    folder = reference / "parquet-testing"
    cases = list(csv.reader((folder / "expected.tsv").read_text().splitlines(), delimiter="\t"))[1:]
    assert len(cases) == 71
    dated = Reading(date_format="%m/%d/%y")
    kinds = [Column(type=kind) for kind in ("number", "category", "boolean", "datetime", "text", "items", "label")]
    for name, rows, *_ in cases:
        if name == "incorrect_map_schema.parquet":
            with pytest.raises(FileError, match=name):
                list(read_batches(str(folder / name), READING))
            continue
        tables = list(read_batches(str(folder / name), READING))
        assert sum(map(len, tables)) == int(rows), name
        start = tables[0].slice(0, 20)
        for kind in [*kinds, Column(type="vector", size=3)]:
            assert len(conform(start, dict.fromkeys(start.column_names, kind), dated).table) == len(start), name
