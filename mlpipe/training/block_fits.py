"""What a worker does to fit one algorithm on one block of rows, and to put such fits together."""

import re
import time
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from statistics import median_low, mode
from typing import Any, Final, Literal

import numpy as np

from mlpipe.data.rows import Rows
from mlpipe.estimators.base import STOPPED_ON, STYLE, Batch, MergingEstimator, Sums
from mlpipe.stored import stored
from mlpipe.tasks.base import Task
from mlpipe.training.loading import encode, load_table

_ROWS_TO_STOP_ON = 50_000
INSIDE: Final = "inside"
EvalSet = Batch | Literal["inside"] | None


@stored
@dataclass(frozen=True)
class Fit:
    fitted: Any
    params: dict[str, Any]
    rows: int
    seconds: float
    """On all workers together."""
    is_update: bool = False
    weight: float = 0.0
    """Of its rows together."""
    warnings: list[str] = field(default_factory=list)
    sums: Sums | None = None
    """What a `SummingEstimator` adds later rows to."""


def fit_block(
    task: Task,
    name: str,
    params: dict[str, Any],
    rows: Batch | Rows,
    encoder: Any,
    eval_set: EvalSet,
    start: Fit | None,
    blocks: int,
    mean_weight: float,
) -> Fit:
    """With `start`, an algorithm that merges gives this block's own fit, and any other the fit of all rows so far."""
    algorithm = task.estimator(name)
    batch = rows if isinstance(rows, Batch) else encode(task, load_table(task, rows), encoder, True)
    goes_on = start if start and not issubclass(algorithm, MergingEstimator) else Fit(None, {}, 0, 0)
    if not batch.weight.any():
        return goes_on
    began = time.perf_counter()
    seed = (task.contract.seed + (0 if isinstance(rows, Batch) else int(rows.span[0] * 997))) % 2**31
    weight = goes_on.weight + float(batch.weight.sum())
    # Blocks share one unit of weight, or a heavy block would count no more than a light one.
    batch = replace(batch, weight=batch.weight / (batch.weight.mean() if isinstance(rows, Batch) else mean_weight))
    rows_seen = len(batch)
    if eval_set == INSIDE:
        batch, eval_set = _set_aside(batch) if algorithm.uses_eval_set else (batch, None)
    batch_to_fit = with_every_class(batch, task.classes)
    estimator = algorithm(task.classes, params, seed, blocks, init=start and start.fitted)
    with warnings.catch_warnings(record=True, action="always") as caught:
        estimator.fit(batch_to_fit.x, batch_to_fit.y, batch_to_fit.weight, eval_set and eval_set[:_ROWS_TO_STOP_ON])
    seconds, told = goes_on.seconds + time.perf_counter() - began, sorted({*goes_on.warnings, *_told(caught)})
    return Fit(
        estimator.model_,
        goes_on.params or ({STYLE: params[STYLE]} if STYLE in params else {}) | estimator.params_,
        goes_on.rows + rows_seen,
        seconds,
        goes_on.is_update,
        weight,
        told,
    )


def _set_aside(batch: Batch) -> tuple[Batch, Batch | None]:
    """Rows to learn from, and rows to stop on. These are of one fold of the encoding, so an id is on one side."""
    assert batch.x.folds is not None
    aside = batch.x.folds == 0
    if not (batch.weight[aside].any() and batch.weight[~aside].any()):
        return batch, None
    return batch[np.flatnonzero(~aside)], batch[np.flatnonzero(aside)]


def _told(caught: list[warnings.WarningMessage]) -> Iterator[str]:
    """A warning may quote values from the rows, so only its opening words are passed on."""
    for warning in caught:
        if not issubclass(warning.category, DeprecationWarning | FutureWarning | ResourceWarning):
            opening = re.split(r"[\d:(\['\"\n]|\. ", str(warning.message))[0].strip(" .")
            yield f"{warning.category.__name__}: {opening}"


def with_every_class(batch: Batch, classes: int) -> Batch:
    """A nearly weightless row for each absent class, so that all fits have like outputs."""
    absent = np.flatnonzero(np.bincount(batch.y, batch.weight, classes) == 0) if classes else np.zeros(0)
    if not len(absent):
        return batch
    padded = batch[np.append(np.arange(len(batch)), np.zeros(len(absent), int))]
    return replace(padded, y=np.append(batch.y, absent), weight=np.append(batch.weight, np.full(len(absent), 1e-3)))


def merge_fits(task: Task, name: str, fits: list[Fit]) -> Fit:
    fits = [fit for fit in fits if fit.rows]
    weights = np.array([fit.weight or fit.rows for fit in fits], float)
    merged = task.estimator(name).merge([fit.fitted for fit in fits], weights / weights.sum())  # type: ignore[attr-defined]
    rows, seconds = sum(fit.rows for fit in fits), sum(fit.seconds for fit in fits)
    told = sorted({text for fit in fits for text in fit.warnings})
    return Fit(merged, fits[0].params, rows, seconds, fits[0].is_update, weights.sum(), told)


def held_out_margins(fits: list[Fit], batches: list[Batch]) -> np.ndarray:
    return np.vstack([fit.fitted.margins(batch.x) for fit, batch in zip(fits, batches, strict=True)])


def settled_params(fits: list[Fit], is_exact: bool = False) -> dict[str, Any]:
    """What the folds agreed on, such as how long to train, for a fit that has no rows left to check on."""
    style = mode(fit.params.get(STYLE) for fit in fits)
    fits = [fit for fit in fits if fit.params.get(STYLE) == style]
    tried = {name: [fit.params[name] for fit in fits if name in fit.params] for name in fits[0].params}
    if is_exact:
        tried.pop(STOPPED_ON, None)
    return {
        name: median_low(values) if isinstance(values[0], int | float) else values[0] for name, values in tried.items()
    }
