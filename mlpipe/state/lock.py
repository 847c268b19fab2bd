"""Runs on one contract take turns. The operating system frees the lock when its holder dies."""

from collections.abc import Iterator
from contextlib import contextmanager

from filelock import FileLock, Timeout

from mlpipe.progress import say
from mlpipe.state.project import Project


@contextmanager
def exclusive(project: Project) -> Iterator[None]:
    project.local.mkdir(parents=True, exist_ok=True)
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
