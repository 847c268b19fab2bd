"""Extremely randomised trees, grown until each leaf has one class. They suit tables in which near rows are alike."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np

from mlpipe.estimators.base import Batch
from mlpipe.estimators.flat_trees import FlatTrees, flatten
from mlpipe.features.encoded import Encoded
from mlpipe.stored import stored

TREES_A_STAGE = 20
GAP = -5.0
"""Below nearly every standardised value, so that a cut can set the gaps apart."""
FLOOR = 0.02


@stored
@dataclass(frozen=True)
class ExtraTrees(FlatTrees):
    votes: np.ndarray
    """By [node, output]: the class's share of the rows."""

    @property
    def node_values(self) -> np.ndarray:
        return self.votes

    def margins(self, x: Encoded) -> np.ndarray:
        return log_odds(self.mean_value(_filled(x)), FLOOR)

    def explain(self, x: Encoded, outputs: Sequence[str]) -> None:
        return None


def log_odds(votes: np.ndarray, floor: float) -> np.ndarray:
    """`floor` is added to each side's share of the vote, so that no class is ruled out."""
    return np.log(votes + floor) - np.log(1 - votes + floor)


def stages(rows: Batch, seed: int) -> Iterator[list[Any]]:
    """The trees so far, more each time, without end."""
    from sklearn.ensemble import ExtraTreesClassifier

    x = _filled(rows.x)
    model = ExtraTreesClassifier(max_features=0.4, warm_start=True, random_state=seed)
    for trees in count(TREES_A_STAGE, TREES_A_STAGE):
        model.set_params(n_estimators=trees).fit(x, rows.y, rows.weight)
        yield [tree.tree_ for tree in model.estimators_]


def forest_of(trees: list[Any]) -> ExtraTrees:
    shares = np.concatenate([tree.value[:, 0] for tree in trees], dtype=np.float32)
    return ExtraTrees(*flatten(trees), np.ascontiguousarray(shares[:, 1:]) if shares.shape[1] == 2 else shares)


def _filled(x: Encoded) -> np.ndarray:
    return np.nan_to_num(x.for_trees(), nan=GAP)
