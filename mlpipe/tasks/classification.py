"""Classification: two classes with a positive one, or several."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from mlpipe.auditing.repair import tune_classes, tune_group_thresholds, tune_plug_in
from mlpipe.auditing.slices import find_weak_slices
from mlpipe.auditing.tally import Tally, tally_binary, tally_classes
from mlpipe.auditing.threshold import choose_threshold
from mlpipe.contract.load import ContractError
from mlpipe.contract.model import Contract
from mlpipe.contract.policy import OperatingPoint
from mlpipe.errors import InputError, listed
from mlpipe.estimators.calibration import fit_calibration
from mlpipe.estimators.catalogue import algorithms_for
from mlpipe.io.arrays import look_up, one_array
from mlpipe.io.labels import label_key
from mlpipe.limits import FEWEST_ROWS_A_CLASS, MAX_CLASSES
from mlpipe.settings import Scalar
from mlpipe.tasks.base import BLEND, DecisionRule, Supervised, Task
from mlpipe.tasks.decision_rules import ManyClasses, TwoClasses
from mlpipe.tasks.metrics import MANY_CLASS_METRICS, TWO_CLASS_METRICS, Outcome, Truth, log_losses


@dataclass(frozen=True)
class Classification(Supervised):
    """Several classes. With `positive` in the contract, the task is a BinaryClassification."""

    class_of: dict[str, int] = field(default_factory=dict)
    spellings: list[Scalar] = field(default_factory=list)

    algorithms = (*algorithms_for("classification"), BLEND)
    fewest_classes = 2
    metrics = MANY_CLASS_METRICS
    fallback_metric = "balanced_accuracy"

    @classmethod
    def variant(cls, contract: Contract) -> type[Task]:
        return Classification if contract.positive is None else BinaryClassification

    @classmethod
    def check(cls, contract: Contract) -> None:
        if contract.target is None:
            raise ContractError(("target",), "classification needs the column to predict. Add `target:`.")
        if contract.weight and any(rule.gate_on != "rates" for rule in contract.fairness.groups):
            problem = "the audit counts rows, so it cannot check the calibration of a weighted model."
            raise ContractError(("weight",), f"{problem} Remove this, or `gate_on: calibration`.")
        if contract.loss != "squared":
            raise ContractError(("loss",), "this is for regression. Remove it.")
        for name in (
            name for name, column in contract.features.items() if column.monotone and contract.positive is None
        ):
            raise ContractError(("columns", name, "monotone"), "this needs two classes. Add `positive:`, or remove it.")
        if contract.positive is None and contract.operating_point != OperatingPoint():
            raise ContractError(("operating_point",), "this needs two classes. Add `positive:`, or remove it.")
        if contract.positive is None and contract.fairness.repair == "group_thresholds":
            raise ContractError(("fairness", "repair"), "thresholds need two classes. Add `positive:`, or use plug_in.")

    @classmethod
    def for_labels(cls, contract: Contract, counts: dict[str, int], spellings: dict[str, Any]) -> Task:
        keys = sorted(counts)
        _need_two_classes(contract, {str(spellings[key]): counts[key] for key in keys})
        if len(keys) == 2:
            choices = " or ".join(repr(spellings[key]) for key in keys)
            raise InputError(f"sensitivity depends on which class is positive. Add `positive:` with {choices}.")
        return cls(contract, {key: place for place, key in enumerate(keys)}, of_one_type(contract, keys, spellings))

    @property
    def labels(self) -> dict[str, int]:
        return self.class_of

    @property
    def class_names(self) -> list[str]:
        return [str(label) for label in self.spellings]

    def target(self, table: pa.Table) -> np.ndarray:
        return places_of(table[self.contract.target], self.class_of)

    def fit_decision_rule(self, margins: np.ndarray, truth: Truth) -> DecisionRule:
        return ManyClasses(self.spellings, fit_calibration(margins, truth.y, truth.weight))

    def tally(self, truth: Truth, outcome: Outcome, decision_rule: DecisionRule, with_curves: bool = False) -> Tally:
        chances = outcome.scores if with_curves else None
        return tally_classes(truth.groups, truth.y, outcome.value, self.class_names, chances, truth.ids)

    def repair_rules(self, outcome: Outcome, hints: Any, truth: Truth) -> list[Any]:
        return tune_classes(np.asarray(outcome.scores), hints, truth.groups, truth.y, self.contract.fairness, truth.ids)

    def weak_slices(self, frame: Any, truth: Truth, outcome: Outcome, confirm: np.ndarray) -> list[dict[str, Any]]:
        sureness, losses = np.asarray(outcome.scores).max(axis=1), log_losses(truth, outcome)
        return find_weak_slices(frame, None, sureness, self.contract.seed, loss=losses, confirm=confirm)


@dataclass(frozen=True)
class BinaryClassification(Classification):
    metrics = TWO_CLASS_METRICS

    @classmethod
    def for_labels(cls, contract: Contract, counts: dict[str, int], spellings: dict[str, Any]) -> Task:
        column = contract.all_columns[str(contract.target)]
        positive, found = label_key(contract.positive, column), listed(repr(spellings[key]) for key in sorted(counts))
        if positive not in counts:
            raise InputError(
                f"the positive value {contract.positive!r} never occurs in {contract.target!r}, which has {found}. "
                "Fix `positive:` in the contract, or add rows that have it."
            )
        others = [key for key in sorted(counts) if key != positive]
        if len(others) > 1 and column.values is None:
            raise InputError(
                f"{contract.target!r} has {len(counts)} classes ({found}), but `positive:` asks for two. List the true "
                "classes under the column's `values`: other rows are then quarantined, and every listed class but the "
                "positive one is negative. Or remove `positive:` to predict each class."
            )
        if len(others) == 1:
            labels = of_one_type(contract, [others[0], positive], spellings)
        else:
            labels = [f"not {spellings[positive]}", str(spellings[positive])]
        sizes = {str(labels[0]): sum(counts[key] for key in others), str(labels[1]): counts[positive]}
        _need_two_classes(contract, {name: rows for name, rows in sizes.items() if rows})
        return cls(contract, {key: int(key == positive) for key in counts}, labels)

    def fit_decision_rule(self, margins: np.ndarray, truth: Truth) -> DecisionRule:
        calibration = fit_calibration(margins, truth.y, truth.weight)
        chances = calibration.probabilities(margins)[:, 1]
        threshold = choose_threshold(truth.y == 1, chances, self.contract.operating_point, truth.weight, truth.ids)
        return TwoClasses(self.spellings, calibration, threshold)

    def tally(self, truth: Truth, outcome: Outcome, decision_rule: DecisionRule, with_curves: bool = False) -> Tally:
        return tally_binary(truth.groups, truth.y, outcome.value, _chance(outcome) if with_curves else None, truth.ids)

    def repair_rules(self, outcome: Outcome, hints: Any, truth: Truth) -> list[Any]:
        policy = self.contract.fairness
        facts = (truth.groups, truth.y == 1, policy, self.contract.operating_point, truth.ids, truth.weight)
        if policy.repair == "group_thresholds":
            return tune_group_thresholds(_chance(outcome), *facts)
        return tune_plug_in(_chance(outcome), hints, *facts)

    def weak_slices(self, frame: Any, truth: Truth, outcome: Outcome, confirm: np.ndarray) -> list[dict[str, Any]]:
        return find_weak_slices(frame, truth.y == 1, _chance(outcome), self.contract.seed, confirm=confirm)


def places_of(labels: pa.ChunkedArray, place_of: dict[str, int], missing: int = 0) -> np.ndarray:
    values = one_array(labels)
    return look_up(values, np.array([place_of.get(key, 0) for key in values.dictionary.to_pylist()], np.intp), missing)


def _chance(outcome: Outcome) -> np.ndarray:
    return np.asarray(outcome.scores)[:, 1]


def _need_two_classes(contract: Contract, counts: dict[str, int]) -> None:
    if len(counts) > MAX_CLASSES:
        raise InputError(f"{contract.target!r} has over {MAX_CLASSES} classes. For a number, use `task: regression`.")
    if sum(rows >= FEWEST_ROWS_A_CLASS for rows in counts.values()) < 2:
        found = listed(f"{label!r} in {rows:,} rows" for label, rows in counts.items())
        raise InputError(
            f"training needs two classes with at least {FEWEST_ROWS_A_CLASS} rows each, and {contract.target!r} has "
            f"{'only one class: ' if len(counts) == 1 else ''}{found}. Add rows of the missing or rare class."
        )


def of_one_type(contract: Contract, keys: list[str], spellings: dict[str, Any]) -> list[Scalar]:
    """The labels as the user writes them. Text files have only text, so there the contract gives the type."""
    labels, listed_column = [spellings[key] for key in keys], contract.columns.get(str(contract.label))
    declared = listed_column.type if listed_column else None
    kinds = {type(label) for label in labels}
    if kinds == {str} and declared == "boolean" and set(keys) == {"0", "1"}:
        return [key == "1" for key in keys]
    if str in kinds and declared in ("integer", "number") and all(key.lstrip("-").isdigit() for key in keys):
        return [int(key) for key in keys]
    return labels if len(kinds) == 1 else [str(label) for label in labels]
