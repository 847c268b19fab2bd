"""From the audited columns to group labels."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal
from itertools import pairwise

import numpy as np
import pandas as pd

from mlpipe.contract.policy import GroupRule, Policy
from mlpipe.data.names import numbers_are_names, words_of
from mlpipe.errors import InputError
from mlpipe.limits import MAX_GROUP_LABEL_LENGTH, MAX_GROUP_VALUES

Where = dict[str, str | None]
"""A group: one label by column, None for the missing value. An intersection has two columns."""

MOST_NUMBERED_GROUPS = 12
"""A column of more numbers than this is cut into bands."""
_AGE_CUTS = (18, 40, 65)
_ADVICE = "Audit a column of a few categories, or cut a number into bands with `cuts`."


def group_labels(frame: pd.DataFrame, rules: Sequence[GroupRule]) -> pd.DataFrame:
    """One categorical column of text labels per rule. A missing value stays missing.

    >>> frame = pd.DataFrame({"age": [70, 18, None], "site": [1.0, 10.0, 2.0]})
    >>> labels = group_labels(frame, [GroupRule(column="age", cuts=[18, 65]), GroupRule(column="site")])
    >>> list(labels["age"]), list(labels["site"].cat.categories)
    (['65 or over', '18 to under 65', nan], ['1', '2', '10'])
    """
    columns = {
        rule.column: _bands(frame[rule.column], rule) if rule.cuts else _categories(frame[rule.column], rule)
        for rule in rules
    }
    return pd.DataFrame(columns, index=frame.index)


def spelled_as(labels: pd.Series, known: Collection[str]) -> pd.Series:
    """A label that differs from one known label only in letter case, or as 1 does from true, is that label.

    >>> list(spelled_as(pd.Series(["f", "M", "1", "x"], dtype="category"), ["F", "M", "true"]))
    ['F', 'M', 'true', 'x']
    """

    def loose(label: str) -> str:
        return {"1": "true", "0": "false"}.get(label, label.casefold())

    alike = Counter(map(loose, known))
    by_loose = {loose(label): label for label in known if alike[loose(label)] == 1}
    names = {label: label if label in known else by_loose.get(loose(label), label) for label in labels.cat.categories}
    return labels if list(names) == list(names.values()) else labels.map(names).astype("category")


def group_label(value: object) -> str | None:
    """How one value is written as a group.

    >>> [group_label(value) for value in (1, 1.0, 2.5, True, "007", None)]
    ['1', '1', '2.5', 'true', '007', None]
    """
    if value is None:
        return None
    if isinstance(value, bool | np.bool_):
        return str(value).lower()
    if isinstance(value, float | np.floating | Decimal) and float(value).is_integer():
        return str(int(value))
    return _one_spelling(value) if isinstance(value, str) else str(value)


def _one_spelling(text: str) -> str:
    """A number or a time as text is the group that it is when stored as one."""
    if re.fullmatch(r"-?(0|[1-9]\d*)(\.\d+|,\d\d?)", text):
        return text.replace(",", ".").rstrip("0").rstrip(".")
    with suppress(ValueError, OverflowError):
        if re.match(r"\d{4}-\d\d-\d\d[ T]\d\d:", text):
            moment = datetime.fromisoformat(text)
            moment = moment.astimezone(UTC).replace(tzinfo=None) if moment.tzinfo else moment
            return str(moment).removesuffix(" 00:00:00")
    return re.sub(r"^(\d\d:\d\d:\d\d)\.0+$", r"\1", text)


def group_name(where: Mapping[str, str | None]) -> str:
    """A group, for a sentence.

    >>> group_name({"sex": "female", "site": None})
    'sex = female and site is missing'
    """
    parts = [f"{column} is missing" if label is None else f"{column} = {label}" for column, label in where.items()]
    return " and ".join(parts) or "everyone"


def waiver_for(policy: Policy, where: Where) -> str | None:
    """The reason of a waiver for this group. One for a group also covers the intersections inside it."""
    for waiver in policy.waivers:
        if all(column in where and where[column] == group_label(value) for column, value in waiver.where.items()):
            return waiver.reason
    return None


def in_order(column: str, labels: Iterable[str]) -> list[str]:
    """The distinct labels, with 2 before 10. Too many are refused."""
    distinct = set(labels)
    _refuse_many(column, len(distinct))
    return sorted(distinct, key=lambda text: (re.sub(r"\d+", lambda run: run[0].zfill(20), text.casefold()), text))


def refuse_id_like(column: str, values: int, rows: int) -> None:
    """Only the whole table can tell: a small partition of a real group column may repeat no value either."""
    if values > max(30, 0.9 * rows):
        raise InputError(
            f"{column!r} cannot be a group: with {values:,} different values in {rows:,} rows, "
            f"it looks like an id, a measurement or free text. {_ADVICE}"
        )


def is_meant_by_value(rule: GroupRule) -> bool:
    """Whether a rule without cuts shows that each number is a group, as `cuts: []` does."""
    return "cuts" in rule.model_fields_set or rule.reference is not None or numbers_are_names(rule.column)


def many_numbers(labels: Collection[str]) -> list[float]:
    """The labels that are numbers, if most are, and they are too many for a group each."""
    numbers = [float(label) for label in labels if re.fullmatch(r"-?\d+(\.\d+)?(e-\d+)?", label)]
    return numbers if len(set(numbers)) > max(MOST_NUMBERED_GROUPS, len(labels) / 2) else []


def refuse_uncut_numbers(rule: GroupRule, labels: Collection[str]) -> None:
    if rule.gate and not is_meant_by_value(rule) and (numbers := many_numbers(labels)):
        cuts = ", ".join(f"{cut:.15g}" for cut in cuts_for(rule.column, np.array(numbers)))
        raise InputError(
            f"the group column {rule.column!r} holds {len(numbers):,} different numbers and has no cuts. A group for "
            "each would be too small to judge, so a model could fail a whole range unseen. Give it `type: number`, "
            f"and under `groups` write `{{column: {rule.column}, cuts: [{cuts}]}}`. "
            "If the numbers are codes, write `cuts: []`."
        )


def cuts_for(name: str, values: np.ndarray) -> list[float]:
    low, high = np.quantile(values, [0.03, 0.97])
    usual = [cut for cut in _AGE_CUTS if low < cut <= high] if "age" in words_of(name) and high < 120 else []
    if usual:
        return list(map(float, usual))
    quartiles = np.quantile(values, [0.25, 0.5, 0.75], method="higher")
    digits = 1 - int(np.floor(np.log10(quartiles[2] - quartiles[0] or np.ptp(values))))
    cuts = {float(cut) for cut in np.round(quartiles, digits) if values.min() < cut <= values.max()}
    return sorted(cuts) or [float(values[values > values.min()].min())]


def _refuse_many(column: str, values: int) -> None:
    if values > MAX_GROUP_VALUES:
        raise InputError(
            f"{column!r} cannot be a group: it has more than {MAX_GROUP_VALUES:,} different values, "
            f"like an id, a measurement or free text. {_ADVICE}"
        )


def _categories(values: pd.Series, rule: GroupRule) -> pd.Categorical:
    try:
        codes, distinct = pd.factorize(values)
    except (TypeError, NotImplementedError):
        raise InputError(f"{rule.column!r} cannot be a group: it holds lists or records. {_ADVICE}") from None
    _refuse_many(rule.column, len(distinct))
    labels = [str(group_label(value)) for value in np.asarray(distinct)]
    if max(map(len, labels), default=0) > MAX_GROUP_LABEL_LENGTH:
        raise InputError(
            f"{rule.column!r} cannot be a group: it holds free text, "
            f"of more than {MAX_GROUP_LABEL_LENGTH} characters. {_ADVICE}"
        )
    levels = in_order(rule.column, labels)
    place = {label: index for index, label in enumerate(levels)}
    recode = np.array([*(place[label] for label in labels), -1])
    return pd.Categorical.from_codes(recode[codes], levels)


def _bands(values: pd.Series, rule: GroupRule) -> pd.Categorical:
    try:
        numbers = values.astype("float64").to_numpy()
    except (TypeError, ValueError):
        raise InputError(f"{rule.column!r} has cuts, but holds values that are no numbers. Remove its cuts.") from None
    cuts = [group_label(cut) for cut in rule.cuts]
    names = [f"under {cuts[0]}", *(f"{low} to under {high}" for low, high in pairwise(cuts)), f"{cuts[-1]} or over"]
    codes = np.where(np.isnan(numbers), -1, np.searchsorted(rule.cuts, numbers, side="right"))
    return pd.Categorical.from_codes(codes, names, ordered=True)
