"""The fold plan: which rows are learned from, which choose, and which test."""

from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any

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
from mlpipe.training import monotone
from mlpipe.training.custom_checks import check_directions_on
from mlpipe.training.loading import rows_at_once
from mlpipe.training.windows import audit_folds

FEWEST_ROWS = 50
FEW_OF_A_CLASS = 10
_MOST_ROWS_TO_CHOOSE_ON = 200_000
_MOST_ROWS_TO_REFIT = 250_000
_MOST_ROWS_TO_REFIT_ALL = 12_000
MOST_ROWS_TO_FIT_TWICE = 15_000
_ENOUGH_OF_A_CLASS = 300
_ROWS_TO_AUDIT_ALL = {"without groups": 20_000, "with groups": 50_000, "with a rare group": 200_000}
_CASES_TO_PROVE = (30, 500)
"""A group with fewer in all rows stays unproven whatever is done, and one with more in a fifth needs no help."""


@dataclass(frozen=True)
class FoldPlan:
    task: Task
    folds: list[tuple[Rows, Rows]]
    """Rows to learn from, and rows held out: one pair, or several."""
    development: Rows
    """What the model that ships learns from, if it is fitted again."""
    test: Rows | None
    """None where the held-out rows of the folds are audited instead."""
    everything: Rows
    notes: list[str]
    audited_folds: list[int] = field(default_factory=list)
    """Those whose held-out rows are audited, with nothing chosen on them."""

    @property
    def is_nested(self) -> bool:
        return bool(self.audited_folds)

    @property
    def is_forward(self) -> bool:
        return self.is_nested and self.development.split.time is not None

    @property
    def fits_twice(self) -> bool:
        """A small fold can spare no rows to stop early on: its fit would be too unlike the one that ships."""
        return self.is_nested and not self.is_forward and self.development.count <= MOST_ROWS_TO_FIT_TWICE

    @property
    def audited_rows(self) -> int:
        return sum(self.folds[fold][1].count for fold in self.audited_folds)

    @property
    def refits_all(self) -> bool:
        return self.is_cross_validated and (not self.is_nested or self.development.count <= _MOST_ROWS_TO_REFIT_ALL)

    @property
    def contract(self) -> Contract:
        return self.task.contract

    @property
    def is_cross_validated(self) -> bool:
        return len(self.folds) > 1

    @property
    def refits_winner(self) -> bool:
        most_rows = _MOST_ROWS_TO_REFIT // max(1, self.task.classes // 4)  # Each class has its own trees.
        is_small = self.development.count <= min(most_rows, self.rows_at_once)
        return not self.refits_all and (is_small or self.is_nested)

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
    if task.contract.derived and task.contract.directions:
        submit(client, "check directions", check_directions_on, task.contract, dataset.all_rows()).result()
    by_side = {side: class_counts(dataset, task, side) for side in (TRAINING, VALIDATION, TEST)}
    if _audits_every_row(dataset, task):
        sides = (TRAINING, VALIDATION, *(() if dataset.split.has_test_files else (TEST,)))
        count = 5 if dataset.used_rows <= 8000 else 4 if dataset.used_rows <= 15_000 else 3
        rows = replace(dataset.all_rows(), sides=sides)
        if found := submit(client, "plan folds", audit_folds, task, rows, count).result():
            cohort = test if dataset.split.has_test_files else None
            counts = {TEST: by_side[TEST] if cohort else found.audited_counts}
            notes = _check_sides(dataset, task, counts)
            return FoldPlan(task, found.pairs, found.rows, cohort, dataset.all_rows(), notes, found.audited)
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


def describe_split(plan: FoldPlan, dataset: Dataset) -> dict[str, Any]:
    """For a run's JSON. Where every row is audited, a row counts under each job that it has."""
    chosen_on = sum(held_out.count for _, held_out in plan.folds)
    method = (
        "test_data"
        if dataset.split.has_test_files
        else "holdout"
        if plan.test
        else "forward"
        if plan.is_forward
        else "out_of_fold"
    )
    about = dataset.describe() | {"folds": len(plan.folds), "rows_chosen_on": chosen_on, "audit": method}
    if not plan.is_nested:
        return about
    tested, learned = plan.test.count if plan.test else plan.audited_rows, plan.development.count
    unused = dataset.everything.count - learned - (plan.test.count if plan.test else 0)
    about["rows"] = {"training": learned, "validation": chosen_on, "test": tested, "unused": unused}
    starts = [dataset.time_text(held_out.times[0] if held_out.times else None) for _, held_out in plan.folds]
    return about | {"validation_from": starts[0], "test_from": None if plan.test else starts[plan.audited_folds[0]]}


def _audits_every_row(dataset: Dataset, task: Task) -> bool:
    """Wherever a fifth is too few, and the cost allows."""
    counts = dataset.counts(TRAINING, VALIDATION, TEST)
    gated = [rule.column for rule in task.contract.fairness.groups if rule.gate]
    label = [counts[LABEL].map(task.labels)] if task.classes else []
    cases = [size for column in gated for size in counts.groupby([column, *label], dropna=False)[COUNT].sum()]
    has_rare_group = any(_CASES_TO_PROVE[0] <= size < 5 * _CASES_TO_PROVE[1] for size in cases)
    kind = "with a rare group" if has_rare_group else "with groups" if gated else "without groups"
    most = _ROWS_TO_AUDIT_ALL[kind]
    # Each class has its own trees, and each fold keeps its rows in memory.
    most = min(
        max(most // max(1, task.classes // 4), min(most, 50_000)),
        rows_at_once(task) // (1 + 2 * (dataset.used_rows > 50_000)),
    )
    return task.predicted is not None and dataset.used_rows <= most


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
    contract, notes = dataset.contract, monotone.notes(task)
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
