"""Content that is written once, and shown both as HTML and as Markdown. Every string in it is plain text."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Heading:
    text: str
    level: int = 2


@dataclass(frozen=True)
class Text:
    text: str
    is_loud: bool = False


@dataclass(frozen=True)
class Bullets:
    items: Sequence[str]


@dataclass(frozen=True)
class Table:
    head: Sequence[str]
    rows: Sequence[Sequence[str]]


Block = Heading | Text | Bullets | Table


def capped(items: Sequence[str], most: int) -> list[str]:
    """
    >>> capped(["a", "b", "c"], 2)
    ['a', 'b', 'and 1 more']
    """
    return [*items[:most], *([f"and {len(items) - most:,} more"] if len(items) > most else [])]
