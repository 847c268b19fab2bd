"""Each algorithm's fits on the folds, and its margins for the rows that they held out."""

from dataclasses import dataclass, replace
from textwrap import shorten
from typing import Any

import numpy as np
import pandas as pd
from distributed import Client, Future

from mlpipe.data.dataset import Dataset
from mlpipe.data.split import TRAINING
from mlpipe.errors import InputError, MlpipeError, UserCodeError
from mlpipe.estimators.base import DistributedEstimator, IncrementalEstimator
from mlpipe.futures import submit
from mlpipe.tasks.base import BLEND, Task
from mlpipe.training.assessment import Assessment, assess
from mlpipe.training.block_fits import Fit, held_out_margins, settled_params
from mlpipe.training.fitting import Fold, encode_folds
from mlpipe.training.loading import Holdout, holdout_of
from mlpipe.training.monotone import left_out
from mlpipe.training.plan import FoldPlan
from mlpipe.training.updates import Update


@dataclass(frozen=True)
class Folds:
    client: Client
    plan: FoldPlan
    each: list[Fold]
    final: Fold
    """The rows of the fits that go into the models."""
    holdout: Future
    """The validation rows of all folds, in turn."""
    counts: pd.DataFrame
    """Of the training and validation rows."""
    update: Update | None

    @property
    def task(self) -> Task:
        return self.plan.task

    @property
    def validation(self) -> list[Future | None]:
        return [fold.validation for fold in self.each]


@dataclass(frozen=True)
class Fits:
    algorithm: str
    by_fold: list[Future]
    final: Future
    margins: Future
    assessment: Assessment
    best_case: float | None = None
    """Of a trial on a sample: the merit that all rows might give."""
    started: Future | None = None
    """Of a trial: the fit on all rows, if it is under way."""


@dataclass(frozen=True)
class Failure:
    algorithm: str
    reason: str


def algorithms_to_fit(task: Task) -> list[str]:
    """The slowest first."""
    return sorted(
        (name for name in task.candidates if name not in (BLEND, *left_out(task))),
        key=lambda name: -task.estimator(name).priority,
    )


def prepare_folds(client: Client, dataset: Dataset, plan: FoldPlan, update: Update | None) -> Folds:
    task, all_counts = plan.task, dataset.counts(*plan.development.sides)
    if not algorithms_to_fit(task):
        raise InputError(
            "none of the `algorithms` can keep a column monotone. Add gradient_boosting, or remove `monotone`."
        )
    counts = all_counts if plan.is_cross_validated else dataset.counts(TRAINING)
    pairs = [*plan.folds, *([(plan.development, None)] if plan.is_cross_validated else [])]
    folds = encode_folds(client, task, pairs, counts, update.encoder if update else None, plan.is_nested)
    each = folds[: len(plan.folds)]
    updated = update.fits if update else {}
    only_add = [name for name in updated if issubclass(task.estimator(name), IncrementalEstimator)]
    for fold in each:
        fold.draw_samples([name for name in algorithms_to_fit(task) if name not in only_add], fold.rows)
    holdout = submit(client, "hold out", holdout_of, task, [fold.validation_table for fold in each], priority=8)
    return Folds(client, plan, each, folds[-1], holdout, all_counts, update)


def fit_algorithm(folds: Folds, name: str, params: dict[str, Any]) -> Fits | Failure:
    update = folds.update
    if update and name in update.fits:
        fits = [folds.each[0].update(name, params, update.new_rows, update.fits[name])]
    elif folds.plan.fits_twice and folds.task.estimator(name).uses_eval_set:
        fits = _fit_twice(folds.each, name, params)
    else:
        fits = [fold.fit(name, params) for fold in folds.each]
    return assess_fits(folds, name, fits, final_fit(folds.final, name, fits) if folds.plan.refits_all else fits[-1])


def assess_fits(folds: Folds, name: str, fits: list[Future], final: Future) -> Fits | Failure:
    """Waits for the cluster. An error of the algorithm's own is returned, so that the others can go on."""
    client = folds.client
    margins = submit(client, f"score {name}", held_out_margins, fits, folds.validation, priority=5)
    assessed = submit(client, f"assess {name}", _assess, folds.task, margins, folds.holdout, final, priority=5)
    error = assessed.exception()
    if isinstance(error, MlpipeError | OSError):
        raise error
    if isinstance(error, UserCodeError):
        return Failure(name, str(error))
    if error:
        return Failure(name, f"{type(error).__name__}: {shorten(str(error), 300)}")
    return Fits(name, fits, final, margins, assessed.result())


def trial_count(rows_a_fold: int) -> int:
    """The fewer rows there are to stop on, the more the trials differ."""
    return 5 if rows_a_fold <= 2000 else 2


def _fit_twice(folds: list[Fold], name: str, params: dict[str, Any]) -> list[Future]:
    """Trials find how long to train. Each fold is then fitted as the other folds' trials suggest."""
    tried = folds[: trial_count(folds[0].rows.count)]
    trials = [replace(fold, stops_inside=False, stage="tune").fit(name, params) for fold in tried]
    fits = []
    for place, fold in enumerate(folds):
        others = trials[:place] + trials[place + 1 :]
        settled = submit(fold.client, "settle trials", settled_params, others, True, priority=5)
        fits.append(replace(fold, stops_inside=False, validation=None).fit(name, settled))
    return fits


def final_fit(fold: Fold, name: str, earlier: list[Future]) -> Future:
    # A required rate was set on the earlier fits' scores, and holds only for a fit whose scores are spread like theirs.
    is_exact = fold.task.contract.operating_point.has_floor
    earlier = earlier[-3:] if fold.rows.split.time else earlier  # The first windows learned from too few rows.
    params = submit(fold.client, "settle parameters", settled_params, earlier, is_exact, priority=5)
    if issubclass(fold.task.estimator(name), DistributedEstimator):
        return fold.update(name, params, fold.rows, earlier[0])
    return fold.fit(name, params)


def _assess(task: Task, margins: np.ndarray, holdout: Holdout, final: Fit) -> Assessment:
    """Takes the final fit only so that its failure is the algorithm's too."""
    return assess(task, margins, holdout.truth)
