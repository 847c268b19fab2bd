"""Every group's figures, as plain values for JSON. A figure that cannot be estimated is None."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from mlpipe.auditing import clinical, curves
from mlpipe.auditing.checks import FAIL, INCONCLUSIVE, VERDICTS, Judged
from mlpipe.auditing.families import Family, groupings
from mlpipe.auditing.intervals import Interval, divide, ratio
from mlpipe.auditing.measures import Estimate, estimate, measures_of
from mlpipe.auditing.risk_comparisons import auc_by_group, calibration_by_group, has_probabilities
from mlpipe.auditing.tally import CELLS, Tally
from mlpipe.data.groups import group_name

_SMALLEST_YARDSTICK = 0.02
"""A group with a smaller share of the rows is not taken as the most selected one."""


def describe(tally: Tally, judged: Sequence[Judged], training: pd.DataFrame | None) -> dict[str, Any]:
    shares = {} if training is None else _training_shares(training, list(tally.levels))
    groups = []
    for each in judged:
        needs, favoured = needs_by_group(tally, each), _fail_only_by_leading(each)
        reference = None if each.reference is None else group_name(each.family.where(each.reference))
        for index, group in enumerate(_groups(tally, each.family, each)):
            group |= {"verdict": VERDICTS[each.verdicts[index]], "gated": each.gated, "needs": needs[index]}
            group |= {"reference": index == each.reference, "compared_with": reference or "everyone else"}
            group["favoured"] = bool(favoured[index])
            if training is not None:
                unseen = dict.fromkeys(shares[(), ()], 0)
                group |= shares.get((each.family.columns, each.family.labels[index]), unseen)
            groups.append(group)
    return {"overall": _groups(tally, tally.families[()], None)[0] | shares.get(((), ()), {}), "groups": groups}


def _fail_only_by_leading(judged: Judged) -> np.ndarray:
    """By group, whether it fails only because the rows that it is compared with are worse off."""
    behind = [(check.verdicts == FAIL) & ~check.comparison.favoured for check in judged.checks]
    return (judged.verdicts == FAIL) & ~np.any(behind, axis=(0, 2))


def needs_by_group(tally: Tally, judged: Judged) -> list[list[dict[str, Any]]]:
    """For each inconclusive group, the cases of each kind that it lacks or, if `outside`, that the other rows lack."""
    by_kind: dict[str, np.ndarray] = {}
    outside, present = {}, {}
    for check in (check for check in judged.checks if (check.verdicts == INCONCLUSIVE).any()):
        more, kind = check.cases_needed(), check.comparison.measure.cases
        by_kind[kind] = np.maximum(by_kind.get(kind, 0), np.where(np.isfinite(more), more, 0))
        outside[kind] = check.comparison.other.cases < check.comparison.inside.cases
        present[kind] = np.minimum(check.comparison.other.cases, check.comparison.inside.cases)
    needs: list[list[dict[str, Any]]] = [[] for _ in judged.family.labels]
    for kind, more in by_kind.items():
        for group in np.flatnonzero((judged.verdicts == INCONCLUSIVE) & more.any(axis=1)):
            k = more[group].argmax()
            about, elsewhere = int(float(f"{math.ceil(more[group, k]):.2g}")), bool(outside[kind][group, k])
            growth = float(more[group, k] / present[kind][group, k]) if present[kind][group, k] else None
            needs[group].append(
                {"cases": kind, "class": tally.classes[k], "more": about, "outside": elsewhere, "growth": growth}
            )
    return needs


def _groups(tally: Tally, family: Family, judged: Judged | None) -> list[dict[str, Any]]:
    estimates = {name: estimate(tally, family, measure) for name, measure in measures_of(tally).items()}
    # Each figure is one flat list, over groups and within them over classes.
    figures: dict[str, list[Any]] = {}
    if tally.kind != "errors":
        figures |= dict(zip(CELLS, family.arrays["sums"].reshape(-1, 4).T.astype(np.int64).tolist(), strict=True))
    figures |= {name: _entries(each.interval) for name, each in estimates.items()}
    if tally.kind == "errors":
        figures |= {name: _entries(np.maximum(estimates[name].interval, 0)) for name in ("mae", "mse")}
        figures["rmse"] = _entries(np.sqrt(np.maximum(estimates["mse"].interval, 0)))
    if family.sketches and tally.rows:
        figures |= _score_figures(tally, family, estimates)
    if judged and tally.rows:
        figures |= _comparison_figures(judged)
        if tally.kind != "errors":
            figures["impact_ratio"] = _entries(_impact(estimates["selection_rate"], judged.reference))
    parts = (dict(zip(figures, values, strict=True)) for values in zip(*figures.values(), strict=True))
    groups = []
    for index, size in enumerate(tally.sizes(family).tolist()):
        where = family.where(index)
        group = {"where": where, "name": group_name(where), "n": size}
        if tally.kind == "classes":
            classes = [{"class": name, **next(parts)} for name in tally.classes]
            groups.append(group | _averages(classes, size) | {"classes": classes})
        else:
            groups.append(group | next(parts))
    return groups


def _averages(classes: list[dict[str, Any]], size: int) -> dict[str, float | None]:
    def mean(name: str) -> float | None:
        values = [each[name]["value"] for each in classes if each.get(name)]
        return sum(values) / len(values) if values else None

    correct = sum(each["tp"] for each in classes) / size if size else None
    return {"share_correct": correct, "balanced_accuracy": mean("sensitivity"), "mean_auc": mean("auc")}


def _comparison_figures(judged: Judged) -> dict[str, list[Any]]:
    """Gaps are the group's value minus that of the rows it is compared with; error ratios are its over theirs."""
    verdicts = np.max([check.verdicts for check in judged.checks], axis=0)
    figures: dict[str, list[Any]] = {"verdict": [VERDICTS[each] for each in verdicts.ravel()]}
    limits = {check.comparison.name: check.limit for check in judged.checks}
    for each in (each for each in judged.comparisons if not each.reverse):
        value, low, high = each.shortfall
        if not each.is_ratio:
            ahead = each.two_sided & (each.inside.value > each.other.value)
            value, low, high = np.where(ahead, [value, low, high], [-value, -high, -low]) + 0.0
        if judged.reference is not None:
            value = np.where(np.arange(len(value))[:, None] == judged.reference, np.nan, value)
        entries = _entries((value, low, high))
        extras = zip(entries, _numbers(each.other.value), _numbers(each.p_value), strict=True)
        figures[each.name if each.is_ratio else f"{each.name}_gap"] = [
            entry and {**entry, "others": others, "limit": limits.get(each.name), "p_value": p_value}
            for entry, others, p_value in extras
        ]
    return figures


def _impact(selection: Estimate, reference: int | None) -> Interval:
    """Each selection rate over that of the reference group, or else of the most selected group."""
    sizes = selection.cases
    large = (sizes >= _SMALLEST_YARDSTICK * sizes.sum(axis=0)) | (sizes == sizes.max(axis=0))
    top = np.where(large, selection.value, -1).argmax(axis=0) if reference is None else reference
    classes = np.arange(sizes.shape[1])
    value, low, high = ratio(selection.interval, Interval(*(end[top, classes] for end in selection.interval)))
    low[top, classes] = high[top, classes] = value[top, classes]
    return Interval(value, low, high)


def _score_figures(tally: Tally, family: Family, estimates: dict[str, Estimate]) -> dict[str, list[Any]]:
    places = [(group, k) for group in range(len(family.labels)) for k in range(len(tally.classes))]
    scores = [family.sketches[k].scores(group) for group, k in places]
    figures = {"auc": _entries(auc_by_group(tally, family).interval)}
    if tally.kind == "binary":
        figures["roc"] = [curves.roc(*each) for each in scores]
    if has_probabilities(tally):
        observed = estimates["base_rate"]
        expected = np.reshape([curves.mean_score(*each) for each in scores], observed.value.shape)
        figures["mean_probability"] = _numbers(expected)
        figures["calibration"] = _entries(calibration_by_group(tally, family).interval)
        if tally.kind == "binary":
            worths = divide(observed.effective, observed.cases).ravel()
            bins = (curves.calibration(*each, worth) for each, worth in zip(scores, worths, strict=True))
            figures["calibration_curve"] = [_calibration_points(*each) for each in bins]
            fits = [clinical.slope_and_intercept(*each, worth) for each, worth in zip(scores, worths, strict=True)]
            figures["calibration_slope"], figures["calibration_intercept"] = map(list, zip(*fits, strict=True))
            if not family.columns:
                figures["decision_curve"] = [clinical.decision_curve(*scores[0])]
    return figures


def _calibration_points(rows: np.ndarray, predicted: np.ndarray, observed: Interval) -> list[dict[str, Any]]:
    points = zip(rows.tolist(), predicted.tolist(), _entries(observed), strict=True)
    return [{"n": int(size), "predicted": mean, **(entry or {})} for size, mean, entry in points]


def _training_shares(training: pd.DataFrame, columns: list[str]) -> dict[tuple, dict[str, Any]]:
    names = {"n": "training_share", "positives": "training_positives_share"}
    # A group column may itself be called "n"; the counts come after the labels.
    labels = training.loc[:, ~training.columns.duplicated()][columns].astype("category")
    counts = training.loc[:, ~training.columns.duplicated(keep="last")]
    amounts = {name: counts[key].to_numpy(float) for key, name in names.items() if key in counts}
    shares = {}
    for grouping in groupings(labels):
        figures = {name: _numbers(divide(grouping.total(each), each.sum())) for name, each in amounts.items()}
        figures["training_rows"] = grouping.total(amounts["training_share"]).astype(np.int64).tolist()
        for index, group in enumerate(grouping.labels):
            shares[grouping.columns, group] = {name: values[index] for name, values in figures.items()}
    return shares


def _entries(interval: Sequence[np.ndarray] | np.ndarray) -> list[Any]:
    ends = zip(*map(_numbers, interval), strict=True)
    return [None if value is None else {"value": value, "low": low, "high": high} for value, low, high in ends]


def _numbers(values: np.ndarray) -> list[float | None]:
    return np.where(np.isfinite(values), values.astype(object), np.array(None)).ravel().tolist()
