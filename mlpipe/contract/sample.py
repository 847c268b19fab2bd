"""A bounded sample of the data to draft a contract from, spread over its files and row groups."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import pyarrow as pa

from mlpipe.contract.columns import Reading
from mlpipe.data.cells import plain
from mlpipe.data.dates import DATE_ORDER
from mlpipe.data.files import DataFile
from mlpipe.data.numbers import DECIMAL
from mlpipe.data.read import Piece, data_files, plan_pieces, read_file, read_piece
from mlpipe.data.write import align, merged_schema
from mlpipe.errors import FileError, InputError

Item = TypeVar("Item")

_KEPT_ROWS, _KEPT_CELLS = 50_000, 2_000_000
_READ_CELLS, _READ_CHARACTERS = 30_000_000, 60_000_000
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

    @property
    def is_whole(self) -> bool:
        return self.table.num_rows >= self.rows


def take_sample(location: str, reading: Reading) -> Sample:
    files = data_files(location)
    chosen, skipped = _spread(files, _MOST_FILES), list[str]()
    pieces = [piece for file in chosen for piece in _pieces(file, reading, skipped)]
    tables, rows = _read_some(pieces, reading, skipped) if pieces else ([], 0)
    if not tables:
        raise InputError(skipped[0])
    keys = frozenset(key for file in chosen for key, _ in file.partition)
    return Sample(_joined(tables), round(rows * len(files) / len(chosen)), keys, skipped)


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


def _read_some(pieces: list[Piece], reading: Reading, skipped: list[str]) -> tuple[list[pa.Table], int]:
    pieces = [piece for piece in pieces if piece.rows] or pieces
    total, width = sum(piece.rows for piece in pieces), max(1, *(piece.width for piece in pieces))
    chosen = _spread(pieces, max(_FEWEST_PIECES, _READ_CELLS * len(pieces) // max(1, total * width)))
    most_rows, most_characters = _READ_CELLS // width // len(chosen), _READ_CHARACTERS // len(chosen)
    kept = min(_KEPT_ROWS, max(1000, _KEPT_CELLS // width))
    share = min(1.0, kept / max(1, sum(min(piece.rows, most_rows) for piece in chosen)))
    random, tables = np.random.default_rng(0), []
    for piece in chosen:
        try:
            found, rows = _read_start(read_piece(piece, reading, None, most_characters), most_rows, share, random)
        except FileError as error:
            skipped.append(str(error))
            found, rows = [], 0
        tables += found
        if not found or (piece.file.is_delimited and piece.file.size < most_characters and rows < most_rows):
            total += rows - piece.rows
    return tables, total


def _read_start(
    batches: Iterator[pa.Table], most_rows: int, share: float, random: np.random.Generator
) -> tuple[list[pa.Table], int]:
    tables, rows = [], 0
    for table in batches:
        rows += table.num_rows
        columns = [plain(column) for column in table.columns]
        table = pa.Table.from_arrays(columns, schema=_retyped(table.schema, columns))
        tables.append(table if share == 1 else table.filter(random.random(table.num_rows) < share))
        if rows >= most_rows:
            break
    return tables, rows


def _retyped(schema: pa.Schema, columns: list[pa.Array]) -> pa.Schema:
    return pa.schema(field.with_type(column.type) for field, column in zip(schema, columns, strict=True))


def _joined(tables: list[pa.Table]) -> pa.Table:
    """One table, which keeps what the files showed about their spelling where they do not disagree."""
    schema = merged_schema(table.schema for table in tables)
    habits: dict[tuple[str, bytes], set[bytes]] = {}
    for field in (field for table in tables for field in table.schema if field.metadata):
        for key in (DECIMAL, DATE_ORDER):
            habits.setdefault((field.name, key), set()).add(field.metadata.get(key, b""))
    fields = [
        field.with_metadata({key: _agreed(habits.get((field.name, key), set())) for key in (DECIMAL, DATE_ORDER)})
        for field in schema
    ]
    return pa.concat_tables(align(table, pa.schema(fields)) for table in tables).combine_chunks()


def _agreed(habits: set[bytes]) -> bytes:
    shown = habits - {b"", b"?"} or habits - {b""}
    return shown.pop() if len(shown) == 1 else b""
