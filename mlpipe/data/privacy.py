"""Stored rows are the owner's alone, whatever the umask."""

import os
from contextlib import suppress
from pathlib import Path

from mlpipe.data.project import Project
from mlpipe.io.files import filesystem
from mlpipe.io.storage import make_private_folder

_OTHERS = 0o077


def keep_private(project: Project) -> None:
    """Close `.mlpipe/` and a local `state:` to other accounts, with all that an open folder already holds."""
    folders = [project.home]
    if project.contract.state:
        fs, path = filesystem(project.storage.url)
        folders += [Path(path)] if "file" in fs.protocol else []
    for folder in folders:
        with suppress(OSError):  # A read-only project can still be used, and a write to it has its own error.
            make_private_folder(folder)
            if folder.stat().st_mode & _OTHERS:
                _close(folder)
                _close_contents(folder, project.home / "models")


def _close_contents(folder: Path, models: Path) -> None:
    """Reports keep their permissions, as they are made to be copied and passed on."""
    for parent, folders, files in os.walk(folder):
        if Path(parent).parent == models and "runs" in folders:
            folders.remove("runs")
        for path in (Path(parent, name) for name in (*folders, *files)):
            with suppress(FileNotFoundError):
                if not path.is_symlink():
                    _close(path)


def _close(path: Path) -> None:
    path.chmod(path.stat().st_mode & ~_OTHERS)
