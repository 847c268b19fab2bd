"""What a candidate relies on, and how it copes with damaged rows. Both are measured on validation rows."""

import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from mlpipe.errors import UserCodeError
from mlpipe.estimators import lightgbm_trees
from mlpipe.estimators.base import Batch
from mlpipe.features.encoded import Encoded, stack
from mlpipe.tasks.base import DecisionRule, Task
from mlpipe.tasks.metrics import Measured, Truth, finite
from mlpipe.training.block_fits import Fit
from mlpipe.training.loading import Holdout

MOST_COLUMNS = 40
MISSING_SHARE = 0.1
OUTLIER_SHARE, OUTLIER_DEVIATIONS = 0.02, 10
_ROWS_FOR_ROBUSTNESS = 3000
_ROWS_FOR_IMPORTANCE, _ROWS_FOR_THE_WINNER = 10_000, 40_000
"""Scored in all, over the columns."""
_MOST_CELLS = 6_000_000

Change = Callable[[Encoded], Encoded]


def main_columns(task: Task, batch: Batch) -> list[str]:
    """Every feature; of very many, those that a few quick trees use most."""
    if len(task.contract.features) <= MOST_COLUMNS or not task.predicted:
        return list(task.contract.features)
    terms = batch.x.tree_terms()
    batch = batch[: max(1000, min(10_000, _MOST_CELLS // max(len(terms), 1)))]
    params = {"objective": "regression", "max_bin": 15, "num_leaves": 15, "learning_rate": 0.2}
    trees = lightgbm_trees.grow(
        batch.x.for_trees(), (batch.y - batch.y.mean()) / (batch.y.std() or 1), None, params, 25
    )
    gains: Counter[str] = Counter(dict.fromkeys(task.contract.features, 0))
    for term, gain in zip(terms, lightgbm_trees.booster(trees).feature_importance("gain"), strict=True):
        gains[term.source.column] += gain
    return [name for name, _ in gains.most_common(MOST_COLUMNS)]


class _Sample:
    """Some validation rows of each fold, with the fit that did not learn from them."""

    def __init__(
        self,
        task: Task,
        fits: list[Fit],
        batches: list[Batch],
        holdout: Holdout,
        decision_rule: DecisionRule,
        rows: int,
    ) -> None:
        self.task, self.fits, self.decision_rule = task, fits, decision_rule
        starts = np.cumsum([0, *map(len, batches)])
        picked, self.truth = _balanced(holdout.truth, task.classes, rows)
        self.pieces = [
            batch.x[picked[(start <= picked) & (picked < start + len(batch))] - start]
            for batch, start in zip(batches, starts, strict=False)
        ]
        self.plain = self._measure(self._margins([lambda x: x])[0])
        self.seconds_a_row = self._seconds / len(self.truth)

    def losses(self, changes: list[Change]) -> list[Measured]:
        """How much worse the metric gets under each change."""
        changed = [self._measure(margins) for margins in self._margins(changes)]
        return [self.plain - measured if self.task.metric.sign > 0 else measured - self.plain for measured in changed]

    def _margins(self, changes: list[Change]) -> np.ndarray:
        by_fold, self._seconds = [], 0.0
        for fit, x in zip(self.fits, self.pieces, strict=True):
            if len(x):
                together = stack([change(x) for change in changes])
                fit.fitted.margins(x[:1])  # Not timed: the first call loads the model.
                began = time.process_time()
                by_fold.append(fit.fitted.margins(together).reshape(len(changes), len(x), -1))
                self._seconds += time.process_time() - began
        return np.concatenate(by_fold, axis=1)

    def _measure(self, margins: np.ndarray) -> Measured:
        return self.task.metric.measure(self.truth, self.decision_rule.outcome(margins))


def _balanced(truth: Truth, classes: int, most: int) -> tuple[np.ndarray, Truth]:
    """A sample with as many rows of each class as can be had, weighted to stand for all rows."""
    rates = np.full(len(truth), min(1.0, most / len(truth)))
    if classes and most < len(truth):
        rates = np.minimum(1, most / classes / np.bincount(truth.y)[truth.y])
    rows = np.flatnonzero(np.random.default_rng(0).random(len(truth)) < rates)
    return rows, replace(truth[rows], weight=truth.weight[rows] / rates[rows])


def _speed_alone(fit: Fit, batch: Batch) -> dict[str, Any]:
    x, began = batch.x[:_ROWS_FOR_ROBUSTNESS], time.process_time()
    fit.fitted.margins(x)
    seconds = (time.process_time() - began) / len(x)
    return {"score_seconds_per_million": seconds * 1e6, "robustness": {}, "importance": [], "importance_rows": 0}


def probe(
    task: Task,
    fits: list[Fit],
    batches: list[Batch],
    holdout: Holdout,
    decision_rule: DecisionRule,
    columns: list[str],
    is_winner: bool,
) -> dict[str, Any]:
    """Speed of scoring, robustness and permutation importance; for the winner also the columns it could do without."""
    if task.is_probed:
        with suppress(UserCodeError):  # A team's estimator may refuse damaged rows, and still be fit to ship.
            return _probe(task, fits, batches, holdout, decision_rule, columns, is_winner)
    return _speed_alone(fits[0], batches[0])


def _probe(
    task: Task,
    fits: list[Fit],
    batches: list[Batch],
    holdout: Holdout,
    decision_rule: DecisionRule,
    columns: list[str],
    is_winner: bool,
) -> dict[str, Any]:
    random, columns = np.random.default_rng(task.contract.seed), columns[:MOST_COLUMNS]
    width = batches[0].x.numbers.shape[1] + batches[0].x.codes.shape[1] + task.classes

    def sample(rows: int, changes: int) -> _Sample:
        rows = min(rows * 2 // max(2, task.classes), _MOST_CELLS // width // changes)
        return _Sample(task, fits, batches, holdout, decision_rule, max(100, rows))

    def shuffled(*names: str) -> Change:
        return lambda x: x.replaced(names, x[random.permutation(len(x))])

    damaged = sample(_ROWS_FOR_ROBUSTNESS, 2)
    missing, outliers = damaged.losses(
        [
            lambda x: x.with_gaps(MISSING_SHARE, random),
            lambda x: x.with_outliers(OUTLIER_SHARE, OUTLIER_DEVIATIONS, random),
        ]
    )
    permuted = sample((_ROWS_FOR_THE_WINNER if is_winner else _ROWS_FOR_IMPORTANCE) // len(columns), len(columns))
    ids = permuted.truth.ids
    losses = permuted.losses([shuffled(name) for name in columns])
    importance = [{"column": name, **loss.interval(ids)} for name, loss in zip(columns, losses, strict=True)]
    found: dict[str, Any] = {
        "score_seconds_per_million": damaged.seconds_a_row * 1e6,
        "robustness": {"missing": finite(missing.value), "outliers": finite(outliers.value)},
        "importance": sorted(importance, key=lambda column: -(column["value"] or 0)),
        "importance_rows": len(permuted.truth),
    }
    idle = [column["column"] for column in found["importance"][1:] if column["low"] is not None and column["low"] <= 0]
    if is_winner and idle:
        # Columns that stand in for each other look idle one at a time, so they are also shuffled together.
        tried = [idle[-count:] for count in sorted({max(1, len(idle) * part // 4) for part in (1, 2, 3, 4)})]
        together = [loss.interval(ids) for loss in permuted.losses([shuffled(*names) for names in tried])]
        harmless = [
            {"columns": names, "loss": loss} for names, loss in zip(tried, together, strict=True) if loss["low"] <= 0
        ]
        found["droppable"] = harmless[-1] if harmless else None
    return found
