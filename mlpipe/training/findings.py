"""What a training run found, as the JSON that the terminal, the report and the model card are all made from."""

from itertools import islice, product
from typing import Any

import pandas as pd

from mlpipe import __version__
from mlpipe.auditing.gate import judge
from mlpipe.auditing.repair import GroupThresholds
from mlpipe.contract.model import Contract
from mlpipe.data.dataset import Dataset
from mlpipe.data.groups import group_name
from mlpipe.data.quality import quality
from mlpipe.data.validation import Validated
from mlpipe.errors import listed
from mlpipe.io.files import without_secrets
from mlpipe.tasks.base import Task
from mlpipe.tasks.metrics import Z_95, finite
from mlpipe.training.candidates import cost_of
from mlpipe.training.decision import Decision
from mlpipe.training.evaluation import CHALLENGER, UNREPAIRED, as_audited
from mlpipe.training.plan import FoldPlan, describe_split
from mlpipe.training.reasons import blocked_by, by_nature_text, columns_that_differ_by_nature
from mlpipe.training.selection import Selection
from mlpipe.training.shortlist import Shortlist

_MOST_THRESHOLDS = 1000


def about_data(validated: Validated) -> dict[str, Any]:
    found = quality(validated)
    return {
        "contract": _about_contract(validated.contract),
        "snapshot": validated.snapshot.digest,
        "quality": found,
        "notes": found["notes"],
    }


def about_training(plan: FoldPlan, dataset: Dataset, shortlist: Shortlist, decision: Decision) -> dict[str, Any]:
    task, evaluation, selection = plan.task, decision.evaluation, shortlist.selection
    return {
        "audit": decision.audit.to_dict(),
        "chosen": selection.chosen.name,
        "best": selection.best.name,
        "metric": task.metric_name,
        "headline_metrics": list(dict.fromkeys([task.metric_name, task.fallback_metric, *task.metrics]))[:2],
        "higher_is_better": task.metric.sign > 0,
        "split": describe_split(plan, dataset),
        "internal": _internal(task, shortlist) if plan.test else None,
        "test": {"metrics": evaluation.assessments[CHALLENGER].metrics, "rows": evaluation.metric_rows},
        "repair": _about_repair(task, selection, decision),
        "previous_champion": _about_champion(decision),
        "drift": _drift(decision),
        "warnings": _warnings(decision),
        "blocked_by": blocked_by(plan, selection, decision),
        "advice": _advice(task, selection, decision),
    }


def _internal(task: Task, shortlist: Shortlist) -> dict[str, Any] | None:
    """The out-of-fold figures, beside those of the test files that decide."""
    if not shortlist.out_of_fold:
        return None
    assessment = as_audited(task, shortlist.out_of_fold.pooled.assessment)
    audit = judge(assessment.tally, task.contract.fairness).to_dict()
    return {"metrics": assessment.metrics, "rows": assessment.tally.rows, "audit": audit}


def _about_contract(contract: Contract) -> dict[str, Any]:
    unused = [name for name in contract.columns if name not in {*contract.features, *contract.roles.values()}]
    shown = {"name", "intended_use", "task", "target", "positive", "id", "time", "weight", "seed", "floors"}
    return contract.model_dump(mode="json", include=shown | {"operating_point", "fairness", "prefer"}) | {
        "data": without_secrets(contract.data),
        "features": {name: column.type for name, column in contract.features.items()},
        "not_features": unused,
        "mlpipe": __version__,
    }


def _about_repair(task: Task, selection: Selection, decision: Decision) -> dict[str, Any] | None:
    chosen = selection.chosen
    if not chosen.repair_of:
        return None
    before = decision.evaluation.assessments[UNREPAIRED]
    after = decision.evaluation.assessments[CHALLENGER]
    return {
        "method": task.contract.fairness.repair,
        "of": chosen.repair_of.name,
        "to_prove": bool(chosen.aim and chosen.aim[0]),
        "cost_metric": task.fallback_metric,
        "cost": cost_of(task, selection.best.assessment, chosen.assessment),
        "test_cost": cost_of(task, before, after),
        "thresholds": _group_thresholds(selection, decision),
        "metrics_before": before.metrics,
        "audit_before": judge(before.tally, task.contract.fairness).to_dict(),
    }


def _group_thresholds(selection: Selection, decision: Decision) -> list[dict[str, Any]]:
    """For each combination of the groups that move the threshold."""
    rule: Any = getattr(selection.chosen.assessment.decision_rule, "rule", None)
    if not isinstance(rule, GroupThresholds):
        return []
    tally: Any = decision.evaluation.assessments[CHALLENGER].tally
    columns = list(dict.fromkeys(column for where in rule.groups for column in where))
    labels = ([label for (label,) in tally.families[column,].labels] for column in columns)
    cases = [dict(zip(columns, each, strict=True)) for each in islice(product(*labels), _MOST_THRESHOLDS)]
    found = zip(cases, rule.thresholds(pd.DataFrame(cases, dtype=object)).tolist(), strict=True)
    return [{"where": where, "name": group_name(where), "threshold": threshold} for where, threshold in found]


def _about_champion(decision: Decision) -> dict[str, Any] | None:
    champion = decision.champion
    if not champion:
        return None
    audit, compared, advantage = champion.audit, champion.comparison, None
    if compared:
        lead, reach = compared.advantage, Z_95 * compared.error
        advantage = {"value": finite(lead), "low": finite(lead - reach), "high": finite(lead + reach)}
    return {
        "version": champion.version,
        "misfit": champion.misfit,
        "faults": [fault.text for fault in champion.faults],
        "metrics": compared and compared.champion.metrics,
        "share_of_test_rows": compared and compared.share_of_test_rows,
        "challenger_advantage": advantage,
        "new_rows": champion.since_training.count if champion.since_training else 0,
        "audit": audit
        and {"verdict": audit.verdict, "sentence": audit.sentence, "failures": audit.failures, "alpha": audit.alpha},
    }


def _drift(decision: Decision) -> dict[str, Any] | None:
    champion = decision.champion
    new_rows = champion and (champion.new_rows.get("latest") or champion.since_training)
    return new_rows.drift if new_rows else None


def _warnings(decision: Decision) -> list[str]:
    champion = decision.champion
    if not champion:
        return []
    warnings = [f"Version {champion.version} fails on today's data: {fault.text}." for fault in champion.faults]
    drifted = [column["column"] for column in (_drift(decision) or {}).get("columns", ()) if column["size"] == "large"]
    return warnings + (
        [f"The new rows differ much from version {champion.version}'s in: {listed(drifted, 8)}."] if drifted else []
    )


def _advice(task: Task, selection: Selection, decision: Decision) -> list[str]:
    """What the user can change when the gate blocks a model."""
    faults = [*decision.evidence.faults_on_test_rows, *decision.evidence.faults_on_new_rows]
    if not (selection.refusal.failures if selection.refusal else faults and faults[0].kind == "gate"):
        return []
    contract, policy = task.contract, task.contract.fairness
    advice = list(map(by_nature_text, columns_that_differ_by_nature(task, selection, decision)))
    advice += ["Add rows, or better features, for the groups that fall short."]
    if hidden := [name for name in contract.group_columns if name not in contract.features]:
        advice.append(f"Where it is lawful, let models learn from {listed(hidden)}: set `feature: true` under columns.")
    waive = "Accept the gap knowingly: name the group under fairness.waivers, or widen its column's max_gap."
    if not task.predicted:
        return [*advice, waive]
    if contract.positive is not None and policy.repair != "group_thresholds":
        advice.append("Where it is lawful, allow a threshold for each group: set fairness.repair to group_thresholds.")
    if selection.refusal and selection.refusal.cheapest_way is not None:
        advice.append(f"Accept a costlier repair: raise fairness.max_repair_cost from {policy.max_repair_cost:g}.")
    return [*advice, waive]
