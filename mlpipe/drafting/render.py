"""Write a draft as commented YAML. Names and values from the data stay text, whatever they hold."""

import re
from typing import Any

from mlpipe.drafting.draft import Draft
from mlpipe.drafting.target import TASKS

_KEY_ORDER = (
    "type",
    "size",
    "format",
    "unit",
    "minimum",
    "maximum",
    "values",
    "spellings",
    "missing_values",
    "required",
    "max_missing",
)
_PLAIN = re.compile(r"[^\W\d][\w./-]*( [\w./-]+)*")
_RESERVED = {"true", "false", "null", "yes", "no", "on", "off", "y", "n"}
_COLUMNS_GUIDE = """\
# A row that breaks a rule is quarantined. The bounds are wide, to catch gross errors only: tighten them if you can.
# required: every file must have the column. max_missing: the share of all rows that may lack a value.
# feature: false keeps a column away from the models. Set it on whatever is not known at prediction time."""


def render(draft: Draft, name: str, data: str) -> str:
    sections = [
        [f"# {printable(note)}" for note in draft.notes],
        [_line("name", name), _line("data", data, "relative to this file; new files here lead to retraining")],
        [_line(key, value, draft.reasons.get(key, "")) for key, value in draft.settings.items()] + _options(draft),
        _reading(draft),
        [_COLUMNS_GUIDE, "columns:", *_columns(draft)],
        _fairness(draft),
        ["# retrain: {every: 1h}  # how often `mlpipe up` looks for new files"],
    ]
    return "\n\n".join("\n".join(lines) for lines in sections if lines) + "\n"


def decisions(draft: Draft) -> list[str]:
    """What was decided and why, one line each."""
    lines = [*draft.notes, *_reading(draft)]
    lines += [
        _explained(f"{key}: {flow(value) if isinstance(value, dict) else value}", draft.reasons.get(key, ""))
        for key, value in draft.settings.items()
    ]
    for name, column in draft.columns.items():
        state = ", not a feature" if column.settings.get("feature") is False else ""
        lines.append(_explained(f"  {name}: {column.type}{state}", "; ".join(column.remarks)))
    lines.append(f"groups: {', '.join(map(flow, draft.groups)) or 'none declared, so nothing is audited'}")
    if draft.likely_groups:
        names = (group if isinstance(group, str) else group["column"] for group in draft.likely_groups)
        lines.append(f"Likely groups, suggested in comments: {', '.join(names)}")
    return list(map(printable, lines))


def flow(value: Any) -> str:
    """A value as YAML on one line.

    >>> print(flow({"values": ["no", "010", "a # b", "plain text", 2.0, True]}))
    {values: ["no", "010", "a # b", plain text, 2, true]}
    """
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {flow(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(flow, value)) + "]"
    if not isinstance(value, str):
        return re.sub(r"^(-?\d)e", r"\1.0e", str(value).lower().removesuffix(".0"))
    if _PLAIN.fullmatch(value) and value.lower() not in _RESERVED and not re.fullmatch(r"[\d_.]+(e-?\d+)?", value):
        return value
    return '"' + printable(value.replace("\\", "\\\\").replace('"', '\\"')) + '"'


def printable(text: str) -> str:
    """Text on one line, with nothing in it that a terminal or YAML would act on."""
    return "".join(mark if mark.isprintable() else mark.encode("unicode_escape").decode() for mark in text)


def _line(key: str, value: Any, comment: str = "") -> str:
    return f"{key}: {flow(value)}" + (f"  # {printable(comment)}" if comment else "")


def _explained(decision: str, reason: str) -> str:
    return f"{decision}  ({reason})" if reason else decision


def _options(draft: Draft) -> list[str]:
    dated = [name for name, column in draft.columns.items() if column.type == "datetime"]
    options = {
        "id": "# id: COLUMN  # keeps all rows of one person or account on one side of every split",
        "time": f"# time: {flow(dated[0]) if dated else 'COLUMN'}  # tests on the latest rows, as the future will",
    }
    return [line for key, line in options.items() if key not in draft.settings]


def _reading(draft: Draft) -> list[str]:
    given = draft.reading.model_dump(exclude_defaults=True)
    return [_line("reading", given, "how the files are written")] if given else []


def _columns(draft: Draft) -> list[str]:
    lines = []
    for name, column in draft.columns.items():
        settings = {key: column.settings[key] for key in (*_KEY_ORDER, "feature") if key in column.settings}
        key = flow(name)
        # YAML allows a key of over 1,024 characters only after a question mark.
        lines.append("  " + _line(key if len(key) < 1000 else f"? {key}\n  ", settings, "; ".join(column.remarks)))
    return lines


def _fairness(draft: Draft) -> list[str]:
    has_truth = "target" in draft.settings
    purpose = "audited, and a model that fails one is not promoted" if has_truth else "shown on its own"
    lines = ["fairness:", f"  groups:  # each is {purpose}"]
    lines += [f"    - {flow(group)}" for group in draft.groups]
    if not draft.groups:
        lines[1] = "  groups: []  # nothing is audited until a group is named; to list some below, remove the []"
    lines += [f"    # - {flow(group)}" for group in draft.likely_groups]
    limit = TASKS[draft.settings["task"]].limit
    return [*lines, f"  {limit}"] if limit and has_truth else lines
