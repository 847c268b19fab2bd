"""Class labels: one key for all spellings of a label, and the way back to the user's own."""

import re
from collections import Counter
from typing import Any

import numpy as np
import pyarrow as pa

from mlpipe.contract.columns import Column, Reading
from mlpipe.io.categories import as_listed, category_text, encode, listed_texts, loose_text, original_cells
from mlpipe.io.cells import Cast, CastSettings, markers_of, plain
from mlpipe.io.headers import match_headers
from mlpipe.settings import Scalar


def label_key(value: Any, column: Column | None = None) -> str | None:
    """The one spelling of a label; None if it is missing. Pass the column, whose `values` may tell "a" from "A".

    >>> {label_key(value) for value in (1, 1.0, "1", "1.0", True, " TRUE ")}, label_key("Yes"), label_key("007")
    ({'1'}, 'yes', '007')
    """
    text = category_text(value)
    if column and column.values:
        texts = listed_texts(column.values)
        text = as_listed(text, texts)
        if text in texts and sum(_key(other) == _key(text) for other in set(texts) if _is_word(other)) > 1:
            return text
    return _key(text) or None


def cast_label(array: pa.Array, source: CastSettings) -> Cast:
    return encode(array, source, lambda text: label_key(text, source.column)), None


def label_spellings(raw_table: pa.Table, name: str, column: Column, reading: Reading) -> dict[str, Scalar]:
    """From the key of each label in the table to its listed spelling, or else its commonest one."""
    position = match_headers(raw_table.column_names, [name]).get(name)
    if position is None or pa.types.is_nested(raw_table.field(position).type):
        return {}
    cells, positions = original_cells(plain(raw_table.column(position)))
    missing = {"", *map(category_text, markers_of(column, reading))}
    counts: Counter[tuple[str, Scalar]] = Counter()
    for cell, count in zip(cells, np.bincount(positions, minlength=len(cells)), strict=True):
        if category_text(cell) not in missing and (key := label_key(cell, column)):
            counts[key, _spelling(cell)] += int(count)
    rarest_first = sorted(counts, key=lambda pair: (counts[pair], str(pair[1])))
    listed = {label_key(value, column): _spelling(value) for value in reversed(column.values or ())}
    return {key: listed.get(key, spelling) for key, spelling in rarest_first}


def _key(text: str) -> str:
    return text if re.fullmatch(r"0\d+", text) else loose_text(text)


def _is_word(text: str) -> bool:
    return text not in ("true", "false") and text.lower() != text.upper()


def _spelling(cell: Any) -> Scalar:
    if isinstance(cell, str):
        return cell.strip()
    if isinstance(cell, int):
        return cell
    text = category_text(cell)
    return int(text) if text.lstrip("-").isdigit() else text
