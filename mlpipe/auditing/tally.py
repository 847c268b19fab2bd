"""Everything that an audit needs from the rows, as sums that pickle and add with `+`. Counts are unweighted.

`groups` comes from `group_labels` and may have no columns. Rows with a missing outcome must be left out beforehand.
`ids` is a hash per row, and widens intervals and tests where rows share one. It is right only if all rows of an id
reach the same call; a stream in any order gets there through `mlpipe.auditing.regroup.by_id`.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from mlpipe.auditing.families import AmountsByClass, Family, Grouping, Repeats, groupings, sum_of_products
from mlpipe.auditing.sketch import Sketch
from mlpipe.data.groups import in_order
from mlpipe.errors import InputError
from mlpipe.limits import MAX_AUDITED_GROUPS

Kind = Literal["binary", "classes", "errors"]

CELLS = ("tn", "fp", "fn", "tp")
"""What a classified row adds to, for each class against the rest."""
ERRORS = ("rows", "error", "absolute", "squared", "target", "target_squared")
"""What a row of a regression adds. An error is the prediction minus the actual value."""

_SKETCH_POINTS = 4096


@dataclass(frozen=True)
class Tally:
    kind: Kind
    classes: tuple[str | None, ...]
    """Just None for two classes and for regression."""
    levels: dict[str, list[str]]
    """By column, its labels in order."""
    families: dict[tuple[str, ...], Family]
    """By columns. Everyone is the family of no column."""
    origin: float = 0.0
    """Targets are summed as distances from this, so that a large mean does not drown their spread."""
    worth: float = 1.0
    """What a row counts for as evidence about a group."""
    overall_worth: float = 1.0

    @property
    def amounts(self) -> tuple[str, ...]:
        return ERRORS if self.kind == "errors" else CELLS

    @property
    def rows(self) -> int:
        return int(self.sizes(self.families[()])[0])

    def sizes(self, family: Family) -> np.ndarray:
        sums = family.arrays["sums"][:, 0]
        return (sums[:, 0] if self.kind == "errors" else sums.sum(axis=1)).astype(np.int64)

    def __add__(self, other: "Tally") -> "Tally":
        if (self.kind, self.classes, list(self.levels)) != (other.kind, other.classes, list(other.levels)):
            raise ValueError("only tallies of the same kind, classes and group columns add up")
        if not (self.rows and other.rows):
            return self if self.rows else other
        levels = {
            column: labels if labels == other.levels[column] else in_order(column, labels + other.levels[column])
            for column, labels in self.levels.items()
        }
        theirs = other._measured_from(self.origin).families
        families = {columns: family.merged(theirs[columns], levels) for columns, family in self.families.items()}
        _refuse_many(sum(len(family.labels) for family in families.values()), len(self.classes))
        return replace(self, levels=levels, families=families)

    def __radd__(self, zero: int) -> "Tally":
        """Lets `sum` start from 0."""
        return self if zero == 0 else NotImplemented

    def _measured_from(self, origin: float) -> "Tally":
        if origin == self.origin:
            return self
        shift, move = self.origin - origin, np.eye(len(ERRORS))
        rows, target, squared = (ERRORS.index(name) for name in ("rows", "target", "target_squared"))
        move[target, rows], move[squared, rows], move[squared, target] = shift, shift**2, 2 * shift

        def moved(family: Family) -> Family:
            arrays = {name: (a if name == "sums" else move @ a) @ move.T for name, a in family.arrays.items()}
            return replace(family, arrays=arrays)

        return replace(self, origin=origin, families={key: moved(family) for key, family in self.families.items()})


def tally_binary(
    groups: pd.DataFrame,
    actual: ArrayLike,
    predicted: ArrayLike,
    score: ArrayLike | None = None,
    ids: ArrayLike | None = None,
) -> Tally:
    """`score` may be on any scale, higher for positives. It adds AUC and, for probabilities, calibration."""
    positive = np.asarray(actual, bool)
    cells = 2 * positive + np.asarray(predicted, bool)

    def sums(grouping: Grouping) -> dict[str, np.ndarray]:
        counts = np.bincount(4 * grouping.members + cells, minlength=4 * len(grouping.labels))
        return {"sums": counts.reshape(-1, 1, 4).astype(float)}

    scored = [] if score is None else [(positive, np.asarray(score, float))]
    return _tally("binary", (None,), groups, sums, lambda rows: [_one_hot(cells[rows])], scored, ids)


def tally_classes(
    groups: pd.DataFrame,
    actual: ArrayLike,
    predicted: ArrayLike,
    classes: Sequence[str],
    probabilities: ArrayLike | None = None,
    ids: ArrayLike | None = None,
) -> Tally:
    """`actual` and `predicted` are places in `classes`, and `probabilities` has a column for each."""
    truth, guess, count = np.asarray(actual, np.intp), np.asarray(predicted, np.intp), len(classes)

    def sums(grouping: Grouping) -> dict[str, np.ndarray]:
        def by_class(codes: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
            size = count * len(grouping.labels)
            return np.bincount(count * grouping.members + codes, weights, size).reshape(-1, count)

        tp = by_class(truth, truth == guess)
        fn, fp = by_class(truth) - tp, by_class(guess) - tp
        return {"sums": np.stack([grouping.total()[:, None] - tp - fn - fp, fp, fn, tp], axis=2).astype(float)}

    def amounts(rows: np.ndarray) -> Iterator[np.ndarray]:
        these, guessed = truth[rows], guess[rows]
        return (_one_hot(2 * (these == k) + (guessed == k)) for k in range(count))

    columns = None if probabilities is None else np.asarray(probabilities, float).T
    scored = [] if columns is None else [(truth == k, columns[k]) for k in range(count)]
    return _tally("classes", tuple(classes), groups, sums, amounts, scored, ids)


def tally_errors(groups: pd.DataFrame, actual: ArrayLike, predicted: ArrayLike, ids: ArrayLike | None = None) -> Tally:
    target = np.asarray(actual, float)
    origin = float(target.mean()) if len(target) else 0.0
    error, target = np.asarray(predicted, float) - target, target - origin
    amounts = np.array([np.ones(len(error)), error, np.abs(error), error**2, target, target**2])

    def sums(grouping: Grouping) -> dict[str, np.ndarray]:
        by_group = amounts.take(np.argsort(grouping.members, kind="stable"), axis=1)
        squares = sum_of_products(by_group, grouping.total())[:, None]
        return {"sums": squares[:, :, 0], "squares": squares}

    tally = _tally("errors", (None,), groups, sums, lambda rows: [amounts.take(rows, axis=1)], [], ids)
    return replace(tally, origin=origin)


def _tally(
    kind: Kind,
    classes: tuple[str | None, ...],
    groups: pd.DataFrame,
    sums: Callable[[Grouping], dict[str, np.ndarray]],
    amounts: AmountsByClass,
    scored: list[tuple[np.ndarray, np.ndarray]],
    ids: ArrayLike | None,
) -> Tally:
    repeats = None if ids is None else Repeats(np.asarray(ids))
    orders = [np.argsort(score) for _, score in scored]
    ranked = [(order, actual[order], score[order]) for order, (actual, score) in zip(orders, scored, strict=True)]
    points = max(_SKETCH_POINTS // len(classes), 256)
    families, found = {}, 0
    for grouping in groupings(groups):
        found += len(grouping.labels)
        _refuse_many(found, len(classes))
        arrays = sums(grouping)
        if repeats and len(repeats.rows):
            arrays |= repeats.products(grouping, amounts)
        kept = ranked if len(grouping.columns) < 2 else []
        sketches = tuple(Sketch.of(grouping.members[order], actual, score, points) for order, actual, score in kept)
        families[grouping.columns] = Family(grouping.columns, grouping.labels, arrays, sketches)
    return Tally(kind, classes, {column: list(groups[column].cat.categories) for column in groups}, families)


def _one_hot(cells: np.ndarray) -> np.ndarray:
    return (cells == np.arange(len(CELLS))[:, None]).astype(float)


def _refuse_many(groups: int, classes: int) -> None:
    if groups * classes > MAX_AUDITED_GROUPS:
        each = f" (each counted once for each of {classes} classes)" if classes > 1 else ""
        raise InputError(
            f"the group columns make more than {MAX_AUDITED_GROUPS:,} groups and intersections{each}. "
            "Audit fewer columns at once, or merge their rare values."
        )
