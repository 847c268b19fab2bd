"""Made-up anomalies, to tell better detectors from worse where there are no labels."""

import numpy as np
import pyarrow as pa

from mlpipe.io.arrays import as_floats, one_array

_MOST_PLANTED = 20_000
_SHARE_OF_COLUMNS = 0.3


def planted(table: pa.Table, features: list[str], seed: int) -> pa.Table:
    """Copies of the first rows, each with some features redrawn evenly from all that the column could hold."""
    table, random = table[:_MOST_PLANTED], np.random.default_rng(seed)
    changed = random.random((len(features), len(table))) < _SHARE_OF_COLUMNS
    changed[random.integers(len(features), size=len(table)), np.arange(len(table))] = True
    for name, rows in zip(features, changed, strict=True):
        values = one_array(table[name])
        if values.null_count < len(values):
            both = pa.concat_arrays([values, _redrawn(values, random)])
            table = table.set_column(
                table.column_names.index(name), name, both.take(np.arange(len(rows)) + len(rows) * rows)
            )
    return table


def _redrawn(values: pa.Array, random: np.random.Generator) -> pa.Array:
    seen = values.drop_null()
    if pa.types.is_floating(values.type):
        return pa.array(_in_range(as_floats(seen), len(values), random))
    if pa.types.is_fixed_size_list(values.type):
        cells = as_floats(seen.flatten()).reshape(len(seen), -1)
        drawn, kept = _in_range(cells, len(values), random), random.choice(cells, len(values))
        mixed = np.where(random.random(drawn.shape) < _SHARE_OF_COLUMNS, drawn, kept)
        return pa.FixedSizeListArray.from_arrays(pa.array(mixed.ravel(), values.type.value_type), type=values.type)
    distinct = seen if pa.types.is_list(values.type) else seen.unique()
    return distinct.take(random.integers(len(distinct), size=len(values)))


def _in_range(numbers: np.ndarray, rows: int, random: np.random.Generator) -> np.ndarray:
    """The range is the usual one, and half as much again on either side."""
    low, high = np.quantile(numbers, [0.01, 0.99], axis=0)
    return low + (high - low) * random.uniform(-0.5, 1.5, (rows, *numbers.shape[1:]))
