"""The gate for a decision policy: no group may do worse under it than under the policy that made the log."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy.special import stdtr

from mlpipe.auditing.averages import Averages, Group
from mlpipe.auditing.intervals import divide, holm
from mlpipe.auditing.view import Entry, GroupView, where_of
from mlpipe.contract.policy import Policy
from mlpipe.data.groups import group_name, waiver_for
from mlpipe.errors import listed

GAIN = "gain"


def judge_gains(
    averages: Averages, policy: Policy, limit: float, alpha: float, failed_before: Sequence[Mapping[str, Any]]
) -> GroupView:
    """A group fails if it loses more than `limit` significantly (Holm), and passes if its interval rules that out."""
    view = GroupView(averages, policy, "", alpha=alpha)
    earlier = [failure["where"] for failure in failed_before if failure["measure"] == GAIN]
    for gated in (True, False):
        groups = [group for rule in policy.groups if rule.gate == gated for group in averages.groups_of(rule.column)]
        mean, variance, freedom = np.array([averages.estimate(group, GAIN) for group in groups]).reshape(-1, 3).T
        p_values = holm(stdtr(freedom, divide(mean + limit, np.sqrt(variance))))
        for group, gain, p_value in zip(groups, mean, p_values, strict=True):
            fails = p_value <= alpha or (gain < -limit and where_of(group) in earlier)
            _record(view, group, gated, bool(fails), limit)
    standing = [*view.failures, *(view.unproven if policy.require_pass else ())]
    view.clears = all(group["waiver"] is not None for group in standing)
    view.verdict, view.sentence = _conclusion(view)
    return view


def gain_text(gain: Mapping[str, Any]) -> str:
    interval = "" if gain["low"] is None else f" (95% interval {gain['low']:+.3g} to {gain['high']:+.3g})"
    return f"{gain['value']:+.3g} a row{interval}"


def _record(view: GroupView, group: Group, gated: bool, fails: bool, limit: float) -> None:
    where, gain = where_of(group), view.averages.figures(group)[GAIN]
    named: Entry = {"where": where, "name": group_name(where), "waiver": waiver_for(view.policy, where)}
    verdict = "fail" if fails else "pass" if gain["low"] is not None and gain["low"] >= -limit else "inconclusive"
    view.verdicts[group] = {"verdict": verdict, "gated": gated, "waiver": named["waiver"]}
    if gated and fails:
        text = f"for {named['name']} the policy does worse than the logging policy: its gain is {gain_text(gain)}"
        view.failures.append(named | {"measure": GAIN, "class": None, "text": text})
    elif gated and verdict == "inconclusive":
        view.unproven.append(named | {"needs": []})


def _conclusion(view: GroupView) -> tuple[str, str]:
    gain = view.averages.figures(())[GAIN]
    found = f"the policy's gain over the logging policy is {gain_text(gain)}"
    if view.failures:
        waived = all(failure["waiver"] for failure in view.failures)
        worst = next(failure for failure in view.failures if waived or not failure["waiver"])
        return "fail", f"Fail{', but waived' * waived}: {worst['text']}."
    if gain["high"] is not None and gain["high"] < 0:
        return "fail", f"Fail: {found}."
    if gain["low"] is None or gain["low"] <= 0:
        return "inconclusive", f"Inconclusive: {found}, so the log cannot show that it is better."
    if view.unproven:
        names, demand = listed((group["name"] for group in view.unproven), 4), " The contract demands a pass."
        return (
            "inconclusive",
            f"Inconclusive: {found}, but a loss is not ruled out for {names}.{demand * (not view.clears)}",
        )
    if not any(rule.gate for rule in view.policy.groups):
        return "not_audited", f"Not audited: {found}, but no groups gate it, so nothing shows that each one gains."
    return "pass", f"Pass: {found}, and no group is worse off."
