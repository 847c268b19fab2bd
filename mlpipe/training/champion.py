"""How the champion stands on today's data: beside the challenger on the test rows, and on the rows that are new."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
from distributed import Client, Future

from mlpipe.data.dataset import Dataset
from mlpipe.data.rows import SIDE, Rows
from mlpipe.data.split import TEST, TRAINING, UNUSED, VALIDATION, Split
from mlpipe.errors import DamagedModel
from mlpipe.futures import submit
from mlpipe.io.arrays import as_floats
from mlpipe.io.storage import Storage
from mlpipe.model.model import Model, load_model
from mlpipe.tasks.base import Task, Verdict
from mlpipe.tasks.metrics import Truth
from mlpipe.tracking.state import State
from mlpipe.training.assessment import Assessment, assess_outcome
from mlpipe.training.drift import drift
from mlpipe.training.evaluation import CHALLENGER, Scored
from mlpipe.training.faults import (
    ALPHA,
    Fault,
    Kind,
    Reference,
    clear_faults,
    faults_to_rule_out,
    gate_faults,
    reference_of,
)
from mlpipe.training.learned import Exposure, Record, Summary
from mlpipe.training.loading import holdout_of, load_table, rows_at_once
from mlpipe.training.packaging import misfit

_ROWS_TO_COMPARE_ON = 200
"""Or half of the test rows, if that is fewer."""


@dataclass(frozen=True)
class Champion:
    version: int
    saved: bytes | None
    """None if its file is damaged."""
    record: Record


@dataclass(frozen=True)
class Comparison:
    """On the test rows that neither model learned from."""

    champion: Assessment
    advantage: float
    """Of the challenger, in the metric."""
    error: float
    share_of_test_rows: float


@dataclass(frozen=True)
class NewRows:
    """Rows that were not there when the champion was trained."""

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
    since_training: NewRows | None = None
    latest: NewRows | None = None
    """Those of the files that are new in this run, and of the files that it has been failing on."""
    latest_files: list[str] = field(default_factory=list)
    faults: list[Fault] = field(default_factory=list)
    audit: Verdict | None = None
    failures: list[dict[str, Any]] = field(default_factory=list)
    """Of the gate, on any of these rows."""
    faults_on_latest: list[Fault] = field(default_factory=list)
    kinds: dict[str, list[Kind]] = field(default_factory=dict)
    """Of its faults, by the rows that show them."""
    audits: int = 0
    """How often it has been audited again, this time included."""


def audit_champion(
    client: Client, task: Task, dataset: Dataset, champion: Champion, challenger: Future, test: Future, state: State
) -> ChampionAudit:
    """`test` holds the challenger's answers for the test rows."""
    model = submit(client, "load champion", load_model, champion.saved or b"", priority=9)
    if isinstance(model.exception(), DamagedModel):
        return ChampionAudit(champion.version, "its file is damaged")
    found, origin = submit(client, "check champion", _standing, model, task, priority=9).result()
    split, copies = Split(**origin["split"]), dataset.everything.copies
    # Under another split the hashes differ, and nothing tells which rows it has learned from.
    learned = None if found or split.identity != dataset.split.identity else _Learned(champion.record, copies, split)
    alarm = state.alarm if state.alarm.get("version") == champion.version else {}
    files = dataset.validated.accepted_by_file().keys()
    unseen = files - set(origin["files"])
    latest = unseen & ((files - set(state.trained.get("files", ()))) | set(alarm.get("files", ())))

    def on_rows_of(keys: set[str]) -> Future | None:
        rows = dataset.rows_not_in(files - keys, TRAINING, VALIDATION, TEST, UNUSED)
        return submit(client, "score new rows", _new_rows, task, rows, model, learned, challenger) if rows else None

    compared = learned and submit(client, "score champion", _compare, task, model, learned, test, priority=9)
    on_unseen = on_rows_of(unseen)
    on_latest = on_unseen if latest == unseen else on_rows_of(latest)
    measured = ChampionAudit(
        champion.version,
        found,
        champion.record.summary(),
        comparison=compared.result() if compared else None,
        since_training=on_unseen.result() if on_unseen else None,
        latest=on_latest.result() if on_latest else None,
        latest_files=sorted(latest),
        audits=state.champion_audits.get(str(champion.version), 0) + 1,
    )
    return _with_faults(task, measured, alarm, is_latest_all=latest == unseen)


def _with_faults(task: Task, found: ChampionAudit, alarm: dict[str, Any], is_latest_all: bool) -> ChampionAudit:
    policy, compared = task.contract.fairness, found.comparison
    cohorts = {"test": compared, "latest": found.latest, "new": None if is_latest_all else found.since_training}
    assessed = {name: cohort.champion for name, cohort in cohorts.items() if cohort and cohort.champion}
    if not assessed:
        return found
    # The shares 1/2, 1/6, 1/12... sum to one, so all the audits of one champion share one 5% of false alarms.
    alpha = ALPHA / (found.audits * (found.audits + 1)) / len(assessed)
    reference: Reference = found.summary.metrics if found.summary else reference_of(next(iter(assessed.values())))
    audits, faults = {}, {}
    for name, assessment in assessed.items():
        is_whole_test = name == "test" and compared is not None and compared.share_of_test_rows > 0.8
        own_policy = policy if is_whole_test else policy.model_copy(update={"require_pass": False})
        audits[name] = task.judge(assessment.tally, own_policy, alpha=alpha, failed_before=alarm.get("failures", ()))
        others = clear_faults(task, assessment, reference, alpha, alarm.get("kinds", {}).get(name, ()))
        if is_whole_test:
            others += [fault for fault in faults_to_rule_out(task, assessment) if fault.kind != "operating_point"]
        faults[name] = [*gate_faults(audits[name]), *others]
    worded = {
        fault.kind: _worded(fault, name)
        for name, found_there in reversed(faults.items())
        for fault in reversed(found_there)
    }
    return replace(
        found,
        faults=list(reversed(worded.values())),
        audit=next((audit for audit in audits.values() if not audit.clears), next(iter(audits.values()))),
        failures=[failure for audit in audits.values() for failure in audit.failures if failure["waiver"] is None],
        faults_on_latest=faults.get("latest", []),
        kinds={
            name: sorted({fault.kind for fault in found_there}) for name, found_there in faults.items() if found_there
        },
    )


def _worded(fault: Fault, cohort: str) -> Fault:
    text = f"it no longer clears the gate: {fault.text}" if fault.kind == "gate" else fault.text
    return replace(fault, text=text if cohort == "test" else f"on the new rows {text}")


@dataclass(frozen=True)
class _Learned:
    """What the champion has learned from."""

    record: Record
    copies: Storage
    split: Split

    def exposure(self, table: pa.Table) -> Exposure:
        return self.record.exposure(table, self.copies, self.split)


def _standing(champion: Model, task: Task) -> tuple[str | None, dict[str, Any]]:
    return misfit(champion, task), {name: champion.origin[name] for name in ("split", "files")}


def _compare(task: Task, champion: Model, learned: _Learned, test: Scored) -> Comparison | None:
    table = test.holdout.table
    fair = ~learned.exposure(table).is_learned
    if fair.sum() < min(_ROWS_TO_COMPARE_ON, len(table) / 2):
        return None
    truth: Truth = test.holdout.truth[fair]
    outcome = champion.outcome(table.filter(fair))[2]
    gap = task.metric.measure(truth, test.outcomes[CHALLENGER][fair]) - task.metric.measure(truth, outcome)
    assessment = assess_outcome(task, truth, outcome, champion.decision_rule)
    return Comparison(assessment, task.metric.sign * gap.value + 0.0, gap.error(truth.ids), float(fair.mean()))


def _new_rows(task: Task, rows: Rows, champion: Model, learned: _Learned | None, challenger: Model) -> NewRows:
    sample = rows.first(rows_at_once(task))
    table = load_table(task, sample)
    if rows.split.start is not None:
        table = table.filter(as_floats(table[rows.split.time]) >= rows.split.start)
    exposure = learned and learned.exposure(table)
    is_new = ~exposure.is_known if exposure else np.ones(len(table), bool)

    def assessed(model: Model, chosen: np.ndarray) -> Assessment | None:
        if not chosen.any():
            return None
        holdout = holdout_of(task, [task.hold_out(table.filter(chosen))])
        return assess_outcome(task, holdout.truth, model.outcome(holdout.table)[2], model.decision_rule)

    return NewRows(
        round(is_new.sum() * rows.count / sample.count),
        assessed(champion, is_new & ~exposure.is_learned) if exposure else None,
        assessed(challenger, is_new & (table[SIDE].to_numpy() == TEST)),
        drift(task, champion, table.filter(is_new)) if exposure else None,
    )
