"""The table of predictions, read in bounded batches as often as needed."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from mlpipe.contract.columns import Column, Reading
from mlpipe.errors import FileError, InputError, listed, nearest
from mlpipe.io.cast import conform
from mlpipe.io.cells import is_text
from mlpipe.io.files import Listing
from mlpipe.io.habits import with_habits
from mlpipe.io.headers import folded, match_headers
from mlpipe.io.read import PIECE_ROWS, Piece, column_names, data_listing, naming, read_every_row, table_from_frame
from mlpipe.io.stray_rows import EMPTY, REASONS


class AuditInput:
    def __init__(self, data: pd.DataFrame | str | os.PathLike, columns: Mapping[str, Column], reading: Reading) -> None:
        if not isinstance(data, pd.DataFrame | str | os.PathLike):
            raise InputError(f"the data is a {type(data).__name__}. Pass a pandas DataFrame, or the path of a file.")
        self.columns, self.reading = columns, reading
        self._table = with_habits(table_from_frame(data)) if isinstance(data, pd.DataFrame) else None
        listing = Listing([]) if isinstance(data, pd.DataFrame) else data_listing(os.fspath(data))
        self._files, self._skipped, self._strays = listing.files, listing.skipped, Counter[str]()
        self.other_columns: list[str] = []
        """The columns that the audit has no job for."""
        if self._table is not None:
            self._take_note(self._table.column_names)
        for file in self._files:
            with naming(file):
                self._take_note(column_names(file, reading))

    @property
    def notes(self) -> list[str]:
        """What the last pass left out."""
        notes = [f"Left out, as {reason}: {count:,}." for reason, count in self._strays.items() if reason != EMPTY]
        skipped = listed(f"{name} ({reason})" for name, reason in self._skipped.items())
        return [*notes, f"Skipped files: {skipped}."] if skipped else notes

    def batches(self, *, everything: bool = False) -> Iterator[tuple[pa.Table, pa.Table]]:
        """Each batch as it was read, and the audit's columns of it in their types."""
        self._strays.clear()
        if self._table is not None:
            for start in range(0, self._table.num_rows, PIECE_ROWS):
                yield self._conformed(self._without_flagged(self._table.slice(start, PIECE_ROWS)), start)
        wanted = [*self.columns, *(self.other_columns if everything else {"problems"}.intersection(self.other_columns))]
        for file in self._files:
            start = 0
            with naming(file):
                for batch in read_every_row(Piece(file, 0, 0, 0), self.reading, wanted):
                    self._strays.update({reason: len(rows) for reason, rows in batch.strays.items()})
                    if (table := self._without_flagged(batch.data)).num_rows:
                        yield self._conformed(table, start)
                    start += table.num_rows

    def _without_flagged(self, table: pa.Table) -> pa.Table:
        """`predict` keeps the rows that are not data, and says so in its column `problems`."""
        if table.column_names.count("problems") != 1 or not is_text(table["problems"].type):
            return table
        is_stray = pc.is_in(table["problems"], pa.array(REASONS))
        self._strays.update(table["problems"].filter(is_stray).to_pylist())
        return table.filter(pc.invert(is_stray)) if pc.any(is_stray).as_py() else table

    def _take_note(self, headers: list[str]) -> None:
        found = match_headers(headers, self.columns)
        for name in self.columns:
            if headers and name not in found:
                raise FileError(f"there is no column {name!r}. {nearest(name, headers)}")
        # Two columns of one name cannot be told apart, which is no reason to refuse columns that have no job.
        counts, known = Counter(map(folded, headers)), set(map(folded, [*self.columns, *self.other_columns]))
        self.other_columns += [name for name in headers if counts[folded(name)] == 1 and folded(name) not in known]

    def _conformed(self, table: pa.Table, start: int) -> tuple[pa.Table, pa.Table]:
        conformed = conform(table, self.columns, self.reading)
        for name, cells in conformed.unreadable.items():
            kind = "finite number" if self.columns[name].type == "number" else "single value"
            raise FileError(
                f"row {start + np.argmax(cells) + 1:,} of column {name!r} is not a {kind}. Correct the column or, "
                "if that cell means that the value is missing, name it with --missing-value."
            )
        return table, conformed.table


def raw_column(table: pa.Table, name: str) -> pa.ChunkedArray:
    return table.column(match_headers(table.column_names, [name])[name])
