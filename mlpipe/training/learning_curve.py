"""Would more data help? The winner's algorithm, fitted on a third, a ninth and a twenty-seventh of the rows."""

from typing import Any

import numpy as np
from distributed import Future

from mlpipe.data.groups import group_name
from mlpipe.estimators.base import STYLE
from mlpipe.futures import submit
from mlpipe.tasks.base import Task
from mlpipe.tasks.metrics import Measured, Outcome, Truth
from mlpipe.training.block_fits import Fit, held_out_margins, settled_params
from mlpipe.training.fits import Fits, Folds
from mlpipe.training.loading import Holdout
from mlpipe.training.monotone import params_for

_SHARES = (1 / 27, 1 / 9, 1 / 3)
_FEWEST_ROWS, _MOST_ROWS = 20, 200_000
_MOST_GROUPS = 12


def learning_curve(folds: Folds, full: Fits) -> Future:
    """The last point is the fit that was already made."""
    client, task, name, last = folds.client, folds.task, full.algorithm, folds.each[-1]
    params = submit(client, "settle style", _in_its_style, params_for(task, name), full.by_fold)
    most = min(last.rows.count, last.max_rows(name), folds.plan.rows_at_once, _MOST_ROWS)
    sizes = [int(share * most) for share in _SHARES if share * most >= _FEWEST_ROWS]
    used = slice(None) if folds.plan.refits_all and not folds.plan.is_forward else slice(-1, None)
    fits = [[fold.fit_first(name, params, rows) for fold in folds.each[used]] for rows in sizes]
    margins = [submit(client, "score curve", held_out_margins, by_fold, folds.validation[used]) for by_fold in fits]
    return submit(
        client, "learning curve", _curve, task, name, sizes, full.by_fold[-1], [*margins, full.margins], folds.holdout
    )


def _in_its_style(params: dict[str, Any], fits: list[Fit]) -> dict[str, Any]:
    """Trying every style again for each point would take longer than the fits did."""
    return params | {name: value for name, value in settled_params(fits).items() if name == STYLE}


def _curve(
    task: Task, name: str, sizes: list[int], full: Fit, margins: list[np.ndarray], holdout: Holdout
) -> dict[str, Any]:
    rows = slice(-len(margins[0]), None)  # The last fold's, where only that was fitted again.
    truth, margins = holdout.truth[rows], [scores[rows] for scores in margins]
    outcomes = [task.fit_decision_rule(scores, truth).outcome(scores) for scores in margins]
    groups = [
        {"name": group_name({column: label}), **_line(task, truth[inside], [outcome[inside] for outcome in outcomes])}
        for column, label, inside in _largest_groups(truth)
    ]
    return {
        "algorithm": name,
        "metric": task.metric_name,
        "rows": [*sizes, full.rows],
        "overall": _line(task, truth, outcomes),
        "groups": groups,
    }


def _largest_groups(truth: Truth) -> list[tuple[str, str | None, np.ndarray]]:
    groups = []
    for column in truth.groups:
        labels = truth.groups[column].array
        counts, names = np.bincount(labels.codes.astype(int) + 1), [None, *labels.categories]
        largest = np.argsort(-counts, kind="stable")[: max(2, _MOST_GROUPS // truth.groups.shape[1])]
        groups += [(column, names[code], labels.codes == code - 1) for code in sorted(largest) if counts[code]]
    return groups


def _line(task: Task, truth: Truth, outcomes: list[Outcome]) -> dict[str, Any]:
    """`last_gain` is what the last step in rows brought; more data helps if it is clearly above zero."""
    points = [task.metric.measure(truth, outcome) for outcome in outcomes]
    before, after = points[-2:] if len(points) > 1 else (Measured(np.nan), points[0])
    gain = (after - before if task.metric.sign > 0 else before - after).interval(truth.ids)
    helps = None if gain["low"] is None else gain["low"] > 0
    return {
        "points": [point.interval(truth.ids, task.metric.bounds) for point in points],
        "last_gain": gain,
        "more_data_helps": helps,
    }
