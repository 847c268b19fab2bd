"""Find the data files at a path, glob or URL. Nothing heavy is imported here, so that an idle run stays quick."""

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from glob import has_magic
from typing import Any
from urllib.parse import unquote

from fsspec import AbstractFileSystem
from fsspec.core import url_to_fs

from mlpipe.errors import InputError

Info = dict[str, Any]

# Hive and Athena give their files a number and no ending.
_DATA_NAME = re.compile(r".*\.(parquet|parq|pq|[ct]sv(\.(gz|bz2|xz))?)|[^.]*\d[^.]*", re.IGNORECASE | re.DOTALL)
_DELIMITED_NAME = re.compile(r".*\.(csv|tsv|tab|txt)(\.(gz|bz2|xz))?", re.IGNORECASE | re.DOTALL)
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

    @property
    def is_delimited(self) -> bool:
        return _DELIMITED_NAME.fullmatch(self.name) is not None


def list_files(location: str) -> list[DataFile]:
    """The data files at a file, folder, glob or URL, by name. A file named outright is taken whatever its name."""
    fs, path = filesystem(location)
    fs.invalidate_cache()
    if fs.isfile(path):
        return [_describe(location if "://" in location else path, _base_name(path), fs.info(path))]
    root, found = _search(fs, path, location)
    files = []
    for info in found:
        name = info["name"].removeprefix(root).lstrip("/")
        if not _is_clutter(name):
            files.append(_describe(_url(fs, location, path, info["name"]), name, info))
    return sorted(files, key=lambda file: file.name)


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
    """The folder that names are relative to, and the files below it."""
    if fs.isdir(path):
        return path, list(_files_among(fs, [fs.info(path) | {"type": "directory"}], set()))
    if has_magic(path):
        root = re.split(r"[*?\[]", path)[0].rpartition("/")[0]
        if fs.isdir(root or "/"):
            return root, list(_files_among(fs, fs.glob(path, detail=True).values(), set()))
    raise InputError(f"{without_secrets(location)} does not exist. Check the path.")


def _files_among(fs: AbstractFileSystem, entries: Iterable[Info], seen: set[str]) -> Iterator[Info]:
    """Each file once, though a link such as `latest` or an overlapping match leads to it again."""
    for info in sorted(entries, key=lambda info: (bool(info.get("islink")), info["name"])):
        place = os.path.realpath(info["name"]) if "islink" in info else info["name"].rstrip("/")
        if info.get("islink") and fs.exists(place):
            info = fs.info(place) | {"name": info["name"]}
        if place in seen or not (info["type"] == "directory" or _DATA_NAME.fullmatch(_base_name(info["name"]))):
            continue
        seen.add(place)
        if info["type"] == "directory":
            below = (entry for entry in fs.ls(info["name"], detail=True) if not _is_hidden(_base_name(entry["name"])))
            yield from _files_among(fs, below, seen)
        elif info["type"] == "file":
            yield info


def _base_name(path: str) -> str:
    return (without_secrets(path) if "://" in path else path).rstrip("/").rpartition("/")[2]


def _is_hidden(part: str) -> bool:
    return part.startswith((".", "~$")) or (part.startswith("_") and "=" not in part)


def _is_clutter(name: str) -> bool:
    return any(map(_is_hidden, name.split("/"))) or _TEMPORARY_NAME.search(name) is not None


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
