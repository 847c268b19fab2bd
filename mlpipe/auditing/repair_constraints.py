"""The gate's checks as linear constraints on the predictions, each with an aim inside its limit."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from mlpipe.auditing.checks import FAIL, Check, Judged
from mlpipe.auditing.families import Grouping, groupings
from mlpipe.auditing.gate import Audit
from mlpipe.auditing.threshold import effective_cases, rate_to_show
from mlpipe.contract.policy import OperatingPoint

FEWEST_CASES = 10
MOST_CONSTRAINTS = 200
MOST_CELLS = 8_000_000
_FURTHER_TO_PROVE = 1.35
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
    least: float
    """No aim is tighter than this, which keeps the repair from chasing noise in small groups."""

    def aim(self, margin: float) -> float:
        return max(self.limit - margin * self.error, self.least)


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
    least: float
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
        for contrast in (_contrasts(judged, check) if judged.gated and check.comparison.measure.bottom else ())
        if not audit.waiver_for(judged.family.where(contrast.group))
    ]
    if audit.policy.require_pass:
        contrasts = [_to_prove(each) if len(each.judged.family.columns) == 1 else each for each in contrasts]
    contrasts.sort(key=lambda contrast: -contrast.urgency)
    members = {grouping.columns: grouping for grouping in groupings(groups)}
    kept = contrasts[: min(MOST_CONSTRAINTS, MOST_CELLS // len(groups))]
    found = (_on_rows(each, audit, members[each.judged.family.columns], outcome[:, each.output]) for each in kept)
    return [constraint for constraint in found if constraint]


def _to_prove(contrast: _Contrast) -> _Contrast:
    """A proof needs the whole interval inside the limit, so it aims further in, as far as no gap at all."""
    return replace(contrast, error=_FURTHER_TO_PROVE * contrast.error, least=0.0)


def floor_constraints(point: OperatingPoint, actual: np.ndarray, weight: np.ndarray | None) -> list[Constraint]:
    """Hold the rate that has a floor where the threshold put it: lower breaks the floor, higher wastes the other."""
    on_positives = point.min_sensitivity is not None
    floor = point.min_sensitivity if on_positives else point.min_specificity
    if floor is None:
        return []
    cases = actual == on_positives
    weight = cases * (1.0 if weight is None else weight)
    count = effective_cases(weight)
    rate = rate_to_show(floor, count)
    selected = rate if on_positives else 1 - rate
    at_most = Constraint(
        0, on_positives, cases, weight / weight.sum(), -selected, limit=0, error=0.2 / np.sqrt(count), least=0
    )
    return [at_most, replace(at_most, slopes=-at_most.slopes, constant=selected)]


def _contrasts(judged: Judged, check: Check) -> Iterator[_Contrast]:
    compared = check.comparison
    inside, other = compared.inside, compared.other
    is_mean = compared.measure.bottom == ("rows",)
    if is_mean and compared.is_ratio:
        return  # a shift cannot make errors less spread out
    failed = check.verdicts == FAIL
    enough = failed | (np.minimum(inside.effective, other.effective) >= FEWEST_CASES)
    if judged.reference is not None:
        enough[judged.reference] = False
    if not (enough.any() and compared.unit > 0):
        return
    spread = np.fmax(np.fmax(inside.spread, other.spread)[enough], 1e-12 * compared.unit**2)
    for sign in (1, -1) if is_mean else (-1 if compared.reverse else 1,):
        worse, better = (inside, other)[::sign]
        gap = (worse.value - better.value)[enough] * (1 if is_mean else -1)
        variances = spread / worse.effective[enough], spread / better.effective[enough]
        ratio = check.limit if compared.is_ratio else 1
        error = np.sqrt(variances[0] + ratio**2 * variances[1])
        limit = np.full(len(gap), check.limit * compared.unit)
        if compared.is_ratio:
            limit = (ratio - 1) * (1 - better.value[enough])
        variance = variances[0] + variances[1]
        least = _beyond_chance(_unexplained(gap, variance, judged, enough), variance, LEAST_AIM * limit)
        least = np.where(failed[enough], np.minimum(least, limit / 2), least)
        columns = (limit * compared.is_ratio, limit, error, least, (gap - np.maximum(least, limit / 2)) / error)
        for (group, output), *figures in zip(np.argwhere(enough), *columns, strict=True):
            yield _Contrast(judged, check, group, output, sign, *figures)


def _unexplained(gap: np.ndarray, variance: np.ndarray, judged: Judged, kept: np.ndarray) -> np.ndarray:
    """Intersections' gaps, less what they owe to the coarser of their columns, whose own constraints see to that."""
    if len(judged.family.columns) < 2:
        return gap
    coarser = min(zip(*judged.family.labels, strict=True), key=lambda labels: len(set(labels)))
    groups, outputs = np.nonzero(kept)
    cells = pd.factorize(pd.Series(coarser), use_na_sentinel=False)[0][groups] * kept.shape[1] + outputs
    return gap - np.bincount(cells, gap / variance)[cells] / np.bincount(cells, 1 / variance)[cells]


def _beyond_chance(gap: np.ndarray, variance: np.ndarray, real: np.ndarray) -> np.ndarray:
    """How large each group's gap must look for its likely real part to be `real` (empirical Bayes).

    If the family's groups differ no more than chance would make them, only a gap that stands out from all is believed.
    """
    between = np.average(gap**2 - variance, weights=(variance + np.median(variance)) ** -2)
    stands_out = np.sqrt(2 * np.log(4 * len(gap)) * variance)
    shrunk = real * (1 + variance / between) if between > 0 else np.inf
    return np.where(gap > stands_out, real, np.maximum(real, np.minimum(shrunk, stands_out)))


def _on_rows(contrast: _Contrast, audit: Audit, grouping: Grouping, outcome: np.ndarray) -> Constraint | None:
    compared, judged = contrast.check.comparison, contrast.judged
    is_mean, on_positives = audit.tally.kind == "errors", compared.measure.cases != "negatives"
    cases = np.ones(len(outcome), bool) if is_mean else outcome == on_positives
    inside = grouping.members == contrast.group
    other = ~inside if judged.reference is None else grouping.members == judged.reference
    if audit.policy.waivers and (is_mean or compared.reverse):
        # The gate excuses a group for being ahead of waived ones.
        waived = np.array([bool(audit.waiver_for(judged.family.where(g))) for g in range(len(grouping.labels))])
        other &= ~waived[grouping.members]
    worse, better = (inside & cases, other & cases)[:: contrast.sign]
    if not (worse.any() and better.any()):
        return None
    weights = worse / worse.sum() - (contrast.check.limit if compared.is_ratio else 1) * better / better.sum()
    # A row's error is 1 - prediction for a positive, the prediction for a negative, and error + shift for regression.
    if is_mean:
        slopes, constant = weights, weights @ outcome
    else:
        slopes, constant = (-weights, weights.sum()) if on_positives else (weights, 0)
    limits = contrast.limit, contrast.error, contrast.least
    return Constraint(contrast.output, on_positives, cases, slopes, constant + contrast.even, *limits)
