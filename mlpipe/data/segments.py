"""What a manifest says about the rows of one file."""

from dataclasses import dataclass, field
from typing import Any

from mlpipe.stored import stored


@stored
@dataclass
class Segment:
    """Counts for a run of a file's rows that went into one part."""

    key: str
    piece: int
    pieces: int
    first_row: int
    rows: int
    absent: list[str]
    extra: list[str]
    spellings: dict[str, Any]
    part: str = ""
    part_rows: int = 0
    start: int = 0
    """The ROW of its first row."""
    accepted: int = 0
    bad: int = 0
    """Rows that break a rule; a row that only lacks its label is set aside, but is not bad."""
    twins: int = 0
    """Accepted rows that repeat another of the segment."""
    labels: dict[str, int] = field(default_factory=dict)
    """Accepted rows by label key."""
    broken: dict[str, int] = field(default_factory=dict)
    unchecked: dict[str, int] = field(default_factory=dict)
    """By rule about a share: the rows that it skips, having no value."""
    groups: dict[str, dict[str | None, list[int]]] = field(default_factory=dict)
    """By column and value: rows read, and rows set aside."""
    bounded: list[str] = field(default_factory=list)
    """Columns with a cell such as "> 89"."""
    version: int | None = None
    """Of a Delta table. Compaction keeps its key, but moves rows between its pieces."""
