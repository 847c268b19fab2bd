"""What a project remembers between runs. It is written last, so a run that dies leaves it as it was."""

from dataclasses import asdict, dataclass, field
from typing import Any

from mlpipe.errors import InputError
from mlpipe.state.storage import Storage

FORMAT = 1
NO_ROWS = {"read": 0, "accepted": 0, "quarantined": 0}


@dataclass
class Ledger:
    format: int = FORMAT
    snapshot: str = ""
    """The digest of the contract and files that the last finished run saw."""
    rows: dict[str, int] = field(default_factory=NO_ROWS.copy)
    arrivals: dict[str, float] = field(default_factory=dict)
    """When each file's content was first seen: of two exports of a row, the later one counts."""
    rejected: dict[str, dict[str, str]] = field(default_factory=dict)
    """By content: the name of each file that is set aside, and why."""
    rules: str = ""
    """The folder of parts that goes with the contract's present rules."""
    key_columns: list[dict[str, str]] = field(default_factory=list)
    """The columns that decide a row's side when there is no id: `data.keys.KeyColumns`."""
    split: dict[str, Any] | None = None
    trained: dict[str, Any] = field(default_factory=dict)
    """The last training: its `run`, `contract` digest, `files` with their rows, `tests`, `models`, `blocked`."""
    failed_before: list[dict[str, Any]] = field(default_factory=list)
    champion: dict[str, Any] | None = None
    """A copy of what the registry says, so that an idle run need not open it."""
    champion_audits: dict[str, int] = field(default_factory=dict)
    """By version: how often it has been audited again."""
    alarm: dict[str, Any] = field(default_factory=dict)
    """While a champion fails on some files: its `version`, their keys in `files`, and its `failures`."""
    waiting_version: int | None = None
    blocked: str | None = None
    """Why the last run was blocked, if it was."""
    error: str | None = None
    """What made the last snapshot impossible to train on, if anything did."""


def read_ledger(storage: Storage) -> Ledger:
    file = storage / "state.json"
    try:
        fields = file.read_json() or {}
    except ValueError:
        raise InputError(f"{file} is damaged. Restore it from a backup, or delete it to start afresh.") from None
    if fields.get("format", FORMAT) > FORMAT:
        raise InputError(f"{file} was written by a later mlpipe (format {fields['format']}). Upgrade mlpipe.")
    return Ledger(**fields)


def write_ledger(storage: Storage, ledger: Ledger) -> None:
    (storage / "state.json").write_json(asdict(ledger))
