"""Clustering: dividing rows into groups of like ones."""

from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np

from mlpipe.auditing.averages import Averages, Measure, tally_averages
from mlpipe.auditing.view import GroupView, where_of
from mlpipe.contract.model import Contract
from mlpipe.contract.policy import Policy
from mlpipe.data.groups import group_name
from mlpipe.estimators.catalogue import algorithms_for
from mlpipe.tasks.base import DecisionRule, Task, refuse_keys
from mlpipe.tasks.metrics import Measured, Metric, Outcome, Truth, mean
from mlpipe.tasks.other_decision_rules import Clusters

_SMALLEST_OVERLAP = 0.25
"""The share of a cluster's rows that must have had a number for the cluster to take it over."""


def _separation(truth: Truth, outcome: Outcome) -> Measured:
    """The simplified silhouette: 1 for a row at its centre, and 0 for one halfway to the next."""
    nearest, second = np.partition(-np.asarray(outcome.scores), 1, axis=1)[:, :2].T
    return mean(1 - nearest / np.maximum(second, 1e-12), truth.weight)


def _inertia(truth: Truth, outcome: Outcome) -> Measured:
    return mean(np.asarray(outcome.scores).max(axis=1) ** 2, truth.weight)


@dataclass(frozen=True)
class Clustering(Task):
    algorithms = algorithms_for("clustering")
    metrics = {"separation": Metric(_separation), "inertia_a_row": Metric(_inertia, -1, (0, np.inf))}
    fallback_metric = "separation"
    cross_validates = is_probed = False
    follows_champion = True

    @classmethod
    def check(cls, contract: Contract) -> None:
        refuse_keys(contract, "target", "positive")

    @property
    def extra_cells(self) -> int:
        return self.contract.clustering.k or self.contract.clustering.max_k

    def params(self, algorithm: str) -> dict[str, Any]:
        return self.contract.clustering.model_dump()

    def terms(self) -> list[Any]:
        """Distances over other columns cannot be compared."""
        return [self.contract.task, self.params("kmeans"), sorted(self.contract.features)]

    def fit_decision_rule(self, margins: np.ndarray, truth: Truth) -> DecisionRule:
        return Clusters(list(range(margins.shape[1])), margins.shape[1])

    def follow(
        self, decision_rule: DecisionRule, margins: np.ndarray, champion: Any, its_margins: np.ndarray
    ) -> DecisionRule:
        """A number goes to the cluster whose rows had it, and of several such to the one nearest its old centre.

        Sizes have no say: a large new cluster must not take the number of the old one that it lies beside.
        """
        from scipy.optimize import linear_sum_assignment

        members = margins.argmax(axis=1) == np.arange(margins.shape[1])[:, None]
        means = members / np.maximum(members.sum(axis=1, keepdims=True), 1)
        shares = means @ (its_margins.argmax(axis=1)[:, None] == np.arange(its_margins.shape[1]))
        claims = np.where(shares >= _SMALLEST_OVERLAP, shares / (1e-9 - means @ its_margins), 0)
        pairs = zip(*linear_sum_assignment(claims, maximize=True), strict=True)
        kept = {new: champion.numbers[old] for new, old in pairs if claims[new, old]}
        fresh = count(champion.unused_from)
        return Clusters([kept[place] if place in kept else next(fresh) for place in range(len(claims))], next(fresh))

    def tally(self, truth: Truth, outcome: Outcome, decision_rule: DecisionRule, with_curves: bool = False) -> Averages:
        numbered = sorted((int(number), place) for place, number in enumerate(decision_rule.outputs))
        amounts = {
            Measure(f"cluster_{number}", f"Cluster {number}"): outcome.value == place for number, place in numbered
        }
        return tally_averages(truth.groups, amounts, truth.ids)

    def judge(self, tally: Averages, policy: Policy, **options: Any) -> GroupView:
        sentence = "Not audited: a cluster is neither right nor wrong, so groups are shown, and do not block."
        return GroupView(tally, policy, sentence, extras={"make_up": _make_up(tally, policy)})


def _make_up(tally: Averages, policy: Policy) -> list[dict[str, Any]]:
    """For each cluster, the share of its rows that each group has."""
    groups = [group for rule in policy.groups for group in tally.groups_of(rule.column)]

    def rows(group: Any, key: str) -> int:
        return round(tally.estimate(group, key)[0] * tally.rows(group))

    return [
        {
            "cluster": int(measure.key.removeprefix("cluster_")),
            "n": size,
            "groups": [
                {
                    "where": where_of(group),
                    "name": group_name(where_of(group)),
                    "share": rows(group, measure.key) / size,
                }
                for group in groups
            ],
        }
        for measure in tally.measures
        if (size := rows((), measure.key))
    ]
