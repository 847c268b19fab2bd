"""The record of each batch that was checked, and of a measured failure. Nothing heavy is imported here."""

from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from filelock import FileLock

from mlpipe.data.project import Project
from mlpipe.io.storage import Storage, digest, make_private_folder

Check = dict[str, Any]
"""`step` (its number, from 1), `id`, `time`, `source`, `version` and `findings`.

A file scored on the schedule also has its `output`, the `estimated` findings, and a digest of the `labels` last joined.
"""


def record_check(project: Project, identity: Any, **check: Any) -> Check:
    """A check of the same `identity` is replaced, and keeps its place in the history."""
    make_private_folder(project.local)
    with FileLock(project.local / "checks.lock"):
        id_, steps = digest(identity), {file.name[7:-5]: int(file.name[:6]) for file in _files(project)}
        step = steps.get(id_, max(steps.values(), default=0) + 1)
        check = {"step": step, "id": id_, "time": datetime.now(UTC).isoformat(timespec="seconds"), **check}
        rewrite_check(project, check)
    return check


def rewrite_check(project: Project, check: Check) -> None:
    (_folder(project) / "checks" / f"{check['step']:06}-{check['id']}.json").write_json(check)


def last_checks(project: Project, count: int | None = None) -> list[Check]:
    """The earliest first. A damaged record is left out."""
    files = _files(project)
    return [check for file in files[max(0, len(files) - count) if count else 0 :] if (check := _read(file))]


def note_measured(project: Project, version: int, failures: list[dict[str, Any]]) -> None:
    """What the latest labels showed of this version; no failures clear an earlier one."""
    texts = list(dict.fromkeys(alarm["text"] for alarm in failures))
    (_folder(project) / f"failures-{version}.json").write_json(texts)


def known_failures(project: Project, version: int) -> list[str]:
    return _read(_folder(project) / f"failures-{version}.json") or []


def page_of(project: Project) -> Path:
    return project.local / "monitoring.html"


def _folder(project: Project) -> Storage:
    return project.storage / "monitoring"


def _files(project: Project) -> list[Storage]:
    return [
        file for file in (_folder(project) / "checks").children() if not file.is_draft and file.name[:6].isdecimal()
    ]


def _read(file: Storage) -> Any:
    with suppress(ValueError):
        return file.read_json()
    return None
