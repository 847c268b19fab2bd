"""A weighted average of several candidates' calibrated evidence."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mlpipe.estimators.base import Fitted, mean_loss
from mlpipe.features.encoded import Encoded
from mlpipe.stored import stored

_SMALLEST_WEIGHT = 0.07
_MOST_CELLS = 60_000
_PULL_TO_EVEN = 25
"""A prior on the weights, in log-likelihood. Few rows cannot tell like candidates apart, so these share the weight."""
_SHARE_TO_GAIN = 0.0003
"""A blend is slower and harder to explain than one model, so a smaller gain in loss is not worth it."""


@stored
@dataclass(frozen=True)
class Blend:
    names: list[str]
    members: list[Fitted]
    decision_rules: list[Any]
    """Each member's decision rule, which calibrates it."""
    weights: list[float]

    def margins(self, x: Encoded) -> np.ndarray:
        return combined([member.margins(x) for member in self.members], self.decision_rules, self.weights)

    def explain(self, x: Encoded, outputs: Sequence[str]) -> dict[str, object]:
        return {"kind": "blend", "weights": dict(zip(self.names, self.weights, strict=True))}


def combined(margins: list[np.ndarray], decision_rules: Sequence[Any], weights: list[float]) -> np.ndarray:
    return np.sum(
        [
            w * decision_rule.evidence(scores)
            for scores, decision_rule, w in zip(margins, decision_rules, weights, strict=True)
        ],
        axis=0,
    )


def choose_weights(
    evidence: dict[str, np.ndarray], y: np.ndarray, weight: np.ndarray, classes: int
) -> dict[str, float]:
    """Those that give the lowest loss, the heaviest first. Empty if the best candidate alone is about as good."""
    from scipy.optimize import Bounds, LinearConstraint, minimize

    rows = slice(max(2000, _MOST_CELLS // next(iter(evidence.values())).shape[1]))
    y, weight, stacked = y[rows], weight[rows], np.stack([scores[rows] for scores in evidence.values()])

    def loss(weights: np.ndarray) -> float:
        return mean_loss(np.tensordot(weights, stacked, 1), y, weight, classes)

    best = min(np.eye(len(stacked)), key=loss)
    if not (alone := loss(best)) > 0:
        return {}
    # Squared errors are log-likelihoods once they are divided by twice their mean.
    pull = _PULL_TO_EVEN * (1 if classes else 2 * alone) / len(y)

    def cost(weights: np.ndarray) -> float:
        return (loss(weights) + pull * weights @ weights) / alone

    sum_to_one = LinearConstraint(np.ones(len(best)), 1, 1)
    weights = minimize(cost, best, method="SLSQP", bounds=Bounds(0, 1), constraints=sum_to_one, tol=1e-7).x
    kept = [place for place in np.argsort(-weights, kind="stable") if weights[place] >= _SMALLEST_WEIGHT]
    if len(kept) < 2 or not cost(weights) < cost(best) - _SHARE_TO_GAIN:
        return {}
    return {list(evidence)[place]: float(weights[place] / weights[kept].sum()) for place in kept}
