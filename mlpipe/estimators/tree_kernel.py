"""The one loop that scores every kind of tree: LightGBM's, and scikit-learn's.

It takes a few rows at a time through one tree, without branches, so that the processor never waits. In a small tree
every split is tried on all of them, which the processor does for many rows at once. In a large one they go down
level by level, and a row that has reached its leaf drops out.
"""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from mlpipe.features.numbers import rounded_down

_ROWS_TOGETHER, _ROWS_A_THREAD = 256, 8192
_NODES_A_ROW = 2
"""A tree is small if it has no more nodes than this for each of the rows that go through it together."""
_LARGEST = np.finfo(np.float32).max
_steps_to_interpret = 150_000
"""Loading the compiled loop takes about as long as this many steps in Python, so a row or two is scored without it."""


@dataclass(frozen=True)
class Trees:
    """The nodes of all trees, end to end, each before its children. A leaf leads to itself."""

    roots: np.ndarray
    columns: np.ndarray
    thresholds: np.ndarray
    """A larger value goes right."""
    gaps_go_left: np.ndarray
    children: np.ndarray
    """Left and right, in turn."""
    values: np.ndarray
    """By [node, output]."""
    groups: int = 1
    """The trees take turns among this many sets of outputs, as LightGBM's do among the classes."""

    def compiled(self) -> "Scorer":
        narrow = rounded_down(np.clip(self.thresholds, -_LARGEST, _LARGEST), np.float32)
        # Each column is there twice: with its gaps at plus infinity, and at minus infinity.
        slots = (2 * self.columns + self.gaps_go_left).astype(np.uint32)
        nodes = (self.roots.astype(np.uint32), slots, narrow, self.children.astype(np.uint32))
        return Scorer((*nodes, np.array(self.values, np.float64, order="C")), self.groups)


@dataclass(frozen=True)
class Scorer:
    arrays: tuple[np.ndarray, ...]
    groups: int

    def __call__(self, x: np.ndarray) -> np.ndarray:
        """The sum of the trees' values, by [row, output]. NaN is a gap."""
        x, out = np.asfortranarray(x, np.float32).T, np.zeros((len(x), self.groups * self.arrays[-1].shape[1]))
        loop = _loop_for(10 * len(out) * (len(self.arrays[0]) + len(x)))
        threads = min(int(os.environ.get("OMP_NUM_THREADS") or os.cpu_count() or 1), len(out) // _ROWS_A_THREAD)
        if threads < 2:
            loop(x, 0, len(out), *self.arrays, self.groups, out)
            return out
        edges = np.linspace(0, len(out), threads + 1).astype(int).tolist()
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(lambda start, stop: loop(x, start, stop, *self.arrays, self.groups, out), edges, edges[1:]))
        return out


def _loop_for(steps: int) -> Callable[..., None]:
    global _steps_to_interpret
    _steps_to_interpret -= steps
    return _add_leaves if _steps_to_interpret > 0 and not load_kernel.cache_info().currsize else load_kernel()


@cache
def load_kernel() -> Callable[..., None]:
    from numba import float32, float64, int64, njit, types, uint32

    rows = types.Array(float32, 2, "C", readonly=True)
    signature = types.void(
        rows, int64, int64, uint32[::1], uint32[::1], float32[::1], uint32[::1], float64[:, ::1], int64, float64[:, ::1]
    )
    try:
        return njit(signature, nogil=True, cache=True)(_add_leaves)
    except (RuntimeError, OSError):  # There is no folder to keep the compiled code in.
        return njit(signature, nogil=True)(_add_leaves)


def _add_leaves(  # noqa: C901  (one function, so that it runs both compiled and as it is)
    x: Any,
    start: int,
    stop: int,
    roots: Any,
    slots: Any,
    thresholds: Any,
    children: Any,
    values: Any,
    groups: int,
    out: Any,
) -> None:
    # Unsigned places spare the compiled loop its checks for negative ones.
    place, together, width = np.uint64, np.uint64(_ROWS_TOGETHER), values.shape[1]
    cells = np.empty(2 * len(x) * _ROWS_TOGETHER, np.float32)
    nodes, moving = np.empty(_ROWS_TOGETHER, np.uint32), np.empty(_ROWS_TOGETHER, np.uint32)
    totals = np.empty((groups * width, _ROWS_TOGETHER))
    for first in range(start, stop, _ROWS_TOGETHER):
        count = min(_ROWS_TOGETHER, stop - first)
        for column in range(len(x)):
            cell = place(2 * column) * together
            for row in range(count):
                value = x[column, place(first) + place(row)]
                cells[cell + place(row)] = value if value == value else np.float32(np.inf)
                cells[cell + together + place(row)] = value if value == value else np.float32(-np.inf)
        totals[:] = 0
        for tree in range(len(roots)):
            root, end = int(roots[tree]), int(roots[tree + 1]) if tree + 1 < len(roots) else len(slots)
            nodes[:] = root
            if end - root <= _NODES_A_ROW * count:
                for split in range(root, end):
                    here, lower, upper = np.uint32(split), children[2 * split], children[2 * split + 1]
                    cell, threshold = place(slots[split]) * together, thresholds[split]
                    for row in range(count if lower != here else 0):
                        onward = upper if cells[cell + place(row)] > threshold else lower
                        nodes[row] = max(nodes[row], onward if nodes[row] == here else np.uint32(0))
            else:
                for row in range(count):
                    moving[row] = row
                left = place(count)
                while left:
                    kept = place(0)
                    for turn in range(left):
                        its_row = place(moving[turn])
                        node = place(nodes[its_row])
                        goes_right = cells[place(slots[node]) * together + its_row] > thresholds[node]
                        child = place(children[node + node + place(goes_right)])
                        nodes[its_row], moving[kept] = child, its_row
                        kept += place(children[child + child] != child)
                    left = kept
            for output in range(width):
                target = place(tree % groups * width + output)
                for row in range(count):
                    totals[target, row] += values[nodes[row], place(output)]
        for output in range(len(totals)):
            for row in range(count):
                out[first + row, output] = totals[output, row]
