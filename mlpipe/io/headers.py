"""Match a file's column names with a contract's."""

import unicodedata
from collections.abc import Iterable, Sequence

from mlpipe.errors import FileError, listed
from mlpipe.limits import MAX_COLUMNS


def folded(text: str) -> str:
    """The same for texts that differ only in letter case, outer spaces or how the same characters are encoded."""
    return unicodedata.normalize("NFKC", text).strip().casefold()


def match_headers(headers: Sequence[str], wanted: Iterable[str]) -> dict[str, int]:
    """The position of each wanted column that is there: by its exact name, else ignoring case and outer spaces.

    >>> match_headers(["b", " AGE"], ["age", "b", "c"])
    {'age': 1, 'b': 0}
    """
    names = dict.fromkeys(wanted)
    exact: dict[str, list[int]] = {}
    loose: dict[str, list[int]] = {}
    for position, header in enumerate(headers):
        if header in names:
            exact.setdefault(header, []).append(position)
        else:
            loose.setdefault(folded(header), []).append(position)
    matches = {}
    for name in names:
        positions = exact.get(name) or loose.pop(folded(name), [])
        if len(positions) > 1:
            raise FileError(
                f"{len(positions)} columns are called {name!r} (numbers {listed(p + 1 for p in positions)}), "
                "so it is unclear which is meant. Rename or remove the duplicates."
            )
        if positions:
            matches[name] = positions[0]
    return matches


def select_headers(headers: Sequence[str], wanted: Iterable[str] | None) -> list[str]:
    """The headers to read, in the file's order; all of them if `wanted` is None."""
    check_width(len(headers))
    if wanted is None:
        return list(headers)
    return [headers[position] for position in sorted(match_headers(headers, wanted).values())]


def numbered(headers: Sequence[str]) -> list[str]:
    """No name twice.

    >>> numbered(["a", "a", "a_2"])
    ['a', 'a_3', 'a_2']
    """
    taken, names = set(headers), dict[str, None]()
    for header in headers:
        name, number = header, 1
        while name in names or (number > 1 and name in taken):
            number += 1
            name = f"{header}_{number}"
        names[name] = None
    return list(names)


def check_width(columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise FileError(
            f"it has {columns:,} columns, and the limit is {MAX_COLUMNS:,}. "
            "Leave some out, or pack them into a list column."
        )
