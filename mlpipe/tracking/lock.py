"""Runs on one contract take turns. The operating system frees the lock when its holder dies."""

from collections.abc import Iterator
from contextlib import contextmanager

from filelock import FileLock, Timeout

from mlpipe.data.privacy import keep_private
from mlpipe.data.project import Project
from mlpipe.io.storage import make_private_folder
from mlpipe.progress import say


@contextmanager
def exclusive(project: Project) -> Iterator[None]:
    keep_private(project)
    make_private_folder(project.local)
    # Not in git: it holds users' rows.
    if not (project.home / ".gitignore").exists():
        (project.home / ".gitignore").write_text("*\n")
    lock = FileLock(project.local / "run.lock")
    try:
        lock.acquire(blocking=False)
    except Timeout:
        say(f"Waiting for another run of {project.contract.name} to finish")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()
