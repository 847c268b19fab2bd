"""The audit in words."""

from collections.abc import Mapping, Sequence
from typing import Any

from mlpipe.contract.policy import Policy
from mlpipe.errors import listed

Entry = Mapping[str, Any]

_RATE_WORDS = {
    "sensitivity": "finds {worse:.0%} of the real positives",
    "specificity": "clears {worse:.0%} of the real negatives",
}
_RATIO_WORDS = {
    "false_negative_ratio": "misses real positives {times} as often",
    "false_positive_ratio": "raises false alarms {times} as often",
    "absolute_error_ratio": "makes errors {times} as large",
}


def verdict_sentence(
    verdict: str, clears: bool, failures: Sequence[Entry], unproven: Sequence[Entry], kind: str, policy: Policy
) -> str:
    names = listed((group["name"] for group in unproven), 4) or "all groups"
    demand = "" if clears else " The contract demands a pass."
    if verdict == "not_audited":
        reason = "every group column is only reported" if policy.groups else "no groups were declared"
        return f"Not audited: {reason}, so nothing shows that the model works for every subgroup."
    if verdict == "pass":
        measures = "average error is" if kind == "errors" else "sensitivity and specificity are"
        return f"Pass: every group's {measures} shown to be within the allowed gap, and no intersection fails."
    if verdict == "inconclusive":
        return f"Inconclusive: no group is shown to fall short, but these have too few cases to judge: {names}.{demand}"
    standing = [failure for failure in failures if failure["waiver"] is None]
    if standing:
        return f"Fail: {_worst(standing)}"
    return f"Fail, but waived: {_worst(failures)}" + (f" Unproven: {names}.{demand}" if unproven else "")


def _worst(failures: Sequence[Entry]) -> str:
    rest = list(dict.fromkeys(failure["name"] for failure in failures if failure["name"] != failures[0]["name"]))
    return f"{failures[0]['text']}." + (f" Also failing: {listed(rest, 3)}." if rest else "")


def failure_text(failure: Entry) -> str:
    sides = [(failure["name"], failure["value"]), (failure["compared_with"], failure["others"])]
    (behind, worse), (ahead, better) = reversed(sides) if failure["favoured"] else sides
    if failure["favoured"] and behind == "everyone else":
        behind, ahead = f"everyone outside {ahead}", "that group"
    measure, shortfall, limit = failure["measure"], failure["shortfall"], failure["limit"]
    if failure["is_ratio"]:
        does = _RATIO_WORDS[measure].format(times="many times" if shortfall is None else f"{shortfall:.2f} times")
        finding = f"{does} as for {ahead} (limit {limit:g})"
    elif measure == "bias":
        size = "" if shortfall is None else f"a gap of {shortfall:.2f} standard deviations of the target; "
        finding = f"is off by {worse:+,.4g} on average, against {better:+,.4g} for {ahead} ({size}limit {limit:g})"
    else:
        does = _RATE_WORDS.get(measure, "reaches {worse:.0%}").format(worse=worse)
        gap = f"{measure} {100 * shortfall:.1f} points lower; limit {100 * limit:g}"
        finding = f"{does}, against {better:.0%} for {ahead} ({gap})"
    of_class = "" if failure["class"] is None else f"on class {failure['class']}, "
    again = "" if failure["significant"] else ", which failed before and is not yet back within the limit"
    return f"{of_class}for {behind} the model {finding}{again}"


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
