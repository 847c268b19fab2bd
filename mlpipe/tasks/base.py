"""What the pipeline asks of a task. Shared code calls these, and never asks which task it has."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Protocol

import numpy as np
import pyarrow as pa

from mlpipe.auditing.gate import judge
from mlpipe.auditing.result import Audit
from mlpipe.auditing.skill import beats_no_skill
from mlpipe.auditing.view import GroupView
from mlpipe.contract.load import ContractError
from mlpipe.contract.model import Contract
from mlpipe.contract.policy import Policy
from mlpipe.estimators.base import Estimator
from mlpipe.estimators.catalogue import ALGORITHMS
from mlpipe.features.encoder import fit_encoder
from mlpipe.tasks.metrics import Metric, Outcome, Truth
from mlpipe.tasks.own_metric import own_metric
from mlpipe.tasks.own_models import own_algorithm

if TYPE_CHECKING:  # It brings in Dask, which scoring does without.
    from mlpipe.data.rows import Rows

BLEND = "blend"

Counts = Any
"""What a task adds up over held-out rows, by group. Those of two blocks of rows add with `+`."""
Verdict = Audit | GroupView


class DecisionRule(Protocol):
    """A `@stored` dataclass that turns an algorithm's margins into the model's answer."""

    @property
    def outputs(self) -> list[str]:
        """A name for each column of margins."""

    def outcome(self, margins: np.ndarray, hints: Any = None) -> Outcome:
        """A repaired decision rule is repaired only when given the `hints` about groups that its rule needs."""

    def evidence(self, margins: np.ndarray) -> np.ndarray:
        """Margins on the one scale that all algorithms share, such as calibrated log-odds."""

    def columns(self, outcome: Outcome) -> dict[str, pa.Array]:
        """What `predict` adds to the rows."""

    def describe(self) -> dict[str, Any]:
        """For the model card."""


@dataclass(frozen=True)
class Task(ABC):
    contract: Contract
    text_bytes: int = field(default=0, kw_only=True)
    """In an average row."""
    has_repeated_units: bool = field(default=False, kw_only=True)
    """Some rows share an id or are copies, so rows are not independent."""

    algorithms: ClassVar[tuple[str, ...]]
    metrics: ClassVar[dict[str, Metric]]
    """The first is the default."""
    fallback_metric: ClassVar[str]
    """What the others and the repairs are ranked by when the best candidate fails."""
    fewest_classes: ClassVar[int] = 0
    remedy: ClassVar[str] = "Add rows or better features"
    """For when no candidate is good enough."""
    cross_validates: ClassVar[bool] = True
    """The margins of fits on different rows mean the same, so that those of several folds can be pooled."""
    is_probed: ClassVar[bool] = True
    """The metric says how right the answers are, so importance, robustness and a learning curve mean something."""
    publishes_all_rows: ClassVar[bool] = False
    """The model that is saved learns from every row. The one that is tested is made the same way from fewer."""
    follows_champion: ClassVar[bool] = False
    """`follow` is to be called."""
    head_starts: ClassVar[dict[str, dict[str, float]]] = {}
    """By metric and algorithm: how much better another candidate must be, to be chosen over it."""

    def __post_init__(self) -> None:
        if code := self.contract.code.get(self.contract.metric or ""):
            metric = own_metric(code, self.classes or self.fewest_classes)
            object.__setattr__(self, "metrics", self.metrics | {self.metric_name: metric})

    @classmethod
    def variant(cls, contract: Contract) -> type["Task"]:
        return cls

    @classmethod
    @abstractmethod
    def check(cls, contract: Contract) -> None:
        """Raise ContractError for what this task needs and the contract lacks."""

    @classmethod
    def for_labels(cls, contract: Contract, counts: dict[str, int], spellings: dict[str, Any]) -> "Task":
        """The task for data whose `contract.label` column has these label keys; without one there are none."""
        return cls(contract)

    @property
    def labels(self) -> dict[str, int]:
        """The class of each label key."""
        return {}

    @property
    def class_names(self) -> list[str]:
        """Of the classes that are learned."""
        return []

    @property
    def classes(self) -> int:
        return len(self.class_names)

    @property
    def predicted(self) -> str | None:
        """The column whose values the model predicts."""
        return None

    @property
    def extra_cells(self) -> int:
        """What a row takes in memory beside its features."""
        return self.classes

    @property
    def metric_name(self) -> str:
        return self.metric_name_for(self.contract)

    @classmethod
    def metric_name_for(cls, contract: Contract) -> str:
        """The user's own goes by its function's name, unless a built-in one has that."""
        if code := contract.code.get(contract.metric or ""):
            return f"own_{code.name}" if code.name in cls.metrics else code.name
        return contract.metric or next(iter(cls.metrics))

    @property
    def metric(self) -> Metric:
        return self.metrics[self.metric_name]

    @property
    def candidates(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self.contract.algorithms or (*self.algorithms, *self.contract.models)))

    def estimator(self, algorithm: str) -> type[Estimator]:
        return own_algorithm(self.contract, algorithm) if algorithm in self.contract.models else ALGORITHMS[algorithm]

    def may_blend(self, algorithm: str) -> bool:
        """A blend must not carry k-NN's rows out. Naming a model of one's own is consent for that."""
        return algorithm in self.contract.models or not self.estimator(algorithm).holds_rows

    def may_ship(self, algorithm: str) -> bool:
        """A model that holds rows leaves the private state only if the contract names its algorithm."""
        is_listed = algorithm in (self.contract.algorithms or self.contract.models)
        return is_listed or (
            algorithm in self.candidates and not (algorithm != BLEND and self.estimator(algorithm).holds_rows)
        )

    def allows(self, decision_rule: DecisionRule) -> bool:
        """Whether this decision rule's answers are all within what the contract allows."""
        return True

    def params(self, algorithm: str) -> dict[str, Any]:
        return self.contract.parameters.get(algorithm, {})

    @abstractmethod
    def terms(self) -> list[Any]:
        """What a model's answers mean. A champion trained under other terms cannot be compared, and is replaced."""

    def check_rows(self, rows: "Rows", broken: dict[str, int], read: int) -> None:  # noqa: B027
        """Raise InputError for rows that nothing sound can be learned from. `broken` counts those read by rule."""

    def prepare(self, table: pa.Table) -> pa.Table:
        """Stored rows as the task learns from them. A table holds all the rows of its ids."""
        return table

    def hold_out(self, table: pa.Table) -> pa.Table:
        """Prepared rows as models are tried on them. Rows that are made up for the trial come last."""
        return table

    def learn_encoder(self, table: pa.Table, types: dict[str, str], folds: np.ndarray) -> Any:
        return fit_encoder(table, types, self.target(table) if self.predicted else None, self.classes, folds)

    def target(self, table: pa.Table) -> np.ndarray:
        """What answers are judged against, one entry for each row."""
        return np.zeros(len(table))

    @abstractmethod
    def fit_decision_rule(self, margins: np.ndarray, truth: Truth) -> DecisionRule: ...

    def follow(
        self, decision_rule: DecisionRule, margins: np.ndarray, champion: DecisionRule, its_margins: np.ndarray
    ) -> DecisionRule:
        """Changed so that its answers go on from the champion's. The margins are of the same rows."""
        return decision_rule

    @abstractmethod
    def tally(
        self, truth: Truth, outcome: Outcome, decision_rule: DecisionRule, with_curves: bool = False
    ) -> Counts: ...

    def judge(self, tally: Counts, policy: Policy, **options: Any) -> Verdict:
        """The options are those of the gate's `judge`."""
        return judge(tally, policy, **options)

    def lacks_skill(self, tally: Counts, metrics: dict[str, dict[str, Any]]) -> list[str]:
        return []

    @property
    def may_repair(self) -> bool:
        return self.predicted is not None and self.contract.fairness.repair != "none"

    def repair_rules(self, outcome: Outcome, hints: Any, truth: Truth) -> list[Any]:
        """Repairs for a decision rule, from the tightest aim to the loosest."""
        return []

    def weak_slices(self, frame: Any, truth: Truth, outcome: Outcome, confirm: np.ndarray) -> list[dict[str, Any]]:
        return []


@dataclass(frozen=True)
class Supervised(Task):
    """A task that predicts its target. Only these are blended, repaired and searched for weak slices."""

    @property
    def predicted(self) -> str | None:
        return self.contract.target

    def terms(self) -> list[Any]:
        contract = self.contract
        return [contract.task, contract.target, self.labels, contract.operating_point.model_dump(exclude_defaults=True)]

    def lacks_skill(self, tally: Counts, metrics: dict[str, dict[str, Any]]) -> list[str]:
        """A model that always says "no" has no gaps between groups, so it must also beat guessing."""
        return [] if beats_no_skill(tally) else ["it is not significantly better than guessing"]


def refuse_keys(contract: Contract, *keys: str) -> None:
    """For a task that has no use for these keys of the contract, nor for those of a supervised one."""
    for key in (*keys, "weight", "operating_point", "search", "models"):
        if getattr(contract, key) != Contract.model_fields[key].default:
            raise ContractError((key,), f"{contract.task} has no use for this. Remove it.")
    if contract.metric in contract.code:
        raise ContractError(("metric",), "a metric of your own is for classification and regression. Remove it.")
    if contract.fairness.repair == "group_thresholds":
        raise ContractError(("fairness", "repair"), f"{contract.task} has no repair. Remove it.")
