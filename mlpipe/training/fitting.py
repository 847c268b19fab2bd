"""Fit one algorithm on any number of rows, as tasks on the cluster."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from operator import attrgetter, getitem
from typing import Any

import numpy as np
import pandas as pd
from distributed import Client, Future

from mlpipe.data.ingest import groups_of
from mlpipe.data.rows import Rows
from mlpipe.estimators.base import Batch, Blocks, DistributedEstimator, MergingEstimator, SummingEstimator
from mlpipe.features.encoder import Encoder
from mlpipe.futures import submit
from mlpipe.tasks.base import Task
from mlpipe.training.block_fits import INSIDE, Fit, fit_block, merge_fits
from mlpipe.training.loading import encode, learn_encoder, load_held_out, load_table, rows_at_once
from mlpipe.training.sampling import join_samples, plan_rates, sample_block
from mlpipe.training.summing import add_sums, fit_sums, has_plan, is_settled, plan_sums, sum_block

_MOST_PASSES = 20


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
    delay: float = 0
    """Taken off the priority of its fits."""
    _samples: dict[tuple[int, bool], Future] = field(default_factory=dict)

    def fit(self, name: str, params: dict[str, Any] | Future) -> Future:
        return self._fit_on(self.rows, name, params, None)

    def update(self, name: str, params: dict[str, Any] | Future, new_rows: Rows, earlier: Future) -> Future:
        return self._fit_on(new_rows, name, params, earlier)

    def fit_first(self, name: str, params: Any, rows: int) -> Future:
        """On a random sample, for a trial."""
        return replace(self, stage="try").fit_batch(name, params, self._first(rows))

    def fit_batch(
        self, name: str, params: Any, rows: Future | Rows, start: Future | None = None, blocks: int = 1
    ) -> Future:
        arguments = (self.task, name, params, rows, self.encoder, self._eval_set, start, blocks, self.mean_weight)
        return submit(self.client, f"{self.stage} {name}", fit_block, *arguments, priority=self._priority(name))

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

    @property
    def _eval_set(self) -> Any:
        return INSIDE if self.stops_inside else self.validation

    def _priority(self, name: str) -> float:
        return self.task.estimator(name).priority - self.delay

    def _first(self, rows: int) -> Future:
        return submit(self.client, "cut", getitem, self.batch, slice(rows), priority=5)

    def _sample(self, name: str, rows: Rows) -> Future:
        if not self.task.estimator(name).takes_sample:
            return self._first(self.max_rows(name))
        self.draw_samples([name], rows)
        return self._samples[self.max_rows(name), rows is self.rows]

    def _fits_in(self, rows: Rows, limit: int) -> bool:
        return rows is self.rows and rows.count <= min(limit, rows_at_once(self.task))

    def _fit_on(self, rows: Rows, name: str, params: Any, earlier: Future | None) -> Future:
        algorithm, limit = self.task.estimator(name), self.max_rows(name)
        if issubclass(algorithm, DistributedEstimator):
            return self._fit_together(rows, name, params, earlier)
        if self._fits_in(rows, limit):
            return self.fit_batch(name, params, self.batch)
        has_more_than_a_sample = earlier or rows.count > limit or not algorithm.takes_sample
        if issubclass(algorithm, SummingEstimator) and has_more_than_a_sample:
            if fit := self._fit_by_sums(rows, name, params, earlier):
                return fit
        elif algorithm.takes_sample:
            return self.fit_batch(name, params, self._sample(name, rows), earlier)
        limit = min(limit, rows_at_once(self.task))
        blocks, count = rows.blocks(limit), len(self.rows.blocks(limit))
        if not issubclass(algorithm, MergingEstimator):
            for block in blocks:
                earlier = self.fit_batch(name, params, block, earlier, count)
            return earlier  # type: ignore[return-value]
        fits = [earlier or self.fit_batch(name, params, blocks.pop(0), None, count)]
        start = fits[0] if algorithm.shares_init else None
        fits += [self.fit_batch(name, params, block, start, count) for block in blocks]
        return submit(self.client, f"merge {name}", merge_fits, self.task, name, fits)

    def _fit_by_sums(self, rows: Rows, name: str, params: Any, earlier: Future | None) -> Future | None:
        """Waits for each pass over the rows. None where the algorithm has to merge its blocks' fits instead."""
        task, algorithm, sample = self.task, self.task.estimator(name), self._sample(name, self.rows)
        run, blocks = partial(submit, self.client, priority=self._priority(name)), rows.blocks(rows_at_once(task))

        def holds(check: Callable[[Fit], bool], fit: Future) -> bool:
            """Also of a fit that failed, so that its error is passed on."""
            answer = submit(self.client, f"check {name}", check, fit, priority=9, queued=False)
            return bool(answer.exception()) or answer.result()

        fit = earlier or run(f"plan {name}", plan_sums, task, name, params, sample, rows.count)
        if issubclass(algorithm, MergingEstimator) and not holds(has_plan, fit):
            return None
        for _ in range(_MOST_PASSES):
            sums = [
                run(f"sum {name}", sum_block, task, name, params, fit, block, self.encoder, self.mean_weight)
                for block in blocks
            ]
            summed = _total(self.client, [*sums, earlier] if earlier else sums)
            fit = run(f"{self.stage} {name}", fit_sums, task, name, params, sample, self._eval_set, fit, summed)
            if holds(is_settled, fit):
                break
            earlier, blocks = None, self.rows.blocks(rows_at_once(task))  # An update that moves far takes all rows.
        return fit

    def _fit_together(self, rows: Rows, name: str, params: Any, earlier: Future | None) -> Future:
        """Waits for the fit."""
        start, task, limit = partial(submit, self.client, priority=9, queued=False), self.task, self.max_rows(name)
        began = time.perf_counter()
        if self._fits_in(rows, limit):
            tables, blocks = [self.table], [start("encode", attrgetter("x"), self.batch)]
        else:
            tables = [
                start("load rows", load_table, task, block)
                for block in rows.blocks(min(limit, rows_at_once(task)), keeps_ids_whole=True)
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


def _total(client: Client, sums: list[Future]) -> Future:
    """In pairs, so that no worker holds many at once."""
    if len(sums) == 1:
        return sums[0]
    halves = (sums[: len(sums) // 2], sums[len(sums) // 2 :])
    return submit(client, "add sums", add_sums, *(_total(client, half) for half in halves), priority=9)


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
