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
from mlpipe.data.keys import ROW
from mlpipe.data.repeats import RowsByFile
from mlpipe.futures import submit
from mlpipe.io.arrays import as_floats, one_array
from mlpipe.tasks.base import Task
from mlpipe.tracking.state import State
from mlpipe.training.drift import LARGE, stability_index
from mlpipe.training.loading import rows_at_once

_SHARP_SHIFT = 2.0
"""A population stability index. Moving a column by one and a half standard deviations gives about this."""
_DISJOINT = 5.0
_MOST_ROWS_LOST = 0.3
_MOST_ROWS, _FEWEST_ROWS_A_FILE = 100_000, 30
_QUANTILES = [0.005, *np.arange(1, 10) / 10, 0.995]
_MOST_CATEGORIES = 30
_CLASS_SHARE_LEFT, _BY_CHANCE = 0.2, 1e-4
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
    before = state.most_rows or sum(state.trained.get("files", {}).values()) * (dataset.split.start is None)
    has_lost = state.champion and dataset.used_rows < (1 - _MOST_ROWS_LOST) * before
    return LostRows(before, dataset.used_rows) if has_lost else None


def unlike_files(client: Client, task: Task, dataset: Dataset, state: State) -> list[UnlikeFile]:
    """New files are compared with those of the last training or, if none of those is left, with each other."""
    validated = dataset.validated
    sources = [source for source in validated.usable if not source.is_test]
    known = [source for source in sources if source.key in state.trained.get("files", ())]
    new = [source for source in sources if source.key not in state.trained.get("files", ())]
    if len(sources) < 2 or not new or task.publishes_all_rows:
        return []
    rows_by_file = [validated.rows_by_file(some) for some in (new, known)]
    found = submit(client, "compare files", _unlike, task, *rows_by_file).result()
    return [UnlikeFile(new[number].file.name, columns) for number, columns in found.items()]


def _unlike(task: Task, new: RowsByFile, known: RowsByFile) -> dict[int, list[dict[str, Any]]]:
    kinds = ("number", "integer", "boolean", "category")
    features = [name for name, column in task.contract.features.items() if column.type in kinds]
    columns = [*features, *filter(None, [task.predicted])]
    samples = [*_sample(task, new, columns, 0), *_sample(task, known, columns, len(new.rows))]
    table = pa.concat_tables(sample for sample, _ in samples).unify_dictionaries()
    files = np.concatenate([numbers for _, numbers in samples])
    is_old = files >= len(new.rows)
    reference = is_old if is_old.sum() >= _FEWEST_ROWS_A_FILE else np.ones(len(files), bool)
    y = pd.Series(task.target(table) if task.classes else as_floats(table[task.predicted]) if task.predicted else [])
    if task.classes and y[reference].groupby(files[reference]).nunique().max() < 2:
        return {}  # Each class has files of its own.
    found: dict[int, list[dict[str, Any]]] = {}
    for name in columns:
        is_target, values = name == task.predicted, one_array(table[name])
        bins = y.to_numpy() if is_target and task.classes else _bins(values, reference)
        for file, index in _outliers(bins, files, reference, len(new.rows), is_target and task.classes > 0):
            its_values = values.filter(files == file)
            if is_target or _matters(
                its_values, index, bins[reference], y[reference] if len(y) else None, task.classes
            ):
                entry = {"column": name, "is_target": is_target, "psi": index, "size": "large"}
                found.setdefault(file, []).append(entry)
    return found


def _sample(
    task: Task, rows_by_file: RowsByFile, columns: list[str], first: int
) -> Iterator[tuple[pa.Table, np.ndarray]]:
    """Some rows, and the number of each one's file."""
    share = min(1, min(_MOST_ROWS, rows_at_once(task) // 2) / max(1, rows_by_file.rows.sum()))
    for part, starts, files in zip(rows_by_file.parts, rows_by_file.starts, rows_by_file.files, strict=True):
        table = part.read(columns, (0, share))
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


def _outliers(
    bins: np.ndarray, files: np.ndarray, reference: np.ndarray, new_files: int, are_classes: bool
) -> Iterator[tuple[int, float]]:
    """The new files that break with the typical file, if the others agree with it."""
    width = bins.max() + 1
    counts = np.bincount(files * width + bins, minlength=(files.max() + 1) * width).reshape(-1, width)
    sizes, others = counts.sum(axis=1), np.unique(files[reference])
    large = others[sizes[others] >= _FEWEST_ROWS_A_FILE]
    if not len(large):
        return
    shares = counts[large] / sizes[large, None]
    typical = np.quantile(shares, 0.5, axis=0, weights=sizes[large], method="inverted_cdf")
    if typical.sum() < 0.5:
        return
    expected = typical / typical.sum() * sizes[large].sum()
    indexes = {
        int(file): stability_index(expected, counts[file]) for file in np.flatnonzero(sizes >= _FEWEST_ROWS_A_FILE)
    }

    def breaks(file: int) -> bool:
        due = expected / expected.sum()
        is_gone = (counts[file] < _CLASS_SHARE_LEFT * due * sizes[file]) & (
            bdtr(counts[file], sizes[file], due) < _BY_CHANCE
        )
        return indexes[file] >= _SHARP_SHIFT or (are_classes and bool(is_gone.any()))

    accepted = [file for file in indexes if file >= new_files and breaks(file)]
    agreeing = sum(sizes[file] for file in large if indexes[file] < LARGE and not breaks(file))
    if agreeing <= sizes[large].sum() / 2 or len(accepted) >= 2:  # The column differs from file to file by nature.
        return
    for file in (file for file in indexes if file < new_files and breaks(file)):
        if all(stability_index(counts[other], counts[file]) >= LARGE for other in accepted):
            yield file, indexes[file]


def _matters(values: pa.Array, index: float, bins: np.ndarray, y: pd.Series | None, classes: int) -> bool:
    """Not a column that names the batch, such as its month or site, nor a modest shift in one that predicts nothing."""
    distinct = values.unique().to_pylist()
    if len(distinct) == 1 and distinct[0] not in (None, 0):
        return False
    is_disjoint = index >= _DISJOINT and not pa.types.is_dictionary(values.type)
    if y is None or is_disjoint:
        return is_disjoint
    outcomes = pd.get_dummies(y, dtype=float) if classes else y.to_frame()
    explained = outcomes.groupby(bins).transform("mean").var().sum() / (outcomes.var().sum() or 1)
    freedom = len(np.unique(bins)) - 1
    return explained - (freedom + 3 * np.sqrt(2 * freedom)) / len(bins) > _VARIANCE_EXPLAINED
