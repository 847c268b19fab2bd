"""Infer a column's type from a sample of it."""

import re
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mlpipe.contract.columns import Column, Reading
from mlpipe.data.cast import conform
from mlpipe.data.cells import as_text, is_bytes, is_list, is_number, is_text, plain
from mlpipe.data.dates import DAY_FIRST, date_order
from mlpipe.errors import listed
from mlpipe.limits import MAX_VECTOR_SIZE

_CODE_WORDS = {"id", "key", "code", "cd", "zip", "zipcode", "postcode", "postal", "fips", "sku", "uuid", "mrn"}
_MOST_UNREADABLE = 0.02
_TRIAL_ROWS = 500


@dataclass
class Drafted:
    """One column of the contract being drafted."""

    name: str
    raw: pa.Table
    """The sample's cells, alone in a table."""
    reading: Reading
    settings: dict[str, Any] = field(default_factory=dict)
    remarks: list[str] = field(default_factory=list)

    @property
    def type(self) -> str:
        return self.settings["type"]

    @property
    def words(self) -> list[str]:
        """The words of the name: patientID and patient_id both end in id."""
        return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", self.name).lower())

    @property
    def is_named_as_code(self) -> bool:
        return bool(_CODE_WORDS.intersection(self.words[-1:]))

    @cached_property
    def cells(self) -> pa.Array:
        """The sample, cast."""
        return plain(conform(self.raw, {self.name: Column(**self.settings)}, self.reading).table.column(0))

    @cached_property
    def present(self) -> pa.Array:
        return self.cells.drop_null()

    @cached_property
    def distinct(self) -> int:
        return len(self.present) if pa.types.is_nested(self.cells.type) else len(self.present.unique())

    def retype(self, **settings: Any) -> None:
        self.settings = settings
        for cached in ("cells", "present", "distinct"):
            self.__dict__.pop(cached, None)

    def switch_off(self, reason: str) -> None:
        self.settings["feature"] = False
        self.remarks.insert(0, reason)


def infer_type(column: Drafted) -> bool:
    """Give the column its type; False if no type suits it."""
    cells = plain(column.raw.column(0))
    kind = cells.type
    if pa.types.is_nested(kind):
        return is_list(kind) and _list_type(column, cells)
    if pa.types.is_boolean(kind):
        column.retype(type="boolean")
    elif pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        column.retype(type="datetime")
    elif is_number(kind) or pa.types.is_duration(kind):
        column.retype(type="number")
        _refine_number(column, stored_whole=pa.types.is_integer(kind))
    elif is_text(kind) or is_bytes(kind):
        _text_type(column)
    else:
        column.retype(type="category")
    if column.type not in ("category", "text") and (count := int(_unreadable(column, column.settings).sum())):
        column.remarks.append(f"{count:,} of the rows seen hold something else, and will be quarantined")
    return True


def _refine_number(column: Drafted, stored_whole: bool) -> None:
    values = column.present.to_numpy()
    if not len(values) or (values != np.floor(values)).any():
        return
    if column.is_named_as_code:
        column.retype(type="category")
        column.remarks.append("by its name a code, not an amount")
    elif stored_whole:  # floats that are whole today may not be tomorrow
        column.settings["type"] = "integer"


def _list_type(column: Drafted, cells: pa.Array) -> bool:
    inner = plain(cells.flatten()).type
    if pa.types.is_nested(inner) or pa.types.is_null(inner):
        return False
    lengths, counts = np.unique(np.asarray(pc.list_value_length(cells.drop_null())), return_counts=True)
    size = int(lengths[counts.argmax()]) if len(lengths) else 0
    if is_number(inner) and 0 < size <= MAX_VECTOR_SIZE and counts.max() >= (1 - _MOST_UNREADABLE) * counts.sum():
        column.retype(type="vector", size=size)
    elif pa.types.is_floating(inner):
        return False
    else:
        column.retype(type="items")
    return True


def _text_type(column: Drafted) -> None:
    column.retype(type="text")
    texts = pc.utf8_trim_whitespace(column.present)
    if not len(texts):
        column.retype(type="category")
    elif _share(texts, r"^\[.*\]$") == 1 and _share(texts, r"^\[[-+\d.eE, \n]*\]$|^\[['\"]") == 1:
        _list_in_text(column, texts)
    elif _share(texts, r"(?i)^(true|false)$") > 0 and _share(texts, r"(?i)^(true|false|na|n/a|nan|null)$") == 1:
        column.retype(type="boolean")
    elif _share(texts, r"^(0\d+|\d{16,})$") > 0 and _share(texts, r"[.,]") == 0 and not _is_prose(texts):
        column.retype(type="category")
        column.remarks.append("leading zeros or many digits make it a code, not an amount")
    elif not (_try_number(column, texts) or _try_datetime(column, texts) or _is_prose(texts)):
        column.retype(type="category")


def _list_in_text(column: Drafted, texts: pa.Array) -> None:
    column.retype(type="items")
    lengths = pc.list_value_length(column.present).unique().to_pylist()
    if _share(texts, "['\"]") == 0 and len(lengths) == 1 and 0 < lengths[0] <= MAX_VECTOR_SIZE:
        column.retype(type="vector", size=lengths[0])


def _try_number(column: Drafted, texts: pa.Array) -> bool:
    if not _may_be(column, texts, {"type": "number"}, least=0.5):
        return False
    bad = _unreadable(column, {"type": "number"})
    others = pc.utf8_trim_whitespace(as_text(plain(column.raw.column(0))).filter(bad)).unique().to_pylist()
    # A few words among many numbers, such as "unknown", stand for a missing number.
    if 0 < len(others) <= 3 and len(texts.unique()) > 20 and not re.search(r"\d", "".join(others)):
        column.retype(type="number", missing_values=sorted(others))
        column.remarks.append(f"{listed(sorted(others))} taken to mean missing")
    elif bad.sum() <= _MOST_UNREADABLE * len(texts) and len(texts.unique()) > 10 * len(others):
        column.retype(type="number")
    else:
        return False
    _refine_number(column, stored_whole=_share(texts, r"\d[.,]\d") == 0)
    return True


def _try_datetime(column: Drafted, texts: pa.Array) -> bool:
    if not _may_be(column, texts, {"type": "datetime"}, least=0.9):
        return False
    # Today's file shows the order of day and month; tomorrow's may not, so it is written down.
    order = "" if column.reading.date_format else date_order(texts)
    settings = {"type": "datetime", **({"format": order} if order else {})}
    if _unreadable(column, settings).sum() > _MOST_UNREADABLE * len(texts):
        return False
    column.retype(**settings)
    return True


def _may_be(column: Drafted, texts: pa.Array, settings: dict[str, Any], least: float) -> bool:
    """Whether enough cells are of a type under some settling of what is ambiguous, so that asking is worthwhile."""
    trial = pa.table({"cells": texts.take(np.linspace(0, len(texts) - 1, min(len(texts), _TRIAL_ROWS)).astype(int))})
    if _share(trial["cells"], r"\d") == 0:
        return False
    formats = [column.reading.date_format] if column.reading.date_format else [DAY_FIRST, "%m/%d/%Y"]
    bad = np.ones(len(trial), bool)
    for mark, spelling in zip(".,", formats * 2, strict=False):
        reading = column.reading.model_copy(update={"decimal": column.reading.decimal or mark, "date_format": spelling})
        cells = trial if column.reading.date_format else _with_centuries(trial)
        bad &= conform(cells, {"cells": Column(**settings)}, reading).unreadable.get("cells", False)
    return bad.mean() <= 1 - least


def _with_centuries(trial: pa.Table) -> pa.Table:
    two_digit_year = r"^(\d\d?[-/. ](?:\d\d?|[A-Za-z]{3})[-/. ])(\d\d)\b"
    return pa.table({"cells": pc.replace_substring_regex(trial["cells"], two_digit_year, r"\120\2")})


def _unreadable(column: Drafted, settings: dict[str, Any]) -> np.ndarray:
    conformed = conform(column.raw, {column.name: Column(**settings)}, column.reading)
    return conformed.unreadable.get(column.name, np.zeros(column.raw.num_rows, bool))


def _share(texts: pa.Array, pattern: str) -> float:
    return pc.mean(pc.match_substring_regex(texts, pattern)).as_py()


def _is_prose(texts: pa.Array) -> bool:
    """Several words a cell, and too varied to be a list of choices. Some scripts have no spaces between words."""
    varied = texts.unique()
    word = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]{1,2}|\S+"
    words = pc.mean(pc.count_substring_regex(varied[:_TRIAL_ROWS], word)).as_py()
    many = len(varied) > min(50, len(texts) / 2)
    return many and (words >= 6 or (words >= 2.5 and len(varied) > len(texts) / 10))
