"""The folds of an audit of every row: at random, or forward in time."""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from mlpipe.data.rows import Rows
from mlpipe.io.arrays import as_floats
from mlpipe.tasks.base import Task

_WINDOW_STARTS = (0.25, 0.4, 0.55, 0.7, 0.85)
"""As shares of the rows. The rows before the first only train, and those of the first only choose."""
_FEWEST_TO_CHOOSE_ON = 5
"""Of each of two classes."""


@dataclass(frozen=True)
class AuditFolds:
    rows: Rows
    pairs: list[tuple[Rows, Rows]]
    """Rows to learn from, and rows held out."""
    audited: list[int]
    audited_counts: np.ndarray
    """By class."""


def audit_folds(task: Task, rows: Rows, count: int) -> AuditFolds | None:
    """None if the rows do not make enough folds. Every count in the result is exact."""
    time = rows.split.time
    table = rows.load([time] if time else [])
    rows = replace(rows, count=len(table))
    pairs = _windows(rows, as_floats(table[time])) if time else [rows.fold(fold, count) for fold in range(count)]
    kept, counts = [], []
    for learned, held_out in pairs:
        y = task.target(held_out.load([str(task.predicted)]))
        if 0 < len(y) < len(table):  # With few ids, a fold may get none.
            rest = len(learned.load([])) if time else len(table) - len(y)
            kept.append((replace(learned, count=rest), replace(held_out, count=len(y))))
            counts.append(np.bincount(y, minlength=task.classes) if task.classes else np.array([len(y)]))

    def can_choose_for(fold: int) -> bool:
        others = counts[:fold] if time else [*counts[:fold], *counts[fold + 1 :]]
        return bool(others) and (np.sum(others, axis=0) >= _FEWEST_TO_CHOOSE_ON).sum() >= min(2, len(counts[0]))

    audited = list(filter(can_choose_for, range(len(kept))))
    if not audited or (not time and len(audited) < len(kept)):
        return None
    return AuditFolds(rows, kept, audited, np.sum([counts[fold] for fold in audited], axis=0))


def _windows(rows: Rows, times: np.ndarray) -> list[tuple[Rows, Rows]]:
    """Rows of one time stay together. A held-out row is left out if its id, or a copy of it, came earlier."""
    values, counts = np.unique(times, return_counts=True)
    before = (np.cumsum(counts) - counts) / counts.sum()
    starts = np.unique([values[1:][np.abs(before[1:] - share).argmin()] for share in _WINDOW_STARTS]).tolist()
    pairs = []
    for start, stop in pairwise([*starts, np.inf]):
        earlier = replace(rows, times=(-np.inf, start))
        pairs.append((earlier, replace(rows, times=(start, stop), apart_from=earlier)))
    return pairs
