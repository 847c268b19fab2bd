"""Find the data files at a path, glob or URL. Nothing heavy is imported here, so that an idle run stays quick."""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from glob import has_magic
from pathlib import PurePosixPath
from typing import Any
from urllib.parse import unquote

from fsspec import AbstractFileSystem
from fsspec.core import url_to_fs

from mlpipe.errors import FileError, InputError, ServiceError

Info = dict[str, Any]

_PACKINGS = {"gz": "gzip", "gzip": "gzip", "bz2": "bz2", "xz": "xz", "zip": "zip"}
_TEXT = rf"(csv|tsv|tab|psv|txt)(\.({'|'.join(_PACKINGS)}))?"
_WORKBOOK = "xlsx|xlsm|xls|ods"
# Hive and Athena give their files a number and no ending.
_DATA_NAME = re.compile(
    rf"(?is).*\.((parquet|parq|pq)(\.(gzip|snappy|zstd|lz4|brotli))?|{_TEXT}|{_WORKBOOK})|[^.]*\d[^.]*"
)
_DELIMITED_NAME = re.compile(rf"(?is).*\.{_TEXT}")
_WORKBOOK_NAME = re.compile(rf"(?is).*\.({_WORKBOOK})")
# What programs leave beside data, and which never holds rows.
_BOOKKEEPING = re.compile(
    r"(?s)_SUCCESS|_(common_)?metadata|_(started|committed)_.*|.*\.crc|~\$.*|\.mlpipe|\.DS_Store|\.git.*"
)
_TEMPORARY_NAME = re.compile(r"\.(tmp|temp|part|partial|inprogress)\.(parquet|[ct]sv)$", re.IGNORECASE)
_TIME_KEYS = ("mtime", "LastModified", "last_modified", "updated", "created")
_VERSION_KEYS = ("ETag", "etag", "generation", "md5Hash", "Content-MD5", "Digest", "Last-Modified")
_NULL_KEY = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True)
class DataFile:
    url: str = field(repr=False)
    """For opening only: it may hold credentials."""
    name: str
    size: int
    modified: float
    signature: str
    """Changes whenever the content may have."""
    partition: tuple[tuple[str, str | None], ...] = ()
    version: int | None = None
    """Of a Delta table, which counts as one file."""

    def has_rows_of(self, signature: str, version: int) -> bool:
        """Whether a Delta table is as it was when seen so. Cleaning its log up changes the signature too."""
        if self.version is None:
            return False
        table, origin, since = self.signature.rsplit(":", 2)
        is_same = signature.startswith(f"{table}:") if origin.startswith("~") else signature == self.signature
        return is_same and int(since) <= version <= self.version

    @property
    def is_workbook(self) -> bool:
        return self.version is None and _WORKBOOK_NAME.fullmatch(self.name) is not None

    @property
    def is_text(self) -> bool:
        """Whether its cells are read as text."""
        return self.is_delimited or self.is_workbook

    @property
    def compression(self) -> str | None:
        return _PACKINGS.get(self.name.rpartition(".")[2].lower())

    @property
    def is_delimited(self) -> bool:
        return self.version is None and _DELIMITED_NAME.fullmatch(self.name) is not None


@dataclass(frozen=True)
class Listing:
    files: list[DataFile]
    skipped: dict[str, str] = field(default_factory=dict)
    """By name, why each other file is not read."""


def list_files(location: str) -> list[DataFile]:
    return find_files(location).files


def find_files(location: str) -> Listing:
    """What is at a file, folder, glob or URL, by name. A file named outright is taken whatever its name."""
    fs, path = filesystem(location)
    if re.match(r"https?://[^?]*\*", location):
        raise InputError(f"{without_secrets(location)}: a web server cannot list its files. Name one file.")
    fs.invalidate_cache()
    with reaching(location):
        with suppress(OSError):
            if (info := fs.info(path))["type"] == "file" or fs.isfile(path):
                return Listing([_describe(location if "://" in location else path, _base_name(path), info)])
        root, found = _search(fs, path, location)
        files, skipped = [], {}
        for info in found:
            name = info["name"].removeprefix(root).strip("/") or _base_name(path)
            url = _url(fs, location, path, info["name"])
            if reason := _why_skipped(fs, name, info):
                if not any(map(_BOOKKEEPING.fullmatch, name.split("/"))):
                    skipped[name] = reason
            elif info["type"] == "delta":
                from mlpipe.io.delta import foreign_files

                files.append(_delta_table(url, name))
                skipped |= {f"{name}/{other}": "it is not in the Delta table's log" for other in foreign_files(url)}
            else:
                files.append(_describe(url, name, info))
    return Listing(sorted(files, key=lambda file: file.name), dict(sorted(skipped.items())))


@contextmanager
def reaching(location: str) -> Iterator[None]:
    """The S3 client's own errors are no OSErrors, and it need not be installed."""
    try:
        yield
    except Exception as error:
        if not type(error).__module__.startswith("botocore"):
            raise
        raise ServiceError(
            without_secrets(f"{location} cannot be reached: {error}. ")
            + "Check AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_ENDPOINT_URL, or AWS_PROFILE."
        ) from None


def filesystem(location: str) -> tuple[AbstractFileSystem, str]:
    try:
        return url_to_fs(location)
    except (ImportError, ValueError) as error:
        raise InputError(without_secrets(f"{location} cannot be opened: {error}. Check the URL.")) from None


def without_secrets(text: object) -> str:
    """Text in which no URL has a user, a password or a query.

    >>> without_secrets("sftp://ann:p@ss@host/a.csv and https://host/b.csv?token=1 failed")
    'sftp://host/a.csv and https://host/b.csv failed'
    """
    return re.sub(r"(://[^\s?]*)\?\S*=\S*", r"\1", re.sub(r"://(?:[^\s/]*:\S*|[^\s/]*)@", "://", str(text)))


def _search(fs: AbstractFileSystem, path: str, location: str) -> tuple[str, list[Info]]:
    """The folder that names are relative to, and what is below it."""
    if fs.isdir(path):
        _refuse_parts_of_tables(fs, [path])
        return path, list(_files_among(fs, [fs.info(path) | {"type": "directory"}], set()))
    if has_magic(path) and not location.startswith(("http://", "https://")):
        root = re.split(r"[*?\[]", path)[0].rpartition("/")[0]
        if fs.isdir(root or "/"):
            matches = fs.glob(path, detail=True)
            _refuse_parts_of_tables(fs, matches)
            return root, list(_files_among(fs, matches.values(), set()))
    raise InputError(f"{without_secrets(location)} does not exist. Check the path, or create the folder.")


def _files_among(fs: AbstractFileSystem, entries: Iterable[Info], seen: set[str]) -> Iterator[Info]:
    """Each file once, though a link such as `latest` or an overlapping match leads to it again."""
    for info in sorted(entries, key=lambda info: (bool(info.get("islink")), _is_odd(info), info["name"])):
        place = os.path.realpath(info["name"]) if "islink" in info else info["name"].rstrip("/")
        if info.get("islink") and fs.exists(place):
            info = fs.info(place) | {"name": info["name"]}
        if info["type"] != "directory" and _is_odd(info):
            yield info
        elif place not in seen:
            seen.add(place)
            yield from _files_below(fs, info, seen) if info["type"] == "directory" else [info]


def _files_below(fs: AbstractFileSystem, folder: Info, seen: set[str]) -> Iterator[Info]:
    below = {_base_name(entry["name"]): entry for entry in fs.ls(folder["name"], detail=True)}
    kind = _table_format(fs, folder["name"], below.__contains__)
    if kind == "Delta":
        yield folder | {"type": "delta"}
    elif kind:
        raise _unsupported(kind, folder["name"])
    else:
        yield from (entry for name, entry in below.items() if _is_hidden(name))
        yield from _files_among(fs, (entry for name, entry in below.items() if not _is_hidden(name)), seen)


def _table_format(fs: AbstractFileSystem, folder: str, has: Callable[[str], bool]) -> str | None:
    """Such a table's folder also holds the rows that were deleted or replaced."""
    if has("_delta_log"):
        return "Delta"
    if has(".hoodie"):
        return "Hudi"
    names = fs.ls(f"{folder.rstrip('/')}/metadata", detail=False) if has("metadata") else []
    return "Iceberg" if any(".metadata.json" in _base_name(name) for name in names) else None


def _refuse_parts_of_tables(fs: AbstractFileSystem, paths: Iterable[str]) -> None:
    for folder in sorted({str(parent) for path in paths for parent in PurePosixPath(path).parents} - {".", "/"}):
        kind = None
        with suppress(OSError):  # Access to a folder need not include those above it.
            kind = _table_format(fs, folder, lambda name: fs.exists(f"{folder}/{name}"))  # noqa: B023
        if kind == "Delta":
            raise InputError(f"{folder} is a Delta table, whose files hold deleted rows too. Name that folder itself.")
        if kind:
            raise _unsupported(kind, folder)


def _unsupported(kind: str, folder: str) -> InputError:
    return InputError(
        f"{folder} is an Apache {kind} table, which mlpipe cannot read: its files hold deleted rows too. "
        "Export it as Parquet or as a Delta table."
    )


def _delta_table(url: str, name: str) -> DataFile:
    from mlpipe.io.delta import live_version

    try:
        version, rows, modified, size = live_version(url)
    except FileError as error:
        raise InputError(f"{name}: {without_secrets(error)}") from None
    return replace(_describe(url, name, {"size": size}), modified=modified, signature=rows, version=version)


def _why_skipped(fs: AbstractFileSystem, name: str, info: Info) -> str | None:
    if name != _base_name(info["name"]) or info["type"] != "delta":
        if any(map(_is_hidden, name.split("/"))):
            return "a name that starts with . or _ is hidden"
        if _TEMPORARY_NAME.search(name):
            return "its name marks it as unfinished"
    if info["type"] == "delta":
        return None
    if info["type"] != "file":
        return "it is a broken link, or no ordinary file"
    if _is_odd(info):
        return "its ending is not that of Parquet, CSV, TSV or a workbook"
    return "it holds no table" if name.lower().endswith(".txt") and not _is_table(fs, info["name"]) else None


def _is_odd(info: Info) -> bool:
    return not _DATA_NAME.fullmatch(_base_name(info["name"]))


def _is_table(fs: AbstractFileSystem, path: str) -> bool:
    """A .txt file is as likely to be a note. Most lines of a table have the same number of some separator."""
    try:
        lines = [line for line in fs.cat_file(path, 0, 100_000).splitlines() if line.strip()]
    except OSError:
        return True  # The reader says what is wrong.
    counts = Counter((mark, line.count(mark)) for line in lines for mark in b",;\t|" if mark in line)
    return max(counts.values(), default=0) > max(1, len(lines) * 0.6)


def _base_name(path: str) -> str:
    return (without_secrets(path) if "://" in path else path).rstrip("/").rpartition("/")[2]


def _is_hidden(part: str) -> bool:
    return part.startswith((".", "~$")) or (part.startswith("_") and "=" not in part)


def _url(fs: AbstractFileSystem, location: str, path: str, found: str) -> str:
    """The URL of a file found at `location`, with the same host and credentials."""
    if "://" not in location:
        return found
    start, matched, _ = location.rpartition(path.rstrip("/"))
    return start + found if matched else fs.unstrip_protocol(found)


def _describe(url: str, name: str, info: Info) -> DataFile:
    times = [_seconds(info[key]) for key in _TIME_KEYS if info.get(key) is not None]
    versions = [info[key] for key in _VERSION_KEYS if info.get(key)]
    pairs = [part.split("=", 1) for part in name.split("/")[:-1] if "=" in part[1:]]
    size = info.get("size") or 0
    return DataFile(
        url=url,
        name=name,
        size=size,
        modified=times[0] if times else 0.0,
        signature=":".join(map(str, [size, *(versions or times)])),
        partition=tuple((unquote(key), None if value == _NULL_KEY else unquote(value)) for key, value in pairs),
    )


def _seconds(time: float | str | datetime) -> float:
    time = datetime.fromisoformat(time) if isinstance(time, str) else time
    return time.timestamp() if isinstance(time, datetime) else float(time)
