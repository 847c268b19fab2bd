"""A folder at a path or an fsspec URL, in which a file appears whole or not at all."""

import hashlib
import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

from mlpipe.errors import InputError
from mlpipe.io.files import filesystem, reaching, without_secrets


@dataclass(frozen=True)
class Storage:
    url: str = field(repr=False)
    is_private: bool = field(default=False, compare=False)
    """On a local disk, the files and folders that it makes are the owner's alone."""

    def __truediv__(self, name: str) -> "Storage":
        return Storage(f"{self.url.rstrip('/')}/{name}", self.is_private)

    def __str__(self) -> str:
        return without_secrets(self.url)

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]

    @property
    def parent(self) -> "Storage":
        return Storage(self.url.rpartition("/")[0], self.is_private)

    @property
    def is_draft(self) -> bool:
        """A file that is being written, or whose writer was killed."""
        return self.name.startswith(".") and self.name.endswith(".tmp")

    def ends_with(self, mark: bytes) -> bool:
        fs, path = filesystem(self.url)
        try:
            size = fs.size(path)
            return size >= len(mark) and fs.cat_file(path, start=size - len(mark), end=size) == mark
        except FileNotFoundError:
            return False

    def open(self) -> IO[bytes]:
        fs, path = filesystem(self.url)
        return fs.open(path, "rb", cache_type="none")

    def read(self) -> bytes | None:
        fs, path = filesystem(self.url)
        try:
            with reaching(self.url):
                return fs.cat_file(path)
        except FileNotFoundError:
            return None

    def read_json(self) -> Any:
        return json.loads(self.read() or "null")

    @contextmanager
    def writing(self) -> Iterator[IO[bytes]]:
        fs, path = filesystem(self.url)
        folder = path.rpartition("/")[0] or "/"
        if "file" not in fs.protocol:  # An object store shows an object only once it is committed.
            upload = fs.open(path, "wb", autocommit=False)
            try:
                with upload:
                    yield upload
                upload.commit()
            except BaseException:
                with suppress(Exception):  # The first error is the one to tell.
                    upload.discard()
                raise
            return
        if os.path.isdir(path):
            raise InputError(f"{self} is a folder. Name a file to write.")
        if self.is_private:
            make_private_folder(Path(folder))
        os.makedirs(folder, exist_ok=True)
        draft = f"{folder}/.{uuid.uuid4().hex}.tmp"
        mode = 0o600 if self.is_private else 0o666
        try:
            with open(draft, "wb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
                yield file
            os.replace(draft, path)
        finally:
            if os.path.exists(draft):
                os.remove(draft)

    def write(self, data: bytes) -> None:
        with self.writing() as file:
            file.write(data)

    def write_json(self, value: Any) -> None:
        self.write(json.dumps(value, indent=1).encode())

    def children(self) -> list["Storage"]:
        fs, path = filesystem(self.url)
        fs.invalidate_cache()
        with reaching(self.url):
            paths = fs.ls(path, detail=False) if fs.exists(path) else []
        return [self / name for name in sorted(child.rstrip("/").rpartition("/")[2] for child in paths)]

    def remove(self) -> int:
        """Returns the bytes freed."""
        fs, path = filesystem(self.url)
        if not fs.exists(path):
            return 0
        size = fs.du(path)
        fs.rm(path, recursive=True)
        return size


def make_private_folder(folder: Path) -> None:
    for missing in reversed([path for path in (folder, *folder.parents) if not path.exists()]):
        missing.mkdir(0o700, exist_ok=True)


def digest(*values: Any) -> str:
    """A short name that is the same for the same plain values."""
    return hashlib.sha256(json.dumps(values, sort_keys=True, default=str).encode()).hexdigest()[:24]
