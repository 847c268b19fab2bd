"""Score the chosen model once on the test rows."""

from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from distributed import Client, Future

from mlpipe.auditing.gate import judge
from mlpipe.contract.policy import Policy
from mlpipe.data.keys import UNIT, draw
from mlpipe.data.rows import Rows
from mlpipe.futures import submit
from mlpipe.model.model import Model, load_model
from mlpipe.tasks.base import Counts, DecisionRule, Task
from mlpipe.tasks.metrics import Outcome, Truth
from mlpipe.training.assessment import Assessment, assess_outcome
from mlpipe.training.loading import Holdout, holdout_of, load_table, rows_at_once
from mlpipe.training.nested import widened

CHALLENGER, UNREPAIRED = "challenger", "unrepaired"
_ROWS_FOR_SLICES, _HALF = 50_000, 4
_ROWS_TO_RELOAD_ON = 200


@dataclass(frozen=True)
class Scored:
    holdout: Holdout
    outcomes: dict[str, Outcome]
    decision_rule: DecisionRule
    rows: int
    """Without any that the task made up."""
    widening: float = 1.0
    """Of overall intervals, where the answers are those of several folds' fits."""


@dataclass(frozen=True)
class Evaluation:
    assessments: dict[str, Assessment]
    """Tallies count every row. Metrics are of the first `metric_rows`, a random sample where there are more."""
    metric_rows: int
    scored: Future


def start_scoring(client: Client, task: Task, rows: Rows, model: Future) -> Future:
    """The first block of the test rows."""
    return submit(client, "score test rows", _score, task, _blocks(task, rows)[0], model, priority=9)


def evaluate(client: Client, task: Task, rows: Rows | None, model: Future, scored: Future) -> Evaluation:
    """Without `rows`, the answers in `scored` are those of every row, out of fold."""
    others = _blocks(task, rows)[1:] if rows else []
    tallies = [submit(client, "score test rows", _score_and_count, task, block, model, priority=8) for block in others]
    measured = submit(client, "measure test rows", _assess, task, scored, priority=9)
    (assessments, count), widening = client.gather(
        [measured, submit(client, "widen", attrgetter("widening"), scored, priority=9)]
    )
    counted = client.gather(tallies)
    for name, first in assessments.items():
        whole = replace(first, tally=sum((block[name] for block in counted if name in block), first.tally))
        assessments[name] = as_audited(task, whole if rows else widened(whole, task, widening))
    return Evaluation(assessments, count, scored)


def _blocks(task: Task, rows: Rows) -> list[Rows]:
    return rows.blocks(rows_at_once(task), keeps_ids_whole=task.has_repeated_units)


def as_audited(task: Task, assessment: Assessment) -> Assessment:
    """A figure that the audit has too is taken from it, so that it has one value and one interval everywhere."""
    if task.contract.weight or not task.predicted:
        return assessment
    overall = judge(assessment.tally, Policy()).to_dict()["overall"]
    figures = {name: overall.get("auc" if name == "roc_auc" else name) for name in assessment.metrics}
    shared = {name: figure for name, figure in figures.items() if isinstance(figure, dict)}
    return replace(assessment, metrics=assessment.metrics | shared)


def _score(task: Task, rows: Rows, model: Model) -> Scored:
    table = load_table(task, rows)
    holdout, outcomes = holdout_of(task, [task.hold_out(table)]), {}
    if len(holdout.truth):
        _, margins, outcomes[CHALLENGER] = model.outcome(holdout.table)
        if model.group_rules or model.membership:
            outcomes[UNREPAIRED] = model.decision_rule.outcome(margins)
    return Scored(holdout, outcomes, model.decision_rule, len(table))


def _score_and_count(task: Task, rows: Rows, model: Model) -> dict[str, Counts]:
    scored = _score(task, rows, model)
    truth = scored.holdout.truth
    return {name: task.tally(truth, outcome, scored.decision_rule, True) for name, outcome in scored.outcomes.items()}


def _assess(task: Task, scored: Scored) -> tuple[dict[str, Assessment], int]:
    truth, outcomes = scored.holdout.truth, scored.outcomes.items()
    return {
        name: assess_outcome(task, truth, outcome, scored.decision_rule, True) for name, outcome in outcomes
    }, scored.rows


def weak_slices(task: Task, validation: Holdout | None, margins: np.ndarray, test: Scored) -> list[dict[str, Any]]:
    """Found on the validation rows and confirmed on the test rows or, without those, on two halves of the test rows."""
    if not task.predicted:
        return []
    rows, answers = (
        slice(min(_ROWS_FOR_SLICES, rows_at_once(task) // 2)),
        test.outcomes.get(UNREPAIRED, test.outcomes[CHALLENGER]),
    )
    if validation:
        outcome = Outcome.joined([test.decision_rule.outcome(margins[rows]), answers[rows]])
        table = pa.concat_tables([validation.table[rows], test.holdout.table[rows]])
        confirms = np.arange(len(table)) >= len(validation.table[rows])
    else:
        outcome, table = answers, test.holdout.table
        confirms = draw(table[UNIT].to_numpy(), _HALF, 2) == 1
    contract = task.contract
    named = dict.fromkeys([*contract.features, *contract.group_columns])
    columns = [name for name in named if contract.all_columns[name].type not in ("text", "vector", "items")]
    truth = Truth(task.target(table), np.ones(len(table)), pd.DataFrame(index=range(len(table))))
    return task.weak_slices(table.select(columns).to_pandas(), truth, outcome, confirms)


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
