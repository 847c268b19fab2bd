"""Promote, keep or block: the chosen model against the gate, and against the champion."""

from dataclasses import dataclass, field
from typing import Any

import pandas as pd
from distributed import Future

from mlpipe.data.dataset import COUNT, LABEL, Dataset
from mlpipe.data.split import TEST, TRAINING, VALIDATION
from mlpipe.errors import listed
from mlpipe.futures import submit
from mlpipe.scoring.model import Model, load_model
from mlpipe.state.ledger import Ledger
from mlpipe.tasks.base import Supervised, Task, Verdict
from mlpipe.training.answers import Answers
from mlpipe.training.assessment import objections
from mlpipe.training.choice import Choice
from mlpipe.training.confirmation import CHALLENGER, CHAMPION, Confirmation, confirm
from mlpipe.training.contest import Contest
from mlpipe.training.drift import drift
from mlpipe.training.packaging import misfit

ALPHA = 0.05


@dataclass
class Defence:
    """How the champion stands on today's data."""

    version: int
    misfit: str | None
    model: Future
    files: list[str]
    faults: list[str] = field(default_factory=list)
    audit: Verdict | None = None
    drift: dict[str, Any] | None = None
    alarm: dict[str, Any] = field(default_factory=dict)
    challenger_audit: Verdict | None = None
    """On the new files' test rows, where the champion fails those."""

    @property
    def fault(self) -> str | None:
        return self.misfit or next(iter(self.faults), None)


@dataclass(frozen=True)
class Decision:
    outcome: str
    reason: str
    confirmation: Confirmation
    audit: Verdict
    defence: Defence | None


def decide(
    contest: Contest,
    dataset: Dataset,
    choice: Choice,
    model: Future,
    champion: tuple[int, bytes] | None,
    ledger: Ledger,
    answers: dict[str, Answers],
) -> Decision:
    client, task = contest.client, contest.task
    models, defence = {CHALLENGER: model}, None
    if champion:
        loaded = submit(client, "load champion", load_model, champion[1], priority=9)
        fault, files = submit(client, "check champion", _standing, loaded, task, dataset.split, priority=9).result()
        defence = Defence(champion[0], fault, loaded, files)
        models |= {} if fault else {CHAMPION: loaded}
    confirmation = confirm(client, task, contest.course.test, models, answers if isinstance(task, Supervised) else None)
    challenger = confirmation.assessments[CHALLENGER]
    training = _training_counts(dataset, task)
    audit = task.judge(challenger.tally, task.contract.fairness, failed_before=ledger.failed_before, training=training)
    if defence and not defence.misfit:
        _audit_champion(defence, model, contest, dataset, confirmation, ledger)
    name, faults = choice.chosen.name, objections(task, challenger)
    if choice.refusal:
        outcome, reason = "blocked", choice.refusal
    elif faults:
        outcome, reason = "blocked", f"{name} was chosen, but on the test rows {' and '.join(faults)}."
    elif not audit.clears:
        outcome, reason = "blocked", f"{name} was chosen, but does not clear the gate. {audit.sentence}"
    elif defence and (on_new_rows := defence.challenger_audit) and not on_new_rows.clears:
        outcome, reason = (
            "blocked",
            f"{name} was chosen, but also fails the gate on the new rows. {on_new_rows.sentence}",
        )
    else:
        outcome, reason = _against_champion(task, name, audit, confirmation, defence)
    if outcome == "blocked" and defence and defence.fault:
        reason += f" WARNING: version {defence.version} is still the champion, although {defence.fault}."
    return Decision(outcome, reason, confirmation, audit, defence)


def _standing(champion: Model, task: Task, split: Any) -> tuple[str | None, list[str]]:
    return misfit(champion, task, split), champion.origin["files"]


def _training_counts(dataset: Dataset, task: Task) -> pd.DataFrame:
    counts = dataset.counts(TRAINING)
    totals = {"n": counts[COUNT]}
    if task.classes == 2:
        totals["positives"] = counts[COUNT] * counts[LABEL].map(task.labels)
    return pd.concat([counts[task.contract.group_columns], pd.DataFrame(totals)], axis=1)


def _audit_champion(
    defence: Defence, challenger: Future, contest: Contest, dataset: Dataset, confirmation: Confirmation, ledger: Ledger
) -> None:
    """On all test rows, and on those of the new files alone, which old rows would otherwise outweigh."""
    client, task = contest.client, contest.task
    # Files that it has failed on stay new until it, or a successor, clears them.
    alarm = ledger.alarm if ledger.alarm.get("version") == defence.version else {}
    seen = {*defence.files, *ledger.trained.get("files", ())} - {*alarm.get("files", ())}
    new_rows, new_test_rows = dataset.rows_not_in(seen, TRAINING, VALIDATION, TEST), dataset.rows_not_in(seen, TEST)
    drifted = submit(client, "measure drift", drift, task, defence.model, new_rows) if new_rows else None
    models = {CHAMPION: defence.model, CHALLENGER: challenger}
    on_new_rows = confirm(client, task, new_test_rows, models).assessments if new_test_rows else {}
    assessments = [confirmation.assessments[CHAMPION], *([on_new_rows[CHAMPION]] if on_new_rows else [])]
    # The shares 1/2, 1/6, 1/12... sum to one, so all the audits of one champion share one 5% of false alarms.
    count = ledger.champion_audits.get(str(defence.version), 0) + 1
    alpha = ALPHA / (count * (count + 1)) / len(assessments)
    policy = task.contract.fairness
    audits = [task.judge(assessments[0].tally, policy, alpha=alpha)]
    lenient = policy.model_copy(update={"require_pass": False})
    audits += [
        task.judge(own.tally, lenient, alpha=alpha, failed_before=alarm.get("failures", ())) for own in assessments[1:]
    ]
    if on_new_rows and not audits[1].clears:
        # A successor with the same fault would only silence the alarm.
        tally, files = on_new_rows[CHALLENGER].tally, sorted(dataset.intake.accepted_by_file().keys() - seen)
        defence.alarm = {"version": defence.version, "files": files, "failures": audits[1].failures}
        defence.challenger_audit = task.judge(tally, lenient, alpha=alpha, failed_before=audits[1].failures)
    defence.audit = next((audit for audit in audits if not audit.clears), audits[0])
    defence.faults = objections(task, assessments[0])
    if not defence.audit.clears:
        texts = [failure["text"] for failure in defence.audit.failures if failure["waiver"] is None]
        defence.faults.insert(
            0, f"it no longer clears the gate: {texts[0] if texts else 'the contract demands a pass'}"
        )
    defence.drift = drifted.result() if drifted else None


def _against_champion(
    task: Task, name: str, audit: Verdict, confirmation: Confirmation, defence: Defence | None
) -> tuple[str, str]:
    metric = task.metric_name
    own = f"{metric} {confirmation.assessments[CHALLENGER].value(metric):.4g} on the test rows"
    unproven = listed((group["name"] for group in audit.unproven), 3)
    standing = {
        "pass": "passes the subgroup gate",
        "inconclusive": f"fails no group (unproven: {unproven})",
        "not_audited": "is not gated by subgroup",
        "fail": "clears the subgroup gate only by a waiver",
    }[audit.verdict]
    if not defence:
        return "promoted", f"{name} has {own} and {standing}."
    if defence.fault:
        return "promoted", f"{name} has {own} and {standing}; version {defence.version} must go, as {defence.fault}."
    other = f"{confirmation.assessments[CHAMPION].value(metric):.4g} for version {defence.version}"
    if confirmation.advantage and (confirmation.advantage["value"] or 0) > 0:
        return "promoted", f"{name} has {own}, against {other}, and {standing}."
    return "kept", f"The champion stays: the challenger, {name}, has {own}, against {other}."
