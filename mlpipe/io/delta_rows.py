"""The rows of one version of a Delta table, in runs that workers can read apart.

`deltalake` tells the live files, their partition values and their deleted rows. Its own scan cannot be shared out.
"""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
from deltalake import DeltaTable, Schema

from mlpipe.errors import FileError
from mlpipe.io.cells import plain
from mlpipe.io.delta import open_delta
from mlpipe.io.files import DataFile
from mlpipe.io.parquet import BATCH_BYTES, Parquet, open_parquet

_STORED_NAME, _STORED_ID = "delta.columnMapping.physicalName", b"delta.columnMapping.id"


@dataclass(frozen=True)
class DeltaPart:
    """A small data file, or one row group of a large one."""

    file: DataFile
    row_group: int | None
    rows: int
    """Those that are live."""
    partition: dict[str, Any]
    deleted: bytes = field(repr=False)
    """A bit for each row, as far as the last that is deleted or further."""


@lru_cache(maxsize=8)
def delta_schemas(file: DataFile) -> tuple[pa.Schema, pa.Schema]:
    """The columns as users name them, and as the data files do, which a renaming leaves alone."""
    with open_delta(file.url, file.version) as table:
        named = stored = table.schema()
        if table.metadata().configuration.get("delta.columnMapping.mode", "none") != "none":
            stored = Schema.from_json(json.dumps(json.loads(named.to_json(), object_hook=_as_stored)))
        pairs = zip(pa.schema(named.to_arrow()), pa.schema(stored.to_arrow()), strict=True)
    kept = [pair for pair in pairs if not pair[0].name.startswith("__index_level_")]  # pandas' unnamed index
    return pa.schema(pair[0] for pair in kept), pa.schema(pair[1] for pair in kept)


def _as_stored(entry: dict[str, Any]) -> dict[str, Any]:
    return entry | {"name": entry["metadata"][_STORED_NAME]} if _STORED_NAME in entry.get("metadata", ()) else entry


def delta_parts(file: DataFile, most_rows: int) -> list[DeltaPart]:
    """From the earliest written."""
    with open_delta(file.url, file.version) as table:
        added = pa.table(table.get_add_actions())
        wanted = {"path", "modification_time", "num_records", "partition", "deletion_vector"}
        actions = added.select(list(wanted.intersection(added.column_names))).to_pylist()
        root, deletions = unquote(table.table_uri), _deletions(table)
    parts = []
    for action in sorted(actions, key=lambda action: (action["modification_time"], action["path"])):
        deleted = _bits(deletions.get(_located(root, action["path"]), b""))
        if deleted.sum() != (action.get("deletion_vector") or {}).get("cardinality", 0):
            raise FileError(f"the deleted rows of {action['path']} are not those that its log counts. Restore it.")
        data, first = DataFile(_located(file.url, action["path"]), file.name, 0, 0, ""), 0
        sizes: dict[int | None, int] = {None: action["num_records"]}
        if sizes[None] is None or sizes[None] > most_rows:
            with open_parquet(data) as parquet:
                sizes = dict(enumerate(parquet.group_rows))
        for group, rows in sizes.items():
            gone, first = deleted[first : first + rows], first + rows
            partition = action.get("partition") or {}
            parts.append(DeltaPart(data, group, rows - int(gone.sum()), partition, np.packbits(gone).tobytes()))
    return parts


def _located(root: str, path: str) -> str:
    """A clone's log names files of another table in full."""
    place = unquote(path) if re.match(r"/|\w+:/", path) else f"{root.rstrip('/')}/{unquote(path)}"
    return re.sub(r"^s3[an]:", "s3:", re.sub(r"^file:/+", "/", place))


def _deletions(table: DeltaTable) -> dict[str, bytes]:
    return {
        _located("", path.as_py()): np.packbits(~np.asarray(kept.values)).tobytes()
        for batch in pa.RecordBatchReader.from_stream(table.deletion_vectors())
        for path, kept in zip(batch["filepath"], batch["selection_vector"], strict=True)
    }


def _bits(packed: bytes) -> np.ndarray:
    return np.unpackbits(np.frombuffer(packed, np.uint8)).view(bool)


def delta_tables(file: DataFile, parts: Iterable[DeltaPart], names: list[str], most_rows: int) -> Iterator[pa.Table]:
    """At least one table. The rows of small files are joined."""
    named, stored = delta_schemas(file)
    places = [named.get_field_index(name) for name in names] or [0]
    fields = {pa.field(named[place].name, named[place].type): stored[place] for place in places}
    held, rows, size = [pa.Table.from_batches([], pa.schema(list(fields)))], 0, 0
    for table in (table for part in parts for table in _live_rows(part, fields, most_rows)):
        if rows and (rows + len(table) > most_rows or size > BATCH_BYTES):
            yield pa.concat_tables(held).select(names)
            held, rows, size = [], 0, 0
        held.append(table)
        rows, size = rows + len(table), size + table.nbytes
    yield pa.concat_tables(held).select(names)


def _live_rows(part: DeltaPart, fields: dict[pa.Field, pa.Field], most_rows: int) -> Iterator[pa.Table]:
    """A file that is older than a column lacks it, or holds it in a narrower type."""
    deleted = _bits(part.deleted)
    with open_parquet(part.file) as parquet:
        groups = range(len(parquet.group_rows)) if part.row_group is None else [part.row_group]
        found = _stored_names(parquet, {key: own for key, own in fields.items() if key.name not in part.partition})
        for table in parquet.tables(groups, list(found.values()), parquet.batch_rows(most_rows)):
            columns = [
                plain(table[found[named]]).cast(stored.type, safe=False).view(named.type)
                if named in found
                else pa.repeat(pa.scalar(part.partition.get(named.name), named.type), len(table))
                for named, stored in fields.items()
            ]
            table = pa.Table.from_arrays(columns, schema=pa.schema(list(fields)))
            gone, deleted = deleted[: len(table)], deleted[len(table) :]
            yield table.filter(~np.pad(gone, (0, len(table) - len(gone)))) if gone.any() else table


def _stored_names(parquet: Parquet, fields: dict[pa.Field, pa.Field]) -> dict[pa.Field, str]:
    """By name in any letter case or, where columns are mapped, by id."""
    by_name = {column.name.lower(): column.name for column in parquet.schema}
    by_id = {(column.metadata or {}).get(b"PARQUET:field_id"): column.name for column in parquet.schema}
    found = {
        named: by_name.get(stored.name.lower()) or by_id.get((stored.metadata or {}).get(_STORED_ID, b""))
        for named, stored in fields.items()
    }
    return {named: name for named, name in found.items() if name}
