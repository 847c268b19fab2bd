"""Which rows a training saw and a model learned from, as hashes, so that no model is judged on them or their copies."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass

import numpy as np
import pyarrow as pa
from distributed import Client, Future

from mlpipe import stored
from mlpipe.data.copies import read_copies
from mlpipe.data.keys import CONTENT, FINGERPRINT, KEY, UNIT, distinct, is_among
from mlpipe.data.rows import SIDE, Rows
from mlpipe.data.split import TEST, Split
from mlpipe.errors import DamagedModel
from mlpipe.futures import submit
from mlpipe.io.storage import Storage
from mlpipe.model.model import Model, dump_model, load_model
from mlpipe.tasks.metrics import Outcome

LEARNED_ALL = "learned_from_test_rows"
"""A key of a model's `origin`."""
_ROWS_A_FILE = 1_000_000
_SUMMARY = "summary.json"
_MODELS_KEPT = 5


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
class Record:
    """Of one training. A file that is cut short counts as no record."""

    folder: Storage

    def note_rows(self, client: Client, rows: Rows) -> list[Future]:
        blocks = enumerate(rows.blocks(_ROWS_A_FILE))
        return [submit(client, "record rows", _write_seen, block, self.folder / f"{i}.seen") for i, block in blocks]

    def note_model(
        self, client: Client, learned: Rows, fold_models: list[tuple[Rows, Future]], summary: Summary
    ) -> None:
        """A model that learned from every row is stood in for, on each row, by the fold's model that held it out."""
        files = {f"{i}.learned": (block, None) for i, block in enumerate(learned.blocks(_ROWS_A_FILE))}
        parts = files | {f"{i}.fold": pair for i, pair in enumerate(fold_models)}
        client.gather(
            [submit(client, "record model", _write_learned, *pair, self.folder / name) for name, pair in parts.items()]
        )
        (self.folder / _SUMMARY).write_json(asdict(summary))

    def summary(self) -> Summary | None:
        try:
            return Summary(**(self.folder / _SUMMARY).read_json())
        except (TypeError, ValueError):
            return None

    def has_seen(self, table: pa.Table, copies: Storage) -> np.ndarray:
        keys, fingerprints, contents = (table[name].to_numpy() for name in (KEY, FINGERPRINT, CONTENT))
        seen = np.zeros(len(table), bool)
        try:
            for hashes, _ in self._read(".seen"):
                seen |= is_among(fingerprints, hashes)
        except ValueError:
            seen[:] = False
        # Where nothing but its values names a row, a look-alike in a new file has the same hash.
        return seen & (read_copies(copies).identifies(contents) | (fingerprints != keys))

    def answers(self, model: Model, table: pa.Table, copies: Storage) -> tuple[np.ndarray, Outcome | None]:
        """The places of the rows that can be answered without having been learned from, and those answers."""
        places, parts = [], []
        for scorer, rows in self._scorers(model, table, copies):
            if rows.any():
                places.append(np.flatnonzero(rows))
                parts.append(scorer.outcome(table.filter(rows))[2])
        if not parts:
            return np.zeros(0, np.intp), None
        order = np.argsort(np.concatenate(places))
        return np.concatenate(places)[order], Outcome.joined(parts)[order]

    def _scorers(self, model: Model, table: pa.Table, copies: Storage) -> list[tuple[Model, np.ndarray]]:
        keys, units, contents = (table[name].to_numpy() for name in (KEY, UNIT, CONTENT))
        found = read_copies(copies)

        def is_learned(hashes: np.ndarray) -> np.ndarray:
            return (
                is_among(keys, hashes)
                | is_among(units, hashes)
                | found.identifies(contents) & is_among(contents, hashes)
            )

        try:
            if self.summary():
                left = np.any([is_learned(hashes) for hashes, _ in self._read(".learned")], axis=0)
                scorers = [(model, ~left)]
                for hashes, saved in self._read(".fold"):
                    scorers.append((load_model(saved), left & ~is_learned(hashes)))
                    left = left & is_learned(hashes)
                return scorers
        except (ValueError, DamagedModel):
            pass
        # Without a record, only the model's own test rows that have no copy are surely unlearned.
        split, is_test = Split(**model.origin["split"]), table[SIDE].to_numpy() == TEST
        was_test = is_test if split.has_test_files else is_test & (split.sides(table, False) == TEST)
        return [(model, was_test & ~is_among(units, distinct(found.units)) & (not model.origin.get(LEARNED_ALL)))]

    def _read(self, ending: str) -> Iterator[tuple[np.ndarray, bytes]]:
        return (stored.loads(file.read() or b"") for file in self.folder.children() if file.name.endswith(ending))


def record_of(storage: Storage, run: str) -> Record:
    return Record(storage / "learned" / run)


def forget_old_records(storage: Storage, but: list[Record]) -> None:
    """Those of the last few models are kept for rollbacks."""
    records = [Record(folder) for folder in (storage / "learned").children()]
    kept = [*but, *[record for record in records if record.summary()][-_MODELS_KEPT:]]
    for record in records:
        if record not in kept:
            record.folder.remove()


def _write_seen(rows: Rows, file: Storage) -> None:
    file.write(stored.dumps([np.sort(rows.load_unordered([])[FINGERPRINT].to_numpy()), b""]))


def _write_learned(rows: Rows, model: Model | None, file: Storage) -> None:
    table = rows.load_unordered([CONTENT])
    hashes = distinct(np.concatenate([table[name].to_numpy() for name in (KEY, CONTENT)]))
    file.write(stored.dumps([hashes, dump_model(model) if model else b""]))
