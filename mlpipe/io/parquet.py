"""Read one Parquet file."""

import io
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from mlpipe.errors import FileError
from mlpipe.io.cells import PERIOD, plain, without_views
from mlpipe.io.files import DataFile, filesystem

BATCH_BYTES = 128_000_000


@contextmanager
def open_parquet(file: DataFile) -> Iterator["Parquet"]:
    fs, path = filesystem(file.url)
    with fs.open(path) if "://" in file.url else pa.OSFile(path) as source:
        try:
            # A small buffer streams a huge row group; microseconds let INT96 times outside 1677-2262 survive.
            opened = partial(
                pq.ParquetFile,
                source,
                pre_buffer=False,
                buffer_size=1 << 20,
                coerce_int96_timestamp_unit="us",
                page_checksum_verification=True,
            )
            try:
                parquet = opened()
            except pa.ArrowNotImplementedError:
                parquet = opened(metadata=_without_arrow_types(source))
            yield Parquet(parquet)
        except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
            # Arrow reports damage as a bare OSError; a failure of the storage has a number or a subclass.
            if isinstance(error, MemoryError) or (
                isinstance(error, OSError) and (error.errno or type(error) is not OSError)
            ):
                raise
            cause = str(error).partition("\n")[0][:160].rstrip(". ")
            raise FileError(
                f"it is not a whole, readable Parquet file ({cause}). Copy or export it again; "
                "if it is CSV or TSV, end its name in .csv or .tsv; save any other format as one of these."
            ) from None


def _without_arrow_types(source: IO[bytes]) -> pq.FileMetaData:
    """The footer with Parquet's own types only. One that Arrow lacks, such as Polars' Int128, is then bytes."""
    source.seek(-8, io.SEEK_END)
    source.seek(-8 - int.from_bytes(source.read(4), "little"), io.SEEK_END)
    return pq.read_metadata(pa.BufferReader(b"PAR1" + source.read().replace(b"ARROW:schema", b"other:schema")))


class Parquet:
    def __init__(self, file: pq.ParquetFile) -> None:
        self._file = file
        self._schema = file.schema_arrow
        self._groups = [file.metadata.row_group(index) for index in range(file.num_row_groups)]
        # Some writers leave the footer's total at 0, so the row groups are counted.
        self.group_rows: list[int] = [group.num_rows for group in self._groups]
        self.width: int = file.metadata.num_columns
        self._ranges = _named_ranges(self._schema, sum(self.group_rows))
        stored = [field for field in self._schema if not field.name.startswith("__index_level_")]
        if "_view" in (kinds := self._schema.to_string(False, True, False)) or "pandas.period" in kinds:
            stored = list(_ordinary(pa.Table.from_batches([], pa.schema(stored))).schema)
        self._is_ordinary = "_view" not in kinds and "pandas.period" not in kinds
        self.schema = pa.schema([*stored, *(pa.field(name, pa.int64()) for name in self._ranges)])

    def batch_rows(self, most: int) -> int:
        """Fewer than `most` where rows are heavy with long texts or lists."""
        row_bytes = max((group.total_byte_size / group.num_rows for group in self._groups if group.num_rows), default=1)
        return max(1, min(most, int(BATCH_BYTES / max(row_bytes, 1))))

    def tables(self, groups: Sequence[int], names: list[str], batch_rows: int) -> Iterator[pa.Table]:
        stored = [name for name in names if name not in self._ranges]
        row = sum(self.group_rows[: groups[0]]) if groups else 0
        expected, first = sum(self.group_rows[group] for group in groups), row
        for table in self._stored_tables(groups, stored, batch_rows) if expected else [self._no_rows(stored)]:
            for name in self._ranges.keys() & names:
                start, step = self._ranges[name]
                table = table.append_column(name, pa.array(start + step * np.arange(row, row + table.num_rows)))
            row += table.num_rows
            table = _without_infinite_dates(table)
            yield table if self._is_ordinary else _ordinary(table)
        if row - first != expected:
            raise pa.ArrowInvalid(f"{row - first:,} rows were found where its index promises {expected:,}")

    def _no_rows(self, names: list[str]) -> pa.Table:
        return pa.Table.from_batches([], pa.schema(field for field in self._schema if field.name in names))

    def _stored_tables(self, groups: Sequence[int], names: list[str], batch_rows: int) -> Iterator[pa.Table]:
        for batch in self._file.iter_batches(batch_rows, groups, list(dict.fromkeys(names)), use_threads=False):
            batch.validate(full=True)  # text that is not UTF-8 would otherwise fail far from here
            table = pa.Table.from_batches([batch.replace_schema_metadata()])
            yield table.select(
                [place for name in dict.fromkeys(names) for place in table.schema.get_all_field_indices(name)]
            )


def _without_infinite_dates(table: pa.Table) -> pa.Table:
    """DuckDB stores them as the largest number of their type. Like the text "infinity", they are no date."""
    for place, field in enumerate(table.schema):
        if pa.types.is_timestamp(field.type) or field.type == pa.date32():
            bits = field.type.bit_width
            is_infinite = pc.equal(pc.abs(table[place].cast(f"int{bits}")), 2 ** (bits - 1) - 1)
            if pc.any(is_infinite).as_py():
                table = table.set_column(place, field.with_nullable(True), pc.if_else(is_infinite, None, table[place]))
    return table


def _ordinary(table: pa.Table) -> pa.Table:
    """With no view types, and each pandas period as the time at which it starts."""
    for place, field in enumerate(table.schema):
        notes = field.metadata or {}  # where Arrow leaves an extension type that nothing has registered
        if getattr(field.type, "extension_name", "") == "pandas.period":
            frequency = field.type.freq
        elif notes.get(b"ARROW:extension:name") == b"pandas.period":
            frequency = json.loads(notes[b"ARROW:extension:metadata"])["freq"]
        else:
            continue
        import pandas as pd

        ordinals = plain(table.column(place)).fill_null(pd.NaT.value).to_numpy()
        starts = pa.array(pd.PeriodIndex.from_ordinals(ordinals, freq=frequency).to_timestamp().as_unit("us"))
        table = table.set_column(place, pa.field(field.name, starts.type, metadata={PERIOD: frequency}), starts)
    return without_views(table)


def _named_ranges(schema: pa.Schema, rows: int) -> dict[str, tuple[int, int]]:
    """pandas stores an index of evenly spaced numbers, such as ids, as a start and a step instead of a column."""
    if b'"range"' not in (schema.metadata or {}).get(b"pandas", b""):
        return {}
    return {
        str(index["name"]): (index["start"], index["step"])
        for index in json.loads(schema.metadata[b"pandas"])["index_columns"]
        if isinstance(index, dict)
        and index["name"] not in (None, *schema.names)
        and len(range(index["start"], index["stop"], index["step"])) == rows
    }
