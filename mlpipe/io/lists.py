"""Columns whose cells are lists: vectors of numbers, and items. In text, a list is JSON or split at commas."""

import json
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mlpipe.contract.columns import Reading
from mlpipe.io.categories import category_text, encode
from mlpipe.io.cells import UNREADABLE, Cast, CastSettings, all_unreadable, is_list, parse_each, plain
from mlpipe.io.numbers import cast_number

ITEMS = pa.list_(pa.string())
_NO_MARKS = Reading()


def cast_vector(array: pa.Array, source: CastSettings) -> Cast:
    """A list of another length, or with anything but finite numbers in it, is unreadable."""
    size = source.column.size or 0
    array, bad = _lists(array, source)
    if pa.types.is_nested(array.type.value_type):
        return all_unreadable(array, pa.list_(pa.float32(), size))
    fits = np.asarray(pc.fill_null(pc.list_value_length(array), 0)) == size
    cells = plain((array if fits.all() else array.filter(fits)).flatten())
    if not (pa.types.is_floating(cells.type) or pa.types.is_integer(cells.type)):
        cells = cast_number(cells, source)[0]
    block = np.zeros((len(array), size), np.float32)
    with np.errstate(over="ignore"):
        block[fits] = cells.to_numpy(zero_copy_only=False).reshape(-1, size)
    fits &= np.isfinite(block).all(axis=1)
    wrong = ~fits & np.asarray(array.is_valid())
    vectors = pa.FixedSizeListArray.from_arrays(pa.array(block.ravel()), size, mask=pa.array(~fits))
    return vectors, wrong if bad is None else wrong | bad


def cast_items(array: pa.Array, source: CastSettings) -> Cast:
    """Each item is spelled as a category is. Only the column's own marks drop one: in a list, NA is a name."""
    array, bad = _lists(array, source)
    if pa.types.is_nested(array.type.value_type):
        return all_unreadable(array, ITEMS)
    own = CastSettings(source.field, source.column, _NO_MARKS)
    items = encode(plain(array.flatten()), own, lambda text: text).dictionary_decode()
    ends = np.cumsum(np.asarray(pc.fill_null(pc.list_value_length(array), 0)))
    kept_before = np.concatenate([[0], np.cumsum(np.asarray(items.is_valid()))])
    offsets = pa.array(kept_before[np.concatenate([[0], ends])], pa.int32())
    return pa.ListArray.from_arrays(offsets, items.drop_null(), mask=array.is_null()), bad


def _lists(array: pa.Array, source: CastSettings) -> Cast:
    return (array, None) if is_list(array.type) else parse_each(array, source, _split, ITEMS)


def _split(text: str) -> Any:
    if not (text.startswith("[") and text.endswith("]")):
        return text.split(",")
    try:
        cells = json.loads(text)
    except (ValueError, RecursionError):
        # How pandas writes a list or an array to CSV: ['a', 'b'], ['a' 'b'] or [1. 2.]
        inner = text[1:-1]
        return inner.split("'")[1::2] if "'" in inner and '"' not in inner else inner.replace(",", " ").split()
    return UNREADABLE if any(isinstance(cell, list | dict) for cell in cells) else list(map(category_text, cells))
