"""From margins to answers: two classes, several classes, or a number."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from mlpipe.auditing.repair import ClassRule, GroupThresholds, PlugInRule, Shift
from mlpipe.estimators.calibration import Calibration
from mlpipe.settings import Scalar
from mlpipe.stored import stored
from mlpipe.tasks.metrics import Outcome

SMALLEST_CHANCE = 1e-12


@stored
@dataclass(frozen=True)
class TwoClasses:
    labels: list[Scalar]
    """The negative one, then the positive."""
    calibration: Calibration
    threshold: float
    rule: PlugInRule | GroupThresholds | None = None

    @property
    def outputs(self) -> list[str]:
        return [str(self.labels[1])]

    def outcome(self, margins: np.ndarray, hints: Any = None) -> Outcome:
        chances = self.calibration.probabilities(margins)
        repaired = self.rule is not None and hints is not None
        positive = self.rule.decide(chances[:, 1], hints) if self.rule and repaired else chances[:, 1] >= self.threshold
        return Outcome(positive.astype(np.intp), chances)

    def evidence(self, margins: np.ndarray) -> np.ndarray:
        return np.diff(np.log(self.calibration.probabilities(margins) + SMALLEST_CHANCE), axis=1)

    def columns(self, outcome: Outcome) -> dict[str, pa.Array]:
        probability = pa.array(np.asarray(outcome.scores)[:, 1])
        return {"prediction": pa.array(self.labels).take(outcome.value), "probability": probability}

    def describe(self) -> dict[str, Any]:
        return {"classes": self.labels, "positive": self.labels[1], "threshold": self.threshold}

    def target_text(self, y: Any) -> str:
        return str(self.labels[y])


@stored
@dataclass(frozen=True)
class ManyClasses:
    labels: list[Scalar]
    calibration: Calibration
    rule: ClassRule | None = None

    @property
    def outputs(self) -> list[str]:
        return [str(label) for label in self.labels]

    def outcome(self, margins: np.ndarray, hints: Any = None) -> Outcome:
        chances = self.calibration.probabilities(margins)
        return Outcome(
            self.rule.decide(chances, hints) if self.rule and hints is not None else chances.argmax(1), chances
        )

    def evidence(self, margins: np.ndarray) -> np.ndarray:
        return np.log(self.calibration.probabilities(margins) + SMALLEST_CHANCE)

    def columns(self, outcome: Outcome) -> dict[str, pa.Array]:
        by_class = zip(self.outputs, np.asarray(outcome.scores).T, strict=True)
        chances = {f"probability_{label}": pa.array(column) for label, column in by_class}
        return {"prediction": pa.array(self.labels).take(outcome.value), **chances}

    def describe(self) -> dict[str, Any]:
        return {"classes": self.labels}

    def target_text(self, y: Any) -> str:
        return str(self.labels[y])


@stored
@dataclass(frozen=True)
class Quantity:
    name: str
    rule: Shift | None = None
    minimum: float | None = None
    maximum: float | None = None

    @property
    def outputs(self) -> list[str]:
        return [self.name]

    def outcome(self, margins: np.ndarray, hints: Any = None) -> Outcome:
        value = self.rule.decide(margins[:, 0], hints) if self.rule and hints is not None else margins[:, 0]
        return Outcome(np.clip(value, self.minimum, self.maximum))

    def evidence(self, margins: np.ndarray) -> np.ndarray:
        return margins

    def columns(self, outcome: Outcome) -> dict[str, pa.Array]:
        return {"prediction": pa.array(outcome.value, pa.float64())}

    def describe(self) -> dict[str, Any]:
        return {}

    def target_text(self, y: Any) -> str:
        return f"{y:.6g}"
