"""Read one CSV or TSV file as a table with a header. Cells stay text until they are cast."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from fsspec.utils import infer_compression

from mlpipe.contract.columns import Reading
from mlpipe.data.csv_rows import HEAD_CHARACTERS, Dialect, read_rows, sniff, text_copy
from mlpipe.data.dates import DATE_ORDER, date_order
from mlpipe.data.files import DataFile
from mlpipe.data.numbers import DECIMAL, decimal_habit
from mlpipe.errors import FileError

_USUAL_PACKING = 4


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
    with text_copy(file, reading, HEAD_CHARACTERS) as path:
        dialect = sniff(path, reading.delimiter)
        head = pa.concat_tables(_filled_rows(path, dialect, 100_000))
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
    rows = head.num_rows if size < HEAD_CHARACTERS else round(head.num_rows * max(1, unpacked / size))
    return Layout(dialect, header + 1, pa.schema(fields), rows - header - 1)


def read_delimited(
    file: DataFile, reading: Reading, layout: Layout, batch_rows: int, most_characters: int | None = None
) -> Iterator[pa.Table]:
    named, row = len(layout.schema), -layout.first_row
    with text_copy(file, reading, most_characters) as path:
        for table in _filled_rows(path, layout.dialect, batch_rows):
            table, row = table.slice(min(max(0, -row), table.num_rows)), row + table.num_rows
            beyond = np.flatnonzero(_filled(table.columns[named:], table.num_rows))
            if len(beyond):
                raise FileError(
                    f"row {row - table.num_rows + beyond[0] + 1:,} has more cells than the header's {named}. "
                    f"Put quotes around cells that hold {layout.dialect.delimiter!r}, name every column, "
                    "or set delimiter or header_row under `reading:`."
                )
            yield pa.Table.from_arrays(table.columns[:named], schema=layout.schema)


def _filled_rows(copy: Path, dialect: Dialect, batch_rows: int) -> Iterator[pa.Table]:
    for table in read_rows(copy, dialect, batch_rows):
        filled = _filled(table.columns, table.num_rows)
        yield table if filled.all() else table.filter(filled)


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
    if header and all(re.fullmatch(r"[-+\d.,;]*", column[header].as_py() or "") for column in head.columns):
        raise FileError(
            "its first row is shorter than the rows of numbers below it. Name every column, "
            "or set delimiter or header_row under `reading:`."
        )
    return header
