"""Regression: predicting a number."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from mlpipe.auditing.repair import tune_shift
from mlpipe.auditing.slices import find_weak_slices
from mlpipe.auditing.tally import Tally, tally_errors
from mlpipe.contract.load import ContractError
from mlpipe.contract.model import Contract
from mlpipe.contract.policy import OperatingPoint
from mlpipe.errors import InputError
from mlpipe.estimators.base import TWEEDIE_POWERS
from mlpipe.estimators.catalogue import algorithms_for
from mlpipe.io.arrays import as_floats
from mlpipe.tasks.base import BLEND, DecisionRule, Supervised, Task
from mlpipe.tasks.decision_rules import Quantity
from mlpipe.tasks.metrics import REGRESSION_METRICS, Outcome, Truth, deviance, finite

_MOST_BEYOND_SEEN = 2
_ROWS_TO_CHECK = 1_000_000


@dataclass(frozen=True)
class Regression(Supervised):
    algorithms = (*algorithms_for("regression"), BLEND)
    metrics = REGRESSION_METRICS
    fallback_metric = "rmse"

    @classmethod
    def variant(cls, contract: Contract) -> type[Task]:
        return {"squared": Regression, "poisson": PoissonRegression, "tweedie": TweedieRegression}[contract.loss]

    @classmethod
    def check(cls, contract: Contract) -> None:
        if contract.target is None:
            raise ContractError(("target",), "regression needs the column to predict. Add `target:`.")
        for_classes = {
            ("positive",): contract.positive is not None,
            ("operating_point",): contract.operating_point != OperatingPoint(),
            ("fairness", "repair"): contract.fairness.repair == "group_thresholds",
            ("fairness", "groups"): any(rule.gate_on != "rates" for rule in contract.fairness.groups),
        }
        for place in (place for place, is_set in for_classes.items() if is_set):
            raise ContractError(place, "this is for two classes, not for regression. Remove it.")

    def target(self, table: pa.Table) -> np.ndarray:
        return as_floats(table[self.contract.target])

    def fit_decision_rule(self, margins: np.ndarray, truth: Truth) -> DecisionRule:
        column = self.contract.all_columns[str(self.contract.target)]
        return Quantity(str(self.contract.target), minimum=column.minimum, maximum=column.maximum)

    def allows(self, decision_rule: DecisionRule) -> bool:
        if not isinstance(decision_rule, Quantity):
            return False
        column = self.contract.all_columns[str(self.contract.target)]
        extremes = decision_rule.outcome(np.array([[-np.inf], [np.inf]])).value
        return bool((np.clip(extremes, column.minimum, column.maximum) == extremes).all())

    def tally(self, truth: Truth, outcome: Outcome, decision_rule: DecisionRule, with_curves: bool = False) -> Tally:
        return tally_errors(truth.groups, truth.y, outcome.value, truth.ids)

    def repair_rules(self, outcome: Outcome, hints: Any, truth: Truth) -> list[Any]:
        return tune_shift(outcome.value, hints, truth.groups, truth.y, self.contract.fairness, truth.ids)

    def weak_slices(self, frame: Any, truth: Truth, outcome: Outcome, confirm: np.ndarray) -> list[dict[str, Any]]:
        errors = np.abs(outcome.value - truth.y)
        return find_weak_slices(frame, None, outcome.value, self.contract.seed, loss=errors, confirm=confirm)


@dataclass(frozen=True)
class PoissonRegression(Regression):
    """For a target that is never negative. The candidates are compared by the loss's deviance."""

    metrics = {"deviance": deviance(TWEEDIE_POWERS["poisson"]), **REGRESSION_METRICS}

    def check_rows(self, rows: Any, broken: dict[str, int], read: int) -> None:
        if (self.target(rows.first(_ROWS_TO_CHECK).load([self.contract.target])) < 0).any():
            problem = (
                f"`loss: {self.contract.loss}` needs a target that is never negative, and {self.contract.target!r} is."
            )
            raise InputError(f"{problem} Give its column `minimum: 0` to quarantine those rows, or remove `loss`.")

    def fit_decision_rule(self, margins: np.ndarray, truth: Truth) -> DecisionRule:
        column = self.contract.all_columns[str(self.contract.target)]
        # A line on a log scale runs away exponentially on a row far from those that it learned from.
        most = min(
            _MOST_BEYOND_SEEN * float(truth.y.max()) or np.inf, np.inf if column.maximum is None else column.maximum
        )
        return Quantity(str(self.contract.target), minimum=max(column.minimum or 0, 0), maximum=finite(most))

    def terms(self) -> list[Any]:
        return [*super().terms(), self.contract.loss]


@dataclass(frozen=True)
class TweedieRegression(PoissonRegression):
    metrics = {"deviance": deviance(TWEEDIE_POWERS["tweedie"]), **REGRESSION_METRICS}
