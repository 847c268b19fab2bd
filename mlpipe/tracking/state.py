"""What a project remembers between runs. It is written last, so a run that dies leaves it as it was."""

from dataclasses import asdict, dataclass, field
from typing import Any

from mlpipe.errors import UPGRADE, InputError
from mlpipe.io.storage import Storage

FORMAT = 2
NO_ROWS = {"read": 0, "accepted": 0, "quarantined": 0}


@dataclass
class State:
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
    """While a champion fails: its `version`, the keys of the new `files`, the gate's `failures`, and fault `kinds`."""
    most_rows: int = 0
    """The most that were used in a training since the user last accepted a loss."""
    question: str | None = None
    """What waits for `mlpipe run --accept`."""
    waiting_version: int | None = None
    blocked: str | None = None
    """Why the last run was blocked, if it was."""
    error: str | None = None
    """What made the last snapshot impossible to train on, if anything did."""


def read_state(storage: Storage) -> State:
    file = storage / "state.json"
    try:
        fields = file.read_json() or {}
    except ValueError:
        raise InputError(f"{file} is damaged. Restore it from a backup, or delete it to start afresh.") from None
    if fields.get("format", FORMAT) > FORMAT:
        raise InputError(f"{file} was written by a later mlpipe (format {fields['format']}). {UPGRADE}")
    return State(**fields | {"format": FORMAT})


def write_state(storage: Storage, state: State) -> None:
    (storage / "state.json").write_json(asdict(state))
