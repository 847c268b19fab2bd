"""The one cast: any table, to the columns and types of a contract."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mlpipe.contract.columns import Column, Reading
from mlpipe.io.categories import CATEGORY, cast_category, category_text
from mlpipe.io.cells import PERIOD, Cast, CastSettings, all_unreadable, as_text, check_size, is_list, plain, without
from mlpipe.io.dates import TIMESTAMP, cast_datetime
from mlpipe.io.headers import match_headers
from mlpipe.io.labels import cast_label
from mlpipe.io.lists import ITEMS, cast_items, cast_vector
from mlpipe.io.numbers import cast_boolean, cast_number, number_type

__all__ = ["Conformed", "arrow_type", "category_text", "conform"]


@dataclass(frozen=True)
class Conformed:
    table: pa.Table
    """Exactly the contract's columns, in its order, with every row."""
    unreadable: dict[str, np.ndarray]
    """For each column that has any, the cells that held something not of its type. They are null in the table."""
    absent: list[str]
    """Contract columns that the data lacks. They are null in the table."""
    extra: list[str]
    bounded: list[str] = field(default_factory=list)
    """Columns with a cell such as "> 89"."""


def conform(table: pa.Table, columns: Mapping[str, Column], reading: Reading) -> Conformed:
    headers, schema = table.column_names, table.schema
    positions = match_headers(headers, columns)
    arrays, unreadable, bounded = [], {}, []
    for name, column in columns.items():
        if name not in positions:
            arrays.append(pa.nulls(table.num_rows, arrow_type(column)))
            continue
        source = CastSettings(schema.field(positions[name]), column, reading)
        array, bad = _cast(plain(table.column(positions[name])), source)
        bounded += [name] if source.has_bounds else []
        arrays.append(array)
        if bad is not None and bad.any():
            unreadable[name] = bad
    used = set(positions.values())
    return Conformed(
        table=pa.Table.from_arrays(arrays, list(columns)) if arrays else table.select([]),
        unreadable=unreadable,
        absent=[name for name in columns if name not in positions],
        extra=[header for position, header in enumerate(headers) if position not in used],
        bounded=bounded,
    )


def arrow_type(column: Column) -> pa.DataType:
    if column.type == "integer":
        return number_type(column)
    return pa.list_(pa.float32(), column.size) if column.type == "vector" else _CASTS[column.type][1]


def _cast(array: pa.Array, source: CastSettings) -> Cast:
    if array.null_count == len(array):
        return pa.nulls(len(array), arrow_type(source.column)), None
    if pa.types.is_nested(array.type) and not (is_list(array.type) and source.column.type in ("vector", "items")):
        return all_unreadable(array, arrow_type(source.column))
    if source.column.type in ("number", "integer") and (frequency := source.habit(PERIOD)):
        array = pa.array(array.to_pandas().dt.to_period(frequency).array.asi8, mask=np.asarray(array.is_null()))
    check_size(array, source.field.name)
    return _CASTS[source.column.type][0](array, source)


def _cast_text(array: pa.Array, source: CastSettings) -> Cast:
    if pa.types.is_floating(array.type):
        array = without(array, np.isnan(array.to_numpy(zero_copy_only=False)))
    array = pc.utf8_trim_whitespace(as_text(array))
    # CSV cannot tell an empty text from a missing one, so no format does.
    blank = np.asarray(pc.is_in(array, pa.array(["", *source.markers])))
    return without(array, blank) if blank.any() else array, None


_CASTS: dict[str, tuple[Callable[[pa.Array, CastSettings], Cast], pa.DataType]] = {
    "number": (cast_number, pa.float64()),
    "integer": (cast_number, pa.float64()),
    "boolean": (cast_boolean, pa.bool_()),
    "category": (cast_category, CATEGORY),
    "label": (cast_label, CATEGORY),
    "datetime": (cast_datetime, TIMESTAMP),
    "text": (_cast_text, pa.string()),
    "vector": (cast_vector, None),
    "items": (cast_items, ITEMS),
}
