"""A Delta table, read in pieces, holds what the library's own scan gives."""

import json
import struct
from base64 import b85encode
from datetime import UTC, date, datetime
from decimal import Decimal
from string import ascii_lowercase, ascii_uppercase, digits

import pyarrow as pa
import pytest
from deltalake import DeltaTable, WriterProperties, write_deltalake

from mlpipe import stored
from mlpipe.contract.columns import Reading
from mlpipe.data.manifests import _stored_pieces
from mlpipe.data.segments import Segment
from mlpipe.data.snapshot import SnapshotFile
from mlpipe.errors import InputError
from mlpipe.io import read
from mlpipe.io.files import DataFile, list_files
from mlpipe.io.storage import Storage

Z85 = str.maketrans(
    digits + ascii_uppercase + ascii_lowercase + "!#$%&()*+-;<=>?@^_`{|}~",
    digits + ascii_lowercase + ascii_uppercase + ".-:+=^!/*?&<>()[]{}@%$#",
)


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setattr(read, "PIECE_ROWS", 10)
    return tmp_path / "a b%20é"


def visits(numbers):
    return pa.Table.from_pylist(
        [
            {
                "n": n,
                "the site": ["a b/%20:é", None][n % 2],
                "day": date(2024, 1, 1 + n % 2),
                "at": datetime(2024, 1, 1, n % 24, tzinfo=UTC),
                "cost": Decimal("1.50"),
                "more": {"x": n, "items": [{"z": "a"}]},
            }
            for n in numbers
        ]
    )


def commit(path, *actions):
    (path / f"_delta_log/{DeltaTable(path).version() + 1:020}.json").write_text("\n".join(map(json.dumps, actions)))


def logged(path, kind):
    lines = (path / f"_delta_log/{0:020}.json").read_text().splitlines()
    return [action[kind] for action in map(json.loads, lines) if kind in action]


def in_pieces(path):
    (file,) = list_files(str(path))
    pieces = read.sliced(read.plan_pieces(file, Reading()))
    tables = [pa.concat_tables(read.read_piece(piece, Reading())) for piece in pieces]
    assert [len(table) for table in tables] == [piece.rows for piece in pieces]
    whole = pa.concat_tables(read.read_file(file, Reading()))
    assert pa.concat_tables(tables).equals(whole) and whole.schema == read.file_schema(file, Reading())
    rows = sorted(whole.to_pylist(), key=lambda row: row["n"])
    assert rows == sorted(pa.table(DeltaTable(path).scan()).to_pylist(), key=lambda row: row["n"])
    return pieces, rows


@pytest.mark.parametrize("mapping", ["none", "name", "id"])
def test_small_files_are_joined_and_large_ones_shared_out(path, mapping):
    options = {"partition_by": ["the site", "day"], "mode": "append"}
    write_deltalake(path, visits(range(100)), configuration={"delta.columnMapping.mode": mapping}, **options)
    for first in range(100, 108, 2):
        write_deltalake(path, visits([first, first + 1]), **options)
    pieces, rows = in_pieces(path)
    assert rows == visits(range(108)).to_pylist()
    assert max(piece.rows for piece in pieces) <= 20 and len(pieces[-1].delta_parts) == 8


def test_older_files_lack_a_new_column_and_a_table_may_be_empty(path):
    write_deltalake(path, pa.table({"n": [1]}))
    write_deltalake(path, pa.table({"n": [2], "x": ["a"]}), mode="append", schema_mode="merge")
    assert in_pieces(path)[1] == [{"n": 1, "x": None}, {"n": 2, "x": "a"}]
    assert sum(map(len, read.read_batches(str(path), Reading(), ["absent"]))) == 2
    DeltaTable(path).delete()
    assert in_pieces(path)[1] == []


def test_deletion_vectors_are_applied(path):
    small_groups = WriterProperties(max_row_group_size=7)
    write_deltalake(path, visits(range(60)), partition_by=["the site"], writer_properties=small_groups)
    (added,) = (action for action in logged(path, "add") if action["partitionValues"]["the site"])
    # A roaring bitmap of four rows, written inline as the protocol says Spark may.
    bitmap = struct.pack("<IQIIIHHIHHHH", 1681511377, 1, 0, 12346, 1, 0, 3, 16, 3, 6, 7, 22)
    vector = {"storageType": "i", "pathOrInlineDv": b85encode(bitmap).decode().translate(Z85), "cardinality": 4}
    features = {"readerFeatures": ["deletionVectors"], "writerFeatures": ["deletionVectors"]}
    before = list_files(str(path))[0].signature
    commit(
        path,
        {"protocol": {"minReaderVersion": 3, "minWriterVersion": 7, **features}},
        {"remove": {"path": added["path"], "dataChange": True}},
        {"add": added | {"deletionVector": vector | {"sizeInBytes": len(bitmap)}}},
    )
    assert {*range(60)} - {row["n"] for row in in_pieces(path)[1]} == {6, 12, 14, 44}
    assert list_files(str(path))[0].signature != before


def test_a_feature_that_the_library_lacks_is_refused(path):
    write_deltalake(path, visits(range(4)))
    features = {"readerFeatures": ["yetToCome"], "writerFeatures": ["yetToCome"]}
    commit(path, {"protocol": {"minReaderVersion": 3, "minWriterVersion": 7, **features}})
    with pytest.raises(InputError, match="yetToCome"):
        list(read.read_batches(str(path), Reading()))


def clean_log(path):
    table = DeltaTable(path)
    table.create_checkpoint()
    for version in range(table.version()):
        (path / f"_delta_log/{version:020}.json").unlink(missing_ok=True)


def test_a_table_is_known_again_after_its_log_is_cleaned_up(path):
    for first in (0, 2):
        write_deltalake(path, visits([first, first + 1]), mode="append")
    (seen,) = list_files(str(path))
    DeltaTable(path).optimize.compact()
    clean_log(path)
    assert list_files(str(path))[0].has_rows_of(seen.signature, seen.version)
    DeltaTable(path).update({"n": "9"}, predicate="n = 1")
    assert not list_files(str(path))[0].has_rows_of(seen.signature, seen.version)
    DeltaTable(path).alter.set_table_description("visits")
    clean_log(path)
    assert not list_files(str(path))[0].has_rows_of(seen.signature, seen.version)


def test_pieces_stored_before_a_compaction_are_not_mixed_with_later_ones(tmp_path):
    def store(version, piece):
        segment = Segment("key", piece, 2, 0, 1, [], [], {}, version=version)
        (tmp_path / f"{version}-{piece}.manifest").write_bytes(stored.dumps([segment]))

    def versions():
        source = SnapshotFile(DataFile("t", "t", 1, 0, "", version=5), "key", False)
        pieces = _stored_pieces(Storage(str(tmp_path)), [source])["key"]
        return {piece: segment.version for piece, (segment,) in pieces.items()}

    store(4, 0), store(5, 1)
    assert versions() == {1: 5}
    store(4, 1)
    assert versions() == {0: 4, 1: 4}
