"""Parts are a cache of the present files under the present rules. Any other is erased, and so is a damaged one.

A part can hold the rows of several files. It is erased whole, and the files that remain are validated again.
Nothing heavy is imported here, so that an idle run can ask.
"""

from collections import Counter
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import TYPE_CHECKING

from mlpipe.data.snapshot import SnapshotFile
from mlpipe.io.storage import Storage, digest

if TYPE_CHECKING:
    from mlpipe.data.segments import Segment

_INDEX = "parts.json"
"""The keys of all files whose rows may be stored. It is written before any of them is."""


def holds_removed_rows(storage: Storage, sources: Iterable[SnapshotFile]) -> bool:
    """Whether rows are stored of a file that is no longer in the data. Reads only."""
    present = {source.key for source in sources}
    with suppress(ValueError):
        if (keys := (storage / _INDEX).read_json()) is not None:
            return not present.issuperset(keys)
    manifests = (file for folder in (storage / "parts").children() for file in _manifests(folder))
    return any(segment.key not in present for manifest in manifests for segment in _segments(manifest))


def erase_removed_rows(storage: Storage, sources: list[SnapshotFile], rules: str | None = None) -> int:
    """Call under the contract's lock. With `rules`, only the parts of that name stay. Returns the bytes freed."""
    present, freed = {source.key for source in sources}, 0
    if holds_removed_rows(storage, sources):
        copies = [file for file in storage.children() if file.name == "quarantine.parquet" or file.is_draft]
        freed += sum(file.remove() for file in copies)
    for folder in (storage / "parts").children():
        freed += _prune(folder, present) if rules in (None, folder.name) else folder.remove()
    freed += sum(folder.remove() for folder in (storage / "derived").children() if folder.name not in present)
    (storage / _INDEX).write_json(sorted(present))
    return freed


def labels_folder(storage: Storage, label_files: list[SnapshotFile]) -> Storage:
    return storage / "labels" / digest(sorted(source.key for source in label_files))


def erase_removed_labels(storage: Storage, label_files: list[SnapshotFile]) -> int:
    """Call under the contract's lock. Returns the bytes freed."""
    present = labels_folder(storage, label_files)
    return sum(folder.remove() for folder in present.parent.children() if folder != present)


def read_manifests(folder: Storage) -> dict[Storage, list["Segment"]]:
    manifests = _manifests(folder)
    with ThreadPoolExecutor(8) as pool:
        return dict(zip(manifests, pool.map(_segments, manifests), strict=True))


def _prune(folder: Storage, present: set[str]) -> int:
    manifests = {file: segments for file, segments in read_manifests(folder).items() if _lists_only(segments, present)}
    files = {manifest: _files_of(folder, segments) for manifest, segments in manifests.items()}
    with ThreadPoolExecutor(8) as pool:
        whole = pool.map(lambda marks: all(file.ends_with(mark) for file, mark in marks.items()), files.values())
        kept = {file for manifest, ok in zip(files, whole, strict=True) if ok for file in (manifest, *files[manifest])}
    return sum(file.remove() for file in folder.children() if file not in kept)


def _lists_only(segments: list["Segment"], present: set[str]) -> bool:
    """A file that failed halfway through leaves rows in a part that no segment lists."""
    rows = Counter[str]()
    for segment in segments:
        rows[segment.part] += segment.rows
    return bool(segments) and all(
        segment.key in present and segment.part_rows == rows[segment.part] for segment in segments
    )


def _files_of(folder: Storage, segments: list["Segment"]) -> dict[Storage, bytes]:
    """Each with the mark that its format ends in."""
    good = {folder / f"{segment.part}.arrow": b"ARROW1" for segment in segments}
    return good | {folder / f"{segment.part}.bad": b"PAR1" for segment in segments if segment.accepted < segment.rows}


def _manifests(folder: Storage) -> list[Storage]:
    return [file for file in folder.children() if file.name.endswith(".manifest")]


def _segments(manifest: Storage) -> list["Segment"]:
    """None if the manifest is damaged."""
    from mlpipe import stored
    from mlpipe.data import segments  # noqa: F401  (makes its stored class known)

    try:
        return stored.loads(manifest.read() or b"")
    except ValueError:
        return []
