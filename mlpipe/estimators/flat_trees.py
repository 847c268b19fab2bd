"""Many scikit-learn trees as plain arrays."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from mlpipe.estimators.tree_kernel import Scorer, Trees


@dataclass(frozen=True)
class FlatTrees:
    """The nodes of all trees, end to end. A leaf leads to itself."""

    roots: np.ndarray
    columns: np.ndarray
    thresholds: np.ndarray
    children: np.ndarray
    """Left and right, in turn."""

    @property
    def node_values(self) -> np.ndarray:
        """By [node, output]."""
        raise NotImplementedError

    @property
    def trees(self) -> Trees:
        """Their rows have no gaps."""
        return Trees(self.roots, self.columns, self.thresholds, 0 * self.columns, self.children, self.node_values)

    @cached_property
    def _scorer(self) -> Scorer:
        return self.trees.compiled()

    def mean_value(self, rows: np.ndarray) -> np.ndarray:
        return self._scorer(rows) / len(self.roots)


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
