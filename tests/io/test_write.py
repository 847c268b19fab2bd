import csv

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from mlpipe.contract.columns import Reading
from mlpipe.errors import InputError
from mlpipe.io.files import list_files
from mlpipe.io.read import read_batches
from mlpipe.io.write import align, common_schema, write_batches


@pytest.mark.parametrize("name", ["a.parquet", "a.csv", "new/a.tsv", "a.csv.gz", "memory://written/a.tsv.gz"])
def test_what_is_written_reads_back(tmp_path, load, name):
    out = name if "://" in name else str(tmp_path / name)
    rows = {"n": [-1.5, None], "t": ['a,"b"\n\tc', "é"], "i": [["x", "y"], None]}
    with write_batches(out) as write:
        write(pa.table(rows))
        write(pa.table(rows))
    assert load(out, n="number", t="text", i="items") == {key: cells * 2 for key, cells in rows.items()}


def test_no_cell_or_header_is_a_formula(tmp_path):
    risky, safe = ["=1+1", "+A1", "-2+3", "@x", "\t=1", " =1"], ["-1.5", "+3", "-1e-5", "a=b"]
    with write_batches(str(tmp_path / "a.csv")) as write:
        write(pa.table({"=h": pa.array(risky + safe).dictionary_encode()}))
    cells = [cell for (cell,) in csv.reader((tmp_path / "a.csv").read_text().splitlines())]
    assert cells == ["'=h", *(f"'{cell}" for cell in risky), *safe]


def test_a_failure_leaves_the_old_file_and_nothing_else(tmp_path):
    (tmp_path / "a.csv").write_text("old")
    with pytest.raises(KeyboardInterrupt), write_batches(str(tmp_path / "a.csv")) as write:
        write(pa.table({"x": [1]}))
        raise KeyboardInterrupt
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("a.csv", "old")]


def test_an_unknown_ending_is_refused(tmp_path):
    with pytest.raises(InputError, match="must end in"), write_batches(str(tmp_path / "a.xlsx")):
        pass


def test_rows_of_files_that_differ_pass_through_in_order(tmp_path):
    pq.write_table(pa.table({"n": [1], "mixed": [7], "id": [2**60 + 1]}), tmp_path / "1.parquet")
    pq.write_table(pa.table({"id": [2], "mixed": ["x"], "N": [2.5], "new": [[1]]}), tmp_path / "2.parquet")
    schema = common_schema(list_files(str(tmp_path)), Reading())
    tables = [align(table, schema) for table in read_batches(str(tmp_path), Reading())]
    assert pa.concat_tables(tables).to_pydict() == {
        "n": [1.0, 2.5],
        "mixed": ["7", "x"],
        "id": [2**60 + 1, 2],
        "new": [None, [1]],
    }
