"""Score the chosen model once on the test rows."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from distributed import Client, Future

from mlpipe.data.rows import Rows
from mlpipe.futures import submit
from mlpipe.model.model import Model, load_model
from mlpipe.tasks.base import Counts, DecisionRule, Task
from mlpipe.tasks.metrics import Outcome, Truth
from mlpipe.training.assessment import Assessment, assess_outcome
from mlpipe.training.loading import Holdout, holdout_of, load_table, rows_at_once

CHALLENGER, UNREPAIRED = "challenger", "unrepaired"
_ROWS_FOR_SLICES = 50_000
_ROWS_TO_RELOAD_ON = 200


@dataclass(frozen=True)
class Scored:
    holdout: Holdout
    outcomes: dict[str, Outcome]
    decision_rule: DecisionRule
    rows: int
    """Without any that the task made up."""


@dataclass(frozen=True)
class Evaluation:
    assessments: dict[str, Assessment]
    """Tallies count every row. Metrics are of the first `metric_rows`, a random sample where there are more."""
    metric_rows: int
    scored: Future


def evaluate(client: Client, task: Task, rows: Rows, model: Future) -> Evaluation:
    first, *others = rows.blocks(rows_at_once(task))
    scored = submit(client, "score test rows", _score, task, first, model, priority=9)
    tallies = [submit(client, "score test rows", _score_and_count, task, block, model, priority=8) for block in others]
    assessments, count = submit(client, "measure test rows", _assess, task, scored, priority=9).result()
    counted = client.gather(tallies)
    for name, assessment in assessments.items():
        assessments[name] = replace(
            assessment, tally=sum((block[name] for block in counted if name in block), assessment.tally)
        )
    return Evaluation(assessments, count, scored)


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
    return {
        name: task.tally(truth, outcome, scored.decision_rule, name == CHALLENGER)
        for name, outcome in scored.outcomes.items()
    }


def _assess(task: Task, scored: Scored) -> tuple[dict[str, Assessment], int]:
    truth, outcomes = scored.holdout.truth, scored.outcomes.items()
    return {
        name: assess_outcome(task, truth, outcome, scored.decision_rule, name == CHALLENGER)
        for name, outcome in outcomes
    }, scored.rows


def weak_slices(task: Task, validation: Holdout, margins: np.ndarray, test: Scored) -> list[dict[str, Any]]:
    """Found on the validation rows and confirmed on the test rows."""
    if not task.predicted:
        return []
    rows = slice(min(_ROWS_FOR_SLICES, rows_at_once(task) // 2))
    outcomes = [
        test.decision_rule.outcome(margins[rows]),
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
