"""Infer a column's type from a sample of it."""

import re
from contextlib import suppress
from datetime import datetime
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mlpipe.contract.columns import Column
from mlpipe.drafting.drafted import MOST_UNREADABLE, Drafted, share
from mlpipe.drafting.numbers import find_unit, shapes, try_number, why_a_code
from mlpipe.errors import FileError, listed
from mlpipe.io.cast import conform
from mlpipe.io.cells import (
    BLANKS,
    DATE_ORDER,
    EXPORTED_BLANKS,
    as_text,
    is_bytes,
    is_list,
    is_na_a_place,
    is_number,
    is_text,
    plain,
)
from mlpipe.io.dates import DAY_FIRST, MONTH_FIRST, ZONE_NAME
from mlpipe.limits import MAX_VECTOR_SIZE

_TRIAL_ROWS = 500
_MOST_WORDS = 12
_SERIAL_DAYS = range(32874, 51136)  # 1990 to 2039, as spreadsheets count them
_PACKED_DAY = r"^((1[89]|20)\d\d|9999)(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])$"
_ORACLE_CLOCKS = ("%I.%M.%S.%f %p", "%I.%M.%S %p", "%H.%M.%S.%f")
# What SAS, Oracle, Stata and spreadsheets write, and only a `format` can read.
_FORMATS = (
    *(day + clock for day in ("%d%b%y", "%d%b%Y") for clock in ("", ":%H:%M", ":%H:%M:%S", ":%H:%M:%S.%f")),
    *(f"%d-%b-{year} {clock}" for year in ("%y", "%Y") for clock in _ORACLE_CLOCKS),
    *(f"%d-%b-{year} {clock} %z" for year in ("%y", "%Y") for clock in _ORACLE_CLOCKS),
    *("%b-%y", "%b%y", "%m/%Y", "%m-%Y", "%Y/%m", "%Ym%m"),
)
# The first and last days of databases and spreadsheets, and their users' favourites.
_STAND_INS = r"^(0|1[0-7]|2[1-9]|[3-9])|^(1800-01-01|1899-12-3[01]|190[014]-01-01|1970-01-01|2099-..-..|2079-06-06)"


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
    elif _try_packed_days(column, cells):
        pass
    elif is_number(kind) or pa.types.is_duration(kind):
        column.retype(type="number")
        _refine_number(column, stored_whole=pa.types.is_integer(kind) or getattr(kind, "scale", 1) == 0)
    elif is_text(kind) or is_bytes(kind):
        _text_type(column)
    else:
        column.retype(type="category")
    _settle_odd_cells(column, is_text(kind) or is_bytes(kind))
    return True


def _settle_odd_cells(column: Drafted, is_written: bool) -> None:
    if column.type in ("number", "integer"):
        _allow_infinity(column)
    elif column.type == "datetime":
        _allow_stand_ins(column)
    elif column.type == "category" and is_written:
        _allow_exported_blanks(column)
    if column.type in ("number", "integer", "datetime") and (odd := column.odd_cells(column.settings)):
        column.remarks.append(
            f"{len(odd):,} of the rows seen hold something else, such as {shapes(odd)}, and will be quarantined: "
            "correct those cells, or list them as missing_values"
        )
    elif bad := column.conformed(column.settings).unreadable:
        column.remarks.append(
            f"{bad[column.name].sum():,} of the rows seen hold something else, and will be quarantined"
        )


def _mark_missing(column: Drafted, markers: list[str], meaning: str = "missing") -> None:
    if new := [mark for mark in markers if mark not in column.settings.get("missing_values", ())]:
        column.retype(**column.settings | {"missing_values": [*column.settings.get("missing_values", ()), *new]})
        column.remarks.append(f"{listed(new)} taken to mean {meaning}")


def _allow_infinity(column: Drafted) -> None:
    cells = column.odd_cells(column.settings)
    if any(cell.lower().lstrip("+-") in ("inf", "infinity") for cell in cells):
        _mark_missing(column, ["inf", "-inf"])


def _allow_stand_ins(column: Drafted) -> None:
    """Days such as 9999-12-31, which stand for "never" or "not known" and lie years from all the others."""
    days = pa.array(np.unique(column.present.to_numpy().astype("M8[D]")).astype(str), pa.string())
    is_suspect = pc.match_substring_regex(days, _STAND_INS)
    suspects, usual = days.filter(is_suspect).to_pylist(), days.filter(pc.invert(is_suspect)).to_pylist()
    if len(suspects) <= _MOST_WORDS:
        years = range(int(usual[0][:4]) - 1, int(usual[-1][:4]) + 2) if usual else range(1800, 2200)
        _mark_missing(column, [day for day in suspects if int(day[:4]) not in years], "no date")


def _allow_exported_blanks(column: Drafted) -> None:
    """So that a category is the same in a text file as in Parquet. Beside EU or DE, NA is a place."""
    values = column.present.unique()
    marks = values.filter(pc.is_in(pc.utf8_lower(values), pa.array(EXPORTED_BLANKS))).to_pylist()
    if "NA" in marks and is_na_a_place(values.to_pylist()):
        marks = [mark for mark in marks if mark != "NA"]
    if marks := sorted(mark for mark in marks if mark != "Na"):  # `expect_blanks` remarks on them.
        column.retype(**column.settings | {"missing_values": marks})


def _refine_number(column: Drafted, stored_whole: bool) -> None:
    values = column.present.to_numpy()
    if not len(values) or (values != np.floor(values)).any():
        return
    if column.is_named_as_code:
        column.retype(type="category")
        column.remarks = ["by its name a code, not an amount"]
    elif stored_whole and np.abs(values).max() >= 2**53:
        column.retype(type="category")
        column.remarks.append("so many digits make it a code, not an amount")
    elif stored_whole:  # floats that are whole today may not be tomorrow
        column.settings["type"] = "integer"
    are_days = int(values.min()) in _SERIAL_DAYS and int(values.max()) in _SERIAL_DAYS
    if are_days and column.type != "category" and column.distinct > _MOST_WORDS:
        column.remarks.append("read as numbers; if they are a spreadsheet's days, format them as dates and save again")


def _list_type(column: Drafted, cells: pa.Array) -> bool:
    inner = plain(cells.flatten()).type
    if pa.types.is_nested(inner) or pa.types.is_null(inner):
        return False
    lengths, counts = np.unique(np.asarray(pc.list_value_length(cells.drop_null())), return_counts=True)
    size = int(lengths[counts.argmax()]) if len(lengths) else 0
    if is_number(inner) and 0 < size <= MAX_VECTOR_SIZE and counts.max() >= (1 - MOST_UNREADABLE) * counts.sum():
        column.retype(type="vector", size=size)
    elif pa.types.is_floating(inner):
        return False
    else:
        column.retype(type="items")
    return True


def _text_type(column: Drafted) -> None:
    column.retype(type="text")
    texts = column.present.filter(pc.invert(pc.is_in(pc.utf8_lower(column.present), pa.array(BLANKS))))
    if not len(texts):
        column.retype(type="category")
    elif share(texts, r"^\[.*\]$") == 1 and share(texts, r"^\[[-+\d.eE, \n]*\]$|^\[['\"]") == 1:
        _list_in_text(column, texts)
    elif share(texts, r"(?i)^(true|false)$") == 1:
        column.retype(type="boolean")
    elif not _is_prose(texts) and (reason := why_a_code(column, texts)):
        column.retype(type="category")
        column.remarks.append(reason)
    elif not (_try_number(column, texts) or _try_datetime(column, texts) or _is_prose(texts)):
        column.retype(type="category")


def _list_in_text(column: Drafted, texts: pa.Array) -> None:
    column.retype(type="items")
    lengths = pc.list_value_length(column.present).unique().to_pylist()
    if share(texts, "['\"]") == 0 and len(lengths) == 1 and 0 < lengths[0] <= MAX_VECTOR_SIZE:
        column.retype(type="vector", size=lengths[0])


def _try_number(column: Drafted, texts: pa.Array) -> bool:
    unit = find_unit(texts)
    if not (_may_be(column, texts, {"type": "number", "unit": unit}) and try_number(column, texts, unit)):
        return False
    _refine_number(column, stored_whole=share(texts, r"\d[.,](\d\d?|\d{4,})\b") == 0 and not unit)
    return True


def _try_packed_days(column: Drafted, cells: pa.Array) -> bool:
    """20240205, as text or as a number, with zeros for no date."""
    if column.is_named_as_code or not (is_number(cells.type) or is_text(cells.type)):
        return False
    texts = as_text(cells).drop_null().unique()
    texts = texts.filter(pc.invert(pc.is_in(pc.utf8_lower(texts), pa.array(BLANKS))))
    marks = texts.filter(pc.match_substring_regex(texts, r"^(0+|9{8})$")).to_pylist()
    if len(texts) < len(marks) + 2 or share(texts, _PACKED_DAY) < (1 - MOST_UNREADABLE) * (1 - len(marks) / len(texts)):
        return False
    column.retype(type="datetime")
    _mark_missing(column, marks, "no date")
    return True


def _exporters_format(column: Drafted, texts: pa.Array) -> str | None:
    trial = [text for text in texts.unique()[:50].to_pylist() if re.search(r"\d", text)]
    for spelling in () if column.reading.date_format or column.is_named_as_code else _FORMATS:
        fitting = 0
        for text in trial:
            with suppress(ValueError):
                fitting += 1900 <= datetime.strptime(re.sub(r"(?<=\.\d{6})\d+", "", text), spelling).year < 2100
        if fitting > 0.8 * len(trial):
            return spelling
    return None


def _try_datetime(column: Drafted, texts: pa.Array) -> bool:
    zoneless = pc.replace_substring_regex(texts, ZONE_NAME, r"\1\3")
    spelling = _exporters_format(column, zoneless)
    if share(texts[:_TRIAL_ROWS], ZONE_NAME) > 0.5 and (spelling or _may_be(column, zoneless, {"type": "datetime"})):
        _refuse_unclear_zones(column, spelling, len(texts))
    if not spelling and not _may_be(column, texts, {"type": "datetime"}):
        return False
    # Today's file shows the order of day and month; tomorrow's may not, so it is written down.
    order = (column.raw.field(0).metadata or {}).get(DATE_ORDER, b"").decode()
    is_shown = order in (DAY_FIRST, MONTH_FIRST) and not column.reading.date_format
    spelling = order if is_shown else spelling
    settings = {"type": "datetime", **({"format": spelling} if spelling else {})}
    odd = column.odd_cells(settings)
    words = sorted({cell for cell in odd if not any(map(str.isdigit, cell))})
    is_varied = len(texts.unique()) - len(set(odd)) > _MOST_WORDS
    words = words if is_varied and len(words) <= _MOST_WORDS else []
    if sum(cell not in words for cell in odd) > (0.5 if is_varied else MOST_UNREADABLE) * len(texts):
        return False
    column.retype(**settings)
    _mark_missing(column, words, "no date")
    return True


def _refuse_unclear_zones(column: Drafted, spelling: str | None, rows: int) -> None:
    odd = (re.search(ZONE_NAME, cell) for cell in column.odd_cells({"type": "datetime", "format": spelling}))
    if len(names := [zone[2] for zone in odd if zone]) > MOST_UNREADABLE * rows:
        raise FileError(
            f"column {column.name!r} has times in {listed(sorted(set(names)))}, which is not a zone that mlpipe knows, "
            "or names several. Export them in UTC or with an offset such as -06:00, or leave the column out with "
            "--ignore."
        )


def _may_be(column: Drafted, texts: pa.Array, settings: dict[str, Any]) -> bool:
    """Whether half the values are of a type under some settling of what is ambiguous, so that asking is worthwhile."""
    spread = texts.take(np.linspace(0, len(texts) - 1, min(len(texts), _TRIAL_ROWS)).astype(int))
    # "Not detected" or "ongoing" may fill most of a column that is otherwise numbers or dates.
    trial = pa.table({"cells": spread.unique() if len(spread.unique()) > 2 * _MOST_WORDS else spread})
    if share(trial["cells"], r"\d") == 0:
        return False
    formats = [column.reading.date_format] if column.reading.date_format else [DAY_FIRST, "%m/%d/%Y"]
    bad = np.ones(len(trial), bool)
    for mark, spelling in zip(".,", formats * 2, strict=False):
        reading = column.reading.model_copy(update={"decimal": column.reading.decimal or mark, "date_format": spelling})
        cells = trial if column.reading.date_format else _with_centuries(trial)
        bad &= conform(cells, {"cells": Column(**settings)}, reading).unreadable.get("cells", False)
    return bad.mean() <= 0.5


def _with_centuries(trial: pa.Table) -> pa.Table:
    two_digit_year = r"^(\d\d?[-/. ](?:\d\d?|[A-Za-z]{3})[-/. ])(\d\d)\b"
    return pa.table({"cells": pc.replace_substring_regex(trial["cells"], two_digit_year, r"\120\2")})


def _is_prose(texts: pa.Array) -> bool:
    """Several words a cell, and too varied to be a list of choices. Some scripts have no spaces between words."""
    varied = texts.unique()
    word = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]{1,2}|\S+"
    words = pc.mean(pc.count_substring_regex(varied[:_TRIAL_ROWS], word)).as_py()
    many = len(varied) > min(50, len(texts) / 2)
    return many and (words >= 6 or (words >= 2.5 and len(varied) > len(texts) / 10))
