"""One CART tree, pruned by cost and complexity as far as the validation rows favour."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mlpipe.errors import listed
from mlpipe.estimators.base import Batch, Estimator, contrast, parameters_of
from mlpipe.estimators.tree_kernel import Trees
from mlpipe.features.categories import FOLDS, MISSING, OTHER
from mlpipe.features.encoded import Encoded, Term
from mlpipe.features.numbers import NumberScale
from mlpipe.features.parts import label_of
from mlpipe.stored import stored

_LEAF = -1
_LEAVES_SHOWN = 12
_NO_LEVEL = {OTHER: "a rare value", MISSING: "missing"}


@stored
@dataclass(frozen=True)
class Tree:
    """Arrays by node. A parent stands before its children."""

    left: np.ndarray
    right: np.ndarray
    feature: np.ndarray
    threshold: np.ndarray
    gaps_go_left: np.ndarray
    rows: np.ndarray
    values: np.ndarray
    """The mean target, or each class's share."""

    def margins(self, x: Encoded) -> np.ndarray:
        values = self.trees.compiled()(x.for_trees())
        return values if values.shape[1] == 1 else contrast(np.log(values))

    @property
    def trees(self) -> Trees:
        is_leaf, nodes = self.left == _LEAF, np.arange(len(self.left))
        children = np.where(is_leaf[:, None], nodes[:, None], np.column_stack([self.left, self.right])).ravel()
        return Trees(nodes[:1], np.maximum(self.feature, 0), self.threshold, self.gaps_go_left, children, self.values)

    def explain(self, x: Encoded, outputs: Sequence[str]) -> dict[str, Any]:
        """The top of the tree: the splits that most rows pass through."""
        terms, frontier = x.tree_terms(), [0]
        shown: set[int] = set()
        while len(shown) + 1 < _LEAVES_SHOWN and (inner := [n for n in frontier if self.left[n] != _LEAF]):
            node = max(inner, key=lambda node: self.rows[node])
            shown.add(node)
            frontier = [n for n in frontier if n != node] + [self.left[node], self.right[node]]

        def describe(node: int, condition: str) -> dict[str, Any]:
            output = int(np.argmax(self.values[node])) if len(outputs) > 1 else -1
            children = []
            if node in shown:
                conditions = _conditions(terms[self.feature[node]], self.threshold[node], self.gaps_go_left[node])
                children = [
                    describe(*pair) for pair in zip((self.left[node], self.right[node]), conditions, strict=True)
                ]
            return {
                "condition": condition,
                "rows": int(self.rows[node]),
                "output": outputs[output],
                "value": float(self.values[node, output]),
                "goes_on": bool(node not in shown and self.left[node] != _LEAF),
                "children": children,
            }

        return {"kind": "tree", "root": describe(0, "all rows"), "is_share": self.values.shape[1] > 1}


def _conditions(term: Term, threshold: float, gaps_go_left: bool) -> list[str]:
    source, name = term.source, label_of(term.source.column, term.source.part)
    if not isinstance(source, NumberScale):
        go_left = source.effects[FOLDS, :, term.place] <= threshold
        sides = [
            [source.name_of(code) for code in np.flatnonzero(side).tolist() if code > MISSING]
            for side in (go_left, ~go_left)
        ]
        rest = [" or ".join(words for code, words in _NO_LEVEL.items() if side[code]) for side in (go_left, ~go_left)]
        return [
            f"{name} is {', or '.join(filter(None, [listed(side, 3), more]))}"
            for side, more in zip(sides, rest, strict=True)
        ]
    if np.isinf(threshold):
        return [f"{name} is present", f"{name} is missing"]
    gaps = [" or missing" if source.has_gaps and left == gaps_go_left else "" for left in (True, False)]
    return [f"{name} {sign} {source.original(threshold):.7g}{gap}" for sign, gap in zip("≤>", gaps, strict=True)]


def _estimator(classes: int) -> Any:
    from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

    return DecisionTreeClassifier() if classes else DecisionTreeRegressor()


def _pruned(tree: Tree, risk: np.ndarray, alpha: float) -> Tree:
    """What `ccp_alpha` would give, without growing the tree again for each value tried."""
    cost, left = risk + alpha, tree.left.copy()
    for node in np.flatnonzero(left != _LEAF)[::-1]:
        below = cost[left[node]] + cost[tree.right[node]]
        if below < cost[node]:
            cost[node] = below
        else:
            left[node] = _LEAF
    return replace(tree, left=left)


def _loss(tree: Tree, x: np.ndarray, check: Batch) -> float:
    values = tree.trees.compiled()(x)
    losses = (values[:, 0] - check.y) ** 2 if values.shape[1] == 1 else -np.log(values[np.arange(len(x)), check.y])
    return float(losses @ check.weight)


class DecisionTree(Estimator):
    uses_eval_set = True
    block_cells, block_rows, is_narrow = 4e6, 40_000, True
    explanation = "a drawn tree and its rules"
    search_space = {"min_samples_leaf": [5, 20, 50, 200], "max_leaf_nodes": [32, 128, 512]}

    @classmethod
    def parameter_names(cls, n_classes: int) -> set[str]:
        return parameters_of(_estimator(n_classes))

    def _fit(self, rows: Batch, eval_set: Batch | None) -> tuple[Tree, dict[str, Any]]:
        params = {"min_samples_leaf": max(5, int(len(rows) ** 0.5 / 4)), "max_leaf_nodes": 256} | self.params
        model = _estimator(self.n_classes).set_params(random_state=self.random_state, **params)
        grown = model.fit(rows.x.for_trees(), rows.y, rows.weight).tree_
        values, counts = grown.value[:, 0], grown.n_node_samples
        if self.n_classes:
            # One pseudo-row keeps a pure leaf from claiming certainty.
            values = (values * counts[:, None] + np.maximum(values[0], 1e-9)) / (counts[:, None] + 1)
        splits = (grown.children_left, grown.children_right, grown.feature, grown.threshold, grown.missing_go_to_left)
        tree = Tree(*splits, counts, values)
        if eval_set is None or "ccp_alpha" in params:
            return tree, params
        risk = grown.impurity * grown.weighted_n_node_samples / grown.weighted_n_node_samples[0]
        pruned = {float(alpha): _pruned(tree, risk, alpha) for alpha in risk[0] * np.geomspace(1e-2, 1e-5, 13)}
        x = eval_set.x.for_trees()
        losses = {alpha: _loss(tree, x, eval_set) for alpha, tree in pruned.items()}
        best = min(losses, key=losses.__getitem__)
        return pruned[best], params | {"ccp_alpha": best}
