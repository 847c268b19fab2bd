"""The rows of a CSV or TSV file, as DuckDB splits them into cells of text."""

import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from lzma import LZMAError
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO
from zlib import error as ZlibError

import duckdb
import pyarrow as pa
from fsspec.utils import infer_compression

from mlpipe.contract.columns import Reading
from mlpipe.data.files import DataFile, filesystem
from mlpipe.data.headers import check_width
from mlpipe.errors import FileError
from mlpipe.limits import MAX_LINE_BYTES

HEAD_CHARACTERS = 1_000_000

_OPTIONS = (
    f"header=false, comment='', compression='none', max_line_size={MAX_LINE_BYTES}, buffer_size={2 * MAX_LINE_BYTES}"
)
# DuckDB silently drops all that follows a quote that is never closed. A last line that must come back shows it.
_LAST_LINE = "endofmlpipecopy"


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    quote: str
    escape: str
    width: int
    """Cells in the longest row, which may end in empty ones."""


@contextmanager
def text_copy(file: DataFile, reading: Reading, most_characters: int | None) -> Iterator[Path]:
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
        with _explained():
            yield copy


def _copy_text(source: IO[str], target: IO[str], most_characters: int | None) -> None:
    start = source.read(most_characters or HEAD_CHARACTERS)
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


def sniff(path: Path, delimiter: str | None) -> Dialect:
    """Only the dialect is taken from the sniffer: the rows that it would skip can be data."""
    with path.open("rb") as text:  # the sniffer needs minutes for a million columns
        check_width(1 + max(map(text.readline().count, b",;\t|")))
    # A dialect that fits every row comes first; allowing short rows favours a decimal comma over a semicolon.
    with suppress(duckdb.InvalidInputException):
        if (dialect := _sniffed(path, delimiter, "skip=0")).width > 1:
            return dialect
    return _sniffed(path, delimiter, "null_padding=true")


def _sniffed(path: Path, delimiter: str | None, leniency: str) -> Dialect:
    given = [str(path), delimiter] if delimiter else [str(path)]
    options = f"{_OPTIONS}, {leniency}, all_varchar=true" + (", delim=$2" if delimiter else "")
    with _database().cursor() as cursor:
        query = f"select Delimiter, Quote, Escape, len(Columns) from sniff_csv($1, {options})"
        delimiter, quote, escape, width = cursor.execute(query, given).fetchall()[0]
    check_width(width)
    # Quotes may first appear late in a file, so they are expected, except in a TSV that shows them to be mere text.
    if delimiter == "\t" and quote != '"' and b'"' in path.read_bytes():
        return Dialect("\t", "", "", width)
    return Dialect(str(delimiter), '"', "\\" if escape == "\\" else '"', width)


def read_rows(copy: Path, dialect: Dialect, batch_rows: int) -> Iterator[pa.Table]:
    """At least one table, from a `text_copy` that has not been read before. Short rows are filled with nulls."""
    with copy.open("a", encoding="utf-8", newline="") as text:
        text.write(f"\n{_LAST_LINE}\n")
    columns = ", ".join(f"c{index}: 'VARCHAR'" for index in range(dialect.width))
    options = f"{_OPTIONS}, skip=0, null_padding=true, auto_detect=false, parallel=false, columns={{{columns}}}"
    with _database().cursor() as cursor:
        rows = cursor.sql(
            f"from read_csv($1, delim=$2, quote=$3, escape=$4, {options})",
            params=[str(copy), dialect.delimiter, dialect.quote, dialect.escape],
        )
        held = None
        for batch in rows.to_arrow_reader(batch_rows):
            if held is not None:
                yield held
            held = pa.Table.from_batches([batch])
    if held is None or held.column(0)[-1].as_py() != _LAST_LINE:
        raise FileError("a quote is opened and never closed, or the file is cut short. Export it again.")
    yield held.slice(0, held.num_rows - 1)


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
