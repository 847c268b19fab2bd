"""For groups that differ by nature: is each one's risk right on average, and are its rows ranked as well?

Where the outcome is far commoner in one group, one threshold on honest probabilities must give the groups different
sensitivities. Calibration and the AUC within each group do not depend on that.
"""

from collections.abc import Iterator

import numpy as np
from scipy.special import ndtr

from mlpipe.auditing import curves
from mlpipe.auditing.comparisons import Comparison, welch
from mlpipe.auditing.families import Family
from mlpipe.auditing.intervals import divide
from mlpipe.auditing.measures import RATES, Estimate, Measure, Rate, estimate
from mlpipe.auditing.tally import Tally
from mlpipe.errors import InputError

AUC = Measure((), (), "rows", gap="max_auc_gap")
CALIBRATION = Measure((), (), "rows", gap="max_calibration_error")
_ENDLESS = 1e12


def has_probabilities(tally: Tally) -> bool:
    sketches = tally.families[()].sketches
    return bool(sketches) and all(each.values.min() >= 0 and each.values.max() <= 1 for each in sketches)


def auc_by_group(tally: Tally, family: Family) -> Rate:
    shape = (len(family.labels), len(tally.classes))
    negatives, positives = (estimate(tally, family, RATES[name]) for name in ("specificity", "sensitivity"))
    worth = np.stack([_worth_as_scores(negatives), _worth_as_scores(positives)], axis=-1)
    found = [curves.auc(*family.sketches[k].scores(group), tuple(worth[group, k])) for group, k in np.ndindex(shape)]
    areas, cases = np.array(found).T.reshape(2, *shape)
    return Rate(areas, negatives.cases + positives.cases, np.nan_to_num(cases), areas * (1 - areas), cases)


def calibration_by_group(tally: Tally, family: Family) -> Estimate:
    """The mean probability minus the observed share."""
    observed = estimate(tally, family, RATES["base_rate"])
    found = [curves.errors(*family.sketches[k].scores(group)) for group, k in np.ndindex(observed.value.shape)]
    value, spread = np.array(found).T.reshape(2, *observed.value.shape)
    return Estimate(value, observed.cases, observed.effective, spread, observed.ids)


def compare_risks(tally: Tally, family: Family, reference: int | None) -> Iterator[Comparison]:
    if not has_probabilities(tally):
        raise InputError(f"gating {family.columns[0]!r} on calibration needs probabilities. Give scores from 0 to 1.")
    errors = calibration_by_group(tally, family)
    zeros = np.zeros_like(errors.value)
    perfect = Estimate(zeros, zeros + _ENDLESS, zeros + _ENDLESS, zeros, zeros + _ENDLESS)
    above = welch(errors, perfect)[1]
    yield Comparison("calibration", CALIBRATION, False, errors, perfect, 2 * np.minimum(above, 1 - above))
    areas = auc_by_group(tally, family)
    others = _within_other_groups(areas) if reference is None else areas.of_group(reference)
    variance = others.value * (1 - others.value) * (divide(1, areas.effective) + divide(1, others.effective))
    yield Comparison("auc", AUC, False, areas, others, ndtr(divide(areas.value - others.value, np.sqrt(variance))))


def _within_other_groups(areas: Rate) -> Rate:
    """Pooling their rows would give them credit for telling the groups apart."""
    effective, totals = areas.effective.sum(axis=0) - areas.effective, np.nan_to_num(areas.value) * areas.effective
    value = divide(totals.sum(axis=0) - totals, np.where(effective > 1e-9, effective, np.nan)).clip(0, 1)
    return Rate(value, areas.cases.sum(axis=0) - areas.cases, effective, value * (1 - value), effective)


def _worth_as_scores(rate: Estimate) -> np.ndarray:
    """Scores of one id are more alike than their sides of a threshold show, so double the allowance for that."""
    return np.fmin(np.fmax(divide(rate.cases, 2 * divide(rate.cases, rate.effective) - 1), rate.ids), rate.effective)
