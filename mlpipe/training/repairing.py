"""Make an extra candidate from one that fails the gate, by adjusting its decisions."""

from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from distributed import Future

from mlpipe.algorithms.base import Batch
from mlpipe.data.ingest import groups_of
from mlpipe.futures import submit
from mlpipe.tasks.base import Head, Supervised, Task
from mlpipe.tasks.membership import Layout, Membership, fit_membership, plan_layout
from mlpipe.training.assessment import Assessment, assess, with_rule
from mlpipe.training.contest import Candidate, Contest
from mlpipe.training.course import Holdout
from mlpipe.training.fitting import Teacher


def repairs_of(contest: Contest, candidates: list[Candidate]) -> list[list[Candidate]]:
    """For each candidate its repairs, from the tightest aim to the loosest."""
    membership, hints = _hints(contest)
    tuned = [
        submit(
            contest.client,
            f"repair {own.name}",
            _tune,
            contest.task,
            own.margins,
            contest.holdout,
            own.assessment.head,
            hints,
        )
        for own in candidates
    ]
    return [
        [
            replace(
                own, name=f"{own.name}_repaired", assessment=found, repair_of=own, hints=hints, membership=membership
            )
            for found in assessments
        ]
        for own, assessments in zip(candidates, contest.client.gather(tuned), strict=True)
    ]


def _hints(contest: Contest) -> tuple[Future | None, Future]:
    """The final membership model, and what is known of each validation row's groups."""
    client, task, last = contest.client, contest.task, contest.last_teacher
    if task.contract.fairness.repair == "group_thresholds":
        return None, submit(client, "groups", _own_groups, contest.holdout)
    layout = submit(client, "plan repair", _layout, task, last.table)

    def fit(teacher: Teacher) -> Future:
        return submit(client, "fit membership", _fit, task, teacher.table, teacher.batch, layout)

    models = [fit(teacher) for teacher in contest.teachers]
    final = fit(last) if contest.course.is_cross_validated else models[0]
    return final, submit(client, "score membership", _chances, models, contest.checks)


def _own_groups(holdout: Holdout) -> Any:
    return holdout.truth.groups


def _layout(task: Task, table: pa.Table) -> Layout:
    label = task.target(table) if task.classes else None
    return plan_layout(groups_of(table, task.contract), label, task.contract.fairness)


def _fit(task: Task, table: pa.Table, batch: Batch, layout: Layout) -> Membership:
    contract, label = task.contract, batch.y if task.classes else None
    return fit_membership(
        batch.x.for_trees(), groups_of(table, contract), label, contract.fairness, contract.seed, layout
    )


def _chances(models: list[Membership], checks: list[Batch]) -> np.ndarray:
    return np.vstack([model.predict(check.x.for_trees()) for model, check in zip(models, checks, strict=True)])


def _tune(task: Supervised, margins: np.ndarray, holdout: Holdout, head: Head, hints: Any) -> list[Assessment]:
    rules = task.repair_rules(head.outcome(margins), hints, holdout.truth)
    return [assess(task, margins, holdout, with_rule(head, rule), hints) for rule in rules]
