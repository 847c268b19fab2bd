"""Fit one algorithm on any number of rows, as tasks on the cluster."""

import re
import time
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from operator import attrgetter, getitem
from statistics import median_low, mode
from typing import Any, Final, Literal

import numpy as np
import pandas as pd
from distributed import Client, Future

from mlpipe.data.ingest import groups_of
from mlpipe.data.rows import Rows
from mlpipe.estimators.base import STOPPED_ON, STYLE, Batch, Blocks, DistributedEstimator, MergingEstimator
from mlpipe.features.encoder import Encoder
from mlpipe.futures import submit
from mlpipe.stored import stored
from mlpipe.tasks.base import Task
from mlpipe.training.loading import encode, learn_encoder, load_held_out, load_table, rows_at_once
from mlpipe.training.sampling import join_samples, plan_rates, sample_block

_ROWS_TO_STOP_ON = 50_000
INSIDE: Final = "inside"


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


@dataclass(frozen=True)
class Fold:
    """Some rows to learn from. Those that fit in one table are loaded and encoded once, for every algorithm."""

    client: Client
    task: Task
    rows: Rows
    counts: pd.DataFrame
    """By class and group, for sampling."""
    encoder: Future
    widths: tuple[int, int]
    """Of a row: with indicators, and without."""
    table: Future
    """All the rows, or a random sample of as many as fit."""
    batch: Future
    mean_weight: Future
    validation_table: Future | None
    validation: Future | None
    stops_inside: bool
    """The validation rows will be audited, so a fit that stops early sets some of its own rows aside for that."""
    stage: str
    """Names its tasks. Dask's dashboard draws tasks of one name as one node, and cannot draw a cycle."""
    _samples: dict[tuple[int, bool], Future] = field(default_factory=dict)

    def fit(self, name: str, params: dict[str, Any] | Future) -> Future:
        return self._fit_on(self.rows, name, params, None)

    def update(self, name: str, params: dict[str, Any] | Future, new_rows: Rows, earlier: Future) -> Future:
        return self._fit_on(new_rows, name, params, earlier)

    def fit_first(self, name: str, params: Any, rows: int) -> Future:
        """On a random sample, for a trial."""
        sample = submit(self.client, "cut", getitem, self.batch, slice(rows), priority=5)
        return replace(self, stage="try").fit_batch(name, params, sample)

    def fit_batch(
        self, name: str, params: Any, rows: Future | Rows, start: Future | None = None, blocks: int = 1
    ) -> Future:
        eval_set = INSIDE if self.stops_inside else self.validation
        arguments = (self.task, name, params, rows, self.encoder, eval_set, start, blocks, self.mean_weight)
        return submit(
            self.client, f"{self.stage} {name}", fit_block, *arguments, priority=self.task.estimator(name).priority
        )

    def max_rows(self, name: str) -> int:
        algorithm = self.task.estimator(name)
        return algorithm.max_rows(self.widths[algorithm.is_narrow], self.task.classes)

    def draw_samples(self, names: list[str], rows: Rows) -> None:
        """Draw, in one pass over the rows, the samples that these algorithms need."""
        limits = {self.max_rows(name) for name in names if self.task.estimator(name).takes_sample}
        keys = [(limit, rows is self.rows) for limit in sorted(limits) if not self._fits_in(rows, limit)]
        keys = [key for key in keys if key not in self._samples]
        plans = [plan_rates(self.task, self.counts, min(limit, self.rows.count)) for limit, _ in keys]
        if not plans:
            return
        reached = rows.first(max(1, int(np.ceil(rows.count * max(plan.highest for plan in plans)))))
        blocks = [
            submit(self.client, "sample", sample_block, self.task, block, self.encoder, plans, priority=9)
            for block in reached.blocks(rows_at_once(self.task) // 2)
        ]
        for place, key in enumerate(keys):  # The largest goes first, as its fit takes longest.
            self._samples[key] = submit(self.client, "join sample", join_samples, blocks, place, priority=9 + place)

    def _fits_in(self, rows: Rows, limit: int) -> bool:
        return rows is self.rows and rows.count <= min(limit, rows_at_once(self.task))

    def _fit_on(self, rows: Rows, name: str, params: Any, earlier: Future | None) -> Future:
        algorithm, limit = self.task.estimator(name), self.max_rows(name)
        if issubclass(algorithm, DistributedEstimator):
            return self._fit_together(rows, name, params, earlier)
        if self._fits_in(rows, limit):
            return self.fit_batch(name, params, self.batch)
        if algorithm.takes_sample:
            self.draw_samples([name], rows)
            return self.fit_batch(name, params, self._samples[limit, rows is self.rows], earlier)
        limit = min(limit, rows_at_once(self.task))
        blocks, count = rows.blocks(limit), -(-self.rows.count // limit)
        if not issubclass(algorithm, MergingEstimator):
            for block in blocks:
                earlier = self.fit_batch(name, params, block, earlier, count)
            return earlier  # type: ignore[return-value]
        fits = [earlier or self.fit_batch(name, params, blocks.pop(0), None, count)]
        start = fits[0] if algorithm.shares_init else None
        fits += [self.fit_batch(name, params, block, start, count) for block in blocks]
        return submit(self.client, f"merge {name}", merge_fits, self.task, name, fits)

    def _fit_together(self, rows: Rows, name: str, params: Any, earlier: Future | None) -> Future:
        """Waits for the fit."""
        start, task, limit = partial(submit, self.client, priority=9, queued=False), self.task, self.max_rows(name)
        began = time.perf_counter()
        if self._fits_in(rows, limit):
            tables, blocks = [self.table], [start("encode", attrgetter("x"), self.batch)]
        else:
            tables = [
                start("load rows", load_table, task, block) for block in rows.blocks(min(limit, rows_at_once(task)))
            ]
            blocks = [start("encode", _encoded, table, self.encoder) for table in tables]
        sizes = self.client.gather([start("count", len, block) for block in blocks])
        tables, blocks = (
            [future for future, size in zip(each, sizes, strict=True) if size] for each in (tables, blocks)
        )
        estimator: Any = self.task.estimator(name)(
            params=params.result() if isinstance(params, Future) else params,
            random_state=task.contract.seed,
            init=earlier and earlier.result().fitted,
        )

        def groups() -> list[Future]:
            return [start("groups", groups_of, table, task.contract) for table in tables]

        fitted = estimator.fit_blocks(Blocks(self.client, start, blocks, list(filter(None, sizes)), groups))
        return start(f"{self.stage} {name}", Fit, *fitted, sum(sizes), time.perf_counter() - began)


def _mean_weight(batch: Batch) -> float:
    return float(batch.weight.mean())


def _encoded(table: Any, encoder: Encoder) -> Any:
    return encoder.encode(table)


def encode_folds(
    client: Client,
    task: Task,
    pairs: Sequence[tuple[Rows, Rows | None]],
    counts: pd.DataFrame,
    encoder: Future | None,
    stops_inside: bool = False,
) -> list[Fold]:
    """Each pair has rows to learn from, and perhaps rows to validate on. Without `encoder`, each learns its own."""
    start, folds, widths = partial(submit, client, priority=10), [], []
    for rows, held_out in pairs:
        table = start("load rows", load_table, task, rows.first(rows_at_once(task)))
        its_encoder = encoder or start("learn encoding", learn_encoder, task, table)
        batch = start("encode", encode, task, table, its_encoder, True)
        held_table = start("load rows", load_held_out, task, held_out) if held_out else None
        held_batch = held_table and start("encode", encode, task, held_table, its_encoder, False)
        weight, stage = start("weigh", _mean_weight, batch), "fit" if held_out else "refit"
        folds.append(
            Fold(
                client,
                task,
                rows,
                counts,
                its_encoder,
                (0, 0),
                table,
                batch,
                weight,
                held_table,
                held_batch,
                stops_inside and held_out is not None,
                stage,
            )
        )
        widths.append(start("measure width", attrgetter("width", "narrow_width"), its_encoder))
    return [replace(fold, widths=width) for fold, width in zip(folds, client.gather(widths), strict=True)]


def fit_block(
    task: Task,
    name: str,
    params: dict[str, Any],
    rows: Batch | Rows,
    encoder: Encoder,
    eval_set: Batch | Literal["inside"] | None,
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
    batch_to_fit = _with_every_class(batch, task.classes)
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


def _with_every_class(batch: Batch, classes: int) -> Batch:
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
