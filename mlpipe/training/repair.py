"""What a repair knows of each row's groups: the groups themselves, or a model's chances of them."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
from distributed import Future

from mlpipe.data.ingest import groups_of
from mlpipe.estimators.base import Batch
from mlpipe.estimators.membership import Layout, Membership, fit_membership, plan_layout
from mlpipe.futures import submit
from mlpipe.tasks.base import Task
from mlpipe.training.fits import Folds
from mlpipe.training.fitting import Fold
from mlpipe.training.loading import Holdout


@dataclass(frozen=True)
class Hints:
    validation: Future
    final: Future | None = None
    """The membership model that goes into a repaired model."""
    by_fold: list[Future] = field(default_factory=list)


def fit_hints(folds: Folds) -> Hints:
    client, task = folds.client, folds.task
    if task.contract.fairness.repair == "group_thresholds":
        return Hints(submit(client, "groups", _true_groups, folds.holdout))
    layout = submit(client, "plan repair", _layout, task, folds.final.table)

    def fit(fold: Fold) -> Future:
        return submit(client, "fit membership", _fit, task, fold.table, fold.batch, layout)

    models = [fit(fold) for fold in folds.each]
    final = fit(folds.final) if folds.plan.is_cross_validated else models[0]
    return Hints(submit(client, "score membership", _chances, models, folds.validation), final, models)


def _true_groups(holdout: Holdout) -> Any:
    return holdout.truth.groups


def _layout(task: Task, table: pa.Table) -> Layout:
    label = task.target(table) if task.classes else None
    return plan_layout(groups_of(table, task.contract), label, task.contract.fairness)


def _fit(task: Task, table: pa.Table, batch: Batch, layout: Layout) -> Membership:
    contract, label = task.contract, batch.y if task.classes else None
    # Cross-fitted effects give a category several values, and trees would learn those in place of the one in scoring.
    x = replace(batch.x, folds=None).for_trees()
    return fit_membership(x, groups_of(table, contract), label, contract.fairness, contract.seed, layout)


def _chances(models: list[Membership], batches: list[Batch]) -> np.ndarray:
    return np.vstack([model.predict(batch.x.for_trees()) for model, batch in zip(models, batches, strict=True)])
