"""Which files there are, by content. Nothing heavy is imported here, so that an idle run stays quick."""

import hashlib
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from mlpipe.data.project import Project
from mlpipe.errors import InputError
from mlpipe.io.files import DataFile, Listing, filesystem, find_files, reaching, without_secrets
from mlpipe.io.storage import Storage, digest

UNFINISHED_SECONDS = 60
"""How long after its last change a Parquet file with no footer still counts as being written."""
_PARQUET_MARK = b"PAR1"
_MOST_BYTES_TO_READ_HERE = 100_000_000
_NOT_ABOUT_THE_MODEL: dict[str, Any] = {
    "data": True,
    "test_data": True,
    "labels": True,
    "scoring": True,
    "state": True,
    "intended_use": True,
    "retrain": {"every", "cron", "min_new_rows", "approval", "keep_runs"},
}


@dataclass(frozen=True)
class SnapshotFile:
    file: DataFile
    key: str
    """A digest of the file's bytes and Hive keys."""
    is_test: bool
    is_changing: bool = False
    """The file is being written again, and `key` is what it held before."""
    sha256: str | None = None
    """Of its bytes. A Delta table has none."""


Fingerprint = tuple[str, str | None] | None
Fingerprinter = Callable[[list[DataFile], float], list[Fingerprint]]
ByContent = tuple[list[SnapshotFile], list[str], list[str]]
"""Files with each content once, and the names of the copies and of those still being written."""


@dataclass(frozen=True)
class Snapshot:
    sources: list[SnapshotFile]
    copies: list[str]
    """Files that repeat another byte for byte."""
    waiting: list[str]
    """Files still being written."""
    contract: str
    skipped: dict[str, str] = field(default_factory=dict)
    """By name, why each other file in the data folder is not read."""
    labels: list[SnapshotFile] = field(default_factory=list)

    @property
    def versions(self) -> dict[str, int]:
        """Of each Delta table, by name."""
        return {source.file.name: source.file.version for source in self.sources if source.file.version is not None}

    @property
    def digest(self) -> str:
        sources = sorted((source.key, source.is_test) for source in self.sources)
        return digest(self.contract, sources, *sorted(source.key for source in self.labels))


def take_snapshot(project: Project, quiet_seconds: float = 0, on_workers: Fingerprinter | None = None) -> Snapshot:
    """Files changed within `quiet_seconds` wait. Only changed files are read, and `on_workers` if they are large."""
    label_listing = _list_labels(project)
    listing, skipped = _list(project, label_listing.files)
    sources, copies, waiting = by_content(listing, project.storage / "fingerprints.json", quiet_seconds, on_workers)
    labels, _, waiting_labels = label_files(project, quiet_seconds, label_listing)
    skipped |= label_listing.skipped
    return Snapshot(sources, copies, [*waiting, *waiting_labels], contract_digest(project), skipped, labels)


def label_files(project: Project, quiet_seconds: float = 0, listing: Listing | None = None) -> ByContent:
    if not project.contract.labels:
        return [], [], []
    files = dict.fromkeys((listing or _list_labels(project)).files, False)
    return by_content(files, project.storage / "label_fingerprints.json", quiet_seconds)


def by_content(
    listing: dict[DataFile, bool], cache: Storage, quiet_seconds: float, on_workers: Fingerprinter | None = None
) -> ByContent:
    """`listing` says of each file whether it is of a separate test set."""
    known = _fingerprints(cache)
    places = {file: digest(is_test, file.name) for file, is_test in listing.items()}
    stale = [file for file in listing if _is_stale(file, known.get(places[file]))]
    is_large = sum(file.size for file in stale if file.version is None) > _MOST_BYTES_TO_READ_HERE
    read = on_workers if on_workers and is_large else fingerprint_all
    found = dict(zip(stale, read(stale, quiet_seconds), strict=True))
    found |= {file: (known[places[file]][1], None) for file in stale if _has_same_rows(file, known.get(places[file]))}
    current = {place: known[place] for place in places.values() if place in known}
    current |= {places[file]: [_as_seen(file), *hashes] for file, hashes in found.items() if hashes}
    if current != known:
        with suppress(OSError):  # It only saves time, so a project that is read-only does without.
            cache.write_json(current)

    sources: dict[str, SnapshotFile] = {}
    copies = []
    # Test files first, so that a copy of one is not trained on.
    for file in sorted((file for file in listing if places[file] in current), key=lambda file: not listing[file]):
        _, key, *sha256 = current[places[file]]
        source = SnapshotFile(file, key, listing[file], found.get(file, "") is None, *sha256)
        if sources.setdefault(source.key, source) is not source and file.size:
            copies.append(file.name)
    waiting = [file.name for file, hashes in found.items() if hashes is None]
    return sorted(sources.values(), key=lambda source: source.is_test), copies, waiting


def arrivals_of(sources: list[SnapshotFile], earlier: dict[str, float]) -> dict[str, float]:
    """A file copied in with an old time on it is still newer than those already here."""
    latest = max(earlier.values(), default=0) + 1e-3
    return {source.key: earlier.get(source.key, max(source.file.modified, latest)) for source in sources}


def in_order_of_arrival(sources: Iterable[SnapshotFile], arrivals: dict[str, float]) -> list[SnapshotFile]:
    return sorted(sources, key=lambda source: (arrivals[source.key], source.file.name))


def _fingerprints(cache: Storage) -> dict[str, list[Any]]:
    """Each file's signature, key and SHA-256. Whatever is damaged is worked out again."""
    try:
        with reaching(cache.url):
            return {place: [signature, key, *rest[:1]] for place, (signature, key, *rest) in cache.read_json().items()}
    except (ValueError, TypeError, AttributeError):
        return {}


def _is_stale(file: DataFile, known: list[Any] | None) -> bool:
    """Mending an object's permissions leaves its signature as it was, so a file that was denied is tried again."""
    return known is None or len(known) < 3 or known[0] != file.signature or known[1] == _key(file, file.signature)


def _as_seen(file: DataFile) -> str | list[Any]:
    return file.signature if file.version is None else [file.signature, file.version]


def _has_same_rows(file: DataFile, known: list[Any] | None) -> bool:
    """A Delta table keeps its key when the commit that last changed its rows is cleaned out of its log."""
    return known is not None and isinstance(known[0], list) and file.has_rows_of(*known[0])


def _key(file: DataFile, content: str) -> str:
    return digest(content, file.partition, file.is_delimited)


def contract_digest(project: Project) -> str:
    """Another MLflow store has no champion yet, so it counts as a change too."""
    store = "" if project.has_own_store else without_secrets(project.tracking_uri)
    sources = [code.files for code in project.contract.code.values()]
    return digest(project.contract.model_dump(exclude=_NOT_ABOUT_THE_MODEL, exclude_defaults=True), store, *sources)


def _list_labels(project: Project) -> Listing:
    return find_files(project.locate(project.contract.labels)) if project.contract.labels else Listing([])


def _list(project: Project, labels: list[DataFile]) -> tuple[dict[DataFile, bool], dict[str, str]]:
    """Each file, and whether it is of the separate test set; and the skipped. Tests and labels may lie in the data."""
    contract = project.contract
    found = find_files(project.locate(contract.data))
    for_tests = find_files(project.locate(contract.test_data)) if contract.test_data else Listing([])
    data, tests = found.files, for_tests.files
    if contract.test_data and not tests:
        raise InputError(f"test_data: {without_secrets(contract.test_data)} holds no data file. Check the path.")
    others = {file.url for file in (*tests, *labels)}
    listing = {file: False for file in data if file.url not in others}
    if tests and data and not listing:
        raise InputError("data and test_data name the same files. Give the test set files of its own.")
    names = {file.name for file in listing}
    listing |= {replace(file, name=f"test/{file.name}") if file.name in names else file: True for file in tests}
    return listing, found.skipped | for_tests.skipped


def total_bytes(project: Project) -> int:
    return sum(file.size for file in _list(project, _list_labels(project).files)[0])


def fingerprint_all(files: list[DataFile], quiet_seconds: float) -> list[Fingerprint]:
    with ThreadPoolExecutor(4) as pool:
        return list(pool.map(lambda file: fingerprint(file, quiet_seconds), files))


def fingerprint(file: DataFile, quiet_seconds: float = 0) -> Fingerprint:
    """The file's key and SHA-256; None while it is being written."""
    if file.version is not None:
        return _key(file, file.signature), None
    age = time.time() - file.modified
    if 0 <= age < quiet_seconds:
        return None
    fs, path = filesystem(file.url)
    try:
        with reaching(file.url), fs.open(path, "rb") as stream:
            if not file.is_delimited and abs(age) < UNFINISHED_SECONDS and stream.read(4) == _PARQUET_MARK:
                stream.seek(max(4, file.size - 4))
                if stream.read(4) != _PARQUET_MARK:
                    return None
            stream.seek(0)
            content = hashlib.file_digest(stream, "sha256").hexdigest()
    except FileNotFoundError:
        return None
    except PermissionError:  # Ingest names it and sets it aside.
        return _key(file, file.signature), None
    return _key(file, content), content
