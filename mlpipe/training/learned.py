"""Which rows a model has learned from, as hashes, so that it is never judged on them or on their copies."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from distributed import Client

from mlpipe import stored
from mlpipe.data.copies import read_copies
from mlpipe.data.keys import CONTENT, FINGERPRINT, KEY, UNIT, is_among
from mlpipe.data.rows import SIDE, Rows
from mlpipe.data.split import TEST, TRAINING, VALIDATION, Split
from mlpipe.futures import submit
from mlpipe.io.storage import Storage

_ROWS_A_FILE = 1_000_000
_SUMMARY = "summary.json"
_RECORDS_KEPT = 5


@dataclass(frozen=True)
class Summary:
    """What was true when the model was promoted."""

    rows: int
    times: list[float] | None
    """The first and the last."""
    metrics: dict[str, list[float]]
    """Each one's value and standard error on the test rows."""
    promotions: int
    """This one and those that led up to it."""


@dataclass(frozen=True)
class Exposure:
    is_learned: np.ndarray
    """The model learned from the row, a copy of it, or its id."""
    is_known: np.ndarray
    """The row was there when the model was trained, on whichever side."""


@dataclass(frozen=True)
class Record:
    folder: Storage

    def write(self, client: Client, rows: Rows, summary: Summary) -> None:
        blocks = enumerate(rows.blocks(_ROWS_A_FILE))
        client.gather([submit(client, "record rows", _write, block, self.folder / f"{i}.rows") for i, block in blocks])
        (self.folder / _SUMMARY).write_json(asdict(summary))

    def summary(self) -> Summary | None:
        """None if the model has no record, or only a damaged one."""
        try:
            return Summary(**(self.folder / _SUMMARY).read_json())
        except (TypeError, ValueError):
            return None

    def exposure(self, table: pa.Table, copies: Storage, split: Split) -> Exposure:
        """`split` is the model's own. Without a record, only its test rows without copies are surely unlearned."""
        try:
            if self.summary():
                return self._look_up(table, copies)
        except ValueError:
            pass
        found, units = read_copies(copies), table[UNIT].to_numpy()
        has_copy = is_among(units, np.unique(found.units))
        is_test = table[SIDE].to_numpy() == TEST
        was_test = is_test if split.has_test_files else is_test & (split.sides(table, False) == TEST)
        return Exposure(~was_test | has_copy, np.zeros(len(table), bool))

    def _look_up(self, table: pa.Table, copies: Storage) -> Exposure:
        keys, units, fingerprints, contents = (table[name].to_numpy() for name in (KEY, UNIT, FINGERPRINT, CONTENT))
        identifies = read_copies(copies).identifies(contents)
        is_learned, is_known = np.zeros((2, len(table)), bool)
        for file in (file for file in self.folder.children() if file.name.endswith(".rows")):
            learned, others = stored.loads(file.read() or b"")
            is_learned |= is_among(keys, learned) | is_among(units, learned) | identifies & is_among(contents, learned)
            is_known |= is_among(fingerprints, learned) | is_among(fingerprints, others)
        # Where nothing but its values names a row, a look-alike in a new file has the same hash.
        return Exposure(is_learned, is_known & (identifies | (fingerprints != keys)))


def record_of(storage: Storage, run: str) -> Record:
    return Record(storage / "learned" / run)


def forget_old_records(storage: Storage, but: Record | None) -> None:
    """A few are kept for rollbacks."""
    for folder in (storage / "learned").children()[:-_RECORDS_KEPT]:
        if Record(folder) != but:
            folder.remove()


def _write(rows: Rows, file: Storage) -> None:
    table = rows.load([CONTENT])
    is_learned = np.isin(table[SIDE].to_numpy(), (TRAINING, VALIDATION))
    hashes: Any = [table[name].to_numpy() for name in (KEY, FINGERPRINT, CONTENT)]
    learned = np.unique(np.concatenate([column[is_learned] for column in hashes]))
    file.write(stored.dumps([learned, np.unique(hashes[1][~is_learned])]))
