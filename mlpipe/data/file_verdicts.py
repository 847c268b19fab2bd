"""Which files are set aside whole, and why."""

from collections import Counter
from collections.abc import Iterable

from mlpipe.contract.model import Contract
from mlpipe.data.rules import Rule, compile_rules, required_columns
from mlpipe.data.segments import Segment
from mlpipe.errors import listed


def reject_files(contract: Contract, files: dict[str, list[Segment]]) -> dict[str, str]:
    """By key, the reason for each rejected file."""
    required = set(required_columns(contract))
    reasons = {key: _own_fault(contract, required, segments) for key, segments in files.items()}
    rejected = {key: reason for key, reason in reasons.items() if reason}
    for rule in compile_rules(contract):
        if rule.scope == "share" and not rule.only_warns:
            rejected |= _to_blame(rule, {key: segments for key, segments in files.items() if key not in rejected})
    return rejected


def broken_share(rule: Rule, segments: Iterable[Segment]) -> float:
    counts = [(s.broken.get(rule.name, 0), s.rows - s.unchecked.get(rule.name, 0)) for s in segments]
    return sum(broken for broken, _ in counts) / max(1, sum(checked for _, checked in counts))


def exceeds(rule: Rule, segments: Iterable[Segment]) -> bool:
    return broken_share(rule, segments) > 1 - rule.kwargs.get("mostly", 1) + 1e-9


def _own_fault(contract: Contract, required: set[str], segments: list[Segment]) -> str | None:
    rows, bad = sum(segment.rows for segment in segments), sum(segment.bad for segment in segments)
    absent = [name for name in segments[0].absent if name in required]
    if rows and absent:
        return f"it has no column {listed(map(repr, absent))}. Add it to the file, or change the contract."
    if bad > contract.validation.max_bad_rows * rows:
        broken = sum((Counter(segment.broken) for segment in segments), Counter())
        rules = listed((f"{rule} ({count:,} rows)" for rule, count in broken.most_common()), 3)
        return (
            f"{bad:,} of its {rows:,} rows break a rule, more than the {contract.validation.max_bad_rows:.0%} that "
            f"validation.max_bad_rows allows: {rules}. Fix the file, or the rule."
        )
    return None


def _to_blame(rule: Rule, files: dict[str, list[Segment]]) -> dict[str, str]:
    """A share is judged on all files together. If a lesser part of them tips it over, the rest can still be used."""
    everything = [segment for segments in files.values() for segment in segments]
    if not exceeds(rule, everything):
        return {}
    guilty = {key: segments for key, segments in files.items() if exceeds(rule, segments)}
    if 2 * sum(s.rows for segments in guilty.values() for s in segments) > sum(s.rows for s in everything):
        return {}
    return {
        key: f"{rule.name}, and {broken_share(rule, segments):.0%} of this file's rows break that. Fix it, or the rule."
        for key, segments in guilty.items()
    }
