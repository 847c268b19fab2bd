"""How the champion stands on today's data: beside the challenger on the test rows, and on the rows that are new."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
import pyarrow as pa
from distributed import Client

from mlpipe.data.dataset import Dataset
from mlpipe.data.keys import FINGERPRINT, is_among
from mlpipe.data.rows import SIDE, Rows
from mlpipe.data.split import TEST, TRAINING, UNUSED, VALIDATION
from mlpipe.errors import DamagedModel, UserCodeError
from mlpipe.futures import submit
from mlpipe.io.arrays import as_floats
from mlpipe.io.storage import Storage
from mlpipe.model.model import Model, load_model
from mlpipe.tasks.base import Task, Verdict
from mlpipe.tracking.state import State
from mlpipe.training.assessment import Assessment, Failures, assess_outcome
from mlpipe.training.drift import drift
from mlpipe.training.evaluation import CHALLENGER, Scored
from mlpipe.training.faults import ALPHA, Fault, Reference, clear_faults, faults_to_rule_out, gate_faults, reference_of
from mlpipe.training.learned import Record, Summary, record_of
from mlpipe.training.loading import holdout_of, load_table, rows_at_once
from mlpipe.training.packaging import misfit
from mlpipe.training.shortlist import Shortlist

Cohort = Literal["test", "latest", "new"]
"""The test rows; the rows since the last training, or since the champion began to fail; all since its own training."""
_ROWS_TO_COMPARE_ON = (5, 200)
"""A tenth of the test rows are needed, within these bounds."""
_FEWEST_NEW_ROWS = 30


@dataclass(frozen=True)
class Champion:
    version: int
    saved: bytes | None
    """None if its file is damaged."""
    record: Record


@dataclass(frozen=True)
class Comparison:
    """On the test rows, each answered by a fit that did not learn from it."""

    champion: Assessment
    advantage: float
    """Of the challenger, in the metric."""
    error: float
    share_of_test_rows: float


@dataclass(frozen=True)
class NewRows:
    count: int
    champion: Assessment | None
    challenger: Assessment | None
    drift: dict[str, Any] | None


@dataclass(frozen=True)
class ChampionAudit:
    version: int
    misfit: str | None = None
    """Why it cannot stay, whatever its figures."""
    summary: Summary | None = None
    comparison: Comparison | None = None
    new_rows: dict[Cohort, NewRows] = field(default_factory=dict)
    """Without "new" if those are the latest."""
    latest_files: list[str] = field(default_factory=list)
    latest_since: str | None = None
    """The last training that did not see the latest rows."""
    faults_by_cohort: dict[Cohort, list[Fault]] = field(default_factory=dict)
    audit: Verdict | None = None
    failures: Failures = field(default_factory=list)
    """Of the gate, on any of these rows."""
    audits: int = 0
    """How often it has been audited again, this time included."""

    @property
    def since_training(self) -> NewRows | None:
        return self.new_rows.get("new") or self.new_rows.get("latest")

    @property
    def faults(self) -> list[Fault]:
        """Each kind once, as seen on the new rows if it is."""
        first: dict[str, Fault] = {}
        for cohort, faults in sorted(self.faults_by_cohort.items(), key=lambda pair: pair[0] == "test"):
            for fault in faults:
                text = f"it no longer clears the gate: {fault.text}" if fault.kind == "gate" else fault.text
                first.setdefault(
                    fault.kind, replace(fault, text=text if cohort == "test" else f"on the new rows {text}")
                )
        return list(first.values())

    @property
    def alpha(self) -> float:
        """The shares 1/2, 1/6, 1/12... sum to one, so all the audits of one champion share one 5% of false alarms."""
        return ALPHA / (self.audits * (self.audits + 1))


def audit_champion(
    client: Client, task: Task, dataset: Dataset, champion: Champion, shortlist: Shortlist, state: State
) -> ChampionAudit:
    model = submit(client, "load champion", load_model, champion.saved or b"", priority=9)
    if isinstance(model.exception(), DamagedModel):
        return ChampionAudit(champion.version, "its file is damaged")
    found, origin = submit(client, "check champion", _standing, model, task, priority=9).result()
    # Under another split the hashes differ, and nothing tells which rows it has learned from.
    record = None if found or origin["split"]["identity"] != dataset.split.identity else champion.record
    alarm = state.alarm if state.alarm.get("version") == champion.version else {}
    since = alarm.get("since") or state.trained.get("run")
    files = dataset.validated.accepted_by_file().keys()
    labels = dataset.validated.labels_by_file()

    def new_to(training: dict[str, Any]) -> set[str]:
        """Also a file with late labels that have come since."""
        relabelled = {key for key in labels if labels[key] != (training.get("labels") or {}).get(key)}
        return (files - set(training.get("files", ()))) | relabelled

    unseen = new_to(origin)
    latest = unseen & (new_to(state.trained) | set(alarm.get("files", ())))
    last = record_of(dataset.storage, since) if since else champion.record
    cohorts: dict[Cohort, tuple[set[str], list[Record]]] = {"latest": (latest, [champion.record, last])}
    if latest != unseen or last != champion.record:
        cohorts["new"] = (unseen, [champion.record])
    challenger = shortlist.out_of_fold.scored if shortlist.out_of_fold else shortlist.tested
    on_new_rows = {
        name: submit(client, "score new rows", _new_rows, task, rows, seen_by, model, record, challenger)
        for name, (keys, seen_by) in cohorts.items()
        if (rows := dataset.rows_not_in(files - keys, TRAINING, VALIDATION, TEST, UNUSED))
    }
    copies = dataset.everything.copies
    compared = record and submit(
        client, "score champion", _compare, task, model, record, copies, shortlist.scored, priority=9
    )
    if any(isinstance(each.exception(), UserCodeError) for each in (*on_new_rows.values(), compared) if each):
        return ChampionAudit(champion.version, "its estimator raises an error on today's rows")
    measured = ChampionAudit(
        champion.version,
        found,
        champion.record.summary(),
        comparison=compared.result() if compared else None,
        new_rows=client.gather(on_new_rows),
        latest_files=sorted(latest),
        latest_since=since,
        audits=state.champion_audits.get(str(champion.version), 0) + 1,
    )
    return _with_faults(task, measured, alarm, state.trained.get("contract") != dataset.validated.snapshot.contract)


def _with_faults(task: Task, found: ChampionAudit, alarm: dict[str, Any], has_new_contract: bool) -> ChampionAudit:
    policy, compared = task.contract.fairness, found.comparison
    assessed: dict[Cohort, Assessment] = {"test": compared.champion} if compared else {}
    assessed |= {name: rows.champion for name, rows in found.new_rows.items() if rows.champion}
    if not assessed:
        return found
    alpha = found.alpha / len(assessed)
    reference: Reference = found.summary.metrics if found.summary else reference_of(next(iter(assessed.values())))
    audits, faults = {}, {}
    for name, assessment in assessed.items():
        standing = alarm.get("kinds", {}).get(name, ())
        # It has shown that it meets the contract, and need show that again only for another contract.
        must_show = name == "test" and has_new_contract and compared is not None and compared.share_of_test_rows > 0.8
        demands_pass = policy.require_pass and name == "test" and (must_show or "gate" in standing)
        lenient = policy.model_copy(update={"require_pass": demands_pass})
        audits[name] = task.judge(assessment.tally, lenient, alpha=alpha, failed_before=alarm.get("failures", ()))
        others = clear_faults(task, assessment, reference, alpha, standing)
        if must_show:
            others += [fault for fault in faults_to_rule_out(task, assessment) if fault.kind != "operating_point"]
        faults[name] = [*gate_faults(audits[name]), *others]
    return replace(
        found,
        faults_by_cohort={name: some for name, some in faults.items() if some},
        audit=next((audit for audit in audits.values() if not audit.clears), next(iter(audits.values()))),
        failures=[failure for audit in audits.values() for failure in audit.failures if failure["waiver"] is None],
    )


def _standing(champion: Model, task: Task) -> tuple[str | None, dict[str, Any]]:
    return misfit(champion, task), {name: champion.origin.get(name) for name in ("split", "files", "labels")}


def _compare(task: Task, champion: Model, record: Record, copies: Storage, test: Scored) -> Comparison | None:
    table = test.holdout.table
    fair, outcome = record.answers(champion, table, copies)
    if outcome is None or len(fair) < np.clip(len(table) / 10, *_ROWS_TO_COMPARE_ON):
        return None
    truth = test.holdout.truth[fair]
    gap = task.metric.measure(truth, test.outcomes[CHALLENGER][fair]) - task.metric.measure(truth, outcome)
    assessment = assess_outcome(task, truth, outcome, champion.decision_rule)
    return Comparison(assessment, task.metric.sign * gap.value + 0.0, gap.error(truth.ids), len(fair) / len(table))


def _new_rows(
    task: Task, rows: Rows, seen_by: list[Record], champion: Model, record: Record | None, challenger: Model | Scored
) -> NewRows:
    sample = rows.first(rows_at_once(task))
    table = load_table(task, sample)
    if rows.split.start is not None:
        table = table.filter(as_floats(table[rows.split.time]) >= rows.split.start)
    table = table.filter(~np.any([each.has_seen(table, rows.copies) for each in seen_by], axis=0))
    count = round(len(table) * rows.count / sample.count)
    if not (record and len(table)):
        return NewRows(count, None, _challenger_on(task, table, challenger), None)
    holdout = holdout_of(task, [task.hold_out(table)])
    fair, outcome = record.answers(champion, holdout.table, rows.copies)
    assessment = None
    if outcome is not None and len(fair) >= _FEWEST_NEW_ROWS:
        assessment = assess_outcome(task, holdout.truth[fair], outcome, champion.decision_rule)
    return NewRows(count, assessment, _challenger_on(task, table, challenger), drift(task, champion, table))


def _challenger_on(task: Task, table: pa.Table, challenger: Model | Scored) -> Assessment | None:
    """On those of the rows that it held out."""
    if isinstance(challenger, Scored):
        wanted = np.sort(table[FINGERPRINT].to_numpy())
        rows = is_among(challenger.holdout.table[FINGERPRINT].to_numpy(), wanted)
        if rows.sum() < _FEWEST_NEW_ROWS:
            return None
        truth, outcome = challenger.holdout.truth[rows], challenger.outcomes[CHALLENGER][rows]
    else:
        table = table.filter(table[SIDE].to_numpy() == TEST)
        if len(table) < _FEWEST_NEW_ROWS:
            return None
        holdout = holdout_of(task, [task.hold_out(table)])
        truth, outcome = holdout.truth, challenger.outcome(holdout.table)[2]
    return assess_outcome(task, truth, outcome, challenger.decision_rule)
