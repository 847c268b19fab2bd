"""Which columns hold the outcomes, and what the caller says they mean."""

import math
from dataclasses import dataclass

from mlpipe.contract.columns import Column
from mlpipe.contract.policy import Policy
from mlpipe.errors import InputError, nearest
from mlpipe.io.cells import USUAL_MARKS
from mlpipe.settings import Scalar

TASKS = ("classification", "regression")


@dataclass(frozen=True)
class Question:
    task: str
    label: str
    positive: Scalar | None
    negative: list[Scalar]
    prediction: str | None
    predicted_positive: list[Scalar]
    score: str | None
    threshold: float | None
    id: str | None

    def __post_init__(self) -> None:
        if self.task not in TASKS:
            raise InputError(f"there is no task {self.task!r}. {nearest(self.task, TASKS)}")
        two_classes = (self.score, self.threshold) != (None, None) or self.negative or self.predicted_positive
        faults = {
            "say what the model answered: give --prediction, or both --score and --threshold.": (
                self.prediction is None and (self.score is None or self.threshold is None)
            ),
            "--prediction already says what the model answered; remove it or --threshold.": (
                self.prediction is not None and self.threshold is not None
            ),
            "--threshold must be a finite number.": self.threshold is not None and not math.isfinite(self.threshold),
            "a regression takes --label and --prediction; remove --positive, --score and the like.": (
                self.task == "regression" and (two_classes or self.positive is not None)
            ),
            "say which label counts as positive, with --positive.": two_classes and self.positive is None,
            "--predicted-positive is about the --prediction column; give that too, or remove it.": (
                self.predicted_positive and self.prediction is None
            ),
        }
        for message in (message for message, holds in faults.items() if holds):
            raise InputError(message)

    def columns(self, policy: Policy) -> dict[str, Column]:
        outcome = Column(type="number" if self.task == "regression" else "label")
        jobs = [(self.label, outcome), (self.prediction, outcome), (self.score, Column(type="number"))]
        jobs += [(self.id, Column(type="category", missing_values=USUAL_MARKS))]
        jobs += [(rule.column, Column(type="number" if rule.cuts else "category")) for rule in policy.groups]
        names = [name for name, _ in jobs if name is not None]
        for name in (name for name in names if names.count(name) > 1):
            raise InputError(f"column {name!r} has two jobs. Label, prediction, score, id and groups must all differ.")
        return {name: column for name, column in jobs if name is not None}
