"""The gate: from a tally and a policy to a verdict."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from mlpipe.auditing.checks import gates, judge_family
from mlpipe.auditing.measures import RATES, estimate
from mlpipe.auditing.result import Audit
from mlpipe.auditing.risk_comparisons import has_probabilities
from mlpipe.auditing.tally import Tally
from mlpipe.contract.policy import GroupRule, Policy
from mlpipe.data.groups import refuse_id_like

__all__ = ["Audit", "differs_by_nature", "judge"]

_INTERSECTIONS_SHARE = 0.2
_ODDS_RATIO = 2


def judge(
    tally: Tally,
    policy: Policy,
    *,
    alpha: float = 0.05,
    failed_before: Sequence[Mapping[str, Any]] = (),
    training: pd.DataFrame | None = None,
    rows_collected: int | None = None,
) -> Audit:
    """Judge every group of the policy's columns, and their pairwise intersections.

    `alpha` is the chance of failing a fair model; repeated audits pass a part of 5% each. `failed_before` takes earlier
    `Audit.failures`, which fail again while their estimate is beyond the limit. `training` has the label columns, `n`
    and, for two classes, `positives`: the training rows counted by group.
    `rows_collected` are all the rows, if only some are audited.
    """
    rules = {rule.column: rule for rule in policy.groups}
    for column in rules:
        refuse_id_like(column, len(tally.families[column,].labels), tally.rows)
    families = [[rules[column] for column in key] for key in tally.families if key and set(key) <= set(rules)]
    judged = [judge_family(tally, each, policy, alpha * _share(each, families), failed_before) for each in families]
    return Audit(tally, policy, judged, alpha, training, rows_collected or tally.rows)


def differs_by_nature(tally: Tally, policy: Policy, rule: GroupRule) -> bool:
    """Whether the outcome is clearly far commoner in some groups of this column, and none fails on calibration."""
    if rule.gate_on != "rates" or not has_probabilities(tally):
        return False
    shares = estimate(tally, tally.families[rule.column,], RATES["base_rate"]).interval
    lowest, highest = shares.high.min(axis=0), shares.low.max(axis=0)
    on_risks = policy.model_copy(update={"groups": (rule.model_copy(update={"gate_on": "calibration"}),)})
    return bool((highest * (1 - lowest) > _ODDS_RATIO * lowest * (1 - highest)).any()) and all(
        failure["measure"] != "calibration" for failure in judge(tally, on_risks).failures
    )


def _share(family: list[GroupRule], families: list[list[GroupRule]]) -> float:
    """A family's part of alpha. One that is only reported takes nothing from those that gate."""
    sizes = [len(each) for each in families if not gates(family) or gates(each)]
    if len(family) == 2:
        return _INTERSECTIONS_SHARE / sizes.count(2)
    return (1 - _INTERSECTIONS_SHARE * (2 in sizes)) / sizes.count(1)
