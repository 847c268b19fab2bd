"""The accepted rows, split into sides and counted."""

import hashlib
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any

import numpy as np
import pandas as pd
from distributed import Client

from mlpipe import stored
from mlpipe.contract.model import Contract
from mlpipe.data.copies import find_copies, read_copies
from mlpipe.data.groups import group_label, in_order, refuse_id_like, refuse_uncut_numbers
from mlpipe.data.ingest import groups_of
from mlpipe.data.keys import UNIT, distinct, is_among
from mlpipe.data.repeats import beyond_chance
from mlpipe.data.rows import SIDE, Rows
from mlpipe.data.split import SHARES, SIDE_NAMES, TEST, TRAINING, UNUSED, VALIDATION, Split
from mlpipe.data.validation import Validated
from mlpipe.errors import InputError, nearest
from mlpipe.futures import submit
from mlpipe.io.arrays import as_floats
from mlpipe.io.files import without_secrets
from mlpipe.io.storage import Storage, digest

LABEL, COUNT = "__mlpipe_label", "__mlpipe_count"
_ALL_SIDES = (TRAINING, VALIDATION, TEST, UNUSED)
_THIN_ROWS_A_TASK = 2_000_000
_SMALLEST_TEST_SHARE = 0.02
_FEWEST_ROWS_IN_A_WINDOW = 50


@dataclass(frozen=True)
class Dataset:
    validated: Validated
    storage: Storage
    everything: Rows
    group_counts: pd.DataFrame
    """COUNT by SIDE, the group columns, and LABEL where the target is one."""
    copied_rows: int
    times: list[float] | None
    """The first and the last that are used."""

    @property
    def contract(self) -> Contract:
        return self.validated.contract

    @property
    def split(self) -> Split:
        return self.everything.split

    @property
    def used_rows(self) -> int:
        """All accepted rows or, with a window, those in it."""
        return self.everything.count if self.split.start is None else self.rows(TRAINING, VALIDATION, TEST).count

    def counts(self, *sides: int) -> pd.DataFrame:
        return self.group_counts[self.group_counts[SIDE].isin(sides)]

    def rows(self, *sides: int) -> Rows:
        return replace(self.everything, sides=sides, count=int(self.counts(*sides)[COUNT].sum()))

    def all_rows(self) -> Rows:
        """Every row in the window, also those that are kept out of a side because their id is on an earlier one."""
        return replace(self.everything, barred=None, sides=(TRAINING, VALIDATION, TEST))

    def rows_not_in(self, files: set[str], *sides: int) -> Rows | None:
        """The rows of these sides that come from other files; None if there are no other files."""
        sources = [source for source in self.validated.usable if source.key not in files]
        accepted, rows = self.validated.accepted_by_file(), self.rows(*sides)
        share = sum(accepted[source.key] for source in sources) / self.everything.count
        parts = tuple(self.validated.parts(sources))
        return replace(rows, parts=parts, count=max(1, round(rows.count * share))) if parts and share else None

    def describe(self) -> dict[str, Any]:
        contract = self.contract
        method = "time" if contract.time else "id" if contract.id else "row"
        cuts = {name: self.time_text(getattr(self.split, name)) for name in ("start", "validation_from", "test_from")}
        sizes = {name: self.rows(side).count for side, name in enumerate(SIDE_NAMES)}
        copies = {"copies": self.copied_rows}
        return {"by": method, "separate_test_set": self.split.has_test_files, "rows": sizes} | cuts | copies

    def time_text(self, time: float | None) -> str | None:
        if time is None or self.contract.time is None:
            return None
        is_date = self.contract.all_columns[self.contract.time].type == "datetime"
        return str(np.datetime64(int(time), "us").astype("datetime64[s]")) if is_date else f"{time:.15g}"


def split_rows(
    client: Client, validated: Validated, storage: Storage, earlier: dict[str, Any] | None, will_learn: bool = True
) -> Dataset:
    """`earlier` is the split of the last training."""
    contract = validated.contract
    has_test_files = contract.test_data is not None
    split = Split(_identity(validated), has_test_files)
    parts, count = validated.parts(validated.usable), validated.rows["accepted"]
    copies = find_copies(client, contract, parts, count, storage / "split")
    rows = Rows(tuple(parts), split, copies, None, _ALL_SIDES, count)
    copied, labels_agree = submit(client, "count copies", _about_copies, copies).result()
    times = None
    if contract.time:
        same = Split(**earlier) if earlier and earlier["identity"] == split.identity else None
        cut = submit(client, "cut by time", _cut_by_time, rows, contract.time, contract.retrain.window, same)
        split, times = cut.result()
        rows = replace(rows, split=split)
    if has_test_files or (contract.time and (contract.id or copied)):
        twins = None if contract.id or labels_agree else sum(segment.twins for segment in validated.usable_segments)
        barred = submit(client, "keep sides apart", _bar_overlap, rows, twins, storage / "split", will_learn)
        rows = replace(rows, barred=barred.result())
    counts = [submit(client, "count rows", _count_groups, block, contract) for block in rows.blocks(_THIN_ROWS_A_TASK)]
    group_counts = _total(pd.concat(client.gather(counts)))
    for rule in contract.fairness.groups:
        labels = in_order(rule.column, group_counts[rule.column].dropna())
        refuse_id_like(rule.column, len(labels), rows.count)
        if contract.target:
            refuse_uncut_numbers(rule, labels)
        if (reference := group_label(rule.reference)) not in (None, *labels):
            raise InputError(
                f"no row is in the reference group {rule.column} = {reference}. {nearest(str(reference), labels)}"
            )
    for file in (storage / "split").children():
        if file not in (rows.copies, rows.barred) and not file.name.endswith(".learned"):
            file.remove()
    return Dataset(validated, storage, rows, group_counts, copied, times)


def _about_copies(file: Storage) -> tuple[int, bool]:
    return read_copies(file).rows, read_copies(file).labels_agree


def _identity(validated: Validated) -> str:
    """Everything that decides a row's hash and its use. What was learned is remembered under `state`."""
    contract = validated.contract
    hashed = {contract.id: contract.all_columns[contract.id].type} if contract.id else validated.key_columns[0]
    known = {name for columns in validated.key_columns for name in columns}
    markers = {
        name: column.missing_values
        for name, column in contract.columns.items()
        if name in known and column.missing_values
    }
    has_test_files = contract.test_data is not None
    memory = without_secrets(contract.state) if has_test_files or (contract.time and contract.id) else None
    return digest(hashed, contract.time, has_test_files, contract.reading.missing_values, markers, memory)


def _window_start(times: np.ndarray, window: timedelta) -> float:
    """The window ends at the latest time that has company, so that a few mistyped years do not carry it off."""
    ordered, span = np.sort(times), window / timedelta(microseconds=1)
    inside = np.arange(1, len(ordered) + 1) - np.searchsorted(ordered, ordered - span)
    return float(ordered[inside >= min(_FEWEST_ROWS_IN_A_WINDOW, inside.max())][-1] - span)


def _cut_by_time(rows: Rows, time: str, window: timedelta | None, earlier: Split | None) -> tuple[Split, list[float]]:
    """Rows of one time stay together, and the test rows never start earlier than they did while any lie past that."""
    not_test = replace(rows, parts=tuple(part for part in rows.parts if not part.is_test))
    times = as_floats(not_test.first(_THIN_ROWS_A_TASK).load([time])[time]) if not_test.parts else np.zeros(0)
    start = _window_start(times, window) if window and len(times) else None
    values, counts = np.unique(times if start is None else times[times >= start], return_counts=True)
    shares = SHARES[:TEST] if rows.split.has_test_files else SHARES
    if len(values) < len(shares):
        raise InputError(
            f"{time!r} has {len(values)} different values{' in the window' if start else ''}, and a split by time "
            f"needs {len(shares)}. Add later data, or remove `time:` from the contract."
        )
    before = (np.cumsum(counts) - counts) / counts.sum()
    cuts = [0]
    for place, share in enumerate(np.cumsum(shares)[:-1] / sum(shares)):
        latest = len(values) - (len(shares) - 1 - place)
        cuts.append(int(np.clip(np.abs(before - share).argmin(), cuts[-1] + 1, latest)))
    validation_from, test_from = float(values[cuts[1]]), float(values[cuts[2]]) if len(cuts) > 2 else None
    if earlier and test_from is not None and earlier.test_from is not None:
        left = counts[values >= earlier.test_from].sum() / counts.sum()
        test_from = max(test_from, earlier.test_from) if left >= _SMALLEST_TEST_SHARE else test_from
    split = replace(rows.split, time=time, start=start, validation_from=validation_from, test_from=test_from)
    return split, [float(values[0]), float(values[-1])]


def _bar_overlap(rows: Rows, twins: int | None, folder: Storage, will_learn: bool) -> Storage:
    """Store the keys that must stay out of the later sides. `twins` is given where chance may repeat rows.

    Keys that were ever learned from are remembered, since the champion still knows them after their rows are gone.
    """
    keys: list[list[np.ndarray]] = [[] for _ in _ALL_SIDES]
    for part in rows.parts:
        table = replace(rows, parts=(part,)).load([])
        for side in _ALL_SIDES:
            keys[side].append(table[UNIT].to_numpy()[table[SIDE].to_numpy() == side])
    training, validation, test = (distinct(np.concatenate(pieces)) for pieces in keys[:UNUSED])
    memory = folder / f"{rows.split.identity}.learned"
    earlier = memory.read() or b""
    earlier_keys = read_copies(rows.copies).units_of(np.frombuffer(earlier, np.uint64, len(earlier) // 8))
    learned = distinct(np.concatenate([training, validation, earlier_keys]))
    if will_learn:
        memory.write(learned.tobytes())
    barred = {VALIDATION: validation[is_among(validation, training)], TEST: test[is_among(test, learned)]}
    if twins is not None:
        sizes = np.array([len(barred[TEST]), len(test), len(learned), twins])
        barred = {TEST: barred[TEST]} if beyond_chance(*sizes) else {}
    content = stored.dumps(barred)
    file = folder / f"{hashlib.sha256(content).hexdigest()[:24]}.barred"
    file.write(content)
    return file


def _count_groups(rows: Rows, contract: Contract) -> pd.DataFrame:
    label = [contract.label] if contract.label else []
    table = rows.load_unordered([*contract.group_columns, *label])
    frame = groups_of(table, contract).assign(**{SIDE: table[SIDE].to_numpy(), COUNT: 1})
    if label:
        frame[LABEL] = table[contract.label].to_pandas()
    counts = _total(frame)
    return counts.astype(dict.fromkeys(counts.select_dtypes("category"), "str"))


def _total(counts: pd.DataFrame) -> pd.DataFrame:
    by = [column for column in counts if column != COUNT]
    return counts.groupby(by, dropna=False, observed=True, as_index=False)[COUNT].sum()
