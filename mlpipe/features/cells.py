"""Cast columns that go along with encoded rows, for the models that take columns under their own names."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mlpipe.io.arrays import as_floats
from mlpipe.io.cells import is_number, plain, without


@dataclass(frozen=True)
class Cells:
    columns: dict[str, pa.Array]
    """Numbers and booleans are doubles, and categories are text."""
    typical_values: dict[str, list[Any]]

    @classmethod
    def of(cls, table: pa.Table, typical_values: dict[str, list[Any]]) -> Self:
        return cls({name: _simple(table[name]) for name in typical_values}, typical_values)

    def take(self, rows: np.ndarray) -> Self:
        return replace(self, columns={name: values.take(rows) for name, values in self.columns.items()})

    def replaced(self, names: Collection[str], source: "Cells") -> Self:
        changed = {
            name: other.take(np.arange(len(self.columns[name])) % len(other))
            for name, other in source.columns.items()
            if name in names
        }
        return replace(self, columns=self.columns | changed)

    def typical(self, rank: int) -> Self:
        columns = {
            name: pa.array([self.typical_values[name][rank]], values.type) for name, values in self.columns.items()
        }
        return replace(self, columns=columns)

    def with_gaps(self, gone: Mapping[str, np.ndarray]) -> Self:
        changed = {name: without(values, gone[name]) for name, values in self.columns.items() if name in gone}
        return replace(self, columns=self.columns | changed)

    def with_numbers(self, numbers: Mapping[str, np.ndarray]) -> Self:
        """Where one of `numbers` is NaN, the cell stays."""
        changed = {
            name: pc.coalesce(pa.array(values, pa.float64(), from_pandas=True), self.columns[name])
            for name, values in numbers.items()
            if name in self.columns
        }
        return replace(self, columns=self.columns | changed)


def stack_cells(pieces: list[Cells]) -> Cells:
    columns = {name: pa.concat_arrays([piece.columns[name] for piece in pieces]) for name in pieces[0].columns}
    return replace(pieces[0], columns=columns)


def typical_values(column: pa.ChunkedArray) -> list[Any]:
    """Three: a number's median, a low and a high value, or a category's commonest values. Other types have none."""
    values = _simple(column).drop_null()
    if len(values) and values.type == pa.float64():
        return np.quantile(as_floats(values), [0.5, 0.16, 0.84], method="nearest").tolist()
    if len(values) and pa.types.is_dictionary(column.type):
        counts = pc.value_counts(values)
        commonest = np.argsort(-counts.field("counts").to_numpy(), kind="stable")
        return counts.field("values").take(np.resize(commonest, 3)).to_pylist()
    return [None] * 3


def _simple(column: pa.ChunkedArray) -> pa.Array:
    values = plain(column)
    return values.cast(pa.float64(), safe=False) if is_number(values.type) or values.type == pa.bool_() else values
