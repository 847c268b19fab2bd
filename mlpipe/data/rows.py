"""A description of some accepted rows, small enough to pass around, from which a worker loads them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self

import numpy as np
import pyarrow as pa

from mlpipe.data.copies import read_copies
from mlpipe.data.keys import FINGERPRINT, KEY, UNIT, draw, is_among
from mlpipe.data.parts import Part, Span
from mlpipe.data.split import Split
from mlpipe.io.arrays import as_floats
from mlpipe.io.storage import Storage

SIDE = "__mlpipe_side"
_FOLD = 2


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

    def blocks(self, most_rows: int) -> list[Self]:
        """Random samples that together are these rows. All rows of an id are in one."""
        count = max(1, -(-self.count // most_rows))
        edges = np.linspace(*self.span, count + 1).tolist()
        return [replace(self, span=span, count=self.count // count) for span in pairwise(edges)]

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
        needed = [*columns, FINGERPRINT, *([self.split.time] if self.split.time else [])]
        table = pa.concat_tables(self._of_part(place, needed) for place in range(len(self.parts))).unify_dictionaries()
        if self.apart_from:
            table = table.filter(~is_among(table[UNIT].to_numpy(), np.unique(self.apart_from.load([])[UNIT])))
        keys = table[KEY].to_numpy()
        if (keys[1:] > keys[:-1]).all():
            return table.combine_chunks()
        order = np.argsort(keys, kind="stable")
        if (keys[order[1:]] == keys[order[:-1]]).any():
            order = np.lexsort((table[FINGERPRINT].to_numpy(), keys))
        return table.combine_chunks().take(order)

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
