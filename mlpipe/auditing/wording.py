"""The audit in words."""

from collections.abc import Mapping, Sequence
from typing import Any

from mlpipe.errors import listed

Entry = Mapping[str, Any]

FEWEST_TO_SHOW = 5
"""The outcomes of a smaller group would be those of known people, so pages and sentences leave them out."""

_CLASS_WORDS = {
    "sensitivity": "finds {worse:.0%} of that class's rows",
    "specificity": "keeps {worse:.0%} of the other rows out of that class",
}
_RATE_WORDS = {
    "sensitivity": "finds {worse:.0%} of the real positives",
    "specificity": "clears {worse:.0%} of the real negatives",
}
_RATIO_WORDS = {
    "false_negative_ratio": "misses real positives {times} as often",
    "false_positive_ratio": "raises false alarms {times} as often",
    "absolute_error_ratio": "makes errors {times} as large",
}


def verdict_sentence(audit: Any) -> str:
    """It says what is shown, and no more."""
    verdict, failures, policy = audit.verdict, audit.failures, audit.policy
    names = listed((group["name"] for group in audit.unproven), 4, ";") or "all groups"
    demand = "" if audit.clears else " The contract demands a pass."
    if verdict == "not_audited":
        reason = "every group column is only reported" if policy.groups else "no groups were declared"
        return f"Not audited: {reason}, so nothing shows that the model works for every subgroup."
    if verdict == "pass":
        return f"Pass: {_shown(audit)}.{_only_reported(audit)}"
    if verdict == "inconclusive":
        return f"Inconclusive: {_not_ruled_out(audit)}. Unproven: {names}.{demand}{_only_reported(audit)}"
    standing = [failure for failure in failures if failure["waiver"] is None]
    if standing:
        return f"Fail: {_worst(standing)}"
    rest = f" Also, {_not_ruled_out(audit)}. Unproven: {names}.{demand}" if audit.unproven else ""
    return f"Fail, but waived: {_worst(failures)}{rest}"


def _shown(audit: Any) -> str:
    rates = "average error is" if audit.tally.kind == "errors" else "sensitivity and specificity are"
    measures = {"rates": rates, "calibration": "calibration and AUC are"}
    by_kind = {
        kind: [rule.column for rule in audit.policy.groups if rule.gate and rule.gate_on == kind] for kind in measures
    }
    parts = [
        f"{measures[kind]} shown to be within the allowed gap in every group of {' and of '.join(columns)}"
        for kind, columns in by_kind.items()
        if columns
    ]
    return "; ".join(parts) + ("; no intersection of these groups is shown to fail" * (len(by_kind["rates"]) > 1))


def _only_reported(audit: Any) -> str:
    from mlpipe.auditing.checks import FAIL  # It brings pandas and SciPy, which an idle run does not need.

    failing = [each for each in audit.judged if not each.gated and (each.verdicts == FAIL).any()]
    columns = listed((" and ".join(each.family.columns) for each in failing), mark=";")
    return f" Some groups that are only reported do fail, by: {columns}." if failing else ""


def _not_ruled_out(audit: Any) -> str:
    gap, rows = audit.largest_gap, audit.rows_to_collect
    if not gap:
        return "there are no rows to judge by"
    name = _subject(gap)
    who = f"everyone outside {name}" if gap["favoured"] and gap["measure"] != "bias" else name
    who += "" if gap["class"] is None else f", on class {gap['class']}"
    measure, most, limit = gap["measure"].replace("_", " ").replace("auc", "AUC"), gap["at_most"], gap["limit"]
    if most is None:
        worst = f"a gap of any size for {name}"
    elif gap["is_ratio"]:
        worst = f"a {measure} of {most:.2f} for {who} (limit {limit:g})"
    elif measure == "bias":
        worst = f"a gap in mean error of {most:.2f} standard deviations for {who} (limit {limit:g})"
    else:
        worst = f"a gap in {measure} of {100 * most:.1f} points for {who} (limit {100 * limit:g})"
    more = [f"about {rows:,} more rows like these"] if rows else []
    if not all(group["rows_to_collect"] for group in audit.unproven):
        more.append(f"{'rows' if audit.tally.kind == 'errors' else 'cases of every class'} in every group")
    return f"the data cannot rule out {worst}, and a verdict needs {', with '.join(more)}"


def _worst(failures: Sequence[Entry]) -> str:
    rest = list(dict.fromkeys(failure["name"] for failure in failures if failure["name"] != failures[0]["name"]))
    return f"{failures[0]['text']}." + (f" Also failing: {listed(rest, 3, ';')}." if rest else "")


def _subject(group: Entry) -> str:
    """
    >>> _subject({"name": "sex is missing", "where": {"sex": None}})
    'the rows where sex is missing'
    """
    return "the rows where " * (None in group["where"].values()) + str(group["name"])


def is_too_small(group: Entry) -> bool:
    return bool(group["where"]) and group.get("n", FEWEST_TO_SHOW) < FEWEST_TO_SHOW


def failure_text(failure: Entry) -> str:
    if is_too_small(failure):
        return f"the gap for {_subject(failure)} is beyond the limit; with so few rows, its figures are not shown"
    sides = [(_subject(failure), failure["value"]), (failure["compared_with"], failure["others"])]
    (behind, worse), (ahead, better) = reversed(sides) if failure["favoured"] else sides
    if failure["favoured"] and behind == "everyone else":
        behind, ahead = f"everyone outside {ahead}", "that group"
    measure, shortfall, limit = failure["measure"], failure["shortfall"], failure["limit"]
    if failure["is_ratio"]:
        does = _RATIO_WORDS[measure].format(times="many times" if shortfall is None else f"{shortfall:.2f} times")
        finding = f"{does} as for {ahead} (limit {limit:g})"
    elif measure == "calibration":
        way = "high" if failure["value"] > 0 else "low"
        finding = (
            f"gives probabilities that are {100 * shortfall:.1f} points too {way} on average (limit {100 * limit:g})"
        )
    elif measure == "auc":
        finding = f"has an AUC of {worse:.2f}, against {better:.2f} for {ahead} (limit {limit:g})"
    elif measure == "bias":
        size = "" if shortfall is None else f"a gap of {shortfall:.2f} standard deviations of the target; "
        here, there = ("+" * (error > 0) + amount(error) for error in (worse, better))
        finding = f"is off by {here} on average, against {there} for {ahead} ({size}limit {limit:g})"
    else:
        words = _RATE_WORDS if failure["class"] is None else _CLASS_WORDS
        does = words.get(measure, "reaches {worse:.0%}").format(worse=worse)
        gap = f"{measure} {100 * shortfall:.1f} points lower; limit {100 * limit:g}"
        finding = f"{does}, against {better:.0%} for {ahead} ({gap})"
    of_class = "" if failure["class"] is None else f"on class {failure['class']}, "
    again = "" if failure["significant"] else ", which failed before and is not yet back within the limit"
    return f"{of_class}for {behind} the model {finding}{again}"


def unproven_text(group: Entry) -> str:
    """
    >>> unproven_text({"where": {"sex": "f"}, "name": "sex = f", "n": 80, "rows_to_collect": 1200})
    'sex = f: needs about 1,200 more rows of data, counting all groups'
    """
    if is_too_small(group):
        return f"{group['name']}: has fewer than {FEWEST_TO_SHOW} rows"
    if rows := group.get("rows_to_collect"):
        return f"{group['name']}: needs about {rows:,} more rows of data, counting all groups"
    absent = [need for need in group["needs"] if need.get("growth") is None]
    return f"{group['name']}: needs {needs_text(absent)}" + " among the audited rows" * bool(absent)


def needs_text(needs: Sequence[Entry]) -> str:
    """What would settle an inconclusive group.

    >>> needs_text([{"more": 120, "cases": "positives", "class": None, "outside": False}])
    'about 120 more positives'
    """
    parts = [
        f"{need['more']:,} more {need['cases']}"
        + ("" if need["class"] is None else f" of class {need['class']}")
        + (" to compare it with" if need["outside"] else "")
        for need in needs
    ]
    return f"about {' and '.join(parts)}" if parts else "more rows, in the group and outside it"


def amount(value: float | None, digits: int = 3) -> str:
    """A number of any size, briefly.

    >>> [amount(value) for value in (0.012345, -12.345, 123456.7, None)]
    ['0.0123', '-12.3', '123,457', '?']
    """
    if value is None:
        return "?"
    return f"{value:,.0f}" if 10**digits - 0.5 <= abs(value) < 1e9 else f"{value:.{digits}g}"
