"""The JSON of `mlpipe monitor`: first from the rows and answers alone, then with what labels add, now or later."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from mlpipe.auditing.gate import judge
from mlpipe.auditing.intervals import Interval, wilson
from mlpipe.auditing.tally import Tally
from mlpipe.contract.policy import Policy
from mlpipe.data.groups import group_name, in_order
from mlpipe.features.categories import OTHER
from mlpipe.monitoring import alarms
from mlpipe.monitoring.alarms import ALPHA, Batch
from mlpipe.monitoring.bins import Input
from mlpipe.monitoring.counts import EVERYONE, Group, answer_names, kind_of, where_of
from mlpipe.monitoring.estimates import RATES, expected_cells, rate
from mlpipe.monitoring.labelled import sums_by_group
from mlpipe.monitoring.reference import FEWEST_ROWS, Reference, Sums
from mlpipe.monitoring.wording import describe
from mlpipe.tasks.base import DecisionRule
from mlpipe.tasks.metrics import finite

Findings = dict[str, Any]
"""docs/monitoring.md lists its keys."""


def without_labels(reference: Reference, rule: DecisionRule, inputs: list[Input], batch: Batch) -> Findings:
    batch = {group: batch[group] for group in _ordered(batch)}
    has_rates = kind_of(rule) in ("binary", "classes")
    cells = {group: expected_cells(sums, reference.held_out.get(group)) for group, sums in batch.items() if has_rates}
    found = [
        *alarms.input_alarms(reference, inputs, batch),
        *alarms.group_alarms(reference, batch),
        *alarms.score_alarms(reference, batch),
        *alarms.selection_alarms(reference, batch),
        *alarms.rate_alarms(reference, {group: each[0] for group, each in cells.items()}, False, ALPHA / 2),
    ]
    groups = [_group(rule, reference, group, sums, cells.get(group)) for group, sums in batch.items()]
    return {
        "status": "alarm" if found else "ok",
        "alarms": [describe(alarm, rule) for alarm in found],
        "groups": groups,
        "inputs": sorted(_inputs(reference, inputs, batch), key=lambda each: -each["psi"] * each["weight"]),
        "rows": groups[0]["n"] if groups else 0,
        "labelled": 0,
    }


def with_labels(
    findings: Findings, reference: Reference, rule: DecisionRule, policy: Policy, tally: Tally | None
) -> Findings:
    """Where enough of a group's rows have a label, measured rates take the place of its estimates."""
    if tally is None:
        return findings
    measured = {group_name(where_of(group)): sums for group, sums in sums_by_group(tally).items()}
    groups = [_with_measured(rule, group, measured.get(group["name"])) for group in findings["groups"]]
    replaced = [group["where"] for group in groups if group["basis"] == "measured"]
    kept = [
        alarm for alarm in findings["alarms"] if not (alarm["kind"] == "performance" and alarm["where"] in replaced)
    ]
    found = [*kept, *measured_alarms(reference, rule, policy, tally)]
    return findings | {"status": "alarm" if found else "ok", "alarms": found, "groups": groups, "labelled": tally.rows}


def measured_alarms(
    reference: Reference, rule: DecisionRule, policy: Policy, tally: Tally, alpha: float = ALPHA
) -> list[dict[str, Any]]:
    """A clear drop in any group, and the gate's own failures."""
    sums = sums_by_group(tally)
    if tally.kind == "errors":
        drops = alarms.error_alarms(reference, sums, alpha / 2)
    else:
        drops = alarms.rate_alarms(reference, sums, True, alpha / 2)
    # The gate refuses a column whose values hardly repeat, as they may in a few labelled rows.
    rules = [each for each in policy.groups if 0 < 2 * len(tally.levels.get(each.column, ())) <= tally.rows]
    audit = judge(tally, policy.model_copy(update={"groups": tuple(rules), "require_pass": False}), alpha=alpha)
    return [describe(alarm, rule) for alarm in drops] + [
        {
            "kind": "performance",
            "where": failure["where"],
            "text": f"The gate is no longer cleared: {failure['text'].rstrip('.')}.",
            "measure": "gate",
            "column": None,
            "basis": "measured",
        }
        for failure in audit.failures
        if failure["waiver"] is None
    ]


def _ordered(batch: Batch) -> Iterator[Group]:
    for column in dict.fromkeys(group[0] if group else None for group in batch):
        labels = [group[1] for group in batch if group and group[0] == column]
        ranked = [*in_order(str(column), filter(None, labels)), *(label for label in labels if not label)]
        yield from [(column, label) for label in ranked] if column else [EVERYONE]


def _group(rule: DecisionRule, reference: Reference, group: Group, sums: Sums, cells: np.ndarray | None) -> Findings:
    where, rows, usual = where_of(group), int(sums["rows"]), next(iter(reference.answers(group)), None)
    entry = {"where": where, "name": group_name(where), "n": rows, "labelled": 0, "basis": "estimated"}
    entry |= dict.fromkeys(["selection_rate", *RATES]) | {"mean_score": finite(float(sums["score_sum"]) / rows)}
    before = usual and _figures(rule, usual, usual["measured"][None] if "measured" in usual else None)
    return entry | _figures(rule, sums, cells) | {"in_training": before}


def _figures(rule: DecisionRule, sums: Sums, variants: np.ndarray | None) -> Findings:
    if kind_of(rule) == "errors":
        return {"mean_score": finite(float(sums["score_sum"] / sums["rows"]))} | _errors(variants)
    figures = {"selection_rate": _entries(wilson(sums["answers"], sums["rows"]))}
    figures |= {name: _entries(rate(name, variants)) for name in RATES} if variants is not None else {}
    if kind_of(rule) in ("binary", "flags"):
        return {name: entries[-1] for name, entries in figures.items()}
    names = enumerate(answer_names(rule))
    return {"classes": [{"class": name} | {key: figures[key][place] for key in figures} for place, name in names]}


def _errors(variants: np.ndarray | None) -> Findings:
    if variants is None:
        return {}
    rows, error, absolute, squared = variants[0, 0, :4]
    means = np.array([error, absolute]) / rows
    reach = 1.96 * np.sqrt((squared / rows - means**2).clip(0) / rows)
    return dict(zip(("bias", "mae"), _entries(Interval(means, means - reach, means + reach)), strict=True))


def _with_measured(rule: DecisionRule, group: Findings, sums: np.ndarray | None) -> Findings:
    if sums is None:
        return group
    is_number = kind_of(rule) == "errors"
    labelled = round(sums[0, 0] if is_number else sums[0].sum())
    if labelled < min(FEWEST_ROWS, group["n"]):
        return group | {"labelled": labelled}
    group = group | {"labelled": labelled, "basis": "measured"}
    if is_number:
        return group | _errors(sums[None])
    rates = {name: _entries(rate(name, sums[None])) for name in RATES}

    def replaced(part: Findings, place: int) -> Findings:
        return part | {name: rates[name][place] for name in RATES} | {"estimated": {name: part[name] for name in RATES}}

    if "classes" in group:
        return group | {"classes": [replaced(part, place) for place, part in enumerate(group["classes"])]}
    return replaced(group, 0)


def _entries(interval: Interval) -> list[dict[str, float | None] | None]:
    return [
        dict(zip(interval._fields, map(finite, ends), strict=True)) if np.isfinite(ends[0]) else None
        for ends in zip(*interval, strict=True)
    ]


def _inputs(reference: Reference, inputs: list[Input], batch: Batch) -> Iterator[Findings]:
    for each in inputs if batch else ():
        pair = alarms.compared_bins(reference, each, batch, EVERYONE)
        before, now = (sums[EVERYONE][f"input {each.name}"] for sums in (reference.held_out, batch))
        yield {
            "name": each.name,
            "column": each.column,
            "psi": alarms.shift_of(pair),
            "weight": reference.weight(each.column),
            "missing": float(now[each.missing] / now.sum()),
            "missing_in_training": float(before[each.missing] / before.sum()),
            "unseen": float(now[OTHER] / now.sum()) if each.edges is None else None,
        }
