"""The one reader: files of any supported format, as bounded Arrow tables. `cast.conform` gives them their types."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import TYPE_CHECKING

import pyarrow as pa

from mlpipe.contract.columns import Reading
from mlpipe.errors import FileError, InputError, listed
from mlpipe.io.files import DataFile, Listing, find_files, without_secrets
from mlpipe.io.frames import table_from_frame as table_from_frame
from mlpipe.io.habits import with_habits
from mlpipe.io.headers import folded, select_headers
from mlpipe.io.parquet import open_parquet
from mlpipe.io.sheets import find_layout, plan_blocks, read_cells
from mlpipe.io.stray_rows import Strays, find_strays, is_stray

if TYPE_CHECKING:
    from mlpipe.io.delta_rows import DeltaPart

Keys = dict[str, str | None]

PIECE_ROWS = 250_000
PIECE_CELLS = 10_000_000
_MOST_SLICES = 4
"""Each slice of a row group decodes the rows before it too."""


@dataclass(frozen=True)
class Piece:
    """What one task reads: a run of row groups or of a Delta table's files, a block of text, or a whole file."""

    file: DataFile
    index: int
    first_row: int
    rows: int
    """Exact for Parquet, an estimate for CSV."""
    width: int = 0
    row_groups: range | None = None
    """None for all."""
    start: int = 0
    stop: int | None = None
    """Of a slice, counted from the first of its row groups."""
    offset: int | None = None
    """Where a block of text starts."""
    delta_parts: tuple["DeltaPart", ...] | None = field(default=None, compare=False)
    """None for all."""


@dataclass(frozen=True)
class Batch:
    """Rows as they stand in a file."""

    table: pa.Table
    strays: Strays = field(default_factory=dict)

    @property
    def data(self) -> pa.Table:
        return self.table.filter(~is_stray(self.strays, len(self.table))) if self.strays else self.table


def plan_pieces(file: DataFile, reading: Reading) -> list[Piece]:
    with naming(file):
        if file.version is not None:
            return _delta_pieces(file)
        if file.is_text:
            width, blocks = plan_blocks(file, reading)
            firsts = accumulate((rows for _, rows in blocks), initial=0)
            return [
                Piece(file, index, first, rows, width, offset=offset)
                for index, ((offset, rows), first) in enumerate(zip(blocks, firsts, strict=False))
            ]
        if _is_blank(file):
            return [Piece(file, 0, 0, 0)]
        with open_parquet(file) as parquet:
            return _runs(file, parquet.group_rows, parquet.width, parquet.batch_rows(rows_a_piece(parquet.width)))


def _delta_pieces(file: DataFile) -> list[Piece]:
    from mlpipe.io.delta_rows import delta_parts, delta_schemas

    width = len(delta_schemas(file)[0])
    parts = delta_parts(file, rows_a_piece(width))
    runs = _runs(file, [part.rows for part in parts], width, rows_a_piece(width))
    return [replace(run, delta_parts=tuple(parts[place] for place in run.row_groups or ())) for run in runs]


def sliced(pieces: list[Piece]) -> list[Piece]:
    """With each huge row group cut up, so that several workers can share it."""
    slices = []
    for piece in pieces:
        most = rows_a_piece(piece.width)
        if piece.row_groups is None or piece.rows < 2 * most:
            slices.append(piece)
            continue
        step = most * -(-piece.rows // (most * _MOST_SLICES))
        for start in range(0, piece.rows, step):
            rows = min(step, piece.rows - start)
            stop = start + rows if start + rows < piece.rows else None
            slices.append(replace(piece, first_row=piece.first_row + start, rows=rows, start=start, stop=stop))
    return [replace(piece, index=index) for index, piece in enumerate(slices)]


def read_piece(piece: Piece, reading: Reading, columns: Iterable[str] | None = None) -> Iterator[pa.Table]:
    """At least one table, of the rows that are data. `columns` are contract names."""
    return (batch.data for batch in read_every_row(piece, reading, columns))


def read_every_row(piece: Piece, reading: Reading, columns: Iterable[str] | None = None) -> Iterator[Batch]:
    file = piece.file
    with naming(file):
        if file.is_text:
            yield from _text_batches(piece, reading, columns)
        elif _is_blank(file):
            yield Batch(pa.table({}))
        else:
            schema = None
            for table, keys in (_parquet_tables if file.version is None else _delta_tables)(piece, columns):
                table = with_habits(table, schema)
                schema = table.schema
                yield Batch(_with_keys(table, keys))


def _text_batches(piece: Piece, reading: Reading, columns: Iterable[str] | None) -> Iterator[Batch]:
    for number, (block, is_end) in enumerate(read_cells(piece.file, reading, piece.offset, piece.first_row)):
        names, keys = _choose(block.column_names, piece.file, columns)
        strays, step = find_strays(block, number == piece.index == 0, is_end), rows_a_piece(block.num_columns)
        block = block if columns is None else block.select(names)
        for start in range(0, max(1, len(block)), step):
            strays_here = {why: rows[(start <= rows) & (rows < start + step)] - start for why, rows in strays.items()}
            table = _with_keys(block.slice(start, min(step, len(block) - start)), keys)
            yield Batch(table, {why: rows for why, rows in strays_here.items() if len(rows)})


def _parquet_tables(piece: Piece, columns: Iterable[str] | None) -> Iterator[tuple[pa.Table, Keys]]:
    with open_parquet(piece.file) as parquet:
        names, keys = _choose(parquet.schema.names, piece.file, columns)
        groups = range(len(parquet.group_rows)) if piece.row_groups is None else piece.row_groups
        tables = parquet.tables(groups, names, parquet.batch_rows(rows_a_piece(parquet.width)))
        for table in _between(tables, piece.start, piece.stop):
            yield table, keys


def _delta_tables(piece: Piece, columns: Iterable[str] | None) -> Iterator[tuple[pa.Table, Keys]]:
    from mlpipe.io.delta_rows import delta_parts, delta_schemas, delta_tables

    file, stored = piece.file, delta_schemas(piece.file)[0].names
    (names, keys), most = _choose(stored, file, columns), rows_a_piece(len(stored))
    parts = delta_parts(file, most) if piece.delta_parts is None else piece.delta_parts
    for table in _between(delta_tables(file, parts, names, most), piece.start, piece.stop):
        yield table, keys


def read_file(file: DataFile, reading: Reading, columns: Iterable[str] | None = None) -> Iterator[pa.Table]:
    return read_piece(Piece(file, 0, 0, 0), reading, columns)


def read_batches(location: str, reading: Reading, columns: Iterable[str] | None = None) -> Iterator[pa.Table]:
    """Every row at a location, in order."""
    wanted = None if columns is None else list(columns)
    for file in data_files(location):
        yield from read_file(file, reading, wanted)


def data_files(location: str) -> list[DataFile]:
    return data_listing(location).files


def data_listing(location: str) -> Listing:
    """Like `find_files`, for commands that have nothing to do without a file."""
    listing = find_files(location)
    if not listing.files:
        raise InputError(
            f"{without_secrets(location)} holds no .parquet, .csv, .tsv or .xlsx file. Check the path."
            + (f" Skipped: {listed(listing.skipped)}." if listing.skipped else "")
        )
    return listing


def column_names(file: DataFile, reading: Reading) -> list[str]:
    return file_schema(file, reading).names


def file_schema(file: DataFile, reading: Reading) -> pa.Schema:
    """The columns that `read_piece` gives, from a Parquet file's footer or the start of a CSV file."""
    with naming(file):
        if file.version is not None:
            from mlpipe.io.delta_rows import delta_schemas

            schema = pa.schema((field.name, field.type) for field in delta_schemas(file)[0])
        elif file.is_text:
            schema = pa.schema((name, pa.string()) for name in find_layout(file, reading).names)
        elif _is_blank(file):
            return pa.schema([])
        else:
            with open_parquet(file) as parquet:
                schema = parquet.schema
        return pa.schema([*schema, *(pa.field(key, pa.string()) for key in _keys(schema.names, file))])


@contextmanager
def naming(file: DataFile) -> Iterator[None]:
    """Start the message of any FileError with the file's name."""
    try:
        yield
    except FileError as error:
        if str(error).startswith(f"{file.name}: "):
            raise
        raise FileError(f"{file.name}: {without_secrets(error)}") from None
    except FileNotFoundError:
        raise FileError(f"{file.name}: it was moved or deleted while being read. Try again.") from None
    except PermissionError:
        raise FileError(f"{file.name}: there is no permission to read it. Change its permissions.") from None


def _is_blank(file: DataFile) -> bool:
    # A web server may not state a size, so only a path's is believed.
    return file.size == 0 and file.version is None and not file.url.startswith("http")


def rows_a_piece(width: int) -> int:
    return max(1, min(PIECE_ROWS, PIECE_CELLS // max(width, 1)))


def _runs(file: DataFile, group_rows: list[int], width: int, most: int) -> list[Piece]:
    pieces: list[Piece] = []
    start = first_row = rows = 0
    for group, size in enumerate(group_rows):
        if rows and size and rows + size > most * 1.1:
            pieces.append(Piece(file, len(pieces), first_row, rows, width, range(start, group)))
            start, first_row, rows = group, first_row + rows, 0
        rows += size
    return [*pieces, Piece(file, len(pieces), first_row, rows, width, range(start, len(group_rows)))]


def _between(tables: Iterator[pa.Table], start: int, stop: int | None) -> Iterator[pa.Table]:
    first = 0
    for table in tables:
        end = first + len(table)
        if end > start or not start:
            yield table[max(start - first, 0) : min(end, stop or end) - first]
        if stop and end >= stop:
            return
        first = end


def _keys(stored: list[str], file: DataFile) -> Keys:
    """The Hive keys that the file does not also store as columns."""
    taken = {folded(name) for name in stored} if file.partition else set()
    return {key: value for key, value in file.partition if folded(key) not in taken}


def _choose(stored: list[str], file: DataFile, columns: Iterable[str] | None) -> tuple[list[str], Keys]:
    keys = _keys(stored, file)
    chosen = select_headers([*stored, *keys], columns)
    return [name for name in chosen if name not in keys], {name: keys[name] for name in chosen if name in keys}


def _with_keys(table: pa.Table, keys: Keys) -> pa.Table:
    for key, value in keys.items():
        table = table.append_column(key, pa.repeat(pa.scalar(value, pa.string()), table.num_rows))
    return table
