"""Each column type as plain numbers, categories, vectors and texts."""

from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mlpipe.io.arrays import as_floats, one_array

MICROSECONDS_A_DAY = 86_400e6
NEAR_YEARS = (1000, 2900)
_CALENDAR = {"month": pc.month, "weekday": pc.day_of_week, "hour": pc.hour}


@dataclass
class Parts:
    """Keyed by (column, part). A column that is one number or one category has the part ""."""

    numbers: dict[tuple[str, str], np.ndarray] = field(default_factory=dict)
    categories: dict[tuple[str, str], pa.DictionaryArray] = field(default_factory=dict)
    vectors: dict[str, np.ndarray] = field(default_factory=dict)
    texts: dict[str, pa.Array] = field(default_factory=dict)
    """And lists of items."""


def split_into_parts(table: pa.Table, types: dict[str, str], far_dates_are_gaps: bool) -> Parts:
    parts = Parts()
    for name, kind in types.items():
        values = one_array(table[name])
        if kind == "category":
            parts.categories[name, ""] = values
        elif kind == "datetime":
            values = _without_far_dates(values) if far_dates_are_gaps else values
            parts.numbers[name, "days since 1970"] = as_floats(values) / MICROSECONDS_A_DAY
            for part, extract in _CALENDAR.items():
                parts.categories[name, part] = extract(values).dictionary_encode()
        elif kind == "vector":
            parts.vectors[name] = _matrix(values)
        elif kind in ("text", "items"):
            parts.texts[name] = values
        else:
            parts.numbers[name, ""] = as_floats(values)
    return parts


def _without_far_dates(moments: pa.Array) -> pa.Array:
    """9999-12-31 and 0001-01-01 stand for no date, and would dwarf every real one."""
    years = 1970 + as_floats(moments) / MICROSECONDS_A_DAY / 365.25
    is_far = (years < NEAR_YEARS[0]) | (years > NEAR_YEARS[1])
    return pc.if_else(is_far, None, moments) if is_far.any() else moments


def _matrix(vectors: pa.FixedSizeListArray) -> np.ndarray:
    present = vectors.flatten().to_numpy(zero_copy_only=False).reshape(-1, vectors.type.list_size)
    if not vectors.null_count:
        return present
    matrix = np.full((len(vectors), present.shape[1]), np.nan, np.float32)
    matrix[np.asarray(vectors.is_valid())] = present
    return matrix


def label_of(column: str, part: str) -> str:
    return f"{column} ({part})" if part else column
