"""Gather the evidence that the promotion rule needs."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from distributed import Client

from mlpipe.auditing.gate import judge
from mlpipe.data.dataset import COUNT, LABEL, Dataset
from mlpipe.data.split import TRAINING
from mlpipe.tasks.base import Task, Verdict
from mlpipe.tracking.state import State
from mlpipe.training.assessment import Assessment
from mlpipe.training.champion import Champion, ChampionAudit, audit_champion
from mlpipe.training.evaluation import CHALLENGER, Evaluation, evaluate
from mlpipe.training.faults import Fault, clear_faults, faults_to_rule_out, gate_faults, reference_of
from mlpipe.training.learned import Summary
from mlpipe.training.plan import FoldPlan
from mlpipe.training.promotion import Evidence, Incumbent, Lead, Reason, decide
from mlpipe.training.shortlist import Shortlist

_MARGIN, _RELATIVE_MARGIN = 0.002, 0.005
"""Of a metric that runs from 0 to 1, and of any other."""
_SHIFT_THAT_HARMS = 1.0
"""A population stability index that is not news but a mishap, when the champion fails on the same rows."""


@dataclass(frozen=True)
class Decision:
    reason: Reason
    evidence: Evidence
    evaluation: Evaluation
    audit: Verdict
    champion: ChampionAudit | None
    summary: Summary
    """For the challenger's record, should it be promoted."""

    @property
    def outcome(self) -> str:
        return self.reason.outcome


def judge_challenger(
    client: Client,
    dataset: Dataset,
    plan: FoldPlan,
    shortlist: Shortlist,
    champion: Champion | None,
    state: State,
    is_confirmed: bool,
) -> Decision:
    task, policy, folds = plan.task, plan.contract.fairness, shortlist.out_of_fold
    evaluation = evaluate(client, task, plan.test, shortlist.tested, shortlist.scored)
    challenger = evaluation.assessments[CHALLENGER]
    standing = audit_champion(client, task, dataset, champion, shortlist, state) if champion else None
    # A successor with the champion's fault would only silence the alarm.
    held_to = [*state.failed_before, *(standing.failures if standing else ())]
    counts = {"training": _training_counts(dataset, plan), "rows_collected": _rows_collected(dataset, plan)}
    audit = task.judge(challenger.tally, policy, failed_before=held_to, **counts)
    faults = faults_to_rule_out(task, challenger)
    if folds and not plan.test and not faults:
        faults = [fault for fault in faults_to_rule_out(task, folds.pooled.free) if fault.kind == "skill"]
    incumbent = _incumbent(task, dataset, challenger, audit, standing) if standing else None
    evidence = Evidence(
        has_candidate=not shortlist.selection.refusal,
        faults_on_test_rows=[*faults, *gate_faults(audit)],
        faults_on_new_rows=_faults_on_new_rows(task, challenger, standing) if standing else [],
        champion=incumbent,
        is_confirmed=is_confirmed,
    )
    promotions = incumbent.promotions + 1 if incumbent and incumbent.fits_contract else 1
    summary = Summary(dataset.used_rows, dataset.times, reference_of(challenger), promotions)
    return Decision(decide(evidence), evidence, evaluation, audit, standing, summary)


def _rows_collected(dataset: Dataset, plan: FoldPlan) -> int:
    """Those behind the audited rows, so that "how many more" counts rows to collect."""
    return plan.test.count if plan.test and dataset.split.has_test_files else dataset.used_rows


def _faults_on_new_rows(task: Task, overall: Assessment, champion: ChampionAudit) -> list[Fault]:
    found: dict[str, Fault] = {}
    lenient = task.contract.fairness.model_copy(update={"require_pass": False})
    for cohort, rows in champion.new_rows.items():
        if rows.challenger:
            standing = {fault.kind for fault in champion.faults_by_cohort.get(cohort, ())}
            alpha = champion.alpha / len(champion.new_rows)
            audit = task.judge(rows.challenger.tally, lenient, alpha=alpha, failed_before=champion.failures)
            faults = clear_faults(task, rows.challenger, reference_of(overall), alpha, standing - {"drop"})
            faults = [*(gate_faults(audit) if "gate" in standing else ()), *faults]
            found |= {fault.kind: fault for fault in faults if fault.kind != "drop" and fault.kind not in found}
    return list(found.values())


def _incumbent(
    task: Task, dataset: Dataset, challenger: Assessment, audit: Verdict, champion: ChampionAudit
) -> Incumbent:
    summary, new = champion.summary, champion.since_training
    new_rows = new.count if new else 0
    growth = 1 + new_rows / (summary.rows if summary else max(1, dataset.used_rows - new_rows))
    if summary and summary.times and dataset.times and dataset.split.start is not None:
        (first, last), latest = summary.times, dataset.times[1]
        growth = max(growth, (latest - first) / (last - first))
    shifts = [column["psi"] for column in new.drift["columns"]] if new and new.drift else []
    is_replaced = new_rows > 0.9 * dataset.used_rows
    return Incumbent(
        fits_contract=champion.misfit is None,
        faults_shed=[
            fault
            for cohort, faults in champion.faults_by_cohort.items()
            if cohort == "test" or champion.new_rows[cohort].challenger
            for fault in faults
        ],
        proof_gained=_proof_gained(audit, champion, task),
        lead=_lead(task, challenger, champion),
        comparisons=champion.audits,
        growth=growth,
        promotions=summary.promotions if summary else 1,
        data_replaced_by_unlike=is_replaced and bool(champion.faults) and max(shifts, default=0) >= _SHIFT_THAT_HARMS,
    )


def _proof_gained(audit: Verdict, champion: ChampionAudit, task: Task) -> float:
    if not (task.predicted and audit.verdict == "pass" and champion.comparison):
        return 0.0
    theirs = judge(champion.comparison.champion.tally, task.contract.fairness)
    gap = theirs.largest_gap if theirs.verdict == "inconclusive" else None
    return 0.0 if not gap else gap["at_most"] / gap["limit"] - 1 if gap["at_most"] else np.inf


def _lead(task: Task, challenger: Assessment, champion: ChampionAudit) -> Lead | None:
    name = task.metric_name
    margin = _MARGIN if task.metric.is_share else _RELATIVE_MARGIN * abs(challenger.value(name))
    margin = max(margin, challenger.errors[name] / 4)  # Nor is one that is lost in the metric's own uncertainty.
    if champion.comparison:
        return Lead(champion.comparison.advantage, champion.comparison.error, margin, is_paired=True)
    if not champion.summary or name not in champion.summary.metrics:
        return None
    before, error = champion.summary.metrics[name]
    lead = task.metric.sign * (challenger.value(name) - before)
    return Lead(lead, float(np.hypot(error, challenger.errors[name])), margin, is_paired=False)


def _training_counts(dataset: Dataset, plan: FoldPlan) -> pd.DataFrame:
    task, counts = plan.task, dataset.counts(*plan.development.sides if plan.is_nested else [TRAINING])
    totals = {"n": counts[COUNT]}
    if task.classes == 2:
        totals["positives"] = counts[COUNT] * counts[LABEL].map(task.labels)
    return pd.concat([counts[task.contract.group_columns], pd.DataFrame(totals)], axis=1)
