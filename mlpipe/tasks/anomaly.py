"""Anomaly detection. Labels, where there are any, are for the audit alone."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa

from mlpipe.auditing.averages import Averages, Measure, tally_averages
from mlpipe.auditing.gate import judge
from mlpipe.auditing.tally import Tally, tally_binary
from mlpipe.auditing.view import GroupView
from mlpipe.contract.load import ContractError
from mlpipe.contract.model import Contract
from mlpipe.contract.policy import Policy
from mlpipe.estimators.catalogue import algorithms_for
from mlpipe.io.labels import label_key
from mlpipe.limits import FEWEST_ROWS_A_CLASS
from mlpipe.tasks.base import Counts, DecisionRule, Task, Verdict, refuse_keys
from mlpipe.tasks.classification import places_of
from mlpipe.tasks.metrics import TWO_CLASS_METRICS, Measured, Metric, Outcome, Truth, auc, mean
from mlpipe.tasks.other_decision_rules import Alert
from mlpipe.tasks.planting import planted

PLANTED, UNLABELLED = -2, -1
"""Beside 0 and 1, what `y` may hold."""
_IS_PLANTED = "__mlpipe_planted"


def _planted_auc(truth: Truth, outcome: Outcome) -> Measured:
    return auc(truth.y == PLANTED, np.asarray(outcome.scores)[:, 0], truth.weight)


def _on_labelled_rows(metric: Metric) -> Metric:
    def measure(truth: Truth, outcome: Outcome) -> Measured:
        labelled = replace(truth, y=(truth.y == 1).astype(np.intp), weight=truth.weight * (truth.y >= 0))
        return metric.measure(labelled, replace(outcome, scores=np.repeat(np.asarray(outcome.scores), 2, axis=1)))

    return replace(metric, measure=measure)


_FLAG_RATE = Metric(lambda truth, outcome: mean(outcome.value, truth.weight * (truth.y != PLANTED)), -1)
_METRICS = {"planted_auc": Metric(_planted_auc), "flag_rate": _FLAG_RATE}
_WITH_LABELS = ("roc_auc", "average_precision", "sensitivity", "specificity", "precision")


@dataclass(frozen=True)
class Anomaly(Task):
    algorithms = algorithms_for("anomaly")
    metrics = _METRICS
    fallback_metric = "planted_auc"
    is_probed = False
    # Planted anomalies only stand in for real ones. A small lead on them is no reason to trust one method.
    head_starts = {"planted_auc": {"ensemble": 0.02}}

    @classmethod
    def variant(cls, contract: Contract) -> type[Task]:
        return LabelledAnomaly if contract.target else Anomaly

    @classmethod
    def check(cls, contract: Contract) -> None:
        refuse_keys(contract)
        if contract.target and contract.positive is None:
            raise ContractError(("target",), "say which of its labels marks an anomaly. Add `positive:`.")
        if contract.positive is not None and not contract.target:
            raise ContractError(("positive",), "this needs the column of labels. Add `target:`, or remove it.")

    def terms(self) -> list[Any]:
        return [self.contract.task, self.contract.anomaly.alert_budget, sorted(self.contract.features)]

    def hold_out(self, table: pa.Table) -> pa.Table:
        both = pa.concat_tables([table, planted(table, list(self.contract.features), self.contract.seed)])
        return both.append_column(_IS_PLANTED, pa.array(np.arange(len(both)) >= len(table))).combine_chunks()

    def target(self, table: pa.Table) -> np.ndarray:
        is_planted = table[_IS_PLANTED].to_numpy() if _IS_PLANTED in table.column_names else False
        return np.where(is_planted, PLANTED, self._labels_of(table))

    def _labels_of(self, table: pa.Table) -> np.ndarray:
        return np.full(len(table), UNLABELLED)

    def fit_decision_rule(self, margins: np.ndarray, truth: Truth) -> DecisionRule:
        """A new row like these is above the k-th highest of their n scores with a chance of k in n + 1."""
        scores = np.sort(margins[truth.y != PLANTED, 0])
        return Alert(float(scores[-max(1, int(self.contract.anomaly.alert_budget * (len(scores) + 1)))]))

    def tally(self, truth: Truth, outcome: Outcome, decision_rule: DecisionRule, with_curves: bool = False) -> Counts:
        real = truth[truth.y != PLANTED]
        flags = {Measure("flag_rate", "Flagged"): outcome.value[truth.y != PLANTED]}
        return tally_averages(real.groups, flags, real.ids)

    def judge(self, tally: Counts, policy: Policy, **options: Any) -> Verdict:
        sentence = (
            "Not audited: without labels a flag is neither right nor wrong, so groups are shown, and do not block."
        )
        return GroupView(tally, policy, sentence)


@dataclass(frozen=True)
class _Flags:
    of_all: Averages
    of_labelled: Tally

    def __add__(self, other: "_Flags") -> "_Flags":
        return _Flags(self.of_all + other.of_all, self.of_labelled + other.of_labelled)


@dataclass(frozen=True)
class LabelledAnomaly(Anomaly):
    is_anomaly: dict[str, int] = field(default_factory=dict)

    metrics = (
        {"planted_auc": _METRICS["planted_auc"]}
        | {name: _on_labelled_rows(TWO_CLASS_METRICS[name]) for name in _WITH_LABELS}
        | _METRICS
    )

    @classmethod
    def for_labels(cls, contract: Contract, counts: dict[str, int], spellings: dict[str, Any]) -> Task:
        positive = label_key(contract.positive, contract.all_columns[str(contract.target)])
        return cls(contract, {key: int(key == positive) for key in counts})

    def _labels_of(self, table: pa.Table) -> np.ndarray:
        return places_of(table[self.contract.target], self.is_anomaly, UNLABELLED)

    def tally(self, truth: Truth, outcome: Outcome, decision_rule: DecisionRule, with_curves: bool = False) -> Counts:
        known, said = truth[truth.y >= 0], outcome[truth.y >= 0]
        scores = np.asarray(said.scores)[:, 0] if with_curves else None
        labelled = tally_binary(known.groups, known.y, said.value, scores, known.ids)
        return _Flags(super().tally(truth, outcome, decision_rule), labelled)

    def judge(self, tally: Counts, policy: Policy, **options: Any) -> Verdict:
        audit = judge(tally.of_labelled, policy, **options)
        audit.extras["all_rows"] = GroupView(tally.of_all, policy, "").table()
        if unlabelled := tally.of_all.rows() - tally.of_labelled.rows:
            audit.notes.append(f"{unlabelled:,} of these rows have no label, and count only in the flag rates.")
        return audit

    def lacks_skill(self, tally: Counts, metrics: dict[str, dict[str, Any]]) -> list[str]:
        """A few labels prove nothing either way, and must not block what would be promoted without them."""
        sizes = tally.of_labelled.families[()].arrays["sums"].reshape(2, 2).sum(axis=1)
        if sizes.min() < FEWEST_ROWS_A_CLASS or metrics["roc_auc"]["low"] > 0.5:
            return []
        return ["it does not score the labelled anomalies significantly higher than other rows"]
