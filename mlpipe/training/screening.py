"""On many rows, an algorithm is tried on a sample first. It gets all rows only if they might take it to the lead."""

from dataclasses import replace
from typing import Any

import numpy as np
from distributed import Future

from mlpipe.estimators.base import IncrementalEstimator
from mlpipe.tasks.base import Task
from mlpipe.training.fits import Failure, Fits, Folds, assess_fits

_ROWS_TO_SCREEN, _ROWS_A_TRIAL = 750_000, 100_000
_GAIN_TO_COME = 1.5
"""As a multiple of what the last quadrupling of rows gave. Errors that fall with the rows' square root give 1."""


def is_screened(folds: Folds, name: str) -> bool:
    """Never one that the contract names, or that has only new rows to add."""
    task, contract = folds.task, folds.task.contract
    is_named = name in (contract.algorithms or contract.models)
    is_spared = is_named or task.estimator(name).takes_sample or (folds.update and name in folds.update.fits)
    return bool(task.predicted) and not is_spared and folds.each[0].rows.count > _ROWS_TO_SCREEN


def try_algorithm(folds: Folds, name: str, params: dict[str, Any]) -> Fits | Failure:
    fold, task = folds.each[0], folds.task
    rows = min(_ROWS_A_TRIAL, fold.max_rows(name), folds.plan.rows_at_once)
    fits = [fold.fit_first(name, params, size) for size in (rows, rows // 4)]
    trial, smaller = (assess_fits(folds, name, [fit], fit) for fit in fits)
    if isinstance(trial, Failure):
        return trial
    merit, error = trial.assessment.merit(task, task.metric_name), trial.assessment.errors[task.metric_name]
    gain = np.inf if isinstance(smaller, Failure) else merit - smaller.assessment.merit(task, task.metric_name)
    # One that takes the blocks in turn cannot catch up later, so it starts now, on a worker that would be idle.
    started = _fit_on_all(folds, name, params) if issubclass(task.estimator(name), IncrementalEstimator) else None
    return replace(trial, best_case=merit + _GAIN_TO_COME * max(gain, 0) + 2 * error, started=started)


def contenders(task: Task, results: list[Fits | Failure]) -> list[Fits]:
    """The trials that go on to all rows. The others are stopped."""
    fits = [result for result in results if isinstance(result, Fits)]
    merits = [fit.assessment.merit(task, task.metric_name) for fit in fits if task.may_ship(fit.algorithm)]
    going_on = []
    for fit in fits:
        if fit.best_case is not None and not fit.best_case < max(merits):
            going_on.append(fit)
        elif fit.started:
            fit.started.cancel()
    return going_on


def go_on(folds: Folds, trial: Fits, params: dict[str, Any]) -> Fits | Failure:
    fit = trial.started or _fit_on_all(folds, trial.algorithm, params)
    return assess_fits(folds, trial.algorithm, [fit], fit)


def _fit_on_all(folds: Folds, name: str, params: dict[str, Any]) -> Future:
    """After every trial."""
    return replace(folds.each[0], delay=10).fit(name, params)
