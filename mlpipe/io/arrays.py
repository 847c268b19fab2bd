"""Arrow columns as NumPy arrays."""

import numpy as np
import pyarrow as pa


def one_array(column: pa.ChunkedArray) -> pa.Array:
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def as_floats(values: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """Numbers, booleans or times (in microseconds), with NaN where missing."""
    if pa.types.is_timestamp(values.type):
        values = values.cast(pa.int64())
    if values.type != pa.float64():
        values = values.cast(pa.float64(), safe=False)
    return values.to_numpy(zero_copy_only=False)


def look_up(values: pa.DictionaryArray, per_value: np.ndarray, missing: object) -> np.ndarray:
    """For each row, the entry of `per_value` that stands at its value's place in the dictionary."""
    places = values.indices.fill_null(-1) if values.null_count else values.indices
    return np.append(per_value, np.array([missing], per_value.dtype))[places.to_numpy()]
