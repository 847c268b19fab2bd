"""Join late labels to the stored rows, on the workers, and find the rows that still wait for theirs."""

import hashlib
from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from distributed import Client

from mlpipe import stored
from mlpipe.contract.model import Contract
from mlpipe.data.ingest import groups_of
from mlpipe.data.keys import KEY, ROW, combine, hash_rows
from mlpipe.data.late_labels import LabelFile, merge_labels, read_label_file
from mlpipe.data.parts import Part
from mlpipe.data.project import Project
from mlpipe.data.pruning import labels_folder
from mlpipe.data.segments import Segment
from mlpipe.data.snapshot import SnapshotFile
from mlpipe.futures import submit
from mlpipe.io.storage import Storage


@dataclass
class Joined:
    file: Storage | None = None
    """Holds the `LateLabels`."""
    rejected: dict[str, str] = field(default_factory=dict)
    """By key, the reason for each label file that is set aside."""
    unused: Counter[str] = field(default_factory=Counter)
    """Labels by the rule that they break."""
    waiting: dict[str, np.ndarray] = field(default_factory=dict)
    """ROWs by part."""
    waiting_by_file: Counter[str] = field(default_factory=Counter)
    waiting_by_group: Counter[tuple[str, str | None]] = field(default_factory=Counter)
    labels_by_file: Counter[str] = field(default_factory=Counter)
    """For each file with labelled rows, the sum of the hashes of their ids and labels."""


def join_labels(
    client: Client, project: Project, label_files: list[SnapshotFile], parts: list[Part], segments: list[Segment]
) -> Joined:
    """The label files come from the earliest to arrive. The segments' `labels` and `spellings` are updated."""
    contract, folder = project.contract, labels_folder(project.storage, label_files)
    read = [submit(client, "read labels", read_label_file, contract, source.file) for source in label_files]
    file, about = submit(client, "merge labels", _store, contract, read, folder).result()
    joined, spellings = Joined(file), dict[str, Any]()
    for source, each in zip(label_files, about, strict=True):
        joined.rejected |= {source.key: each.rejected} if each.rejected else {}
        joined.unused.update(each.unused)
        spellings = each.spellings | spellings
    by_part: dict[str, list[Segment]] = {}
    for segment in sorted(segments, key=lambda segment: segment.start):
        segment.labels, segment.spellings = {}, spellings | segment.spellings
        by_part.setdefault(segment.part, []).append(segment)
    names = [part.file.name.removesuffix(".arrow") for part in parts]
    tasks = [
        submit(client, "join labels", _join, contract, part, file, [segment.start for segment in by_part[name]])
        for part, name in zip(parts, names, strict=True)
    ]
    for name, (waiting, by_group, by_segment) in zip(names, client.gather(tasks), strict=True):
        joined.waiting[name] = np.concatenate([joined.waiting.get(name, waiting[:0]), waiting])
        joined.waiting_by_group.update(by_group)
        for place, (count, total, labels) in by_segment.items():
            segment = by_part[name][place]
            segment.labels = labels
            joined.waiting_by_file.update({segment.key: count} if count else {})
            joined.labels_by_file.update({} if total is None else {segment.key: total})
    return joined


def _store(contract: Contract, files: list[LabelFile], folder: Storage) -> tuple[Storage, list[LabelFile]]:
    content = stored.dumps(merge_labels(contract, files))
    file = folder / f"{hashlib.sha256(content).hexdigest()[:24]}.labels"
    file.write(content)
    for other in folder.children():
        if other != file:
            other.remove()
    return file, [replace(each, labels=LabelFile().labels) for each in files]


def _join(
    contract: Contract, part: Part, labels: Storage, starts: list[int]
) -> tuple[np.ndarray, dict[tuple[str, str | None], int], dict[int, tuple[int, int | None, dict[str, int]]]]:
    """The ROWs that wait; their number by group; and by segment their number, the others' hashes, and their classes."""
    target = str(contract.target)
    table = replace(part, labels=(target, labels)).read([target, *contract.group_columns])
    waits, rows = np.asarray(table[target].is_null()), table[ROW].to_numpy()
    by_group = {
        (column, None if pd.isna(label) else label): count
        for column, values in groups_of(table.filter(waits), contract).items()
        for label, count in values.value_counts(dropna=False).items()
    }
    frame = pd.DataFrame({"waits": waits, "hash": combine(table[KEY].to_numpy(), hash_rows(table, [target]))})
    frame["class"] = table[target].to_pandas() if contract.label == target else None
    by_segment = {}
    for place, own in frame.groupby(np.searchsorted(starts, rows, side="right") - 1):
        hashes, classes = own.hash[~own.waits].to_numpy(), own["class"].value_counts()
        total = int(hashes.sum()) if len(hashes) else None
        by_segment[int(place)] = int(own.waits.sum()), total, classes[classes > 0].to_dict()
    return rows[waits], by_group, by_segment
