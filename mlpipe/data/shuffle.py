"""Bring together the rows that share a hash, reading each part once."""

from collections.abc import Callable
from operator import getitem

import numpy as np
from distributed import Client, Future

from mlpipe.data.keys import draw
from mlpipe.futures import submit

_ROWS_A_SLICE = 2_000_000

Columns = list[np.ndarray]
"""The hashes come first."""


def slices_by_hash(client: Client, read: Callable[[int], Columns], parts: int, rows: int) -> list[list[Future]]:
    """For each slice of the hashes, the pieces that `joined` takes. `read` takes the place of a part."""
    count = -(-rows // _ROWS_A_SLICE) if parts else 0
    readers = min(count, parts)
    split = [submit(client, "read hashes", _split, read, range(i, parts, readers), count) for i in range(readers)]
    return [
        [submit(client, "slice hashes", getitem, each, place, priority=9, queued=False) for each in split]
        for place in range(count)
    ]


def joined(pieces: list[Columns]) -> Columns:
    return [np.concatenate(arrays) for arrays in zip(*pieces, strict=True)]


def _split(read: Callable[[int], Columns], places: range, count: int) -> list[Columns]:
    columns = joined([read(place) for place in places])
    if count == 1:
        return [columns]
    slices = draw(columns[0], 0, count).astype(np.uint16)
    order, ends = np.argsort(slices, kind="stable"), np.cumsum(np.bincount(slices, minlength=count))
    return [[column[rows] for column in columns] for rows in np.split(order, ends[:-1])]
