"""The gate's checks as linear constraints on the predictions, each with an aim inside its limit."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from mlpipe.fairness.checks import FAIL, Check, Judged
from mlpipe.fairness.families import Grouping, groupings
from mlpipe.fairness.gate import Audit
from mlpipe.fairness.policy import OperatingPoint
from mlpipe.fairness.threshold import rate_to_show

FEWEST_CASES = 10
MOST_CONSTRAINTS = 200
MOST_CELLS = 8_000_000
LEAST_AIM = 0.25
"""As a share of the limit. Closing a gap further costs much and gains nothing that the gate asks for."""


@dataclass(frozen=True)
class Constraint:
    """`constant + slopes @ predictions[:, output]` is a shortfall, which is 0 where both sides fare alike."""

    output: int
    on_positives: bool
    cases: np.ndarray
    """Which rows the rate counts."""
    slopes: np.ndarray
    constant: float
    limit: float
    error: float
    """The standard error of the shortfall."""
    noise: float
    """The shortfall up to which there is no telling it from chance, and so no aiming."""

    def aim(self, margin: float) -> float:
        return max(self.limit - margin * self.error, LEAST_AIM * self.limit, self.noise)


@dataclass(frozen=True)
class _Contrast:
    """One group's check, before any row is looked at."""

    judged: Judged
    check: Check
    group: int
    output: int
    sign: int
    """1 where the group is the side that falls short, -1 where the other side is."""
    even: float
    limit: float
    error: float
    noise: float
    urgency: float


def gate_constraints(audit: Audit, groups: pd.DataFrame, outcome: np.ndarray) -> list[Constraint]:
    """The most pressing of the checks that gate.

    `audit` is that of the unrepaired model on these rows. `outcome` has a column per class of its tally, true where
    the row is of that class; for regression it holds the errors.
    """
    contrasts = [
        contrast
        for judged in audit.judged
        for check in judged.checks
        for contrast in (_contrasts(judged, check) if judged.gated else ())
        if not audit.waiver_for(judged.family.where(contrast.group))
    ]
    contrasts.sort(key=lambda contrast: -contrast.urgency)
    members = {grouping.columns: grouping for grouping in groupings(groups)}
    kept = contrasts[: min(MOST_CONSTRAINTS, MOST_CELLS // len(groups))]
    found = (_on_rows(each, audit, members[each.judged.family.columns], outcome[:, each.output]) for each in kept)
    return [constraint for constraint in found if constraint]


def floor_constraints(point: OperatingPoint, actual: np.ndarray) -> list[Constraint]:
    """Hold the rate that has a floor where the threshold put it: lower breaks the floor, higher wastes the other."""
    on_positives = point.min_sensitivity is not None
    floor = point.min_sensitivity if on_positives else point.min_specificity
    if floor is None:
        return []
    cases = actual == on_positives
    rate = rate_to_show(floor, int(cases.sum()))
    selected = rate if on_positives else 1 - rate
    at_most = Constraint(0, on_positives, cases, cases / cases.sum(), -selected, 0, 0, 0)
    return [at_most, replace(at_most, slopes=-at_most.slopes, constant=selected)]


def _contrasts(judged: Judged, check: Check) -> Iterator[_Contrast]:
    compared = check.comparison
    own, other = compared.own, compared.other
    is_mean = compared.measure.bottom == ("rows",)
    if is_mean and compared.is_ratio:
        return  # a shift cannot make errors less spread out
    failed = check.verdicts == FAIL
    enough = failed | (np.minimum(own.effective, other.effective) >= FEWEST_CASES)
    # About the largest of so many standard normal draws.
    chance = np.sqrt(2 * np.log(2 * max(2, enough.sum())))
    for group, output in np.argwhere(enough):
        if group == judged.reference:
            continue
        sides = [(side.value[group, output], side.effective[group, output]) for side in (own, other)]
        spread = np.fmax(own.spread[group, output], other.spread[group, output])
        make = partial(_Contrast, judged, check, group, output)
        for sign in (1, -1) if is_mean else (-1 if compared.reverse else 1,):
            (worse, worse_cases), (better, better_cases) = sides[::sign]
            gap = worse - better if is_mean else better - worse
            ratio = check.limit if compared.is_ratio else 1
            error = float(np.sqrt(spread / worse_cases + ratio**2 * spread / better_cases))
            limit = (ratio - 1) * (1 - better) if compared.is_ratio else check.limit * compared.unit
            chance_gap = chance * np.sqrt(spread / worse_cases + spread / better_cases)
            noise = 0 if failed[group, output] or gap > chance_gap else chance_gap
            yield make(sign, limit * compared.is_ratio, limit, error, noise, (gap - limit / 2) / max(error, 1e-9))


def _on_rows(contrast: _Contrast, audit: Audit, grouping: Grouping, outcome: np.ndarray) -> Constraint | None:
    compared, judged = contrast.check.comparison, contrast.judged
    is_mean, on_positives = audit.tally.kind == "errors", compared.measure.cases != "negatives"
    cases = np.ones(len(outcome), bool) if is_mean else outcome == on_positives
    own = grouping.members == contrast.group
    other = ~own if judged.reference is None else grouping.members == judged.reference
    if audit.policy.waivers and (is_mean or compared.reverse):
        # The gate excuses a group for being ahead of waived ones.
        waived = np.array([bool(audit.waiver_for(judged.family.where(g))) for g in range(len(grouping.labels))])
        other &= ~waived[grouping.members]
    worse, better = (own & cases, other & cases)[:: contrast.sign]
    if not (worse.any() and better.any()):
        return None
    weights = worse / worse.sum() - (contrast.check.limit if compared.is_ratio else 1) * better / better.sum()
    # A row's error is 1 - prediction for a positive, the prediction for a negative, and error + shift for regression.
    if is_mean:
        slopes, constant = weights, weights @ outcome
    else:
        slopes, constant = (-weights, weights.sum()) if on_positives else (weights, 0)
    limits = contrast.limit, contrast.error, contrast.noise
    return Constraint(contrast.output, on_positives, cases, slopes, constant + contrast.even, *limits)
