"""Score the chosen model, and the champion, once on the test rows."""

import operator
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from distributed import Client, Future

from mlpipe.data.rows import Rows
from mlpipe.futures import submit
from mlpipe.scoring.model import Model, load_model
from mlpipe.tasks.base import Counts, Head, Supervised, Task
from mlpipe.tasks.metrics import Outcome, Truth
from mlpipe.training.answers import Answers
from mlpipe.training.assessment import Assessment, measure
from mlpipe.training.course import Holdout, holdout_of, load_table, rows_at_once

CHALLENGER, UNREPAIRED, CHAMPION = "challenger", "unrepaired", "champion"
_ROWS_FOR_SLICES = 50_000
_ROWS_TO_RELOAD_ON = 200


@dataclass(frozen=True)
class Scored:
    holdout: Holdout
    outcomes: dict[str, Outcome]
    heads: dict[str, Head]
    rows: int
    """Without any that the task made up."""


@dataclass(frozen=True)
class Confirmation:
    assessments: dict[str, Assessment]
    """Tallies count every row. Metrics are of the first `metric_rows`, a random sample where there are more."""
    metric_rows: int
    advantage: dict[str, Any] | None
    """Of the challenger over the champion in the metric, with a paired interval."""
    scored: Future


def confirm(
    client: Client, task: Task, rows: Rows, models: dict[str, Future], answers: dict[str, Answers] | None = None
) -> Confirmation:
    """The challenger's `answers` are written, and the champion's read."""
    first, *others = rows.blocks(rows_at_once(task))
    scored = submit(client, "score test rows", _score, task, first, models, priority=9)
    tallies = [submit(client, "count test rows", _tallies, task, scored, priority=9)]
    tallies += [
        submit(client, "score test rows", _score_and_count, task, block, models, answers or {}, priority=8)
        for block in others
    ]
    heads, metrics, count, advantage = submit(client, "measure test rows", _measure, task, scored, priority=9).result()
    counted = client.gather(tallies)
    totals = {name: reduce(operator.add, (block[name] for block in counted if name in block)) for name in metrics}
    assessments = {name: Assessment(heads[name], metrics[name], totals[name]) for name in metrics}
    return Confirmation(assessments, count, advantage, scored)


def _score(task: Task, rows: Rows, models: dict[str, Model]) -> Scored:
    table = load_table(task, rows)
    holdout = holdout_of(task, [task.hold_out(table)])
    outcomes, heads = {}, {}
    for name, model in models.items() if len(holdout.truth) else ():
        _, margins, outcomes[name] = model.outcome(holdout.table)
        heads[name] = model.head
        if name == CHALLENGER and (model.group_rules or model.membership):
            outcomes[UNREPAIRED], heads[UNREPAIRED] = model.head.outcome(margins), model.head
    return Scored(holdout, outcomes, heads, len(table))


def _tallies(task: Task, scored: Scored) -> dict[str, Counts]:
    truth = scored.holdout.truth
    return {
        name: task.tally(truth, outcome, scored.heads[name], name == CHALLENGER)
        for name, outcome in scored.outcomes.items()
    }


def _score_and_count(
    task: Task, rows: Rows, models: dict[str, Model], answers: dict[str, Answers]
) -> dict[str, Counts]:
    champion = models.get(CHAMPION) if CHAMPION in answers else None
    scored = _score(task, rows, {CHALLENGER: models[CHALLENGER]} if champion else models)
    table = scored.holdout.table
    if CHALLENGER in answers and len(table):
        answers[CHALLENGER].keep(rows.span, table, scored.outcomes[CHALLENGER].value)
    if champion and len(table):
        is_known, values = answers[CHAMPION].recall(rows.span, table)
        if not is_known.all():
            fresh = champion.outcome(table.filter(~is_known))[2].value
            values = values.astype(fresh.dtype)
            values[~is_known] = fresh
        scored.outcomes[CHAMPION], scored.heads[CHAMPION] = Outcome(values), champion.head
    return _tallies(task, scored)


def _measure(task: Task, scored: Scored) -> tuple[dict[str, Head], dict[str, Any], int, dict[str, Any] | None]:
    truth, outcomes, advantage = scored.holdout.truth, scored.outcomes, None
    if CHALLENGER in outcomes and CHAMPION in outcomes:
        better, worse = [task.metric.measure(truth, outcomes[name]) for name in (CHALLENGER, CHAMPION)][
            :: task.metric.sign
        ]
        advantage = (better - worse).interval(truth.ids)
    return (
        scored.heads,
        {name: measure(task, truth, outcome) for name, outcome in outcomes.items()},
        scored.rows,
        advantage,
    )


def weak_slices(task: Task, validation: Holdout, margins: np.ndarray, test: Scored) -> list[dict[str, Any]]:
    """Found on the validation rows and confirmed on the test rows."""
    if not isinstance(task, Supervised):
        return []
    rows = slice(min(_ROWS_FOR_SLICES, rows_at_once(task) // 2))
    outcomes = [
        test.heads[CHALLENGER].outcome(margins[rows]),
        test.outcomes.get(UNREPAIRED, test.outcomes[CHALLENGER])[rows],
    ]
    scores = None if outcomes[0].scores is None else np.vstack([np.asarray(outcome.scores) for outcome in outcomes])
    outcome = Outcome(np.concatenate([outcome.value for outcome in outcomes]), scores)
    table = pa.concat_tables([validation.table[rows], test.holdout.table[rows]])
    contract = task.contract
    named = dict.fromkeys([*contract.features, *contract.group_columns])
    columns = [name for name in named if contract.all_columns[name].type not in ("text", "vector", "items")]
    y = np.concatenate([validation.truth.y[rows], test.holdout.truth.y[rows]])
    truth = Truth(y, np.ones(len(y)), pd.DataFrame(index=range(len(y))))
    return task.weak_slices(
        table.select(columns).to_pandas(), truth, outcome, np.arange(len(y)) >= len(outcomes[0].value)
    )


def scores_the_same(saved: bytes, unsaved: Model, test: Scored) -> bool:
    """Whether the model as it was saved answers as it did before."""
    model, rows = load_model(saved), slice(_ROWS_TO_RELOAD_ON)
    expected = pa.table(unsaved.score_cast(test.holdout.table[rows])).to_pandas()
    again = model.score_cast(test.holdout.table[rows])
    return all(
        np.allclose(again[name], column, equal_nan=True)
        if column.dtype.kind == "f"
        else again[name].to_pandas().equals(column)
        for name, column in expected.items()
    )
