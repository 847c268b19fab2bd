"""Decide how a text file or a sheet is laid out. What the contract states is kept wherever it fits the file."""

import csv
import io
import re
from collections import Counter
from dataclasses import dataclass, replace
from itertools import islice
from statistics import median_high

from mlpipe.contract.columns import Reading
from mlpipe.errors import FileError
from mlpipe.io.headers import check_width
from mlpipe.limits import MAX_LINE_BYTES

Rows = list[list[str]]
HEAD_ROWS = 200
_DELIMITERS = "\t;|,"  # A comma is the likeliest to be part of a cell, so it loses a tie.

csv.field_size_limit(max(csv.field_size_limit(), 2 * MAX_LINE_BYTES))


@dataclass(frozen=True)
class Dialect:
    delimiter: str = ","
    quote: str | None = '"'
    escape: str | None = None
    """Of a quote inside quotes, if it is not doubled."""

    def within(self, text: str) -> "Dialect":
        """Spark's backslash shows only where a cell holds a quote, which may be far into a file."""
        is_shown = self.quote and '\\"' in text and re.search(rf'\\"[^{re.escape(self.delimiter)}\n"]', text)
        return replace(self, escape="\\") if is_shown else self

    def split(self, text: str, most: int | None = None) -> Rows:
        quoting = csv.QUOTE_MINIMAL if self.quote else csv.QUOTE_NONE
        options = {"delimiter": self.delimiter, "quotechar": self.quote, "escapechar": self.escape, "quoting": quoting}
        return list(islice(csv.reader(io.StringIO(text), **options), most))  # type: ignore[arg-type]


@dataclass(frozen=True)
class Layout:
    dialect: Dialect
    header_row: int
    """Counting from 1 and leaving out empty rows, as a contract does."""
    skipped_rows: int
    """All rows down to the header."""
    names: tuple[str, ...]
    width: int
    """Cells in most rows, which may end in empty ones."""


def text_layout(head: str, reading: Reading) -> Layout:
    check_width(1 + max(map(head.partition("\n")[0].count, _DELIMITERS)))
    fit, dialect, rows = _tried(head, reading.delimiter or ",")
    # A stated delimiter is in doubt only if it does not split the first row.
    if not (reading.delimiter and fit and _find_header(_filled(rows)) == 0):
        best = max((_tried(head, mark) for mark in _DELIMITERS), key=lambda trial: trial[0])
        filled = _filled(best[2])
        # One column of numbers with decimal commas is not two columns.
        if best[0] > (fit if reading.delimiter else 0) and not (
            reading.delimiter and _is_numbers(filled[_find_header(filled)])
        ):
            _, dialect, rows = best
    layout = replace(sheet_layout(rows, reading), dialect=dialect)
    return _with_row_names(layout, rows) if head.startswith('"') else layout


def sheet_layout(rows: Rows, reading: Reading) -> Layout:
    places = [place for place, row in enumerate(rows) if _reach(row)]
    filled = [rows[place] for place in places]
    if not filled:
        return Layout(Dialect(), 1, len(rows), (), 1)
    header = _header(filled, reading.header_row)
    cells = filled[header][: _reach(filled[header])]
    check_width(len(cells))
    names = tuple(cell.strip() or f"unnamed_{place + 1}" for place, cell in enumerate(cells))
    return Layout(Dialect(), header + 1, places[header] + 1, names, max(len(names), _usual_width(filled[header:])))


def _tried(head: str, delimiter: str) -> tuple[float, Dialect, Rows]:
    """How well a delimiter fits, from 0 to 1, with its dialect and rows."""
    dialect = _dialect(head, delimiter)
    rows = dialect.split(head, HEAD_ROWS)
    filled = _filled(rows)
    width = _usual_width(filled) if filled else 0
    if not filled or _reach(filled[header := _find_header(filled)]) < 2 or (width < 2 < len(filled) / 2):
        return 0, dialect, rows
    share = sum(len(row) == width for row in filled) / len(filled)
    is_short = _reach(filled[header]) < median_high(map(_reach, filled))
    return share * (0.5 if is_short else 1) * (0.75 if header else 1), dialect, rows


def _dialect(head: str, delimiter: str) -> Dialect:
    # A TSV file often has no quoting, and then a cell may begin with a quote and go on after it.
    if delimiter == "\t" and re.search(r'(?m)(^|\t)"(?:[^"\\]|"")*+"[^\t\n"]', head):
        return Dialect(delimiter, quote=None)
    return Dialect(delimiter).within(head)


def _header(filled: Rows, stated: int | None) -> int:
    found = _find_header(filled)
    if stated and stated > len(filled):
        raise FileError(f"it has no row {stated} to take as the header. Correct reading.header_row.")
    if stated and not _has_moved(filled, stated - 1, found):
        return stated - 1
    if found and _is_numbers(filled[found]):
        raise FileError(
            "its first row is shorter than the rows of numbers below it. Name every column, "
            "or set delimiter or header_row under `reading:`."
        )
    return found


def _find_header(filled: Rows) -> int:
    """The first row that reaches more than halfway across the table; what is above it is a title."""
    half = median_high(map(_reach, filled)) / 2
    return next(place for place, row in enumerate(filled) if _reach(row) > half)


def _has_moved(filled: Rows, stated: int, found: int) -> bool:
    """Whether the row stated is part of a longer title, or is data below a shorter one."""
    names, row = filled[found][: _reach(filled[found])], filled[stated]
    if stated == found or any(_is_numbers([name]) for name in names if name):
        return False
    if stated < found:
        return _reach(row) == 1
    below = {cell for other in filled[stated + 1 :] if other != row for cell in enumerate(other)}
    is_data = any(
        (place, cell) in below or (_is_numbers([cell]) and not re.fullmatch(r"(19|20)\d\d", cell))
        for place, cell in enumerate(row)
        if cell
    )
    return is_data and len(names) >= _reach(row)


def _with_row_names(layout: Layout, rows: Rows) -> Layout:
    """R's write.table quotes its header, and has no cell there for the row names that start each row."""
    body, named = _filled(rows[layout.skipped_rows :])[:-1], len(layout.names)
    is_longer = body and all(len(row) == named + 1 for row in body) and any(row[-1].strip() for row in body)
    if is_longer and len(rows[layout.skipped_rows - 1]) == named and len({row[0] for row in body}) == len(body):
        return replace(layout, names=("unnamed_1", *layout.names))
    return layout


def _is_numbers(row: list[str]) -> bool:
    return all(re.fullmatch(r"[-+\d.,;]*", cell.strip()) for cell in row)


def _filled(rows: Rows) -> Rows:
    return [row for row in rows if _reach(row)]


def _reach(row: list[str]) -> int:
    """Cells up to the last that holds something."""
    return next((place for place in range(len(row), 0, -1) if row[place - 1].strip()), 0)


def _usual_width(rows: Rows) -> int:
    counts = Counter(map(len, rows))
    return max(counts, key=lambda width: (counts[width], width))
