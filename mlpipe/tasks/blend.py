"""A weighted average of several candidates' calibrated evidence."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mlpipe.algorithms.base import Fitted
from mlpipe.features.encoded import Encoded
from mlpipe.stored import stored
from mlpipe.tasks.base import Head, Supervised
from mlpipe.tasks.metrics import Truth, mean

_STEPS = 12
_SMALLEST_WEIGHT = 0.1
_MOST_CELLS = 40_000
_STANDARD_ERRORS_TO_GAIN = 0.75
_SHARE_TO_GAIN = 0.003
"""A blend is slower and harder to explain than one model, so a smaller gain in loss is not worth it."""


@stored
@dataclass(frozen=True)
class Blend:
    names: list[str]
    members: list[Fitted]
    heads: list[Head]
    weights: list[float]

    def margins(self, x: Encoded) -> np.ndarray:
        return combined([member.margins(x) for member in self.members], self.heads, self.weights)

    def explain(self, x: Encoded, outputs: Sequence[str]) -> dict[str, object]:
        return {"kind": "blend", "weights": dict(zip(self.names, self.weights, strict=True))}


def combined(margins: list[np.ndarray], heads: list[Head], weights: list[float]) -> np.ndarray:
    return np.sum([w * head.evidence(own) for own, head, w in zip(margins, heads, weights, strict=True)], axis=0)


def choose_weights(task: Supervised, evidence: dict[str, np.ndarray], truth: Truth) -> dict[str, float]:
    """Add, again and again, the candidate that lowers the loss most. Empty unless the gain stands out from chance."""
    rows = slice(max(2000, _MOST_CELLS // next(iter(evidence.values())).shape[1]))
    truth, evidence = truth[rows], {name: own[rows] for name, own in evidence.items()}
    picks: list[str] = []
    total = 0 * next(iter(evidence.values()))
    for step in range(1, _STEPS + 1):
        losses = {name: task.losses(truth, (total + own) / step) @ truth.weight for name, own in evidence.items()}
        picks.append(min(losses, key=losses.__getitem__))
        total = total + evidence[picks[-1]]
    counts = {name: picks.count(name) for name in picks if picks.count(name) >= _SMALLEST_WEIGHT * _STEPS}
    weights = {name: count / sum(counts.values()) for name, count in counts.items()}
    blended = np.sum([weight * evidence[name] for name, weight in weights.items()], axis=0)
    alone = task.losses(truth, evidence[picks[0]])
    gain = mean(alone - task.losses(truth, blended), truth.weight)
    needed = max(_STANDARD_ERRORS_TO_GAIN * gain.error(truth.ids), _SHARE_TO_GAIN * mean(alone, truth.weight).value)
    return weights if len(weights) > 1 and gain.value > needed else {}
