"""A bounded random sample of whole rows, to search for weak slices in."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from mlpipe.auditing.slices import find_weak_slices
from mlpipe.auditing.tally import Kind
from mlpipe.contract.columns import Column, ColumnType, Reading
from mlpipe.errors import FileError
from mlpipe.io.cast import conform
from mlpipe.io.cells import is_number, is_text, plain
from mlpipe.io.headers import match_headers

MOST_ROWS = 100_000
MOST_CELLS = 5_000_000
_TRIAL_ROWS = 200
_LONGEST_MEAN_CELL = 200


class Sample:
    def __init__(self, columns: Sequence[str], rows: int, reading: Reading) -> None:
        self._columns, self._reading = columns, reading
        self.share = min(MOST_ROWS, MOST_CELLS // len(columns), rows) / rows
        self._random = np.random.default_rng(0)
        self._cells: list[pa.Table] = []
        self._outcomes: list[pa.Table] = []
        self.notes: list[str] = []

    @property
    def rows(self) -> int:
        return sum(table.num_rows for table in self._outcomes)

    def offer(self, raw: pa.Table, outcomes: pa.Table, complete: np.ndarray) -> None:
        taken = np.flatnonzero(complete & (self._random.random(len(complete)) < self.share))
        if not len(taken):
            return
        # Lists and long texts make no rules, and would fill the memory.
        found = {
            name: place
            for name, place in match_headers(raw.column_names, self._columns).items()
            if not pa.types.is_nested(raw.field(place).type) and raw[place].nbytes < _LONGEST_MEAN_CELL * len(raw)
        }
        fields = [raw.field(place).with_name(name) for name, place in found.items()]
        arrays = [plain(raw[place]).take(taken) for place in found.values()]
        schema = pa.schema(field.with_type(array.type) for field, array in zip(fields, arrays, strict=True))
        self._cells.append(pa.Table.from_arrays(arrays, schema=schema))
        self._outcomes.append(outcomes.take(taken))

    def weak_slices(self, kind: Kind) -> list[dict[str, Any]]:
        if not self.rows:
            return []
        frame = pd.DataFrame({name: values for name in self._columns if (values := self._values(name)) is not None})
        outcomes = pa.concat_tables(self._outcomes).to_pandas()
        actual, predicted = outcomes["actual"].to_numpy(), outcomes["predicted"].to_numpy()
        # Rows of one id must not both suggest a slice and confirm it.
        confirm = outcomes["id"].to_numpy() >> np.uint64(63) == 1 if "id" in outcomes else None
        if kind == "binary":
            score = outcomes["score"].to_numpy() if "score" in outcomes else predicted
            return find_weak_slices(frame, actual == 1, score, confirm=confirm)
        if kind == "classes":
            return find_weak_slices(frame, None, None, loss=(actual != predicted).astype(float), confirm=confirm)
        return find_weak_slices(frame, None, predicted, loss=np.abs(predicted - actual), confirm=confirm)

    def _values(self, name: str) -> pd.Series | None:
        """The column in the first type that reads all of it."""
        parts = [
            table.select([name]) if name in table.column_names else pa.table({name: pa.nulls(len(outcomes))})
            for table, outcomes in zip(self._cells, self._outcomes, strict=True)
        ]
        try:
            for kind in _types_to_try([part.field(0).type for part in parts]):
                column = {name: Column(type=kind)}
                if conform(parts[0].slice(0, _TRIAL_ROWS), column, self._reading).unreadable:
                    continue
                cast = [conform(part, column, self._reading) for part in parts]
                if not any(each.unreadable for each in cast):
                    return _as_series(pa.concat_tables(each.table for each in cast)[0], kind)
        except FileError as error:
            self.notes.append(f"Left out of the search for weak slices: {error}")
        return None


def _types_to_try(stored: list[pa.DataType]) -> list[ColumnType]:
    if any(map(is_text, stored)):
        return ["integer", "number", "datetime", "category"]
    if any(map(is_number, stored)):
        return ["integer", "number"]
    return ["datetime", "category"] if any(map(pa.types.is_temporal, stored)) else ["category"]


def _as_series(values: pa.ChunkedArray, kind: ColumnType) -> pd.Series:
    """Whole numbers stay so, which lets the search tell row numbers from measurements."""
    series = values.to_pandas()
    return series.astype("int64") if kind == "integer" and (series.abs() < 2**53).all() else series
