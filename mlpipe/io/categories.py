"""Categories: one text for each value, however it is stored."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable
from decimal import Decimal
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mlpipe.io.cells import Cast, CastSettings, as_text, distinct, is_number, is_text
from mlpipe.io.headers import folded

CATEGORY = pa.dictionary(pa.int32(), pa.string())

_WHOLE_FLOAT = re.compile(r"-?(0|[1-9]\d*)\.0")
_NUMBER = re.compile(r"[+-]?\d{1,40}(\.\d{0,40}|,\d\d?)?")
_TRUTHS = {"true": "1", "false": "0"}


def category_text(value: Any) -> str:
    """The category that a cell or a contract's value stands for; "" if it is missing.

    >>> [category_text(value) for value in (1, 1.0, "1.0", " 007 ", True, "TRUE", "NA", 2.5)]
    ['1', '1', '1', '007', 'true', 'true', 'NA', '2.5']
    """
    if isinstance(value, str):
        text = value.strip()
        if text.endswith(".0") and _WHOLE_FLOAT.fullmatch(text):  # how pandas writes codes once one is missing
            return text[:-2]
        if len(text) in (4, 5) and text.lower() in _TRUTHS:
            return text.lower()
        return text if text.isascii() else unicodedata.normalize("NFC", text).replace("\xa0", " ")
    if isinstance(value, bool | np.bool_):
        return str(value).lower()
    if isinstance(value, float | Decimal | np.floating):
        if math.isnan(value):
            return ""
        return str(int(value)) if math.isfinite(value) and value == int(value) else str(float(value))
    return "" if value is None else str(value)


def loose_text(text: str) -> str:
    """The same for categories that differ only in letter case or in how a number is written."""
    if _NUMBER.fullmatch(text):
        return category_text(Decimal(text.replace(",", ".")))
    text = folded(text)
    return _TRUTHS.get(text, text)


def folded_value(text: str) -> str:
    """The same for names of groups that differ only in letter case or a full stop at the end."""
    return folded(text).removesuffix(".")


@lru_cache(maxsize=4096)
def _by_loose_text(texts: tuple[str, ...]) -> dict[str, str]:
    """The listed texts, but for those that a loose spelling could not tell apart."""
    counts = Counter(map(loose_text, set(texts)))
    return {loose_text(text): text for text in texts if counts[loose_text(text)] == 1}


def listed_texts(values: Iterable[Any] | None) -> tuple[str, ...]:
    return tuple(map(category_text, values or ()))


def cast_category(array: pa.Array, source: CastSettings) -> Cast:
    listed = source.column.values or source.column.spellings
    if not listed:
        clean = None if len(array) < 1000 else _already_clean(array, source.markers)
        return encode(array, source, lambda text: text) if clean is None else clean, None
    texts = listed_texts(listed)
    return encode(array, source, lambda text: as_listed(text, texts)), None


def _already_clean(array: pa.Array, markers: tuple[str, ...]) -> pa.Array | None:
    """The column encoded by Arrow alone, if no cell needs respelling. Ids have too many values for Python."""
    if not (pa.types.is_integer(array.type) or is_text(array.type)):
        return None
    encoded = array.dictionary_encode()
    texts = as_text(encoded.dictionary)
    if pc.any(pc.match_substring_regex(texts, r"[^ -~]|^ | $|^$|\.0$|(?i:^(true|false)$)")).as_py():
        return None
    if markers and pc.any(pc.is_in(texts, pa.array(listed_texts(markers)))).as_py():
        return None
    return pa.DictionaryArray.from_arrays(encoded.indices, texts, safe=False)


def as_listed(text: str, texts: tuple[str, ...]) -> str:
    """Also where only a full stop at the end differs."""
    if text in texts:
        return text
    listed, loose = _by_loose_text(texts), loose_text(text)
    return listed.get(loose) or listed.get(loose[:-1] if loose.endswith(".") else f"{loose}.") or text


def original_cells(array: pa.Array) -> tuple[list[Any], np.ndarray]:
    """Like `distinct`, with every cell a truth value, a number or text."""
    kind = array.type
    if pa.types.is_floating(kind) and kind != pa.float64():
        array = array.cast(pa.float32()).cast(pa.string()).cast(pa.float64())  # 0.1, not 0.10000000149
    elif pa.types.is_timestamp(kind):
        array = as_text(array.cast(pa.timestamp("us", kind.tz), safe=False).view(pa.timestamp("us")))
        cells, positions = distinct(array)
        return [cell and cell.removesuffix(".000000").removesuffix(" 00:00:00") for cell in cells], positions
    elif not (is_number(kind) or pa.types.is_boolean(kind)):
        array = as_text(array)
    return distinct(array)


def encode(array: pa.Array, source: CastSettings, respell: Callable[[str], str | None]) -> pa.Array:
    """A dictionary array of each cell's respelled category text, in which no text occurs twice."""
    cells, positions = original_cells(array)
    missing = {"", *map(category_text, source.markers)}
    codes: dict[str | None, int] = {}
    recoded = [
        -1 if text in missing else codes.setdefault(respell(text), len(codes)) for text in map(category_text, cells)
    ]
    indices = np.array(recoded, np.int32)[positions]
    return pa.DictionaryArray.from_arrays(
        pa.array(indices, mask=indices < 0 if -1 in recoded else None), pa.array(list(codes), pa.string()), safe=False
    )
