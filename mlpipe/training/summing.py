"""What a worker does for an algorithm that learns from sums over all blocks. Each step passes on a `Fit`."""

import time
from dataclasses import replace
from typing import Any

from mlpipe.data.rows import Rows
from mlpipe.estimators.base import Batch, Sums
from mlpipe.features.encoder import Encoder
from mlpipe.tasks.base import Task
from mlpipe.training.block_fits import EvalSet, Fit, fit_block, with_every_class
from mlpipe.training.loading import encode, load_table


def plan_sums(task: Task, name: str, params: dict[str, Any], sample: Batch, all_rows: int) -> Fit:
    began, sample = time.perf_counter(), replace(sample, weight=sample.weight / sample.weight.mean())
    plan = _estimator(task, name, params).plan(with_every_class(sample, task.classes), all_rows)
    return Fit(None, {}, 0, time.perf_counter() - began, sums=Sums(plan, []))


def has_plan(fit: Fit) -> bool:
    return bool(fit.sums and fit.sums.plan)


def is_settled(fit: Fit) -> bool:
    return fit.sums is None or fit.sums.is_settled


def sum_block(
    task: Task, name: str, params: dict[str, Any], start: Fit, rows: Rows, encoder: Encoder, mean_weight: float
) -> Fit:
    assert start.sums
    if not start.sums.plan:
        return Fit(None, {}, 0, 0, sums=Sums(None, []))
    batch, began = encode(task, load_table(task, rows), encoder, True), time.perf_counter()
    totals = _estimator(task, name, params).sum_rows(start.sums.plan, replace(batch, weight=batch.weight / mean_weight))
    return Fit(None, {}, len(batch), time.perf_counter() - began, sums=Sums(None, totals))


def add_sums(one: Fit, other: Fit) -> Fit:
    assert one.sums and other.sums
    totals = [ours + theirs for ours, theirs in zip(one.sums.totals, other.sums.totals, strict=True)]
    return Fit(None, {}, one.rows + other.rows, one.seconds + other.seconds, sums=Sums(None, totals))


def fit_sums(
    task: Task, name: str, params: dict[str, Any], sample: Batch, eval_set: EvalSet, start: Fit, summed: Fit
) -> Fit:
    """Where there was nothing to sum, the fit is the sample's alone."""
    assert start.sums and summed.sums
    sums = Sums(start.sums.plan, summed.sums.totals)
    fit = fit_block(task, name, params, sample, None, eval_set, Fit(sums, {}, 0, 0), 1, 1.0)
    fit = replace(fit, seconds=start.seconds + fit.seconds)
    if not sums.totals:
        return fit
    sums = _estimator(task, name, fit.params).after(sums, fit.fitted)
    return replace(fit, rows=summed.rows, seconds=fit.seconds + summed.seconds, is_update=start.is_update, sums=sums)


def _estimator(task: Task, name: str, params: dict[str, Any]) -> Any:
    return task.estimator(name)(task.classes, params, task.contract.seed % 2**31)
