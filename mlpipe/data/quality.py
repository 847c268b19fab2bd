"""What validation found, as counts: for the terminal, the report and MLflow."""

from collections import Counter, defaultdict
from textwrap import shorten
from typing import Any

from mlpipe.data.file_verdicts import broken_share
from mlpipe.data.groups import group_name
from mlpipe.data.repeats import EXPORTED_AGAIN
from mlpipe.data.rules import compile_rules
from mlpipe.data.validation import Validated
from mlpipe.errors import listed
from mlpipe.limits import FEWEST_ROWS_A_CLASS

_NOTABLE_EXTRA_LOSS = 0.05
_NOTABLE_ROWS = 10


def quality(validated: Validated) -> dict[str, Any]:
    groups = _groups(validated)
    return {
        "rows": validated.rows,
        "problem": problem(validated),
        "files": _files(validated),
        "waiting": validated.snapshot.waiting,
        "skipped": [{"name": name, "reason": why} for name, why in validated.snapshot.skipped.items()],
        "rules": _rules(validated),
        "groups": groups,
        "quarantine": str(validated.quarantine),
        "notes": [*_file_notes(validated), *_group_notes(groups, validated.rows), *_label_notes(validated, groups)],
    }


def problem(validated: Validated) -> str | None:
    """Why nothing can be trained on this data, if that is so."""
    accepted, needed = validated.rows["accepted"], validated.contract.validation.min_rows
    for rule in validated.failed_rules:
        if not rule.only_warns:
            share = f" in {broken_share(rule, validated.usable_segments):.1%} of rows" if rule.scope == "share" else ""
            return f"The data breaks the rule “{rule.name}”{share}. Fix the data, or the rule."
    if not accepted and (rejected := validated.rejected_files):
        return "No file can be used. {name} is rejected: {reason}".format(**next(iter(rejected.values())))
    if not accepted and (waiting := validated.rows.get("waiting")):
        return f"All {waiting:,} usable rows wait for their label. Add label files with their ids."
    if not accepted:
        return (
            f"No row can be used. Add rows with a target; any that were set aside are in {validated.quarantine.name}."
        )
    if accepted < needed:
        return f"Only {accepted:,} rows are accepted, and validation.min_rows asks for {needed:,}. Add data."
    return None


def _files(validated: Validated) -> list[dict[str, Any]]:
    accepted = validated.accepted_by_file()
    return [
        {
            "name": source.file.name,
            "content": source.key,
            "sha256": source.sha256,
            "bytes": source.file.size,
            "is_test": source.is_test,
            "version": source.file.version,
            "read": sum(segment.rows for segment in validated.segments.get(source.key, ())),
            "accepted": accepted.get(source.key, 0),
            "rejected": validated.rejected.get(source.key),
        }
        for source in validated.snapshot.sources
    ]


def _rules(validated: Validated) -> list[dict[str, Any]]:
    """Every rule of the suite, then those of the cast and about repeats that any row broke."""
    broken: Counter[str] = Counter()
    for segment in (segment for segments in validated.segments.values() for segment in segments):
        broken.update(segment.broken)
    for reasons in validated.repeats.values():
        broken.update({reason: len(rows) for reason, rows in reasons.items()})
    failed = {rule.name for rule in validated.failed_rules}
    results = [
        {
            "rule": rule.name,
            "expectation": rule.type,
            "scope": rule.scope,
            "broken": (count := broken.pop(rule.name, 0)),
            "success": not count if rule.quarantines else rule.name not in failed,
        }
        for rule in compile_rules(validated.contract)
    ]
    return results + [
        {"rule": name, "expectation": None, "scope": "row", "broken": count, "success": False}
        for name, count in broken.items()
    ]


def _groups(validated: Validated) -> list[dict[str, Any]]:
    """A row that a later one replaces is not lost to its group, and is not counted as such."""
    counts: dict[tuple[str, str | None], list[int]] = defaultdict(lambda: [0, 0])
    for key, segments in validated.segments.items():
        for segment in segments:
            for column, values in segment.groups.items():
                for value, (read, lost) in values.items():
                    counts[column, value][0] += read
                    counts[column, value][1] += read if key in validated.rejected else lost
    # A value that only a few bad rows have may be anything, such as a name in the wrong column.
    for column, value in [key for key, (read, lost) in counts.items() if key[1] and read == lost < _NOTABLE_ROWS]:
        read, _ = counts.pop((column, value))
        counts[column, "(other values)"] = [count + read for count in counts[column, "(other values)"]]
    waiting = validated.joined.waiting_by_group
    return [
        {"where": {column: value}, "name": group_name({column: value}), "read": read, "quarantined": lost}
        | ({"waiting": waiting[column, value]} if validated.contract.labels else {})
        for (column, value), (read, lost) in sorted(counts.items(), key=lambda item: str(item[0]))
    ]


def _file_notes(validated: Validated) -> list[str]:
    first_segments = [
        segments[0] for source in validated.usable if (segments := validated.segments[source.key])[0].rows
    ]
    extra = dict.fromkeys(name for segment in first_segments for name in segment.extra)
    absent = Counter(name for segment in first_segments for name in segment.absent)
    if validated.contract.labels:
        del absent[str(validated.contract.target)]
    notes: dict[str, Any] = {
        "Not in the contract, so not used: {}.": extra,
        "Absent from some files, and taken as missing there: {}.": absent,
        "Left out as byte-for-byte copies of other files: {}.": validated.snapshot.copies,
        "Skipped: {}.": [f"{name} ({why})" for name, why in validated.snapshot.skipped.items()],
        "Read as Delta tables: {}.": [f"{name} at version {n}" for name, n in validated.snapshot.versions.items()],
        'A bound such as "> 89" is read as the next number beyond it, in: {}.': dict.fromkeys(
            name for segment in validated.usable_segments for name in segment.bounded
        ),
        "Still being written, so left for the next run: {}.": validated.snapshot.waiting,
        f"A class needs {FEWEST_ROWS_A_CLASS} rows to be learned, so these are quarantined: {{}}.": [
            f"{shorten(repr(key), 40)} ({rows} rows)" for key, rows in validated.stray_labels.items()
        ],
        "These rules do not hold, but only warn: {}.": [
            rule.name for rule in validated.failed_rules if rule.only_warns
        ],
    }
    found = [text.format(listed(names, 8)) for text, names in notes.items() if names]
    if any(EXPORTED_AGAIN in reasons for reasons in validated.repeats.values()):
        found.append("Rows that a later file repeats count once. If they are new observations, name a `time:` column.")
    return found


def _group_notes(groups: list[dict[str, Any]], rows: dict[str, int]) -> list[str]:
    by_column: dict[str, Counter[str]] = defaultdict(Counter)
    for group in groups:
        by_column[next(iter(group["where"]))].update(read=group["read"], lost=group["quarantined"])
    spellings = Counter(group["name"].casefold() for group in groups)
    alike = [group["name"] for group in groups if spellings[group["name"].casefold()] > 1]
    notes = [f"These groups differ only in letter case: {listed(alike)}. List `values` to merge them."] if alike else []
    for group in groups:
        whole, lost = by_column[next(iter(group["where"]))], group["quarantined"]
        share, others = lost / group["read"], (whole["lost"] - lost) / max(1, whole["read"] - group["read"])
        if lost >= _NOTABLE_ROWS and share > others + _NOTABLE_EXTRA_LOSS and group["read"] < rows["read"]:
            notes.append(
                f"{share:.0%} of the rows where {group['name']} are quarantined, against {others:.0%} of others."
            )
    return notes


def _label_notes(validated: Validated, groups: list[dict[str, Any]]) -> list[str]:
    """Labels that are missing more often in one group bias what is learned and what is measured."""
    notes, rows = [], validated.rows
    if unused := validated.joined.unused:
        rules = listed(f"{rule} ({count:,} rows)" for rule, count in unused.most_common())
        notes.append(f"Labels that break a rule are not used: {rules}.")
    if not rows.get("waiting"):
        return notes
    waiting, usable = rows["waiting"], rows["waiting"] + rows["accepted"]
    shares = {group["name"]: group["waiting"] / max(1, group["read"] - group["quarantined"]) for group in groups}
    by_group = listed((f"{name}: {shares[name]:.0%}" for name in sorted(shares, key=lambda name: -shares[name])), 8)
    notes.append(f"{waiting:,} rows wait for their label" + (f" ({by_group})." if by_group else "."))
    for group in (group for group in groups if group["waiting"] >= _NOTABLE_ROWS):
        size, share = group["read"] - group["quarantined"], shares[group["name"]]
        others = (waiting - group["waiting"]) / max(1, usable - size)
        if size < usable and share > others + _NOTABLE_EXTRA_LOSS + 3 * (share * (1 - share) / size) ** 0.5:
            notes.append(
                f"{share:.0%} of the rows where {group['name']} have no label yet, against {others:.0%} of others. "
                "The labelled rows may not stand for that group."
            )
    return notes
