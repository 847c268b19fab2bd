"""Draft the columns that are not plain features: groups, the time, row ids and constants."""

from typing import Any

import numpy as np
import pyarrow.compute as pc

from mlpipe.data.groups import MOST_NUMBERED_GROUPS, cuts_for, many_numbers
from mlpipe.data.names import numbers_are_names
from mlpipe.drafting.drafted import Drafted, share
from mlpipe.drafting.rules import MERGED, commonest_spellings
from mlpipe.errors import InputError
from mlpipe.io.categories import folded_value
from mlpipe.io.cells import BLANKS, is_bytes
from mlpipe.limits import MAX_GROUP_VALUES

_MOST_DATED_GROUPS = 60
_AGE_NAMES = (["age"], ["age", "years"], ["patient", "age"], ["customer", "age"], ["applicant", "age"])
_GROUP_WORDS = {
    *("age", "citizenship", "disability", "disabled", "ethnic", "ethnicity", "gender", "language", "marital"),
    *("nationality", "pregnant", "race", "religion", "sex", "veteran"),
}


def draft_group(column: Drafted) -> str | dict[str, Any]:
    """The column's entry under `groups`."""
    is_many = column.type == "category" and column.distinct > MOST_NUMBERED_GROUPS
    if is_many and not numbers_are_names(column.name) and share(column.present, r"^\d{1,4}$") == 1:
        column.retype(**column.settings | {"type": "integer"})
        column.remarks.clear()
    is_number = column.type in ("number", "integer")
    if not column.distinct:
        raise InputError(f"the group column {column.name!r} is empty. Fill it, or name another.")
    if is_number and column.distinct > MOST_NUMBERED_GROUPS and not _counts_rows(column, len(column.cells)):
        column.remarks.append("a group, audited in bands; not a feature unless you add feature: true")
        return {"column": column.name, "cuts": cuts_for(column.name, column.present.to_numpy())}
    if column.type == "datetime" and column.distinct <= _MOST_DATED_GROUPS:
        column.retype(type="category")
    kind = {"text": "free text", "datetime": "dates", "vector": "lists", "items": "lists"}.get(column.type)
    if kind or column.distinct > min(MAX_GROUP_VALUES, max(MOST_NUMBERED_GROUPS, len(column.present) / 2)):
        content = kind or f"{column.distinct:,} different values, like an id or free text"
        raise InputError(
            f"{column.name!r} cannot be a group: it holds {content}. "
            "A group needs many rows for each value. Name a category such as sex or site, or a number such as age."
        )
    if is_number:
        column.remarks.clear()
    if is_number or column.type == "category":
        draft_names(column)
    column.remarks.append("a group; not a feature unless you add feature: true")
    if column.type == "category" and len(set(map(folded_value, column.present.unique().to_pylist()))) < column.distinct:
        column.settings["values"] = sorted(commonest_spellings(column).values())
        column.remarks.append(MERGED)
    are_codes = column.type == "category" and many_numbers(column.present.unique().to_pylist())
    return {"column": column.name, "cuts": []} if are_codes and not numbers_are_names(column.name) else column.name


def draft_names(column: Drafted) -> None:
    """An id or a group: a category, whose marks for no value stay so."""
    seen = column.conformed({"type": "category"}).table[0].unique().to_pylist() if column.type != "category" else []
    markers = [*column.settings.get("missing_values", ()), *(cell for cell in seen if cell and cell.lower() in BLANKS)]
    column.retype(type="category", **({"missing_values": list(dict.fromkeys(markers))} if markers else {}))


def is_likely_group(column: Drafted) -> bool:
    few = column.type in ("category", "boolean") and 2 <= column.distinct <= 50
    is_age = column.type in ("number", "integer") and column.words in _AGE_NAMES
    return bool(_GROUP_WORDS.intersection(column.words)) and (few or is_age or 2 <= column.distinct <= 12)


def draft_time(column: Drafted) -> None:
    if column.type not in ("datetime", "number", "integer"):
        raise InputError(
            f"the time column {column.name!r} holds neither dates nor numbers. "
            'Name another, or say how its dates are spelled, such as --date-format "%Y-%m".'
        )
    column.remarks.append("the time: models are tested on the latest rows")


def why_useless(column: Drafted, all_rows: int) -> str | None:
    """Why no model can learn from the column, if that is so."""
    if not column.distinct:
        return "empty in the rows seen"
    if column.distinct == 1 and not column.cells.null_count:
        return "constant in the rows seen"
    if is_bytes(column.raw.field(0).type) and share(column.present.cast("string"), r"[\x00-\x08]|\\x[89a-f]") > 0.5:
        return "raw bytes, such as an INTERVAL or a 128-bit integer: export it as a number or as text"
    if _counts_rows(column, all_rows):
        return "a row id: it counts the rows"
    if column.type != "category" or column.distinct < 20:
        return None
    if column.distinct > 0.9 * len(column.present):
        return "an id: nearly every row has its own value"
    if column.words[-1:] == ["id"] and pc.max(pc.value_counts(column.present).field(1)).as_py() < 0.01 * all_rows:
        return _repeated_id(column)
    return None


def _repeated_id(column: Drafted) -> str | None:
    if column.distinct < len(column.present) / 20:
        return None
    return "an id that recurs; name it as `id:` to keep its rows on one side of every split"


def _counts_rows(column: Drafted, all_rows: int) -> bool:
    """Whole numbers, none twice, that fill their range as only a counter does."""
    if column.type not in ("number", "integer") or not 20 <= column.distinct == len(column.cells):
        return False
    values = column.present.to_numpy()
    rising = (np.diff(values) > 0).all()
    # Drawn by chance from a range, some values would repeat.
    chance_repeats = len(values) ** 2 / 2 / (np.ptp(values) + 1)
    return bool(
        (values == np.floor(values)).all() and (chance_repeats > 9 or (rising and np.ptp(values) < 2 * all_rows))
    )
