"""Split a CSV or TSV file into cells of text, one block of whole rows at a time."""

import io
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import zip_longest
from lzma import LZMAError
from typing import IO, Any
from zipfile import BadZipFile, ZipFile
from zlib import error as ZlibError

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from mlpipe.contract.columns import Reading
from mlpipe.errors import FileError
from mlpipe.io.files import DataFile, filesystem
from mlpipe.io.layout import Dialect, Layout, Rows, text_layout
from mlpipe.limits import MAX_LINE_BYTES

HEAD_CHARACTERS, BLOCK_CHARACTERS = 250_000, 32_000_000


@contextmanager
def open_rows(file: DataFile, reading: Reading) -> Iterator[tuple[IO[str], Layout]]:
    """The text, at its first row of data."""
    layout = read_layout(file, reading)
    with _open_text(file, reading) as text:
        for _ in range(layout.skipped_rows):
            read_block(text, layout.dialect, 0)
        yield text, layout


@contextmanager
def _open_text(file: DataFile, reading: Reading) -> Iterator[IO[str]]:
    fs, path = filesystem(file.url)
    with ExitStack() as stack:
        try:
            is_zip = file.compression == "zip"
            stream = stack.enter_context(fs.open(path, "rb", compression=None if is_zip else file.compression))
            encoding = "utf-8-sig" if reading.encoding == "utf-8" else reading.encoding
            yield stack.enter_context(io.TextIOWrapper(_only_member(stream) if is_zip else stream, encoding))
        except UnicodeError:
            raise FileError(
                f"it is not {reading.encoding} text. Save it as CSV in UTF-8, or name its encoding, such as "
                "`reading: {encoding: cp1252}` (or utf-16). If it is Parquet, end its name in .parquet."
            ) from None
        except (EOFError, ZlibError, LZMAError, BadZipFile, OSError) as error:
            if not file.compression or getattr(error, "errno", None) or isinstance(error, PermissionError):
                raise
            raise FileError(f"it is not a whole {file.compression} file. Copy it again, or fix its name.") from None


def _only_member(stream: IO[bytes]) -> IO[bytes]:
    archive = ZipFile(stream)
    members = [
        member for member in archive.infolist() if not member.is_dir() and not member.filename.startswith("__MACOSX/")
    ]
    if len(members) != 1 or members[0].flag_bits & 1:
        raise FileError(f"it must hold one file, with no password, and holds {len(members)}. Unpack it.")
    return archive.open(members[0])


def read_layout(file: DataFile, reading: Reading) -> Layout:
    with _open_text(file, reading) as text:
        head = text.read(HEAD_CHARACTERS) + _line(text)
    if "\0" in head[:1000]:
        raise FileError(
            "it holds NUL characters, which text does not. Save it as CSV in UTF-8, or if it is UTF-16, "
            "say so with `reading: {encoding: utf-16-le}`."
        )
    return text_layout(head, reading)


def read_block(text: IO[str], dialect: Dialect, characters: int) -> str:
    """About so many characters, and on to the end of a row: the end of a line outside quotes."""
    lines = [text.read(characters) + _line(text)]
    dialect = dialect.within(lines[0])
    is_open, size = _ends_in_quotes(lines[0], dialect), 0
    while is_open:
        lines.append(_line(text))
        size += len(lines[-1])
        if not lines[-1] or size > MAX_LINE_BYTES:
            raise FileError("a quote is opened and never closed, or the file is cut short. Export it again.")
        is_open = '"' not in lines[-1] or _ends_in_quotes('"' + lines[-1], dialect)
    return "".join(lines)


def _line(text: IO[str]) -> str:
    line = text.readline(MAX_LINE_BYTES)
    if len(line) == MAX_LINE_BYTES:
        raise FileError(f"a line is over the limit of {MAX_LINE_BYTES:,} bytes. Shorten its cells.")
    return line


def _ends_in_quotes(block: str, dialect: Dialect) -> bool:
    """Arrow would take all that follows an open quote as one cell, without a word."""
    if not dialect.quote or '"' not in block:
        return False
    end = f"\\x{{{ord(dialect.delimiter):x}}}\\n"
    inside = r'(?:[^"\\]|\\.|"")*' if dialect.escape else r'(?:[^"]|"")*'
    cell = f'(?:"{inside}")?(?:[^"{end}][^{end}]*)?'
    return pc.match_substring_regex(pa.scalar(block), f'(?s)^(?:{cell}[{end}])*"{inside}$').as_py()


def split_block(block: str, layout: Layout) -> pa.Table:
    """Every row but blank lines, with at least `layout.width` cells. An empty or absent cell is null."""
    dialect, names = layout.dialect.within(block), [str(place) for place in range(layout.width)]
    uneven: dict[int, str] = {}

    def keep(row: Any) -> str:
        uneven[row.number - 1] = row.text
        return "skip"

    data = block.encode()
    if not data.strip(b"\n"):
        return table_of([], layout.width)
    table = pyarrow.csv.read_csv(
        pa.BufferReader(data),
        pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1),
        pyarrow.csv.ParseOptions(
            delimiter=dialect.delimiter,
            quote_char=dialect.quote or False,
            escape_char=dialect.escape or False,
            newlines_in_values=True,
            ignore_empty_lines=layout.width > 1,
            invalid_row_handler=keep,
        ),
        pyarrow.csv.ConvertOptions(
            column_types=dict.fromkeys(names, pa.string()), null_values=[""], strings_can_be_null=True, check_utf8=False
        ),
    )
    if uneven:  # Arrow reads only rows of one length, so the others are put back in their places.
        written = {place: text for place, text in uneven.items() if text.strip()}
        even = np.delete(np.arange(len(table) + len(uneven)), list(uneven))
        others = table_of(dialect.split("\n".join(written.values())), layout.width)
        table = pa.concat_tables([table, others], promote_options="default")
        table = table.take(np.argsort(np.append(even, list(written))))
    if '"' in block and block.count("\n") >= len(table):
        _refuse_swallowed_rows(table, dialect.delimiter, layout.width - 1)
    return _as_before_defusing(table) if "'" in block and re.search(r"'[=+\-@\s]", block) else table


def _refuse_swallowed_rows(table: pa.Table, delimiter: str, per_row: int) -> None:
    """In a file without quoting, two stray quotes make one cell of all the rows between them."""
    if per_row < (1 if delimiter == "\t" else 3):
        return
    for column in table.columns:
        cells = column.filter(pc.match_substring(column, "\n"))
        for cell in cells.filter(pc.greater_equal(pc.count_substring(cells, delimiter), per_row)).to_pylist():
            inner = [line.count(delimiter) for line in cell.split("\n")[1:-1] if line]
            # Prose has commas and line breaks, so it takes more lines to tell.
            if set(inner) <= {per_row} and (delimiter == "\t" or len(inner) >= 5):
                raise FileError(
                    "a cell starts with a quote that only a later row closes, so the rows between would be lost. "
                    "Export the file with quoting, or as Parquet."
                )


def table_of(rows: Rows, width: int) -> pa.Table:
    """Cells beyond `width` are joined in one more column."""
    rows = [row if len(row) <= width else [*row[:width], "".join(row[width:])] for row in rows]
    columns = list(zip_longest(*rows))
    columns += [(None,) * len(rows)] * (width - len(columns))
    return pa.table(
        {str(n): pa.array([cell or None for cell in column], pa.string()) for n, column in enumerate(columns)}
    )


def _as_before_defusing(table: pa.Table) -> pa.Table:
    """Without the apostrophe that `write` and spreadsheets put before text that looks like a formula."""
    columns = [pc.replace_substring_regex(column, r"^'(\s*[=+\-@]|\t)", r"\1") for column in table.columns]
    return pa.table(columns, table.column_names)
