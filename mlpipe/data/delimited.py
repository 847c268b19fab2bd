"""Read one CSV or TSV file with DuckDB. Cells stay text until they are cast."""

import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, reduce
from lzma import LZMAError
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO
from zlib import error as ZlibError

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from fsspec.utils import infer_compression

from mlpipe.contract.columns import Reading
from mlpipe.data.dates import DATE_ORDER, date_order
from mlpipe.data.files import DataFile, filesystem
from mlpipe.data.numbers import DECIMAL, decimal_habit
from mlpipe.errors import FileError
from mlpipe.limits import MAX_LINE_BYTES

_HEAD_CHARACTERS = 1_000_000
_USUAL_PACKING = 4
_OPTIONS = (
    "header=false, null_padding=true, comment='', compression='none', "
    f"max_line_size={MAX_LINE_BYTES}, buffer_size={2 * MAX_LINE_BYTES}"
)


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    quote: str
    escape: str
    width: int
    """Cells in the longest row, which may end in empty ones."""


@dataclass(frozen=True)
class Layout:
    """What the start of a file shows. It holds for the whole file, so reading does not depend on batches."""

    dialect: Dialect
    first_row: int
    """How many rows with content come before the data: any title, and the header."""
    schema: pa.Schema
    """Each field's metadata tells the cast how this file writes numbers and dates."""
    rows: int
    """An estimate, unless the file is small."""


def find_layout(file: DataFile, reading: Reading) -> Layout:
    with _text_copy(file, reading, _HEAD_CHARACTERS) as path, _explained():
        dialect = _sniff(path, reading.delimiter)
        head = pa.concat_tables(_rows(path, dialect, 100_000))
        size = path.stat().st_size
    if not head.num_rows:
        return Layout(dialect, 0, pa.schema([]), 0)
    header = _header_row(head, reading)
    cells = [(column[header].as_py() or "") for column in head.columns]
    while not cells[-1].strip():
        cells.pop()
    body = head.slice(header + 1).columns[: len(cells)]
    decimal = decimal_habit(
        pa.chunked_array([chunk for c in body for chunk in c.chunks], pa.string()), dialect.delimiter
    )
    fields = [
        pa.field(
            cell.strip() or f"unnamed_{index + 1}",
            pa.string(),
            metadata={DECIMAL: decimal, DATE_ORDER: date_order(column)},
        )
        for index, (cell, column) in enumerate(zip(cells, body, strict=True))
    ]
    unpacked = file.size * (_USUAL_PACKING if infer_compression(file.name.lower()) else 1)
    rows = head.num_rows if size < _HEAD_CHARACTERS else round(head.num_rows * max(1, unpacked / size))
    return Layout(dialect, header + 1, pa.schema(fields), rows - header - 1)


def read_delimited(
    file: DataFile, reading: Reading, layout: Layout, batch_rows: int, most_characters: int | None = None
) -> Iterator[pa.Table]:
    named, row = len(layout.schema), -layout.first_row
    with _text_copy(file, reading, most_characters) as path, _explained():
        for table in _rows(path, layout.dialect, batch_rows):
            table, row = table.slice(min(max(0, -row), table.num_rows)), row + table.num_rows
            beyond = np.flatnonzero(_filled(table.columns[named:], table.num_rows))
            if len(beyond):
                raise FileError(
                    f"row {row - table.num_rows + beyond[0] + 1:,} has more cells than the header's {named}. "
                    f"Put quotes around cells that hold {layout.dialect.delimiter!r}, name every column, "
                    "or set delimiter or header_row under `reading:`."
                )
            yield pa.Table.from_arrays(table.columns[:named], schema=layout.schema)


@contextmanager
def _text_copy(file: DataFile, reading: Reading, most_characters: int | None) -> Iterator[Path]:
    """The file as DuckDB needs it: local, unpacked, in UTF-8 and with one kind of line ending."""
    fs, path = filesystem(file.url)
    compression = infer_compression(file.name.lower())
    with TemporaryDirectory(prefix="mlpipe-") as folder:
        copy = Path(folder, "copy.csv")
        with (
            fs.open(path, "rt", compression=compression, encoding=reading.encoding) as source,
            copy.open("w", encoding="utf-8", newline="") as target,
        ):
            try:
                _copy_text(source, target, most_characters)
            except UnicodeError:
                raise FileError(
                    f"it is not {reading.encoding} text. Save it as CSV in UTF-8, or name its encoding, such as "
                    "`reading: {encoding: cp1252}` (or utf-16). If it is Parquet, end its name in .parquet."
                ) from None
            except (EOFError, ZlibError, LZMAError, OSError) as error:
                if not compression or getattr(error, "errno", None):
                    raise
                raise FileError(f"it is not a whole {compression} file. Copy it again, or fix its name.") from None
        yield copy


def _copy_text(source: IO[str], target: IO[str], most_characters: int | None) -> None:
    start = source.read(most_characters or _HEAD_CHARACTERS)
    if "\0" in start[:1000]:
        raise FileError(
            "it holds NUL characters, which text does not. Save it as CSV in UTF-8, or if it is UTF-16, "
            "say so with `reading: {encoding: utf-16-le}`."
        )
    target.write(start)
    if most_characters is None:
        shutil.copyfileobj(source, target)
        return
    # Stop at the end of a row, which is the end of a line outside quotes.
    quotes = start.count('"')
    room = MAX_LINE_BYTES
    while line := source.readline(room):
        room -= target.write(line)
        quotes += line.count('"')
        if quotes % 2 == 0:
            break


@cache
def _database() -> duckdb.DuckDBPyConnection:
    return duckdb.connect(config={"autoinstall_known_extensions": False, "threads": 1, "temp_directory": ""})


def _sniff(path: Path, delimiter: str | None) -> Dialect:
    """Only the dialect is taken from the sniffer: the rows it would skip can be data."""
    given = [str(path), delimiter] if delimiter else [str(path)]
    options = f"{_OPTIONS}, all_varchar=true" + (", delim=$2" if delimiter else "")
    with _database().cursor() as cursor:
        query = f"select Delimiter, Quote, Escape, len(Columns) from sniff_csv($1, {options})"
        delimiter, quote, escape, width = cursor.execute(query, given).fetchall()[0]
    # Quotes may first appear late in a file, so they are expected, except in a TSV that shows them to be mere text.
    if delimiter == "\t" and quote != '"' and b'"' in path.read_bytes():
        return Dialect("\t", "", "", width)
    return Dialect(str(delimiter), '"', "\\" if escape == "\\" else '"', width)


def _rows(path: Path, dialect: Dialect, batch_rows: int) -> Iterator[pa.Table]:
    """The rows that hold anything, in at least one table."""
    columns = ", ".join(f"c{index}: 'VARCHAR'" for index in range(dialect.width))
    options = f"{_OPTIONS}, skip=0, auto_detect=false, parallel=false, columns={{{columns}}}"
    with _database().cursor() as cursor:
        rows = cursor.sql(
            f"from read_csv($1, delim=$2, quote=$3, escape=$4, {options})",
            params=[str(path), dialect.delimiter, dialect.quote, dialect.escape],
        )
        reader = rows.to_arrow_reader(batch_rows)
        empty = True
        for batch in reader:
            empty = False
            filled = _filled(batch.columns, batch.num_rows)
            yield pa.Table.from_batches([batch if filled.all() else batch.filter(filled)])
        if empty:
            yield reader.schema.empty_table()


def _filled(columns: list[pa.Array], rows: int) -> np.ndarray:
    """Which rows have something in any of these columns."""
    filled = np.zeros(rows, bool)
    for column in columns:
        if filled.all():
            break
        filled |= np.asarray(pc.fill_null(pc.invert(pc.utf8_is_space(column)), False))
    return filled


def _header_row(head: pa.Table, reading: Reading) -> int:
    """The first row that reaches more than halfway across the table; what is above it is a title."""
    if reading.header_row:
        if reading.header_row > head.num_rows:
            raise FileError(f"it has no row {reading.header_row} to take as the header. Correct reading.header_row.")
        return reading.header_row - 1
    ends = (_filled([column], head.num_rows) * (index + 1) for index, column in enumerate(head.columns))
    reach = reduce(np.maximum, ends)
    header = int(np.argmax(reach > np.quantile(reach, 0.5, method="higher") / 2))
    if header and all(re.fullmatch(r"[-+\d.,]*", column[header].as_py() or "") for column in head.columns):
        raise FileError(
            "its first row is shorter than the rows of numbers below it. Name every column, "
            "or set delimiter or header_row under `reading:`."
        )
    return header


@contextmanager
def _explained() -> Iterator[None]:
    """DuckDB's messages quote the row, so only the line number and the kind of fault are passed on."""
    try:
        yield
    except (duckdb.InvalidInputException, duckdb.ConversionException, pa.ArrowInvalid, OSError) as error:
        if getattr(error, "errno", None):
            raise
        line = re.search(r"Error on Line: (\d+)", str(error))
        place = f"line {int(line[1]):,}" if line else "a line"
        if "Maximum line size" in str(error):
            raise FileError(f"{place} is over the limit of {MAX_LINE_BYTES:,} bytes. Shorten its cells.") from None
        raise FileError(
            f"{place} has more cells than the header, or a quote that is never closed. Export the file again, "
            "or name its separator, such as `reading: {delimiter: ';'}`."
        ) from None
