"""How a run ended, in words that need no statistics."""

from typing import NamedTuple

from mlpipe.errors import listed
from mlpipe.report.layout import Entry, amount, percent, spoken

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
    outcome, version = result["outcome"], result.get("registered_version")
    if outcome == "blocked":
        return Headline("fail", f"Blocked: the new {'model' if result['candidates'] else 'data'} cannot be used")
    if outcome == "promoted":
        tone, standing = _PROMOTED[result["audit"].get("verdict", "not_audited")]
        return Headline(tone, f"Version {result['champion']['version']} is promoted, {standing}")
    if version:
        return Headline("inconclusive", f"Version {version} waits for approval")
    return Headline("reference", "The model in use stays" if outcome == "kept" else "Nothing was trained")


def chosen(result: Entry) -> Entry | None:
    """The candidate that the report is about."""
    return next((line for line in result["candidates"] if line["chosen"]), None)


def reason(result: Entry) -> str:
    """Without its warning about the champion, which is shown on its own."""
    return str(result["reason"].partition(" WARNING: version ")[0] if alarms(result) else result["reason"])


def in_use(result: Entry) -> str:
    champion, waiting = result["champion"], result["waiting_version"]
    now = f"In use: version {champion['version']} ({spoken(champion['algorithm'])})." if champion else None
    approval = f" To approve version {waiting}, run: mlpipe promote CONTRACT {waiting}" if waiting else ""
    return (now or "No model is in use.") + approval


def performance(result: Entry) -> str | None:
    overall, kind = result["audit"].get("overall", {}), result["audit"].get("kind")
    if kind == "binary" and overall["sensitivity"] and overall["specificity"]:
        found, cleared = (percent(overall[rate]["value"]) for rate in ("sensitivity", "specificity"))
        does = f"finds {found} of the real positives and clears {cleared} of the real negatives"
    elif kind == "classes":
        does = f"names the right class for {percent(overall['share_correct'])}"
    elif kind == "errors" and overall["mae"]:
        does = f"is off by {amount(overall['mae']['value'])} on average"
    else:
        return None
    return f"On {overall['n']:,} rows that it had never seen, the new model {does}."


def alarms(result: Entry) -> list[str]:
    """What is wrong with the model that is still in use."""
    previous, champion = result.get("previous_champion"), result["champion"]
    if not (previous and champion and champion["version"] == previous["version"]):
        return []
    faults = [previous["misfit"]] if previous["misfit"] else previous["faults"]
    return [f"Version {previous['version']} is still in use, although {fault}." for fault in faults]


def cautions(result: Entry) -> list[str]:
    """What else a reader should not miss."""
    faults = result["previous_champion"]["faults"] if alarms(result) else []
    found = [text for text in result.get("warnings", ()) if not any(fault in text for fault in faults)]
    groups = result["audit"].get("groups", ())
    if ungated := [group["name"] for group in groups if group["verdict"] == "fail" and not group["gated"]]:
        found.append(f"These groups fail, but are only reported, so they do not block: {listed(ungated)}.")
    if files := result["rejected_files"]:
        found.append(f"Rejected, so not used: {listed(file['name'] for file in files)}.")
    return found


def obstacles(result: Entry) -> tuple[str, list[Entry]]:
    """The failures behind a block, and the rows that showed them: test rows may be too few to show them again."""
    if result.get("advice"):  # Given only when it is the gate that blocks.
        for rows, source in (("test", result["audit"]), ("validation", chosen(result) or {})):
            if failures := [failure for failure in source["failures"] if failure["waiver"] is None]:
                return rows, failures
    return "test", []


def repair_text(result: Entry) -> str:
    repair = result["repair"]
    how = {
        "plug_in": "Its answers are adjusted from the features alone, so scoring needs no group column",
        "group_thresholds": "Each group has a threshold of its own, so scoring needs the group columns",
    }[repair["method"]]
    allowed = result["contract"]["fairness"]["max_repair_cost"]
    on_test, on_validation, limit = (_cost(result, cost) for cost in (repair["test_cost"], repair["cost"], allowed))
    return (
        f"The model ({spoken(repair['of'])}) was repaired to narrow the gaps between groups. {how}. "
        f"The repair costs {on_test} of {spoken(repair['cost_metric'])} on the test rows. Against the best candidate "
        f"on the validation rows it costs {on_validation}, where the contract allows {limit}."
    )


def _cost(result: Entry, cost: float | None) -> str:
    is_share = result["audit"]["kind"] == "errors"
    return percent(cost, 1) if is_share or cost is None else f"{100 * cost:.1f} points"


def split_text(result: Entry) -> str:
    split, contract = result["split"], result["contract"]
    if split["by"] == "time":
        starts = [f"{side} rows from {start}" for side in ("validation", "test") if (start := split[f"{side}_from"])]
        how = "; ".join([f"Rows are split by {contract['time']}", *starts]) + "."
    elif split["by"] == "id":
        how = f"Rows are split at random by {contract['id']}, so all rows of one id are on one side."
    else:
        how = "Rows are split at random."
    return how + (" The test rows come from files of their own." if split["separate_test_set"] else "")


def chosen_on(result: Entry) -> str:
    folds, rows = result["split"]["folds"], result["split"]["rows_chosen_on"]
    return f"{rows:,} validation rows" + (f" (each held out once, in {folds} folds)" if folds > 1 else "")
