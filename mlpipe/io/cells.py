"""What the casts of all types share."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from string import ascii_lowercase
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mlpipe.contract.columns import Column, Reading
from mlpipe.errors import FileError
from mlpipe.limits import MAX_CELL_BYTES

Cast = tuple[pa.Array, np.ndarray | None]
"""The values, and which cells were unreadable (None if none was)."""

UNREADABLE: Any = object()
"""What a parser of one cell returns for something that is not of its type."""

EXPORTED_BLANKS = frozenset(
    {"na", "n/a", "<na>", "nan", "null", "(null)", "<null>", "[null]", "\\n", ".", "(blank)"}
    | {"#n/a", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!", "#nv", "#n/d", "#wert!", "#valeur!"}
)
"""In lower case, what programs write for no value in a column of any type."""
USUAL_MARKS = ("NA", "N/A", "NULL", "null", "NaN", "nan", "\\N", ".", "#N/A")
"""The commonest of those, as they are written."""
BLANKS = frozenset(
    EXPORTED_BLANKS
    | {"", "-nan", "nat", "none", "nil", "n.a.", "?", "-", "--", "---", "..", "...", "\u2013", "\u2014"}
    | {f".{letter}" for letter in f"{ascii_lowercase}_"}  # SAS and Stata
)
"""In lower case, what means "missing" where a number, date or truth value is expected."""

NAMING_TYPES = ("category", "label", "text", "items")
"""The types in which a cell such as NA may be a real value."""

DECIMAL, DATE_ORDER, FIRM = b"mlpipe.decimal", b"mlpipe.date_order", b"mlpipe.firm"
"""Keys of a field's metadata: how its file writes it, and whether so many cells show it that it beats a setting."""
MAY_BE_PERCENT = b"mlpipe.may_be_percent"
"""Set for a workbook's column of small numbers, which it may show as percentages."""
PERIOD = b"mlpipe.period"
"""The frequency of the pandas periods that a field's dates stand for."""


@dataclass(slots=True)
class CastSettings:
    """What is known about the cells being cast."""

    field: pa.Field
    column: Column
    reading: Reading
    has_bounds: bool = False
    """Set by the cast, once it has read a cell such as "> 89"."""

    @property
    def markers(self) -> tuple[str, ...]:
        return markers_of(self.column, self.reading)

    def habit(self, key: bytes) -> str:
        """What the file showed about its spelling, or nothing."""
        return (self.field.metadata or {}).get(key, b"").decode()

    def is_blank(self, text: str) -> bool:
        return (text.lower() in BLANKS and text not in _own_names(self.column)) or text in self.markers


def markers_of(column: Column, reading: Reading) -> tuple[str, ...]:
    """What means "missing" in a column. A value that it lists wins over a mark for all columns, not over its own."""
    if not (names := _own_names(column)):
        return reading.missing_values + column.missing_values
    return (*(mark for mark in reading.missing_values if mark not in names), *column.missing_values)


def _own_names(column: Column) -> set[str]:
    return {*map(str, column.values or ()), *column.spellings} if column.type in NAMING_TYPES else set()


def is_na_a_place(values: Iterable[str]) -> bool:
    """Beside EU or DE, NA is North America or Namibia."""
    return any(re.fullmatch(r"(?!N[AO])[A-Z]{2}|APAC|EMEA|LATAM", value) for value in values)


def is_text(kind: pa.DataType) -> bool:
    return pa.types.is_string(kind) or pa.types.is_large_string(kind) or pa.types.is_string_view(kind)


def is_bytes(kind: pa.DataType) -> bool:
    tests = (pa.types.is_binary, pa.types.is_large_binary, pa.types.is_binary_view, pa.types.is_fixed_size_binary)
    return any(test(kind) for test in tests)


def is_number(kind: pa.DataType) -> bool:
    return pa.types.is_floating(kind) or pa.types.is_integer(kind) or pa.types.is_decimal(kind)


def is_list(kind: pa.DataType) -> bool:
    return pa.types.is_nested(kind) and hasattr(kind, "value_type") and not pa.types.is_map(kind)


def plain(array: pa.Array | pa.ChunkedArray) -> pa.Array:
    """One array, without a dictionary or an extension type around its values."""
    if isinstance(array, pa.ChunkedArray):
        if pa.types.is_dictionary(array.type):  # Together the chunks may have more values than their codes can count.
            array = array.cast(array.type.value_type)
        array = array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()
    if isinstance(array, pa.ExtensionArray):
        return _from_extension(array)
    return plain(array.dictionary_decode()) if isinstance(array, pa.DictionaryArray) else array


def without_views(table: pa.Table) -> pa.Table:
    """Arrow cannot yet filter, take or write as CSV the view types that Polars, DuckDB and delta-rs give."""
    schema = pa.schema(field.with_type(_without_view(field.type)) for field in table.schema)
    if schema == table.schema:
        return table
    columns = [
        # Arrow's own cast of a list view can give wrong offsets.
        pa.array(column.to_pylist(), field.type) if "list_view" in str(column.type) else column.cast(field.type)
        for column, field in zip(table.columns, schema, strict=True)
    ]
    return pa.Table.from_arrays(columns, schema=schema)


def _without_view(kind: pa.DataType) -> pa.DataType:
    if "_view" not in str(kind):
        return kind
    if pa.types.is_dictionary(kind):
        return pa.dictionary(kind.index_type, _without_view(kind.value_type))
    if pa.types.is_struct(kind):
        return pa.struct(field.with_type(_without_view(field.type)) for field in kind)
    if pa.types.is_map(kind):
        return pa.map_(_without_view(kind.key_type), _without_view(kind.item_type))
    if is_list(kind):
        return pa.list_(_without_view(kind.value_type))
    return pa.string() if is_text(kind) else pa.binary() if is_bytes(kind) else kind


def as_text(array: pa.Array) -> pa.Array:
    """Any column that is not nested, as strings."""
    if is_bytes(array.type):
        return pa.array([cell if cell is None else _bytes_text(cell) for cell in array.to_pylist()], pa.string())
    return array if array.type == pa.string() else array.cast(pa.string())


def check_size(array: pa.Array, name: str) -> None:
    if array.get_total_buffer_size() > MAX_CELL_BYTES and (is_text(array.type) or is_bytes(array.type)):
        longest = pc.max(pc.binary_length(array.cast(pa.large_binary()))).as_py() or 0
        if longest > MAX_CELL_BYTES:
            raise FileError(
                f"column {name!r} has a cell of {longest:,} bytes, and the limit is {MAX_CELL_BYTES:,}. "
                "Shorten it, or leave the column out."
            )


def distinct(array: pa.Array) -> tuple[list[Any], np.ndarray]:
    """The distinct cells, None among them if any is null, and each row's position in that list."""
    if len(array) == 1:
        return array.to_pylist(), np.zeros(1, np.int32)
    encoded = pc.dictionary_encode(array, null_encoding="encode")
    return encoded.dictionary.to_pylist(), encoded.indices.to_numpy()


def parse_each(array: pa.Array, source: CastSettings, parse: Callable[[str], Any], kind: pa.DataType) -> Cast:
    """Parse each distinct text once, by itself, so that no cell's value depends on its neighbours."""
    cells, positions = distinct(as_text(array))
    parsed = [None if cell is None or source.is_blank(text := cell.strip()) else parse(text) for cell in cells]
    bad = [value is UNREADABLE for value in parsed]
    values = pa.array([None if value is UNREADABLE else value for value in parsed], kind)
    return values if len(array) == 1 else values.take(positions), np.array(bad)[positions] if any(bad) else None


def all_unreadable(array: pa.Array, kind: pa.DataType) -> Cast:
    return pa.nulls(len(array), kind), np.asarray(array.is_valid())


def without(array: pa.Array, gone: np.ndarray) -> pa.Array:
    """The array with nulls where `gone` is true."""
    return array.take(pa.array(np.arange(len(array)), mask=gone))


def _from_extension(array: pa.ExtensionArray) -> pa.Array:
    if array.type.extension_name == "arrow.uuid":
        return pa.array([cell and str(cell) for cell in array.to_pylist()], pa.string())
    return array.storage.cast(pa.bool_()) if array.type.extension_name == "arrow.bool8" else plain(array.storage)


def _bytes_text(cell: bytes) -> str:
    # Older writers store text as bytes; what is not text, such as a hash, is kept distinct.
    return cell.decode(errors="backslashreplace")
