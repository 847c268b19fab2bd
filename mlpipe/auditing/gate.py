"""The gate: from a tally and a policy to a verdict."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from mlpipe.auditing.checks import judge_family
from mlpipe.auditing.result import Audit
from mlpipe.auditing.tally import Tally
from mlpipe.contract.policy import GroupRule, Policy
from mlpipe.data.groups import refuse_id_like

__all__ = ["Audit", "judge"]

_INTERSECTIONS_SHARE = 0.2


def judge(
    tally: Tally,
    policy: Policy,
    *,
    alpha: float = 0.05,
    failed_before: Sequence[Mapping[str, Any]] = (),
    training: pd.DataFrame | None = None,
) -> Audit:
    """Judge every group of the policy's columns, and their pairwise intersections.

    `alpha` is the chance of failing a fair model; repeated audits pass a part of 5% each. `failed_before` takes earlier
    `Audit.failures`, which fail again while their estimate is beyond the limit. `training` has the label columns, `n`
    and, for two classes, `positives`: the training rows counted by group.
    """
    rules = {rule.column: rule for rule in policy.groups}
    for column in rules:
        refuse_id_like(column, len(tally.families[column,].labels), tally.rows)
    families = [[rules[column] for column in key] for key in tally.families if key and set(key) <= set(rules)]
    judged = [judge_family(tally, each, policy, alpha * _share(each, families), failed_before) for each in families]
    return Audit(tally, policy, judged, alpha, training)


def _share(family: list[GroupRule], families: list[list[GroupRule]]) -> float:
    """A family's part of alpha. One that is only reported takes nothing from those that gate."""
    gates = all(rule.gate for rule in family)
    sizes = [len(each) for each in families if not gates or all(rule.gate for rule in each)]
    if len(family) == 2:
        return _INTERSECTIONS_SHARE / sizes.count(2)
    return (1 - _INTERSECTIONS_SHARE * (2 in sizes)) / sizes.count(1)
