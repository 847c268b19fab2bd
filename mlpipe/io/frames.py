"""Turn any pandas DataFrame into the kind of table that the reader gives."""

import json
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from mlpipe.io.cells import without_views

if TYPE_CHECKING:
    import pandas as pd

_NO_ARROW_TYPE = (pa.ArrowInvalid, pa.ArrowTypeError, pa.ArrowNotImplementedError, OverflowError, TypeError)


def table_from_frame(frame: "pd.DataFrame") -> pa.Table:
    """The frame's columns, then any named index. A column of mixed kinds becomes text, which the cast reads."""
    names = [str(name) for name in frame.columns.tolist()]
    arrays = [_array(column) for _, column in frame.items()]
    for level, name in enumerate(frame.index.names):
        if name is not None and str(name) not in names:
            names.append(str(name))
            arrays.append(_array(frame.index.get_level_values(level)))
    if not arrays:
        return pa.table({"": pa.nulls(len(frame))}).select([])
    return without_views(pa.Table.from_arrays(arrays, names))


def _array(column: "pd.Series | pd.Index") -> pa.Array:
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "iufb":
        return pa.array(column.values, from_pandas=True)
    values = column.array
    with suppress(*_NO_ARROW_TYPE):
        # Arrow would give a mix, such as dates and times, the type of its first cell.
        if column.dtype != object or _is_one_kind(column):
            array = pa.array(values if hasattr(values, "__arrow_array__") else column, from_pandas=True)
            if "extension<pandas." not in str(array.type):  # periods and intervals mean most as text
                return array
    return pa.array([None if gap else _as_text(cell) for cell, gap in zip(column, column.isna(), strict=True)], "str")


def _is_one_kind(column: "pd.Series | pd.Index") -> bool:
    return len(column) == 1 or len(set(map(type, column.dropna().tolist()))) <= 1


def _as_text(cell: Any) -> str:
    if isinstance(cell, list | tuple | set | np.ndarray):
        return json.dumps(cell.tolist() if isinstance(cell, np.ndarray) else list(cell), default=str)
    return cell.decode(errors="replace") if isinstance(cell, bytes) else str(cell)
