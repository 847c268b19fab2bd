"""From a snapshot to the accepted rows, the quarantine, and the verdict of validation."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from distributed import Client

from mlpipe.contract.model import Contract
from mlpipe.data.dataset_rules import describe_suite, failed_rules, outlying_rows
from mlpipe.data.file_verdicts import reject_files
from mlpipe.data.future_dates import first_impossible_day, rows_by_day, rows_from
from mlpipe.data.keys import FINGERPRINT, FIRST_FINGERPRINT, ROW, KeyColumns, content_columns, key_columns
from mlpipe.data.label_join import Joined, join_labels
from mlpipe.data.manifests import ingest_missing, rules_name
from mlpipe.data.parts import Part, pack_kept
from mlpipe.data.project import Project
from mlpipe.data.pruning import erase_removed_labels
from mlpipe.data.quarantine import Loss, write_quarantine
from mlpipe.data.repeats import EXPORTED_AGAIN, RowsByFile, read_hashes, repeated_rows
from mlpipe.data.rules import Rule
from mlpipe.data.segments import Segment
from mlpipe.data.shuffle import slices_by_hash
from mlpipe.data.snapshot import Snapshot, SnapshotFile, arrivals_of, in_order_of_arrival
from mlpipe.futures import submit
from mlpipe.io.labels import label_key
from mlpipe.io.storage import Storage
from mlpipe.limits import FEWEST_ROWS_A_CLASS


@dataclass
class Validated:
    contract: Contract
    snapshot: Snapshot
    key_columns: KeyColumns
    folder: Storage
    quarantine: Storage
    arrivals: dict[str, float]
    segments: dict[str, list[Segment]]
    """By key, for every file that could be read."""
    rejected: dict[str, str]
    repeats: dict[str, dict[str, np.ndarray]] = field(default_factory=dict)
    """ROWs set aside because of other rows, such as a later copy, by part and reason."""
    failed_rules: list[Rule] = field(default_factory=list)
    """Rules about shares, or about the whole data, that do not hold."""
    suite: dict[str, Any] = field(default_factory=dict)
    joined: Joined = field(default_factory=Joined)
    """The late labels, and the rows that wait for theirs."""

    @property
    def usable(self) -> list[SnapshotFile]:
        """From the earliest to arrive. A file is left out for as long as all its rows wait for their labels."""
        left_out = self.rejected.keys() | (self.joined.waiting_by_file.keys() - self.joined.labels_by_file.keys())
        sources = (s for s in self.snapshot.sources if s.key in self.segments and s.key not in left_out)
        return in_order_of_arrival(sources, self.arrivals)

    @property
    def unsettled(self) -> list[str]:
        """Files that changed before they could be read."""
        known = self.segments.keys() | self.rejected.keys()
        labels = [source.file.name for source in self.snapshot.labels if source.is_changing]
        return [source.file.name for source in self.snapshot.sources if source.key not in known] + labels

    @property
    def rejected_files(self) -> dict[str, dict[str, str]]:
        """By key, the name and the reason of each data or label file that is set aside."""
        reasons = self.rejected | self.joined.rejected
        return {
            source.key: {"name": source.file.name, "reason": reasons[source.key]}
            for source in (*self.snapshot.sources, *self.snapshot.labels)
            if source.key in reasons
        }

    @property
    def stray_labels(self) -> dict[str, int]:
        """Unlisted classes with too few rows to learn, beside two that have enough. Most are slips of the hand."""
        contract, counts = self.contract, Counter[str]()
        for segment in self.usable_segments:
            counts.update(segment.labels)
        if sum(rows >= FEWEST_ROWS_A_CLASS for rows in counts.values()) < 2:
            return {}
        column = contract.all_columns[str(contract.label)]
        meant = {label_key(value, column) for value in (contract.positive, *(column.values or ()))}
        return {key: rows for key, rows in counts.items() if rows < FEWEST_ROWS_A_CLASS and key not in meant}

    def set_aside(self, part: Part, reason: str, rows: np.ndarray) -> None:
        if len(rows):
            known = self.repeats.setdefault(part.file.name.removesuffix(".arrow"), {})
            known[reason] = np.concatenate([known.get(reason, rows[:0]), rows])

    @property
    def usable_segments(self) -> list[Segment]:
        return [segment for source in self.usable for segment in self.segments[source.key]]

    def repeats_in(self, segment: Segment) -> int:
        rows = self.repeats.get(segment.part, {}).values()
        return sum(
            int(((segment.start <= numbers) & (numbers < segment.start + segment.rows)).sum()) for numbers in rows
        )

    def accepted_by_file(self) -> dict[str, int]:
        waiting = self.joined.waiting_by_file
        return {
            key: sum(segment.accepted - self.repeats_in(segment) for segment in self.segments[key])
            - waiting.get(key, 0)
            for key in (source.key for source in self.usable)
        }

    def labels_by_file(self) -> dict[str, str]:
        """With late labels: a digest of each file's, which changes when one arrives, is corrected or is removed."""
        return {key: f"{total % 2**64:x}" for key, total in self.joined.labels_by_file.items()}

    @property
    def rows(self) -> dict[str, int]:
        read = sum(segment.rows for segments in self.segments.values() for segment in segments)
        accepted = sum(self.accepted_by_file().values())
        waiting = sum(self.joined.waiting_by_file.values())
        rows = {"read": read, "accepted": accepted, "quarantined": read - accepted - waiting}
        return rows | {"waiting": waiting} if self.contract.labels else rows

    def parts(self, sources: list[SnapshotFile]) -> list[Part]:
        return [self._part(*place, segments) for place, segments in self._by_part(sources).items()]

    def rows_by_file(self, sources: list[SnapshotFile]) -> RowsByFile:
        numbers = {source.key: number for number, source in enumerate(sources)}
        by_part, added = self._by_part(sources).values(), self.key_columns[1:]
        return RowsByFile(
            self.parts(sources),
            [np.array([segment.start for segment in segments]) for segments in by_part],
            [np.array([numbers[segment.key] for segment in segments], np.int32) for segments in by_part],
            np.array([sum(segment.accepted for segment in self.segments[key]) for key in numbers]),
            np.array([sum(segment.twins for segment in self.segments[key]) for key in numbers]),
            np.array(
                [any(name in columns for columns in added for name in self.segments[key][0].absent) for key in numbers]
            ),
        )

    def _by_part(self, sources: list[SnapshotFile]) -> dict[tuple[str, bool], list[Segment]]:
        found = defaultdict(list)
        for source in sources:
            for segment in self.segments[source.key]:
                if segment.accepted:
                    found[segment.part, source.is_test].append(segment)
        return {place: sorted(found[place], key=lambda segment: segment.start) for place in sorted(found)}

    def _part(self, name: str, is_test: bool, segments: list[Segment]) -> Part:
        kept = np.zeros(segments[0].part_rows, bool)
        for segment in segments:
            kept[segment.start : segment.start + segment.rows] = True
        for rows in self.repeats.get(name, {}).values():
            kept[rows] = False
        kept[self.joined.waiting.get(name, [])] = False
        labels = (str(self.contract.target), self.joined.file) if self.joined.file else None
        return Part(self.folder / f"{name}.arrow", is_test, pack_kept(kept), labels)


def validate_files(
    client: Client, project: Project, snapshot: Snapshot, earlier_keys: KeyColumns, earlier_arrivals: dict[str, float]
) -> Validated:
    contract = project.contract
    keys = key_columns(contract, earlier_keys)
    folder = project.storage / "parts" / rules_name(contract, [*keys, dict.fromkeys(content_columns(contract), "")])
    segments, errors = ingest_missing(client, contract, keys, folder, snapshot.sources)
    arrivals = arrivals_of([*snapshot.sources, *snapshot.labels], earlier_arrivals)
    rejected = errors | reject_files(contract, segments)
    quarantine = project.storage / "quarantine.parquet"
    validated = Validated(contract, snapshot, keys, folder, quarantine, arrivals, segments, rejected)
    suite = submit(client, "describe suite", describe_suite, contract)
    for is_test in (False, True):
        _set_repeats_aside(client, validated, [source for source in validated.usable if source.is_test == is_test])
    _set_future_rows_aside(client, validated)
    erase_removed_labels(project.storage, snapshot.labels)
    if contract.labels:
        parts, label_files = validated.parts(validated.usable), in_order_of_arrival(snapshot.labels, arrivals)
        validated.joined = join_labels(client, project, label_files, parts, validated.usable_segments)
    _set_strays_aside(client, validated)
    for part, reason, rows in outlying_rows(client, contract, validated.parts(validated.usable)):
        validated.set_aside(part, reason, rows)
    losses = [
        Loss(segment, source.file.name, source.key in rejected)
        for source in snapshot.sources
        for segment in segments.get(source.key, ())
        if segment.accepted < segment.rows or source.key in rejected or segment.part in validated.repeats
    ]
    columns = list(contract.all_columns)
    written = submit(client, "quarantine", write_quarantine, quarantine, folder, columns, losses, validated.repeats)
    validated.failed_rules = failed_rules(
        client, contract, validated.parts(validated.usable), validated.usable_segments
    )
    validated.suite, _ = client.gather([suite, written])
    return validated


def _set_repeats_aside(client: Client, validated: Validated, sources: list[SnapshotFile]) -> None:
    columns = validated.contract.all_columns
    fingerprints = [FINGERPRINT, FIRST_FINGERPRINT] if len(validated.key_columns) > 1 else [FINGERPRINT]
    reasons = dict.fromkeys(fingerprints if len(sources) > 1 else [], EXPORTED_AGAIN)
    reasons |= {name: f"{name} must be unique, and a later row has it" for name in columns if columns[name].unique}
    for column, reason in reasons.items():
        rows_by_file = validated.rows_by_file(sources)
        parts, has_id = rows_by_file.parts, validated.contract.id is not None
        slices = slices_by_hash(client, partial(read_hashes, parts, column), len(parts), int(rows_by_file.rows.sum()))
        tasks = [
            submit(client, "find repeats", repeated_rows, rows_by_file, column, has_id, pieces, len(slices))
            for pieces in slices
        ]
        del slices  # So that Dask forgets each one once it is used.
        for found in client.gather(tasks):
            for place, rows in found.items():
                validated.set_aside(parts[place], reason, rows)


def _set_future_rows_aside(client: Client, validated: Validated) -> None:
    time, parts = (
        validated.contract.time,
        validated.parts([source for source in validated.usable if not source.is_test]),
    )
    if not (time and parts):
        return
    day = first_impossible_day(client.gather([submit(client, "count days", rows_by_day, part, time) for part in parts]))
    if day is not None:
        reason = f"{time} is far in the future, on or after {np.datetime64(int(day), 'D')}"
        tasks = [submit(client, "find future rows", rows_from, part, time, day) for part in parts]
        for part, rows in zip(parts, client.gather(tasks), strict=True):
            validated.set_aside(part, reason, rows)


def _set_strays_aside(client: Client, validated: Validated) -> None:
    strays, label = validated.stray_labels, validated.contract.label
    sources = [
        source
        for source in validated.usable
        if any(strays.keys() & s.labels.keys() for s in validated.segments[source.key])
    ]
    parts = validated.parts(sources)
    tasks = [submit(client, "find stray labels", _rows_labelled, part, label, list(strays)) for part in parts]
    for part, rows in zip(parts, client.gather(tasks), strict=True):
        validated.set_aside(part, f"its class has fewer than {FEWEST_ROWS_A_CLASS} rows", rows)


def _rows_labelled(part: Part, label: str, keys: list[str]) -> np.ndarray:
    table = part.read([label])
    return table[ROW].to_numpy()[table[label].to_pandas().isin(keys)]
