"""What the pipeline asks of a task. Shared code calls these, and never asks which task it has."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

import numpy as np
import pyarrow as pa

from mlpipe.contract.model import Contract
from mlpipe.fairness.skill import beats_no_skill
from mlpipe.fairness.tally import Tally
from mlpipe.tasks.metrics import Metric, Outcome, Truth

BLEND = "blend"


class Head(Protocol):
    """A `@stored` dataclass that turns an algorithm's margins into the model's answer."""

    @property
    def outputs(self) -> list[str]:
        """A name for each column of margins."""

    def outcome(self, margins: np.ndarray, hints: Any = None) -> Outcome:
        """A repaired head is repaired only when given the `hints` about groups that its rule needs."""

    def evidence(self, margins: np.ndarray) -> np.ndarray:
        """Margins on the one scale that all algorithms share, such as calibrated log-odds."""

    def columns(self, outcome: Outcome) -> dict[str, pa.Array]:
        """What `predict` adds to the rows."""

    def describe(self) -> dict[str, Any]:
        """For the model card."""

    def target_text(self, y: Any) -> str:
        """One value of the target, as the user writes it."""


@dataclass(frozen=True)
class Task(ABC):
    contract: Contract

    algorithms: ClassVar[tuple[str, ...]]
    metrics: ClassVar[dict[str, Metric]]
    """The first is the default."""
    fallback_metric: ClassVar[str]
    """What the others and the repairs are ranked by when the best candidate fails."""

    @classmethod
    @abstractmethod
    def check(cls, contract: Contract) -> None:
        """Raise ContractError for what this task needs and the contract lacks."""

    @classmethod
    def for_labels(cls, contract: Contract, counts: dict[str, int], spellings: dict[str, Any]) -> "Task":
        """The task for data whose target has these label keys; there are none unless the target is a label."""
        return cls(contract)

    @property
    def labels(self) -> dict[str, int]:
        """The class of each label key."""
        return {}

    @property
    def class_names(self) -> list[str]:
        return []

    @property
    def classes(self) -> int:
        return len(self.class_names)

    @property
    def metric_name(self) -> str:
        return self.contract.metric or next(iter(self.metrics))

    @property
    def metric(self) -> Metric:
        return self.metrics[self.metric_name]

    @property
    def candidates(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self.contract.algorithms or self.algorithms))

    def terms(self) -> list[Any]:
        """What a model's answers mean. A champion trained under other terms cannot be compared, and is replaced."""
        contract = self.contract
        return [contract.task, contract.target, self.labels, contract.operating_point.model_dump(exclude_defaults=True)]

    @abstractmethod
    def target(self, table: pa.Table) -> np.ndarray: ...

    @abstractmethod
    def fit_head(self, margins: np.ndarray, truth: Truth) -> Head: ...

    @abstractmethod
    def tally(self, truth: Truth, outcome: Outcome, with_curves: bool = False) -> Tally: ...

    @abstractmethod
    def losses(self, truth: Truth, evidence: np.ndarray) -> np.ndarray:
        """Each row's loss, given `Head.evidence`."""

    @abstractmethod
    def repair_rules(self, outcome: Outcome, hints: Any, truth: Truth) -> list[Any]:
        """Rules for a head's `rule` field, from the tightest aim to the loosest."""

    @abstractmethod
    def weak_slices(self, frame: Any, truth: Truth, outcome: Outcome, confirm: np.ndarray) -> list[dict[str, Any]]: ...

    def lacks_skill(self, tally: Tally, metrics: dict[str, dict[str, Any]]) -> list[str]:
        """A model that always says "no" has no gaps between groups, so it must also beat guessing."""
        return [] if beats_no_skill(tally) else ["it is not significantly better than guessing"]

    def cost(self, best: float, other: float) -> float:
        """What is given up, in the units of `max_repair_cost`, between two values of the fallback metric."""
        return best - other
