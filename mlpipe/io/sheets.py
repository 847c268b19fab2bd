"""Read a text file or a workbook as a table with a header. Cells stay text until they are cast."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from mlpipe.contract.columns import Reading
from mlpipe.errors import FileError
from mlpipe.io import delimited
from mlpipe.io.cells import DATE_ORDER, DECIMAL, FIRM
from mlpipe.io.delimited import open_rows, read_block, read_layout, split_block, table_of
from mlpipe.io.files import DataFile
from mlpipe.io.habits import with_habits
from mlpipe.io.layout import HEAD_ROWS, Layout, sheet_layout
from mlpipe.io.stray_rows import filled_rows

_USUAL_PACKING = 4


def find_layout(file: DataFile, reading: Reading) -> Layout:
    return _workbook(file, reading)[0] if file.is_workbook else read_layout(file, reading)


def plan_blocks(file: DataFile, reading: Reading) -> tuple[int, list[tuple[int | None, int]]]:
    """The width, and each block's start and about how many rows it has. A start of None is for the whole file."""
    if file.is_workbook:
        layout, table = _workbook(file, reading)
        return layout.width, [(None, len(table))]
    with open_rows(file, reading) as (text, layout):
        if file.compression or file.size <= delimited.BLOCK_CHARACTERS:
            head = text.read(delimited.HEAD_CHARACTERS)
            scale = file.size * (_USUAL_PACKING if file.compression else 1) / max(len(head), 1) if text.read(1) else 1
            return layout.width, [(None, round(len(head.splitlines()) * max(1, scale)))]
        blocks: list[tuple[int | None, int]] = []
        start = text.tell()
        while block := read_block(text, layout.dialect, delimited.BLOCK_CHARACTERS):
            blocks.append((start, _count_rows(block, layout)))
            start = text.tell()
        return layout.width, blocks or [(None, 0)]


def _count_rows(block: str, layout: Layout) -> int:
    return len(split_block(block, layout)) if '"' in block or "\n\n" in block else block.count("\n")


def read_cells(file: DataFile, reading: Reading, start: int | None, first_row: int) -> Iterator[tuple[pa.Table, bool]]:
    """The block at `start`, or all of them, each with whether the file ends there."""
    if file.is_workbook:
        yield with_habits(_workbook(file, reading)[1]), True
        return
    with open_rows(file, reading) as (text, layout):
        mark, schema = layout.dialect.delimiter, None
        if start is not None:
            head = split_block(read_block(text, layout.dialect, delimited.HEAD_CHARACTERS), layout)
            schema = with_habits(_named(head, layout, 0), None, mark).schema
            text.seek(start)
        block = read_block(text, layout.dialect, delimited.BLOCK_CHARACTERS)
        while True:
            table = with_habits(_named(split_block(block, layout), layout, first_row), schema, mark)
            schema, first_row = table.schema, first_row + len(table)
            block = read_block(text, layout.dialect, delimited.BLOCK_CHARACTERS) if start is None else text.read(1)
            yield _as_saved(table, mark, reading), not block
            if not block or start is not None:
                return


def _workbook(file: DataFile, reading: Reading) -> tuple[Layout, pa.Table]:
    from mlpipe.io.workbook import read_sheet

    rows, habits = read_sheet(file, reading)
    layout = sheet_layout(rows[:HEAD_ROWS], reading)
    table = _named(table_of(rows[layout.skipped_rows :], layout.width), layout, 0)
    fields = [field.with_metadata(habit) for field, habit in zip(table.schema, habits, strict=False)]
    return layout, pa.Table.from_arrays(table.columns, schema=pa.schema(fields))


def _named(table: pa.Table, layout: Layout, first_row: int) -> pa.Table:
    named = len(layout.names)
    beyond = np.flatnonzero(filled_rows(table.columns[named:], len(table)))
    if len(beyond):
        raise FileError(
            f"row {first_row + beyond[0] + 1:,} has more cells than the header's {named}. Name every column, row "
            f"names too, put quotes around cells that hold {layout.dialect.delimiter!r}, "
            "or set delimiter or header_row under `reading:`."
        )
    return pa.Table.from_arrays(table.columns[:named], list(layout.names))


def _as_saved(table: pa.Table, delimiter: str, reading: Reading) -> pa.Table:
    """A contract's delimiter and decimal mark are about files saved one way. Another file goes by what it shows."""
    notes = [field.metadata or {} for field in table.schema]
    shown = {note[DECIMAL] for note in notes if DECIMAL in note and FIRM in note}
    if reading.delimiter and reading.decimal and shown and reading.decimal.encode() not in shown:
        notes = [
            note if FIRM in note or DATE_ORDER in note else note | {DECIMAL: min(shown), FIRM: b"1"} for note in notes
        ]
    elif reading.delimiter not in (None, delimiter):
        notes = [note | {FIRM: b"1"} if DECIMAL in note else note for note in notes]
    else:
        return table
    fields = [field.with_metadata(note) for field, note in zip(table.schema, notes, strict=True)]
    return pa.Table.from_arrays(table.columns, schema=pa.schema(fields))
