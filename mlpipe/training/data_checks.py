"""Changes in the data that are more likely a mishap than news. Nothing is trained until the user accepts them."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from distributed import Client
from scipy.special import bdtr

from mlpipe.data.dataset import Dataset
from mlpipe.data.keys import CONTENT, FINGERPRINT, ROW
from mlpipe.data.repeats import RowsByFile
from mlpipe.futures import submit
from mlpipe.io.arrays import as_floats, one_array
from mlpipe.io.storage import Storage
from mlpipe.tasks.base import Task
from mlpipe.tracking.state import State
from mlpipe.training.drift import LARGE, stability_index
from mlpipe.training.learned import Record, record_of
from mlpipe.training.loading import rows_at_once

_SHARP_SHIFT = 2.0
"""A population stability index. Moving a column by one and a half standard deviations gives about this."""
_DISJOINT = 5.0
_LEFT = 0.7
"""A smaller share of the rows is a loss."""
_MOST_STEPS = 366
"""Of a column that counts months, weeks or days."""
_MOST_ROWS, _FEWEST_ROWS_A_FILE = 100_000, 30
_QUANTILES = [0.005, *np.arange(1, 10) / 10, 0.995]
_MOST_CATEGORIES = 30
_CLASS_SHARE_LEFT, _BY_CHANCE = 0.2, 1e-4
_LITTLE_OVERLAP = 0.2
_VARIANCE_EXPLAINED = 0.005


@dataclass(frozen=True)
class LostRows:
    before: int
    now: int


@dataclass(frozen=True)
class UnlikeFile:
    name: str
    columns: list[dict[str, Any]]
    """As in a run's `drift`."""


def lost_rows(dataset: Dataset, state: State) -> LostRows | None:
    """Against the most since the user last accepted a loss, so that many small losses add up."""
    before, now = state.most_rows or sum(state.trained.get("files", {}).values()), dataset.everything.count
    # Files that have left the window may be taken away.
    has_lost_used_rows = dataset.split.start is None or dataset.used_rows < _LEFT * state.trained.get(
        "rows_used", before
    )
    return LostRows(before, now) if state.champion and now < _LEFT * before and has_lost_used_rows else None


def unlike_files(client: Client, task: Task, dataset: Dataset, state: State) -> list[UnlikeFile]:
    """New rows are compared with those of the last training or, if none of those is left, file with file."""
    validated = dataset.validated
    sources = [source for source in validated.usable if not source.is_test]
    known = [source for source in sources if source.key in state.trained.get("files", ())]
    new = [source for source in sources if source.key not in state.trained.get("files", ())]
    if not new or task.publishes_all_rows or (len(sources) < 2 and not state.trained):
        return []
    last = record_of(dataset.storage, state.trained.get("run", "none"))
    rows_by_file = [validated.rows_by_file(some) for some in (new, known)]
    found = submit(client, "compare files", _unlike, task, *rows_by_file, last, dataset.everything.copies).result()
    return [UnlikeFile(new[number].file.name, list(columns.values())) for number, columns in found.items()]


def _unlike(task: Task, new: RowsByFile, known: RowsByFile, last: Record, copies: Storage) -> dict[int, dict[str, Any]]:
    kinds = ("number", "integer", "boolean", "category")
    features = [name for name, column in task.contract.features.items() if column.type in kinds]
    columns, count = [*filter(None, [task.predicted]), *features], len(new.rows)
    samples = [*_sample(task, new, columns, 0), *_sample(task, known, columns, 2 * count)]
    table = pa.concat_tables(sample for sample, _ in samples).unify_dictionaries()
    # A file that has grown, or is exported again, makes two batches: its new rows, and those that were there before.
    batches = np.concatenate([numbers for _, numbers in samples])
    batches += count * ((batches < count) & last.has_seen(table, copies))
    in_question = 2 * count if (batches >= 2 * count).sum() >= _FEWEST_ROWS_A_FILE else count
    has_past = (batches >= in_question).sum() >= _FEWEST_ROWS_A_FILE
    reference = batches >= in_question if has_past else np.ones(len(batches), bool)
    y = pd.Series(task.target(table) if task.classes else as_floats(table[task.predicted]) if task.predicted else [])
    if task.classes:
        pieces = np.repeat(np.arange(len(samples)), [len(sample) for sample, _ in samples])
        in_order = pd.DataFrame({"y": y, "piece": pieces, "batch": batches})[reference]
        in_order = in_order.iloc[np.argsort(table[ROW].to_numpy()[reference], kind="stable")]
        if in_order.groupby(["piece", "batch"]).y.diff().fillna(0).ne(0).sum() < (1 if has_past else task.classes):
            return {}  # Each class has files of its own, or one table was sorted by class and then cut into files.
    found: dict[int, dict[str, Any]] = {}
    for name in columns:
        is_target, values = name == task.predicted, one_array(table[name])
        are_classes = is_target and task.classes > 0
        bins = y.to_numpy() if are_classes else _bins(values, reference)
        counts = _counts(bins, batches)
        others = [batch for batch in np.unique(batches[reference]) if counts[batch].sum() >= _FEWEST_ROWS_A_FILE]
        shifts = _shifts(counts, others, in_question) if has_past or not are_classes else {}
        if are_classes:
            shifts = _lost_classes(counts, others, in_question, has_past) | shifts
        for batch, index in shifts.items():
            inside = batches == batch
            # Without a past, files may well differ in their classes, and so in whatever tells the classes apart.
            is_explained = (
                not has_past and task.classes and stability_index(*_counts(y.to_numpy(), inside * 1)) >= LARGE
            )
            if is_target or (not is_explained and _matters(values, inside, reference, index, bins, y, task.classes)):
                entry = {"column": name, "is_target": is_target, "psi": index, "size": "large"}
                found.setdefault(batch % count, {})[name] = entry
    return found


def _sample(
    task: Task, rows_by_file: RowsByFile, columns: list[str], first: int
) -> Iterator[tuple[pa.Table, np.ndarray]]:
    """Some rows, and the number of each one's file."""
    share = min(1, min(_MOST_ROWS, rows_at_once(task) // 2) / max(1, rows_by_file.rows.sum()))
    for part, starts, files in zip(rows_by_file.parts, rows_by_file.starts, rows_by_file.files, strict=True):
        table = part.read([*columns, FINGERPRINT, CONTENT], (0, share))
        yield table, first + files[np.searchsorted(starts, table[ROW].to_numpy(), side="right") - 1]


def _bins(values: pa.Array, reference: np.ndarray) -> np.ndarray:
    """Bin 0 is for missing values."""
    if pa.types.is_dictionary(values.type):
        codes = values.indices.fill_null(-1).to_numpy() + 1
        ranks = np.argsort(np.argsort(-np.bincount(codes[reference], minlength=codes.max() + 1), kind="stable"))
        return np.where(codes == 0, 0, 1 + np.minimum(ranks[codes], _MOST_CATEGORIES))
    numbers = as_floats(values)
    present = numbers[reference & ~np.isnan(numbers)]
    edges = np.unique(np.quantile(present, _QUANTILES)) if len(present) else np.zeros(0)
    # A value at an edge has a bin of its own, so that 0 and 1 stay apart from what lies beyond them.
    return np.where(
        np.isnan(numbers), 0, 1 + np.searchsorted(edges, numbers) + np.searchsorted(edges, numbers, "right")
    )


def _counts(bins: np.ndarray, batches: np.ndarray) -> np.ndarray:
    width = bins.max() + 1
    return np.bincount(batches * width + bins, minlength=(batches.max() + 1) * width).reshape(-1, width)


def _usual_shares(counts: np.ndarray, quantile: float) -> np.ndarray:
    sizes = counts.sum(axis=1)
    return np.quantile(counts / sizes[:, None], quantile, axis=0, weights=sizes, method="inverted_cdf")


def _shifts(counts: np.ndarray, others: list[int], in_question: int) -> dict[int, float]:
    """The batches in question that break with the typical one, if the others agree with it."""
    sizes = counts.sum(axis=1)
    if not others or (typical := _usual_shares(counts[others], 0.5)).sum() < 0.5:
        return {}
    expected = typical / typical.sum() * sizes[others].sum()
    indexes = {
        int(batch): stability_index(expected, counts[batch]) for batch in np.flatnonzero(sizes >= _FEWEST_ROWS_A_FILE)
    }
    if sum(sizes[batch] for batch in others if indexes[batch] < LARGE) <= sizes[others].sum() / 2:
        return {}  # The column differs from file to file by nature.
    broken = [batch for batch, index in indexes.items() if index >= _SHARP_SHIFT]
    accepted = [batch for batch in broken if batch >= in_question]
    return {
        batch: indexes[batch]
        for batch in broken
        if batch < in_question and all(stability_index(counts[other], counts[batch]) >= LARGE for other in accepted)
    }


def _lost_classes(counts: np.ndarray, others: list[int], in_question: int, has_past: bool) -> dict[int, float]:
    """The batches in question that all but lack a class which the others have."""
    found = {}
    for batch, size in enumerate(counts.sum(axis=1)[:in_question].tolist()):
        if (rest := [other for other in others if other != batch]) and (
            has_past or np.count_nonzero(counts[batch]) == 1
        ):
            least = _usual_shares(counts[rest], 0.2)
            is_gone = (counts[batch] < _CLASS_SHARE_LEFT * least * size) & (
                bdtr(counts[batch], size, least) < _BY_CHANCE
            )
            if is_gone.any():
                found[batch] = stability_index(counts[rest].sum(axis=0), counts[batch])
    return found


def _matters(
    values: pa.Array,
    inside: np.ndarray,
    reference: np.ndarray,
    index: float,
    bins: np.ndarray,
    y: pd.Series,
    classes: int,
) -> bool:
    """Not a column that names the batch, such as its site or week, nor a modest shift in one that predicts nothing."""
    if pa.types.is_dictionary(values.type):
        if len(distinct := values.filter(inside).unique()) == 1 and not distinct.null_count:
            return False
    else:
        here, before = (np.unique(as_floats(values)[rows]) for rows in (inside, reference & ~inside))
        counts_on = np.ptp(here) <= np.ptp(before) + 1 and 0 < here[0] <= 2 * abs(before[-1]) + 1
        if len(before) <= _MOST_STEPS and counts_on and (here == np.rint(here)).all():
            return False
        if index >= _DISJOINT:
            # Without a target, rows of a new kind are what the model is there to find.
            shares = [
                np.bincount(bins[rows], minlength=bins.max() + 1) / rows.sum() for rows in (inside, reference & ~inside)
            ]
            return bool(len(y)) or np.minimum(*shares).sum() < _LITTLE_OVERLAP
    if not len(y):
        return False
    outcomes = pd.get_dummies(y[reference], dtype=float) if classes else y[reference].to_frame()
    explained = outcomes.groupby(bins[reference]).transform("mean").var().sum() / (outcomes.var().sum() or 1)
    freedom = len(np.unique(bins[reference])) - 1
    return explained - (freedom + 3 * np.sqrt(2 * freedom)) / reference.sum() > _VARIANCE_EXPLAINED
