"""Draft the task, the target and its positive class, or say why there is nothing to learn."""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mlpipe.contract.columns import Column
from mlpipe.drafting.drafted import Drafted
from mlpipe.drafting.rules import MERGED
from mlpipe.drafting.task_sections import (
    Section,
    anomaly_section,
    association_section,
    clustering_section,
    decision_section,
)
from mlpipe.errors import InputError, listed, nearest
from mlpipe.io.cast import conform
from mlpipe.io.cells import BLANKS, is_na_a_place, plain
from mlpipe.io.labels import label_key, label_spellings
from mlpipe.limits import MAX_CLASSES
from mlpipe.settings import Scalar

FEWEST_ROWS = 20
FEWEST_CLASS_ROWS = 5
_MOST_NUMBERED_CLASSES = 12
_YES_LIKE = re.compile(r"1|y|yes|t|pos|positive|\+")
_NO_LIKE = re.compile(r"0|-1|n|no|f|neg|negative|(no|not|non)[-_ ].*")


@dataclass(frozen=True)
class TaskNeeds:
    target: Literal["label", "number"] | None
    """The type of the target, if the task can have one."""
    needs_target: bool = False
    finds_leaks: bool = False
    section: Callable[..., Section] | None = None
    options: tuple[str, ...] = ()
    """The columns that its section can be told outright."""
    measures_distance: bool = False
    """A date would make every later row look different."""
    seeks_the_rare: bool = False
    """Odd values are what it is for, so no rule sets them aside, and the rarer label is the positive one."""
    limit: str | None = None
    """The line under `fairness` that says how far a group may fall short."""


_MAX_GAP = "max_gap: 0.10  # how far a group's sensitivity or specificity may fall short"
_MAX_BIAS = "max_bias: 0.25  # how far a group's mean error may differ, in standard deviations"


TASKS = {
    "classification": TaskNeeds("label", needs_target=True, finds_leaks=True, limit=_MAX_GAP),
    "regression": TaskNeeds("number", needs_target=True, finds_leaks=True, limit=_MAX_BIAS),
    "clustering": TaskNeeds(None, section=clustering_section, measures_distance=True),
    "association": TaskNeeds(None, section=association_section, options=("item",)),
    "anomaly": TaskNeeds("label", section=anomaly_section, measures_distance=True, seeks_the_rare=True, limit=_MAX_GAP),
    "decision": TaskNeeds("number", needs_target=True, section=decision_section, options=("action", "propensity")),
}


def infer_task(target: Drafted, positive: Scalar | None) -> tuple[str, str]:
    """The task, and the reason for it."""
    if positive is None and target.type in ("number", "integer") and target.distinct > 2:
        values = target.present.to_numpy()
        if (values != np.floor(values)).any() or target.distinct > min(_MOST_NUMBERED_CLASSES, len(values) / 5):
            return "regression", f"the target is a number with {target.distinct:,} different values"
        return "classification", "the target has few values; if they are amounts, use --task regression"
    return "classification", "the target is a label"


def draft_amount(target: Drafted) -> None:
    if target.type not in ("number", "integer", "boolean"):
        raise InputError(
            f"the target {target.name!r} does not hold numbers, which this task needs. "
            "Name another target, or use --task classification."
        )
    target.retype(**target.settings | {"type": "number"})
    _need_rows(target.name, len(target.present))
    if target.distinct == 1:
        raise InputError(
            f"the target {target.name!r} has one value only, so there is nothing to learn. Add other rows."
        )


def draft_classes(
    target: Drafted, positive: Scalar | None, all_rows: Callable[[], Iterable[pa.Table]] | None, is_rare: bool
) -> tuple[Scalar | None, str]:
    """The positive class and the reason for it. `all_rows` gives the whole target column, if the sample is not that."""
    if target.type in ("vector", "items"):
        raise InputError(f"the target {target.name!r} holds lists. Name a column with one label in each row.")
    target.retype(type="label")
    counts, spellings = _count_classes(target, [target.raw])
    if all_rows and (len(counts) < 2 or _lacks(counts, positive)):
        counts, spellings = _count_classes(target, all_rows())
    _set_blanks_aside(target, counts, spellings, positive)
    _merge_full_stops(target, counts, spellings)
    if positive is not None:
        positive = spellings.get(str(label_key(positive, Column(**target.settings))), positive)
    _need_rows(target.name, counts.total())
    if len(counts) == 1:
        raise InputError(
            f"the target {target.name!r} has one class only, {listed(spellings[key] for key in counts)}. "
            "Add rows of another class, or use --task anomaly without a target."
        )
    if positive is not None:
        _keep_two(target, counts, spellings, positive)
    _need_class_rows(target, counts, spellings)
    target.remarks.insert(0, "the target: " + listed((f"{spellings[k]} ({n:,})" for k, n in counts.most_common()), 4))
    if len(counts) > 2 and is_rare:
        raise InputError(
            f"{target.name!r} has {len(counts)} labels, and an audit needs two. Merge them, or leave --target out."
        )
    if len(counts) > 2:
        return None, ""
    target.retype(**target.settings | {"values": [spellings[key] for key in sorted(counts)]})
    key, reason = (label_key(positive), "") if positive is not None else _guess_positive(counts, is_rare)
    return spellings[str(key)], reason


def labelled_rows(target: Drafted) -> pa.Array:
    """Which rows of the sample a run would learn from."""
    if "values" not in target.settings:
        return target.cells.is_valid()
    return pc.is_in(target.cells, pa.array(map(label_key, target.settings["values"]), pa.string()))


def _count_classes(target: Drafted, tables: Iterable[pa.Table]) -> tuple[Counter[str], dict[str, Scalar]]:
    counts, spellings, column = Counter[str](), dict[str, Scalar](), Column(type="label")
    for table in tables:
        labels = plain(conform(table, {target.name: column}, target.reading).table.column(0)).drop_null()
        counts.update({pair["values"]: pair["counts"] for pair in pc.value_counts(labels).to_pylist()})
        if len(counts) > MAX_CLASSES:
            raise InputError(
                f"the target {target.name!r} has over {MAX_CLASSES} different values, the limit for classes. "
                "For an amount use --task regression; otherwise merge the rare classes or name another target."
            )
        spellings = label_spellings(table, target.name, column, target.reading) | spellings
    # CSV holds 1 and true as text, yet predictions should come back as they would from Parquet.
    typed = {key: _typed(spelling) for key, spelling in spellings.items()}
    return counts, typed if len({type(typed[key]) for key in typed if key not in BLANKS}) == 1 else spellings


def _typed(spelling: Scalar) -> Scalar:
    if isinstance(spelling, str) and re.fullmatch(r"(0|-?[1-9]\d{0,14})(\.0)?", spelling):
        return int(float(spelling))
    return {"true": True, "false": False}.get(str(spelling).lower(), spelling)


def _lacks(counts: Counter[str], positive: Scalar | None) -> bool:
    return min(counts.values()) < FEWEST_CLASS_ROWS or (positive is not None and label_key(positive) not in counts)


def _set_blanks_aside(
    target: Drafted, counts: Counter[str], spellings: dict[str, Scalar], positive: Scalar | None
) -> None:
    """NA is a missing label, but beside EU it may be North America. "None" and "-" are the names of classes too."""
    classes = {"none", "nil", "-", "--", "---", label_key(positive)}
    classes |= {"na"} if is_na_a_place(str(spellings[key]) for key in counts) else set()
    if blanks := [key for key in counts if key in BLANKS - classes]:
        target.retype(type="label", missing_values=[str(spellings[key]) for key in blanks])
    for key in blanks:
        del counts[key]


def _merge_full_stops(target: Drafted, counts: Counter[str], spellings: dict[str, Scalar]) -> None:
    twins = [sorted((key, f"{key}."), key=lambda twin: -counts[twin]) for key in counts if f"{key}." in counts]
    for commoner, rarer in twins:
        counts[commoner] += counts.pop(rarer, 0)
    if twins:
        target.retype(**target.settings, values=[spellings[key] for key in sorted(counts)])
        target.remarks.append(MERGED)


def _keep_two(target: Drafted, counts: Counter[str], spellings: dict[str, Scalar], positive: Scalar) -> None:
    key = label_key(positive)
    if key is None or key not in counts:
        known = nearest(str(positive), (str(spellings[key]) for key in counts))
        raise InputError(f"the positive value {positive!r} never occurs in {target.name!r}. {known}")
    strays = [other for other, _ in counts.most_common() if other != key][1:]
    rows = sum(counts[stray] for stray in strays)
    if rows > 0.02 * counts.total() or rows >= counts[key]:
        raise InputError(
            f"--positive is for two classes, and {target.name!r} has {len(counts)}: "
            f"{listed(spellings[key] for key in counts)}. Leave it out, or merge the other classes into one."
        )
    if strays:
        target.remarks.append(f"{rows:,} rows labelled {listed(spellings[key] for key in strays)} will be quarantined")
    for stray in strays:
        del counts[stray]


def _need_rows(name: str, rows: int) -> None:
    if rows < FEWEST_ROWS:
        raise InputError(
            f"only {rows} rows have a value for {name!r}. A draft needs at least {FEWEST_ROWS}, training more, "
            "and an audit needs hundreds. Add rows."
        )


def _need_class_rows(target: Drafted, counts: Counter[str], spellings: dict[str, Scalar]) -> None:
    rare = [f"{spellings[key]} ({count})" for key, count in counts.items() if count < FEWEST_CLASS_ROWS]
    problem = f"too few rows of {listed(rare)}: a class needs at least {FEWEST_CLASS_ROWS}, and more to be tested well"
    if len(counts) - len(rare) < 2:
        raise InputError(f"the target {target.name!r} has {problem}. Add rows, or merge classes.")
    if rare:
        target.remarks.append(f"{problem}; add rows, or merge classes")


def _guess_positive(counts: Counter[str], is_rare: bool) -> tuple[str, str]:
    rarer, commoner = sorted(counts, key=lambda key: (counts[key], key))
    if not is_rare and not (rarer.isdigit() and commoner.isdigit() and "0" not in counts):  # 1 and 2 say nothing
        for key, other in ((rarer, commoner), (commoner, rarer)):
            if _YES_LIKE.fullmatch(key) or _NO_LIKE.fullmatch(other):
                return key, "a guess: the class that reads as yes. Sensitivity is measured on it, so check it"
    return rarer, "a guess: the rarer class. Sensitivity is measured on it, so check it"
