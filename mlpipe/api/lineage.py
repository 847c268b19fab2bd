"""`mlpipe lineage`: what made a version, and whether those files are still the same."""

import os
import shlex
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from mlpipe.data.project import Project, load_project
from mlpipe.data.snapshot import Snapshot, fingerprint, take_snapshot
from mlpipe.errors import InputError
from mlpipe.io.files import DataFile, list_files, without_secrets
from mlpipe.tracking.lineage import PACKAGE, Lineage, code_digests, library_versions, path_of, read_lineage
from mlpipe.tracking.lookup import open_registry
from mlpipe.tracking.registry import CHAMPION, WAITING
from mlpipe.tracking.store import reaching_mlflow


def lineage(contract: str | os.PathLike, version: str | int = CHAMPION, *, verify: bool = False) -> Lineage:
    """With `verify`, every file is read again: each gets a `status`, and `verified` says whether all are the same."""
    project = load_project(os.fspath(contract))
    registry, wanted = open_registry(project), str(version)
    if not (wanted in (CHAMPION, WAITING) or wanted.isdecimal()):
        raise InputError(f"{wanted!r} is not a version. Give its number, {CHAMPION} or {WAITING}.")
    with reaching_mlflow(project):
        if (number := int(wanted) if wanted.isdecimal() else registry.aliased(wanted)) is None:
            raise InputError(f"{registry.name} has no {wanted} model. `mlpipe status` says why.")
        tags = registry.tags(number)
        found: Lineage = {
            "name": registry.name,
            "version": number,
            "algorithm": tags.get("algorithm"),
            "run": tags.get("run"),
        }
        found |= read_lineage(registry, number)
    present = _present(project) if verify or not found["complete"] else None
    if not found["complete"]:
        _fill_in(project, found["files"], present)
    found["rebuild"] = _rebuild(project, os.fspath(contract), found)
    return found | _verify(project, found, present) if verify else found


def _present(project: Project) -> Snapshot | None:
    try:
        return take_snapshot(project)
    except InputError:
        return None


def _fill_in(project: Project, files: list[dict[str, Any]], present: Snapshot | None) -> None:
    """An older record has a file's key alone. A file with that key has the same bytes, and so gives the hash."""
    sources = present.sources if present else []
    by_key, by_name = {each.key: each for each in sources}, {each.file.name: each for each in sources}
    for file in files:
        if source := by_key.get(file["content"]) or by_name.get(file["name"]):
            file["path"] = path_of(project, source.file.url)
            file["sha256"] = source.sha256 if source.key == file["content"] else None


def _rebuild(project: Project, contract: str, found: Lineage) -> str:
    pins = {PACKAGE: found["mlpipe"]["version"]} | found["libraries"]
    commands = [shlex.join(["pip", "install", *(f"{name}=={number}" for name, number in pins.items() if number)])]
    if found["contract"] not in (None, without_secrets(project.text)):
        earlier = os.path.join(os.path.dirname(contract), f"{found['name']}-{found['version']}.yaml")
        show = shlex.join(["mlpipe", "lineage", contract, str(found["version"]), "--show-contract"])
        commands, contract = [f"{show} > {shlex.quote(earlier)}", *commands], earlier
    return " && ".join([*commands, shlex.join(["mlpipe", "run", contract, "--force"])])


def _verify(project: Project, found: Lineage, present: Snapshot | None) -> Lineage:
    sources = [*present.sources, *present.labels] if present else []
    # The snapshot's files have the credentials and the Hive keys that a recorded path lacks.
    by_path = {path_of(project, source.file.url): source.file for source in sources}
    by_key = {source.key: source.file for source in sources}

    def checked(file: dict[str, Any]) -> dict[str, Any]:
        there = by_path.get(file["path"]) or _at(project, file["path"])
        if there and _is_same(file, there):
            return file | {"status": "same"}
        if (elsewhere := by_key.get(file["content"])) and _is_same(file, elsewhere):
            return file | {"status": "moved", "now_at": path_of(project, elsewhere.url)}
        return file | {"status": "changed" if there else "missing"}

    with ThreadPoolExecutor(4) as pool:
        files = list(pool.map(checked, found["files"]))
    known, installed, code = {file["content"] for file in files}, library_versions(), code_digests(project)
    changes = {
        "contract": found["contract"] != without_secrets(project.text),
        "code": [each["reference"] for each in found["code"] if each not in code],
        "libraries": [name for name, number in found["libraries"].items() if installed.get(name, number) != number],
        "new_files": [path_of(project, source.file.url) for source in sources if source.key not in known],
    }
    is_same = bool(files) and all(file["status"] in ("same", "moved") for file in files) and not changes["code"]
    return {"files": files, "changes": changes, "verified": is_same}


def _at(project: Project, path: str | None) -> DataFile | None:
    try:
        return next(iter(list_files(project.locate(path))), None) if path else None
    except InputError:
        return None


def _is_same(recorded: dict[str, Any], file: DataFile) -> bool:
    key, sha256 = fingerprint(file) or (None, None)
    return sha256 == recorded["sha256"] if recorded["sha256"] else key == recorded["content"]
