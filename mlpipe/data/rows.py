"""A description of some accepted rows, small enough to pass around, from which a worker loads them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from math import ceil
from typing import Self

import numpy as np
import pyarrow as pa

from mlpipe.data.copies import read_copies
from mlpipe.data.keys import FINGERPRINT, KEY, UNIT, distinct, draw, is_among
from mlpipe.data.parts import MOST_BATCHES, Part, Span
from mlpipe.data.split import Split
from mlpipe.io.arrays import as_floats
from mlpipe.io.storage import Storage

SIDE = "__mlpipe_side"
_FOLD = 2
_FEW_BLOCKS, _FEWEST_PARTS_A_SHARE = 6, 16


@dataclass(frozen=True)
class Rows:
    parts: tuple[Part, ...]
    split: Split
    copies: Storage
    barred: Storage | None
    sides: tuple[int, ...]
    count: int
    """Exact for whole sides; an estimate for a span or a fold."""
    span: Span = (0, 1)
    folds: tuple[bool, ...] = (True,)
    """Which folds of a cross-validation are in."""
    times_from: tuple[float | None, ...] | None = None
    """For each part, the time before which its rows are left out."""
    times: tuple[float, float] | None = None
    """From the first, and before the second."""
    apart_from: "Rows | None" = None
    """Rows that share a unit with any of these are left out."""

    def blocks(self, most_rows: int, keeps_ids_whole: bool = False) -> list[Self]:
        """Random samples that together are these rows. A part is read in whole batches, and none of them twice.

        So with more blocks than a part has batches, each block draws on a share of the parts, and may have only some
        of an id's rows.
        """
        count, (start, stop) = max(1, -(-self.count // most_rows)), self.span
        batches = (stop - start) * MOST_BATCHES
        shares = ceil(count / batches)
        if count <= _FEW_BLOCKS or shares > (1 if keeps_ids_whole else len(self.parts) // _FEWEST_PARTS_A_SHARE or 1):
            edges, shares = np.linspace(start, stop, count + 1).tolist(), 1
        else:
            edges = [*np.arange(start, stop, max(1, batches // count) / MOST_BATCHES).tolist(), stop]
        return [
            replace(
                self,
                parts=self.parts[share::shares],
                times_from=self.times_from and self.times_from[share::shares],
                span=(low, high),
                count=int(self.count * (high - low) / (stop - start) / shares),
            )
            for low, high in pairwise(edges)
            for share in range(shares)
        ]

    def first(self, most_rows: int) -> Self:
        """A random sample, or all if that is no more."""
        if self.count <= most_rows:
            return self
        start, stop = self.span
        return replace(self, span=(start, start + (stop - start) * most_rows / self.count), count=most_rows)

    def fold(self, fold: int, folds: int) -> tuple[Self, Self]:
        """The rows outside the fold, and those in it."""
        inside = tuple(other == fold for other in range(folds))
        held = self.count // folds
        outside = replace(self, folds=tuple(not is_in for is_in in inside), count=self.count - held)
        return outside, replace(self, folds=inside, count=held)

    def load(self, columns: Sequence[str]) -> pa.Table:
        """In the order of their hashes: random, and the same however the rows are cut into files."""
        table = self.load_unordered(columns)
        keys = table[KEY].to_numpy()
        if (keys[1:] > keys[:-1]).all():
            return table.combine_chunks()
        return table.combine_chunks().take(_order(keys, table[FINGERPRINT].to_numpy()))

    def load_unordered(self, columns: Sequence[str]) -> pa.Table:
        needed = [*columns, FINGERPRINT, *([self.split.time] if self.split.time else [])]
        table = pa.concat_tables(self._of_part(place, needed) for place in range(len(self.parts))).unify_dictionaries()
        if self.apart_from:
            table = table.filter(~is_among(table[UNIT].to_numpy(), distinct(self.apart_from.load([])[UNIT])))
        return table

    def _of_part(self, place: int, columns: list[str]) -> pa.Table:
        part = self.parts[place]
        table = part.read(columns, self.span)
        table = table.append_column(UNIT, pa.array(read_copies(self.copies).units_of(table[KEY].to_numpy())))
        sides = self.split.sides(table, part.is_test, self.barred)
        wanted = np.isin(sides, self.sides)
        if len(self.folds) > 1:
            wanted &= np.array(self.folds)[draw(table[UNIT].to_numpy(), _FOLD, len(self.folds))]
        if self.times_from and (since := self.times_from[place]) is not None:
            wanted &= as_floats(table[self.split.time]) >= since
        if self.times:
            times = as_floats(table[self.split.time])
            wanted &= (self.times[0] <= times) & (times < self.times[1])
        return table.append_column(SIDE, pa.array(sides, pa.int8())).filter(wanted)


def _order(keys: np.ndarray, fingerprints: np.ndarray) -> np.ndarray:
    """By key, then by the first bits of the fingerprint. Two sorts of one array are far quicker than a lexsort."""
    order = np.argsort(keys, kind="stable")
    is_next = np.diff(keys[order], prepend=keys[order[:1]]) != 0
    if is_next[1:].all():
        return order
    bits = len(keys).bit_length()
    return order[np.argsort(np.cumsum(is_next, dtype=np.uint64) << (64 - bits) | fingerprints[order] >> bits)]
