"""Gather the evidence that the promotion rule needs."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from distributed import Client

from mlpipe.data.dataset import COUNT, LABEL, Dataset
from mlpipe.data.split import TRAINING
from mlpipe.tasks.base import Task, Verdict
from mlpipe.tracking.state import State
from mlpipe.training.assessment import Assessment
from mlpipe.training.champion import Champion, ChampionAudit, audit_champion
from mlpipe.training.evaluation import CHALLENGER, Evaluation, evaluate
from mlpipe.training.faults import ALPHA, Fault, clear_faults, faults_to_rule_out, gate_faults, reference_of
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
    task, model = plan.task, shortlist.tested
    evaluation = evaluate(client, task, plan.test, model)
    challenger = evaluation.assessments[CHALLENGER]
    standing = audit_champion(client, task, dataset, champion, model, evaluation.scored, state) if champion else None
    # A successor with the champion's fault would only silence the alarm.
    held_to = [*state.failed_before, *(standing.failures if standing else ())]
    training = _training_counts(dataset, task)
    audit = task.judge(challenger.tally, task.contract.fairness, failed_before=held_to, training=training)
    incumbent = _incumbent(task, dataset, challenger, standing) if standing else None
    evidence = Evidence(
        has_candidate=not shortlist.selection.refusal,
        faults_on_test_rows=[*faults_to_rule_out(task, challenger), *gate_faults(audit)],
        faults_on_new_rows=_faults_on_new_rows(task, challenger, standing) if standing else [],
        champion=incumbent,
        is_confirmed=is_confirmed,
    )
    promotions = incumbent.promotions + 1 if incumbent and incumbent.fits_contract else 1
    summary = Summary(dataset.used_rows, dataset.times, reference_of(challenger), promotions)
    return Decision(decide(evidence), evidence, evaluation, audit, standing, summary)


def _faults_on_new_rows(task: Task, overall: Assessment, champion: ChampionAudit) -> list[Fault]:
    assessment = champion.latest and champion.latest.challenger
    if not assessment:
        return []
    standing = {fault.kind for fault in champion.faults_on_latest}
    alpha = ALPHA / (champion.audits * (champion.audits + 1))
    lenient = task.contract.fairness.model_copy(update={"require_pass": False})
    audit = task.judge(assessment.tally, lenient, alpha=alpha, failed_before=champion.failures)
    others = clear_faults(task, assessment, reference_of(overall), alpha, standing - {"drop"})
    return [*(gate_faults(audit) if "gate" in standing else ()), *(fault for fault in others if fault.kind != "drop")]


def _incumbent(task: Task, dataset: Dataset, challenger: Assessment, champion: ChampionAudit) -> Incumbent:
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
        faults=champion.faults,
        lead=_lead(task, challenger, champion),
        comparisons=champion.audits,
        growth=growth,
        promotions=summary.promotions if summary else 1,
        data_replaced_by_unlike=is_replaced and bool(champion.faults) and max(shifts, default=0) >= _SHIFT_THAT_HARMS,
    )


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


def _training_counts(dataset: Dataset, task: Task) -> pd.DataFrame:
    counts = dataset.counts(TRAINING)
    totals = {"n": counts[COUNT]}
    if task.classes == 2:
        totals["positives"] = counts[COUNT] * counts[LABEL].map(task.labels)
    return pd.concat([counts[task.contract.group_columns], pd.DataFrame(totals)], axis=1)
