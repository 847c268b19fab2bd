"""The fold plan: which rows are learned from, which choose, and which test."""

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np
from distributed import Client

from mlpipe.contract.model import Contract
from mlpipe.data.dataset import COUNT, LABEL, Dataset
from mlpipe.data.rows import Rows
from mlpipe.data.split import SIDE_NAMES, TEST, TRAINING, VALIDATION
from mlpipe.errors import InputError
from mlpipe.futures import submit
from mlpipe.tasks.base import Task
from mlpipe.tasks.catalogue import task_type
from mlpipe.training.loading import rows_at_once

FEWEST_ROWS = 50
FEW_OF_A_CLASS = 10
_MOST_ROWS_TO_CHOOSE_ON = 200_000
_MOST_ROWS_TO_REFIT = 250_000
_ENOUGH_OF_A_CLASS = 300


@dataclass(frozen=True)
class FoldPlan:
    task: Task
    folds: list[tuple[Rows, Rows]]
    """Rows to learn from, and rows to choose on: one pair, or several on a small table."""
    development: Rows
    """The training and validation rows together."""
    test: Rows
    everything: Rows
    notes: list[str]

    @property
    def contract(self) -> Contract:
        return self.task.contract

    @property
    def is_cross_validated(self) -> bool:
        return len(self.folds) > 1

    @property
    def refits_winner(self) -> bool:
        most_rows = _MOST_ROWS_TO_REFIT // max(1, self.task.classes // 4)  # Each class has its own trees.
        return not self.is_cross_validated and self.development.count <= min(most_rows, self.rows_at_once)

    @property
    def rows_at_once(self) -> int:
        return rows_at_once(self.task)


def plan_folds(client: Client, dataset: Dataset) -> FoldPlan:
    development, test = dataset.rows(TRAINING, VALIDATION), dataset.rows(TEST)
    if dataset.everything.count < FEWEST_ROWS:
        raise InputError(
            f"there are {dataset.everything.count} usable rows, and at least {FEWEST_ROWS} are needed to train, choose "
            "and test a model. Add rows."
        )
    task = replace(_task_for(dataset), has_repeated_units=bool(dataset.contract.id or dataset.copied_rows))
    if texts := [name for name, column in task.contract.features.items() if column.type in ("text", "items")]:
        task = replace(task, text_bytes=submit(client, "measure texts", _bytes_a_row, development, texts).result())
    segments = dataset.validated.usable_segments
    broken, read = sum((Counter(each.broken) for each in segments), Counter[str]()), sum(each.rows for each in segments)
    submit(client, "check rows", task.check_rows, dataset.all_rows(), broken, read).result()
    by_side = {side: class_counts(dataset, task, side) for side in (TRAINING, VALIDATION, TEST)}
    rarest = int(by_side[VALIDATION].min()) if task.classes else dataset.rows(VALIDATION).count
    can_fold = task.cross_validates and not dataset.split.time
    folds = _fold_count(development.count, rows_at_once(task), rarest) if can_fold else 1
    pairs = [development.fold(fold, folds) for fold in range(folds)]
    if folds > 1 and task.has_repeated_units:  # With few ids, a fold may get none.
        tables = [submit(client, "load rows", held.load, []) for _, held in pairs]
        sizes = client.gather([submit(client, "count rows", len, table) for table in tables])
        pairs = [pair for pair, size in zip(pairs, sizes, strict=True) if size]
    if len(pairs) > 1:
        by_side[VALIDATION] = by_side[TRAINING] = by_side[TRAINING] + by_side[VALIDATION]
    else:
        validation = dataset.rows(VALIDATION)
        for_rarest = min(validation.count * 2000 // max(rarest, 1), 2 * rows_at_once(task))
        most = max(min(_MOST_ROWS_TO_CHOOSE_ON, rows_at_once(task)), for_rarest)
        pairs = [(dataset.rows(TRAINING), validation.first(most))]
    return FoldPlan(task, pairs, development, test, dataset.all_rows(), _check_sides(dataset, task, by_side))


def class_counts(dataset: Dataset, task: Task, *sides: int) -> np.ndarray:
    """Without classes, the one count of all rows."""
    counts = dataset.counts(*sides)
    if not task.classes:
        return np.array([counts[COUNT].sum()])
    return np.bincount(counts[LABEL].map(task.labels).astype(int), counts[COUNT], task.classes).astype(int)


def _task_for(dataset: Dataset) -> Task:
    counts: Counter[str] = Counter()
    used = dataset.counts(TRAINING, VALIDATION, TEST)
    if LABEL in used:
        counts.update(used.groupby(LABEL)[COUNT].sum().to_dict())
    spellings = {}
    for segment in reversed(dataset.validated.usable_segments):
        spellings.update(segment.spellings)
    return task_type(dataset.contract).for_labels(dataset.contract, counts, spellings)


def _bytes_a_row(rows: Rows, columns: list[str]) -> int:
    """A byte of text takes about one cell once it is encoded."""
    sample = rows.first(1000).load(columns).select(columns)
    return sample.nbytes // max(len(sample), 1)


def _fold_count(rows: int, at_once: int, rarest: int) -> int:
    """One validation split is too noisy to choose on when rows, or the rows of a class, are few."""
    if rows <= min(5_000, at_once // 10):
        return 5
    return 3 if rows <= min(40_000 if rarest < _ENOUGH_OF_A_CLASS else 12_000, at_once // 5) else 1


def _check_sides(dataset: Dataset, task: Task, by_side: dict[int, np.ndarray]) -> list[str]:
    contract, notes = dataset.contract, []
    advice = "Add rows."
    if contract.id and (contract.time or contract.test_data):
        advice = f"Rows whose {contract.id} is on an earlier side are left out. Add rows of new ids, or remove `id:`."
    elif contract.id:
        advice = f"All rows of one {contract.id} stay on one side. Add rows of more ids, or remove `id:`."
    elif contract.test_data:
        advice = "Test rows that repeat training rows are left out. Add new rows."
    if dataset.copied_rows:
        copies = f"{dataset.copied_rows:,} rows are copies of other rows"
        notes.append(f"{copies}. A row and its copies stay on one side of the split, and count once as evidence.")
        advice += f" {copies}, and stay on their side."
    names = task.class_names
    for side, counts in by_side.items():
        if counts.sum() < 5 or (task.classes and np.count_nonzero(counts) < 2):
            found = f", all of class {names[counts.argmax()]!r}" if task.classes and counts.any() else ""
            raise InputError(f"the split leaves {counts.sum():,} {SIDE_NAMES[side]} rows{found}: too few. {advice}")
        rare = [
            f"{count} of class {name!r}" for name, count in zip(names, counts, strict=False) if count < FEW_OF_A_CLASS
        ]
        if rare:
            notes.append(
                f"The {SIDE_NAMES[side]} rows have only {', '.join(rare[:5])}. Results for a class need at least "
                f"{FEW_OF_A_CLASS} rows on each side; add rows of it."
            )
    return notes
