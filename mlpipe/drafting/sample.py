"""A bounded sample of the data to draft a contract from, spread over its files and row groups."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mlpipe.contract.columns import Reading
from mlpipe.errors import FileError, InputError
from mlpipe.io.cells import is_text, plain
from mlpipe.io.files import DataFile
from mlpipe.io.headers import folded
from mlpipe.io.layout import Layout
from mlpipe.io.read import Batch, Piece, data_files, data_listing, plan_pieces, read_every_row, read_file
from mlpipe.io.sheets import find_layout
from mlpipe.io.stray_rows import EMPTY
from mlpipe.io.write import align, merged_schema

Item = TypeVar("Item")

_KEPT_ROWS, _KEPT_CELLS = 50_000, 2_000_000
_READ_CELLS = 30_000_000
_MOST_FORMS = 50
_FIRST_ROWS = 500_000
_MOST_FILES, _FEWEST_PIECES = 200, 6


@dataclass(frozen=True)
class Sample:
    table: pa.Table
    """Uncast rows, in the data's order."""
    rows: int
    """In all the data; an estimate unless every row was read."""
    partition_keys: frozenset[str]
    skipped: list[str]
    """Why each unusable file was left out."""
    has_faults: bool
    """Whether a file could not be read."""
    layouts: dict[DataFile, Layout]
    strays: Counter[str]
    """Rows that are not data, by reason."""
    twice_named: list[str]
    """Columns that are left out, as several have their name."""

    @property
    def is_whole(self) -> bool:
        return self.table.num_rows >= self.rows


def take_sample(location: str, reading: Reading) -> Sample:
    listing = data_listing(location)
    chosen, faults, strays = _spread(listing.files, _MOST_FILES), list[str](), Counter[str]()
    pieces = [piece for file in chosen for piece in _pieces(file, reading, faults)]
    tables, rows = _read_some(pieces, reading, faults, strays) if pieces else ([], 0)
    if not tables:
        raise InputError(faults[0])
    twice = sorted({name for table in tables for name, count in Counter(table.column_names).items() if count > 1})
    gone = set(map(folded, twice))
    tables = [
        table.select([n for n, name in enumerate(table.column_names) if folded(name) not in gone]) for table in tables
    ]
    texts = {piece.file for piece in pieces if piece.file.is_text and piece.rows}
    return Sample(
        table=_joined(tables),
        rows=round(rows * len(listing.files) / len(chosen)),
        partition_keys=frozenset(key for file in chosen for key, _ in file.partition),
        skipped=[*faults, *(f"{name}: {reason}." for name, reason in listing.skipped.items())],
        has_faults=bool(faults),
        layouts={file: find_layout(file, reading) for file in texts},
        strays=strays,
        twice_named=twice,
    )


def first_rows(location: str, reading: Reading, names: list[str]) -> Iterator[pa.Table]:
    rows = 0
    for table in whole_columns(location, reading, names):
        yield table[: _FIRST_ROWS - rows]
        if (rows := rows + len(table)) >= _FIRST_ROWS:
            return


def whole_columns(location: str, reading: Reading, names: list[str]) -> Iterator[pa.Table]:
    """Every row of these columns, from the files that can be used."""
    for file in data_files(location):
        with suppress(FileError):
            yield from read_file(file, reading, names)


def _spread(items: Sequence[Item], most: int) -> list[Item]:
    return [
        items[index] for index in np.unique(np.linspace(0, len(items) - 1, min(most, len(items))).round().astype(int))
    ]


def _pieces(file: DataFile, reading: Reading, skipped: list[str]) -> list[Piece]:
    try:
        return plan_pieces(file, reading)
    except FileError as error:
        skipped.append(str(error))
        return []


def _read_some(
    pieces: list[Piece], reading: Reading, skipped: list[str], strays: Counter[str]
) -> tuple[list[pa.Table], int]:
    pieces = [piece for piece in pieces if piece.rows] or pieces
    total, width = sum(piece.rows for piece in pieces), max(1, *(piece.width for piece in pieces))
    chosen = _spread(pieces, max(_FEWEST_PIECES, _READ_CELLS * len(pieces) // max(1, total * width)))
    most_rows = _READ_CELLS // width // len(chosen)
    kept = min(_KEPT_ROWS, max(1000, _KEPT_CELLS // width))
    share = min(1.0, kept / max(1, sum(min(piece.rows, most_rows) for piece in chosen)))
    random, tables = np.random.default_rng(0), []
    for piece in chosen:
        try:
            found, rows = _read_start(read_every_row(piece, reading), most_rows, share, random, strays)
        except FileError as error:
            skipped.append(str(error))
            found, rows = [], 0
        tables += found
        if not found or rows < most_rows:
            total += rows - piece.rows
    return tables, total


def _read_start(
    batches: Iterator[Batch], most_rows: int, share: float, random: np.random.Generator, strays: Counter[str]
) -> tuple[list[pa.Table], int]:
    tables, rows = [], 0
    for batch in batches:
        table = batch.data
        strays.update({reason: len(positions) for reason, positions in batch.strays.items() if reason != EMPTY})
        rows += table.num_rows
        columns = [plain(column) for column in table.columns]
        table = pa.Table.from_arrays(columns, schema=_retyped(table.schema, columns))
        tables.append(table if share == 1 else table.filter((random.random(len(table)) < share) | _odd_rows(columns)))
        if rows >= most_rows:
            break
    return tables, rows


def _odd_rows(columns: list[pa.Array]) -> np.ndarray:
    """The first row with each word or unit that a column has beside its digits, which chance might leave out."""
    odd = np.zeros(len(columns[0]) if columns else 0, bool)
    for column in columns:
        if is_text(column.type) or pa.types.is_floating(column.type):
            forms = pc.utf8_trim(column, "0123456789-:/ ") if is_text(column.type) else pc.is_inf(column.cast("double"))
            coded = forms.dictionary_encode(null_encoding="encode")
            if len(coded.dictionary) <= _MOST_FORMS:
                odd[np.unique(coded.indices.to_numpy(), return_index=True)[1]] = True
    return odd


def _retyped(schema: pa.Schema, columns: list[pa.Array]) -> pa.Schema:
    return pa.schema(field.with_type(column.type) for field, column in zip(schema, columns, strict=True))


def _joined(tables: list[pa.Table]) -> pa.Table:
    """One table, which keeps what the files showed about their spelling where they do not disagree."""
    schema = merged_schema(table.schema for table in tables)
    for place, merged in enumerate(schema):
        stored = (table[merged.name] for table in tables if merged.name in table.column_names)
        if pa.types.is_floating(merged.type) and any(map(_has_long_integers, stored)):
            schema = schema.set(place, merged.with_type(pa.string()))
    habits: dict[str, dict[bytes, set[bytes]]] = {name: {} for name in schema.names}
    for field in (field for table in tables for field in table.schema if field.name in habits):
        for key, habit in (field.metadata or {}).items():
            habits[field.name].setdefault(key, set()).add(habit)
    fields = [
        field.with_metadata({key: _agreed(habit) for key, habit in habits[field.name].items()}) for field in schema
    ]
    return pa.concat_tables(align(table, pa.schema(fields)) for table in tables).combine_chunks()


def _has_long_integers(cells: pa.ChunkedArray) -> bool:
    return pa.types.is_integer(cells.type) and (pc.max(pc.abs(cells)).as_py() or 0) > 2**53


def _agreed(habits: set[bytes]) -> bytes:
    shown = habits - {b"", b"?"} or habits - {b""}
    return shown.pop() if len(shown) == 1 else b""
