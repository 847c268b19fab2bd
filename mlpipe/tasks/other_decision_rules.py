"""From margins to answers that are no prediction of a target: a cluster, a flag, an action, or items."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from mlpipe.settings import Scalar
from mlpipe.stored import stored
from mlpipe.tasks.metrics import Outcome


class _Highest:
    """The answer is the one with the highest margin."""

    def outcome(self, margins: np.ndarray, hints: Any = None) -> Outcome:
        return Outcome(margins.argmax(axis=1), margins)

    def evidence(self, margins: np.ndarray) -> np.ndarray:
        return margins - margins.mean(axis=1, keepdims=True)


@stored
@dataclass(frozen=True)
class Clusters(_Highest):
    numbers: list[int]
    """For each centre."""
    unused_from: int
    """A number that an earlier champion used is not given to another cluster."""

    @property
    def outputs(self) -> list[str]:
        return list(map(str, self.numbers))

    def columns(self, outcome: Outcome) -> dict[str, pa.Array]:
        distances = -np.asarray(outcome.scores).max(axis=1)
        return {"prediction": pa.array(self.numbers).take(outcome.value), "distance": pa.array(distances)}

    def describe(self) -> dict[str, Any]:
        return {"clusters": sorted(self.numbers)}


@stored
@dataclass(frozen=True)
class Actions(_Highest):
    labels: list[Scalar]

    @property
    def outputs(self) -> list[str]:
        return list(map(str, self.labels))

    def columns(self, outcome: Outcome) -> dict[str, pa.Array]:
        rewards = np.asarray(outcome.scores).max(axis=1)
        return {"prediction": pa.array(self.labels).take(outcome.value), "expected_reward": pa.array(rewards)}

    def describe(self) -> dict[str, Any]:
        return {"actions": self.labels}


@stored
@dataclass(frozen=True)
class Alert:
    threshold: float
    """A row is flagged if its score is above it."""

    @property
    def outputs(self) -> list[str]:
        return ["score"]

    def outcome(self, margins: np.ndarray, hints: Any = None) -> Outcome:
        return Outcome((margins[:, 0] > self.threshold).astype(np.intp), margins)

    def evidence(self, margins: np.ndarray) -> np.ndarray:
        return margins

    def columns(self, outcome: Outcome) -> dict[str, pa.Array]:
        return {"prediction": pa.array(outcome.value == 1), "score": pa.array(np.asarray(outcome.scores)[:, 0])}

    def describe(self) -> dict[str, Any]:
        return {"threshold": self.threshold}


@stored
@dataclass(frozen=True)
class Recommended:
    """Only for trying rules on held-out baskets. A BasketModel writes its own columns."""

    most: int

    @property
    def outputs(self) -> list[str]:
        return [f"item {rank + 1}" for rank in range(self.most)]

    def outcome(self, margins: np.ndarray, hints: Any = None) -> Outcome:
        return Outcome(np.count_nonzero(margins, axis=1), margins)

    def describe(self) -> dict[str, Any]:
        return {"recommend": self.most}
