"""Many scikit-learn trees as plain arrays, which all rows walk down together."""

from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class FlatTrees:
    """The nodes of all trees, end to end. A leaf leads to itself."""

    roots: np.ndarray
    columns: np.ndarray
    thresholds: np.ndarray
    children: np.ndarray
    """Left and right, in turn."""

    def leaves_of(self, rows: np.ndarray, steps: int, trees: slice = slice(None)) -> np.ndarray:
        """By [tree, row]. The rows have no gaps. Those at a leaf are set aside after each run of `steps`."""
        roots, cells = self.roots[trees], rows.ravel()
        leaves = nodes = np.repeat(roots, len(rows))
        starts, walking = np.tile(np.arange(len(rows)) * rows.shape[1], len(roots)), np.arange(len(nodes))
        while len(nodes):
            for _ in range(steps):
                goes_right = cells.take(starts + self.columns.take(nodes)) > self.thresholds.take(nodes)
                nodes = self.children.take(2 * nodes + goes_right)
            leaves[walking] = nodes
            inner = np.flatnonzero(self.children.take(2 * nodes) != nodes)
            nodes, starts, walking = nodes.take(inner), starts.take(inner), walking.take(inner)
        return leaves.reshape(len(roots), -1)


def flatten(trees: list[Any]) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The fields of FlatTrees, from each estimator's `tree_`."""
    roots = np.cumsum([0, *(tree.node_count for tree in trees[:-1])])
    children = [
        root + np.where(pairs < 0, np.arange(len(pairs))[:, None], pairs)
        for root, pairs in zip(roots, (np.c_[tree.children_left, tree.children_right] for tree in trees), strict=True)
    ]
    return (
        roots,
        np.concatenate([np.maximum(tree.feature, 0) for tree in trees], dtype=np.int32),
        np.concatenate([tree.threshold for tree in trees], dtype=np.float32),
        np.concatenate(children, dtype=np.int32).ravel(),
    )
