"""How a run ended, in words that need no statistics."""

import hashlib
from typing import NamedTuple

from mlpipe.errors import listed
from mlpipe.report import split
from mlpipe.report.layout import Entry, capital, figure, miscalibrated, percent, spoken

_PROMOTED = {
    "pass": ("pass", "and passes the subgroup audit"),
    "inconclusive": ("inconclusive", "but some groups are unproven"),
    "not_audited": ("not_audited", "but no group was audited"),
    "fail": ("waived", "but only by a waiver"),
}


class Headline(NamedTuple):
    tone: str
    """A class in the style sheet."""
    title: str


def headline(result: Entry) -> Headline:
    outcome, version, since = result["outcome"], result.get("registered_version"), result.get("since")
    if outcome == "blocked":
        return Headline("fail", f"Blocked: the new {'model' if result['candidates'] else 'data'} cannot be used")
    if since and since["champion"]["version"] != version:
        if outcome == "promoted" or not (version and since["waiting_version"]):
            return Headline("reference", f"Version {since['champion']['version']} is in use, by a later decision")
    elif since or outcome == "promoted":
        tone, standing = _PROMOTED[result["audit"].get("verdict", "not_audited")]
        if tone == "pass" and _failing_ungated(result):
            tone, standing = "inconclusive", "but some groups that are only reported fail"
        return Headline(tone, f"Version {version} is promoted, {standing}")
    if version:
        return Headline("inconclusive", f"Version {version} waits for approval")
    return Headline("reference", "The model in use stays" if outcome == "kept" else "Nothing was trained")


def _failing_ungated(result: Entry) -> list[str]:
    failing = [group for group in result["audit"].get("groups", ()) if group["verdict"] == "fail"]
    return [group["name"] + " (favoured)" * bool(group.get("favoured")) for group in failing if not group["gated"]]


def chosen(result: Entry) -> Entry | None:
    """The candidate that the report is about."""
    return next((line for line in result["candidates"] if line["chosen"]), None)


def reason(result: Entry) -> str:
    """Without its warning about the champion, which is shown on its own."""
    return str(result["reason"].partition(" WARNING: version ")[0] if result["candidates"] else result["reason"])


def in_use(result: Entry) -> str:
    """A page outlives its run, so it says when."""
    since = result.get("since")
    champion, waiting = ((since or result)[key] for key in ("champion", "waiting_version"))
    used = champion and f"version {champion['version']} ({spoken(champion['algorithm'])})"
    when = f"After this run: {since['reason']} In use then" if since else "In use after this run"
    approval = f" To approve version {waiting}, run: mlpipe promote CONTRACT {waiting}" if waiting else ""
    return f"{when}: {used or 'no model'}.{approval}"


def performance(result: Entry) -> str | None:
    overall, kind = result["audit"].get("overall", {}), result["audit"].get("kind")
    if kind == "binary" and overall["sensitivity"] and overall["specificity"]:
        found, cleared = (percent(overall[rate]["value"]) for rate in ("sensitivity", "specificity"))
        does = f"finds {found} of the real positives and clears {cleared} of the real negatives"
    elif kind == "classes":
        does = f"names the right class for {percent(overall['share_correct'])}"
    elif kind == "errors" and overall["mae"]:
        does = f"is off by {figure(overall['mae']['value'])} on average"
    else:
        return None
    if split.is_pooled(result):
        return f"On {overall['n']:,} rows, each answered by a fit that had not seen it, the new model {does}."
    return f"On {overall['n']:,} {split.audited(result)} that it had never seen, the new model {does}."


def alarms(result: Entry) -> list[str]:
    """What is wrong with the model that is still in use."""
    previous, champion = result.get("previous_champion"), result.get("since", result)["champion"]
    if not (previous and champion and champion["version"] == previous["version"]):
        return []
    faults = [previous["misfit"]] if previous["misfit"] else previous["faults"]
    return [f"Version {previous['version']} is still in use, although {fault}." for fault in faults]


def cautions(result: Entry) -> list[str]:
    """What else a reader should not miss."""
    faults = result["previous_champion"]["faults"] if alarms(result) else []
    found = [text for text in result.get("warnings", ()) if not any(fault in text for fault in faults)]
    if ungated := _failing_ungated(result):
        found.append(f"These groups fail, but are only reported, so they do not block: {listed(ungated, mark=';')}.")
    if off := miscalibrated(result["audit"]):
        found.append(f"The probabilities are off on average for: {listed(off, mark=';')}.")
    if files := result["rejected_files"]:
        found.append(f"Rejected, so not used: {listed(file['name'] for file in files)}.")
    return found


def obstacles(result: Entry) -> tuple[str, list[Entry]]:
    """The failures that caused a block, and the rows that showed them."""
    cause = result.get("blocked_by") or {"rows": "test", "failures": []}
    return "validation rows" if cause["rows"] == "validation" else split.audited(result), cause["failures"]


def repair_text(result: Entry) -> str:
    repair = result["repair"]
    how = {
        "plug_in": "Its answers are adjusted from the features alone, so scoring needs no group column",
        "group_thresholds": "Each group has a threshold of its own, so scoring needs the group columns",
    }[repair["method"]]
    aim = "to narrow the gaps between groups" + ", so that they can be proven" * bool(repair.get("to_prove"))
    allowed = result["contract"]["fairness"]["max_repair_cost"]
    on_test, on_validation = (_change(result, cost) for cost in (repair["test_cost"], repair["cost"]))
    return (
        f"The model ({spoken(repair['of'])}) was repaired {aim}. {how}. "
        f"The repair {on_test} of {spoken(repair['cost_metric'])} on the {split.audited(result)}. "
        f"Against the best candidate {split.in_validation(result)}, it {on_validation}. "
        f"The contract allows a cost of {_cost(result, allowed)}."
    )


def _change(result: Entry, cost: float | None) -> str:
    """
    >>> [_change({"audit": {"kind": "binary"}}, cost) for cost in (0.012, -0.002)]
    ['costs 1.2 points', 'gains 0.2 points']
    """
    return f"gains {_cost(result, -cost)}" if cost and cost < 0 else f"costs {_cost(result, cost)}"


def _cost(result: Entry, cost: float | None) -> str:
    is_share = result["audit"]["kind"] == "errors"
    return percent(cost, 1) if is_share or cost is None else f"{100 * cost:.1f} points"


def repairs_tried(result: Entry) -> str:
    """For a blocked run, whose page would otherwise show only the unrepaired model."""
    tried = [line for line in result["candidates"] if line.get("repair_of") and not line["chosen"]]
    found = "; ".join(f"{spoken(line['repair_of'])} ({line['verdict']})" for line in tried)
    return f"Repairs that were tried, with their verdict {split.in_validation(result)}: {found}." if tried else ""


def metric_title(result: Entry, name: str) -> str:
    """With weights, a metric is not the audit's figure of that name, which counts each row once."""
    return capital("weighted " * bool(result["contract"]["weight"]) + spoken(name))


def weights_note(result: Entry) -> str:
    name = result["contract"]["weight"]
    return f"Figures called weighted use {name}. The audit, and all figures by group, count each row once." * bool(name)


def data_version(quality: Entry) -> str:
    """Of the files alone: the SHA-256 of their own, sorted, one a line. A Delta table has none, and gives its key."""
    lines = sorted(f"{file.get('sha256') or file['content']}\n" for file in quality["files"])
    return hashlib.sha256("".join(lines).encode()).hexdigest()
