"""The three verdicts, for the groups of one family."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import ndtri

from mlpipe.auditing.comparisons import Comparison, compare
from mlpipe.auditing.families import Family
from mlpipe.auditing.intervals import Z, divide, holm
from mlpipe.auditing.risk_comparisons import compare_risks
from mlpipe.auditing.tally import Tally
from mlpipe.contract.policy import GroupRule, Policy
from mlpipe.data.groups import group_label

PASS, INCONCLUSIVE, FAIL = range(3)
VERDICTS = ("pass", "inconclusive", "fail")

_ROUNDING = 1e-9
"""0.8 - 0.7 must not count as more than 0.1."""
_CASES_TO_LEAD = 30
"""A lead over fewer may well be chance, and those groups are shown as unproven themselves."""


@dataclass(frozen=True)
class Check:
    comparison: Comparison
    limit: float
    verdicts: np.ndarray
    """By group and class. A comparison that does not apply stands as a pass."""
    significant: np.ndarray
    level: float
    """The p-value that makes a shortfall significant whatever the other tests show."""

    @np.errstate(invalid="ignore")  # a ratio may be infinite
    def cases_needed(self) -> np.ndarray:
        """About how many more cases on the smaller side would settle a comparison, if the rates held."""
        compared, room = self.comparison, self.limit - self.comparison.even
        inside, other, value = compared.inside, compared.other, compared.shortfall.value
        # An estimate right at the limit would need endless cases; take it as a little inside.
        to_pass, to_fail = np.maximum(self.limit - value, room / 10), (value - compared.even) * Z / -ndtri(self.level)
        times = np.ones(value.shape)
        # A margin shrinks as the root of the cases or, near 0 and 1, as the cases: so step by a power in between.
        for _step in range(5):
            _, low, high = replace(compared, inside=inside.grown(times), other=other.grown(times)).shortfall
            excess = np.where(value > self.limit, divide(value - low, to_fail), divide(high - value, to_pass))
            times = np.maximum(times * np.minimum(excess, 100) ** (4 / 3), 1)
        more = np.maximum(np.minimum(inside.cases, other.cases) * (times - 1), 1)
        if not compared.is_ratio:  # with nothing to go by, suppose that one side is like the other
            spread = np.maximum(divide(np.fmax(inside.spread, other.spread), compared.unit**2), 0.05)
            more = np.where(np.isnan(inside.spread + other.spread), divide(Z**2 * spread, room**2), more)
        return np.where(self.verdicts == INCONCLUSIVE, more, np.nan)


@dataclass(frozen=True)
class Judged:
    family: Family
    gated: bool
    reference: int | None
    comparisons: list[Comparison]
    checks: list[Check]
    """The comparisons that have a limit."""
    verdicts: np.ndarray
    """By group, the worst of its checks."""


def judge_family(
    tally: Tally, rules: Sequence[GroupRule], policy: Policy, alpha: float, failed_before: Sequence[Mapping[str, Any]]
) -> Judged:
    family = tally.families[tuple(rule.column for rule in rules)]
    named = (group_label(rules[0].reference),)
    has_reference = len(rules) == 1 and rules[0].reference is not None and named in family.labels
    reference = family.labels.index(named) if has_reference else None
    # With just two groups, the second direction of one is the first of the other.
    both_ways = len(rules) == 1 and (has_reference or len(family.labels) > 2)
    comparisons = list(compare(tally, family, reference, both_ways))
    on_risks = any(rule.gate_on == "calibration" for rule in rules)
    risks = list(compare_risks(tally, family, reference)) if on_risks and len(rules) == 1 and tally.rows else []
    comparisons += risks
    limited = [(each, limit) for each in risks or comparisons if (limit := _limit(each, rules, policy)) is not None]
    applies = _applies(tally, family, None if risks else reference)
    # A gap and a ratio of the same rate rest on one test.
    tests = {(each.measure, each.reverse): np.where(applies, each.p_value, np.nan) for each, _ in limited}
    p_values = np.array(list(tests.values()))
    significant = dict(zip(tests, holm(p_values) <= alpha, strict=True))
    level = alpha / max(int(np.isfinite(p_values).sum()), 1)
    checks: list[Check] = []
    for each, limit in limited:
        proven = significant[each.measure, each.reverse]
        beyond = each.shortfall.value > limit + _ROUNDING
        failing = beyond & (proven | _failed_before(tally, family, each, failed_before))
        verdicts = np.where(failing, FAIL, np.where(each.shortfall.high <= limit, PASS, INCONCLUSIVE))
        checks.append(Check(each, limit, np.where(applies, verdicts, PASS), proven, level))
    if reference is None:
        _excuse_the_favoured(checks)
    worst = np.max([check.verdicts for check in checks], axis=(0, 2))
    return Judged(family, gates(rules), reference, comparisons, checks, worst)


def gates(rules: Sequence[GroupRule]) -> bool:
    """An intersection's rates differ by nature if those of one of its columns do, so it is then only reported."""
    return all(rule.gate and (len(rules) == 1 or rule.gate_on == "rates") for rule in rules)


def _limit(comparison: Comparison, rules: Sequence[GroupRule], policy: Policy) -> float | None:
    if comparison.is_ratio:
        return policy.max_error_ratio
    if comparison.measure.gap != "max_gap":
        return getattr(policy, str(comparison.measure.gap))
    # The wider of an intersection's two limits, or it would fail for a gap that one of its columns is allowed.
    return max(policy.max_gap if rule.max_gap is None else rule.max_gap for rule in rules)


def _applies(tally: Tally, family: Family, reference: int | None) -> np.ndarray:
    applies = np.ones((len(family.labels), len(tally.classes)), bool)
    if tally.kind == "classes":
        _, fp, fn, tp = tally.families[()].arrays["sums"][0].T
        applies &= fp + fn + tp > 0
    if reference is not None and len(family.labels) > 1:
        applies[reference] = False
    return applies


def _failed_before(
    tally: Tally, family: Family, comparison: Comparison, failures: Sequence[Mapping[str, Any]]
) -> np.ndarray:
    marked = np.zeros(comparison.favoured.shape, bool)
    for failure in failures:
        if failure["measure"] != comparison.name or set(failure["where"]) != set(family.columns):
            continue
        labels = tuple(failure["where"][column] for column in family.columns)
        if labels in family.labels and failure.get("class") in tally.classes:
            place = family.labels.index(labels), tally.classes.index(failure.get("class"))
            marked[place] |= comparison.two_sided or comparison.reverse == failure.get("favoured", False)
    return marked


def _excuse_the_favoured(checks: list[Check]) -> None:
    """A group that is ahead only of groups that fail in their own right is no second failure.

    The verdict then names those who are worse off, and a waiver for them is enough.
    """
    for check in checks:
        compared = check.comparison
        if not (compared.favoured & (check.verdicts != PASS)).any():
            continue
        alike = [each for each in checks if each.comparison.name == compared.name]
        behind = np.any([(each.verdicts == FAIL) & ~each.comparison.favoured for each in alike], axis=0)
        cases = np.where(behind, 0, compared.inside.cases)
        totals = np.nan_to_num(compared.inside.value) * cases
        remaining = cases.sum(axis=0) - cases
        value = divide(totals.sum(axis=0) - totals, np.where(remaining > 0, remaining, np.nan))
        against_them = replace(compared, other=replace(compared.other, value=value))
        still_ahead = (against_them.shortfall.value > check.limit + _ROUNDING) & (remaining >= _CASES_TO_LEAD)
        excused = compared.favoured & (check.verdicts == FAIL) & behind.any(axis=0) & ~still_ahead
        check.verdicts[excused] = PASS
