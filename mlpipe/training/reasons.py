"""A run's decision in words."""

import shlex
from typing import Any

from mlpipe.auditing.gate import differs_by_nature
from mlpipe.data.project import Project
from mlpipe.errors import listed
from mlpipe.report.layout import capital, figure, metric_value, spoken
from mlpipe.tasks.base import Task
from mlpipe.training.data_checks import LostRows, UnlikeFile
from mlpipe.training.decision import Decision
from mlpipe.training.evaluation import CHALLENGER
from mlpipe.training.faults import Fault
from mlpipe.training.monotone import may_repair
from mlpipe.training.plan import FoldPlan
from mlpipe.training.promotion import Reason
from mlpipe.training.selection import Refusal, Selection

_STANDING = {
    "pass": "passes the subgroup gate",
    "not_audited": "is not gated by subgroup",
    "fail": "clears the subgroup gate only by a waiver",
}


def accept_command(project: Project) -> str:
    return f"mlpipe run {shlex.quote(str(project.path))} --accept"


def why_held(project: Project, lost: LostRows | None, unlike: list[UnlikeFile]) -> str:
    found = []
    if lost:
        found.append(f"Rows have vanished: there are {lost.now:,}, where there were {lost.before:,}.")
    if unlike:
        files = listed(f"{file.name} (in {listed((each['column'] for each in file.columns), 3)})" for file in unlike)
        found.append(f"These files differ sharply from the rest: {files}.")
    return f"{' '.join(found)} Nothing was trained. {_how_to_go_on(project)}"


def blocked_by(plan: FoldPlan, selection: Selection, decision: Decision) -> dict[str, Any] | None:
    """The failures that caused a block, and their rows. Where the same rows chose and were audited, the audit's."""
    if not (selection.refusal or decision.reason == Reason.FAILS_TEST_ROWS):
        return None
    audited = [failure for failure in decision.audit.failures if failure["waiver"] is None]
    if not selection.refusal:
        return {"rows": "test", "failures": audited}
    refused = [failure for failure in selection.refusal.failures if failure["waiver"] is None]
    is_same = refused and audited and not plan.test
    return {"rows": "test", "failures": audited} if is_same else {"rows": "validation", "failures": refused}


def why_decided(project: Project, plan: FoldPlan, selection: Selection, decision: Decision) -> str:
    task, cause = plan.task, blocked_by(plan, selection, decision) or {}
    name, champion = capital(spoken(selection.chosen.name)), decision.champion
    name += "," * bool(selection.chosen.repair_of)
    metric = "weighted " * bool(task.contract.weight) + spoken(task.metric_name)
    value = decision.evaluation.assessments[CHALLENGER].metrics[task.metric_name]["value"]
    score = f"{metric} {metric_value(task.metric_name, value)} on the audited rows"
    standing = _STANDING.get(decision.audit.verdict)
    sound, evidence = f"{name} has {score} and {standing}", decision.evidence
    if not standing:
        sound = f"{decision.audit.sentence} {name} has {score}"
    version = f"version {champion.version}" if champion else ""
    lead = evidence.champion and evidence.champion.lead
    by = f"{'+' * (lead.value >= 0)}{figure(lead.value)} in {metric}" if lead else ""
    fault = champion and (champion.misfit or next((fault.text for fault in champion.faults), None))
    unpaired = f"It cannot be compared with {version}, which may have learned from the audited rows"
    sentences = {
        Reason.NO_CANDIDATE: selection.refusal
        and _why_refused(task, spoken(selection.best.name), selection.refusal, cause),
        Reason.FAILS_TEST_ROWS: _fails_test_rows(name, evidence.faults_on_test_rows, decision.audit.sentence),
        Reason.FAILS_NEW_ROWS: _fails_new_rows(name, evidence.faults_on_new_rows),
        Reason.UNCONFIRMED_DATA: f"Nearly all rows were replaced by rows that differ sharply. {_how_to_go_on(project)}",
        Reason.UNCONFIRMED_LOSS: f"{sound}. {unpaired}, and is not shown to be as good. {_how_to_go_on(project)}",
        Reason.NO_CHAMPION: f"{sound}.",
        Reason.CHAMPION_MISFIT: f"{sound}; {version} has to be replaced, because {fault}.",
        Reason.CHAMPION_FAILS: f"{sound}; {version} has to be replaced, because {fault}.",
        Reason.NEW_SPLIT: f"{sound}. {unpaired}.",
        Reason.CLEARLY_BETTER: f"{sound}. It is clearly better than {version}: {by} on the same rows.",
        Reason.PROVEN: f"{sound}. It is about as good as {version} ({by}), which is unproven.",
        Reason.MORE_DATA: f"{sound}. It is no worse than {version} ({by}), and has learned from much more data.",
        Reason.NOT_BETTER: f"The champion stays. {name} has {score}, and is not clearly better than {version} ({by}).",
    }
    warning = f" WARNING: {version} is still the champion, although {fault}."
    nature = "".join(
        f" {by_nature_text(column)}" for column in columns_that_differ_by_nature(task, selection, decision)
    )
    return f"{sentences[decision.reason]}{nature}{warning if fault and decision.outcome != 'promoted' else ''}"


def columns_that_differ_by_nature(task: Task, selection: Selection, decision: Decision) -> list[str]:
    """Those that block the model, although its probabilities are as sound in each of their groups."""
    failures = selection.refusal.failures if selection.refusal else decision.audit.failures
    if decision.outcome != "blocked" or not task.classes:
        return []
    failing = {
        column
        for failure in failures
        if len(failure["where"]) == 1 and not failure["waiver"]
        for column in failure["where"]
    }
    tally, rules = decision.evaluation.assessments[CHALLENGER].tally, task.contract.fairness.groups
    return [
        rule.column
        for rule in rules
        if rule.column in failing and differs_by_nature(tally, task.contract.fairness, rule)
    ]


def by_nature_text(column: str) -> str:
    return (
        f"The groups of {column} differ by nature: the outcome is far more common in some, so one threshold cannot "
        f"give them the same sensitivity and specificity. None fails on calibration. "
        f"To gate on calibration and AUC instead, write `gate_on: calibration` for {column}."
    )


def _why_refused(task: Task, best: str, refusal: Refusal, cause: dict[str, Any]) -> str:
    if refusal.faults:
        advice = task.remedy + (", or lower `floors`." if task.contract.floors else ".")
        faults = " and ".join(fault.text for fault in refusal.faults)
        return f"No candidate is good enough: the best is {best}, and {faults}. {advice}"
    texts = [failure["text"] for failure in cause["failures"]]
    found = "; ".join(texts[:2]) + (f" (and {len(texts) - 2} more)" if len(texts) > 2 else "")
    if refusal.cheapest_way is not None:
        rest = (
            f"The cheapest way to clear the gate costs {refusal.cheapest_way:.3f} of {spoken(task.fallback_metric)}, "
            f"and fairness.max_repair_cost allows {task.contract.fairness.max_repair_cost:g}"
        )
    elif may_repair(task):
        rest = "No repair clears the gate"
    elif task.may_repair:
        rest = "No repair was tried, because the plug_in repair cannot keep a column monotone"
    else:
        rest = "Repair is switched off" if task.predicted else "No other candidate clears it"
    start = "On the validation rows the" if cause["rows"] == "validation" else "The"
    return f"{start} best candidate, {best}, fails the subgroup gate: {found}. {rest}."


def _how_to_go_on(project: Project) -> str:
    return f"Fix the data or, if it is correct, continue with `{accept_command(project)}`."


def _fails_test_rows(name: str, faults: list[Fault], verdict: str) -> str:
    if others := [fault.text for fault in faults if fault.kind != "gate"]:
        return f"{name} was chosen, but on the audited rows {' and '.join(others)}."
    return f"{name} was chosen, but does not clear the gate. {verdict}"


def _fails_new_rows(name: str, faults: list[Fault]) -> str:
    if gates := [fault.text for fault in faults if fault.kind == "gate"]:
        return f"{name} was chosen, but also fails the gate on the new rows: {gates[0]}."
    return f"{name} was chosen, but on the new rows {' and '.join(fault.text for fault in faults)}."
