"""Which rows train, validate and test.

The promise: no model is tested on a row, a copy of a row, or an id that it or the champion learned from.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import pyarrow as pa

from mlpipe import stored
from mlpipe.data.keys import UNIT, draw, is_among
from mlpipe.io.arrays import as_floats
from mlpipe.io.storage import Storage

TRAINING, VALIDATION, TEST, UNUSED = range(4)
SIDE_NAMES = ("training", "validation", "test", "unused")
SHARES = (65, 15, 20)
_SIDE = 1


@dataclass(frozen=True)
class Split:
    identity: str
    """Splits with the same one give a row the same hash, and use it in the same way."""
    has_test_files: bool = False
    time: str | None = None
    start: float | None = None
    """Earlier rows are outside the window."""
    validation_from: float | None = None
    test_from: float | None = None

    def sides(self, table: pa.Table, is_test_file: bool, barred: Storage | None = None) -> np.ndarray:
        keys = table[UNIT].to_numpy()
        if is_test_file:
            sides = np.full(len(table), TEST)
        elif self.time:
            times = as_floats(table[self.time])
            cuts = [cut for cut in (self.validation_from, self.test_from) if cut is not None]
            sides = np.searchsorted(cuts, times, side="right")
            if self.start is not None:
                sides[times < self.start] = UNUSED
        else:
            shares = SHARES[:TEST] if self.has_test_files else SHARES
            sides = np.repeat(np.arange(len(shares)), shares)[draw(keys, _SIDE, sum(shares))]
        for side, barred_keys in (_barred_keys(barred) if barred else {}).items():
            sides[(sides == side) & is_among(keys, barred_keys)] = UNUSED
        return sides


@lru_cache(maxsize=2)
def _barred_keys(file: Storage) -> dict[int, np.ndarray]:
    """By side, the keys that an earlier side has. The file is named by its content."""
    with file.open() as stream:
        return stored.loads(stream.read())
