"""What made a version: its contract, code, libraries and files. The record is kept with the version's MLflow run."""

import hashlib
import json
import platform
import re
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, packages_distributions, requires, version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import mlpipe
from mlpipe.data.project import Project
from mlpipe.data.snapshot import SnapshotFile
from mlpipe.io.files import without_secrets
from mlpipe.tracking.embedded import relocated
from mlpipe.tracking.registry import Registry

if TYPE_CHECKING:  # It brings in Dask.
    from mlpipe.data.validation import Validated

PACKAGE = "mlpipe-audit"
_FILE = "lineage.json"

Lineage = dict[str, Any]


def log_lineage(registry: Registry, run: str, validated: "Validated") -> None:
    """`run` is the MLflow run that the version is registered from."""
    project, snapshot, accepted = registry.project, validated.snapshot, validated.accepted_by_file()
    roles = [(source, "test" if source.is_test else "data") for source in snapshot.sources]
    files = [
        _about_file(project, source, role) | {"accepted": accepted.get(source.key)}
        for source, role in [*roles, *((source, "labels") for source in snapshot.labels)]
    ]
    record = {
        "contract": without_secrets(project.text),
        "code": code_digests(project),
        "mlpipe": {"version": mlpipe.__version__, "sha256": own_digest()},
        "python": platform.python_version(),
        "libraries": library_versions(),
        "files": files,
    }
    registry.client.log_text(run, json.dumps(record, indent=1), _FILE)


def read_lineage(registry: Registry, number: int) -> Lineage:
    """For a version without a record, as of release 0.1.0, what its training logged."""
    client, project = registry.client, registry.project
    run = client.get_run(str(client.get_model_version(registry.name, str(number)).run_id))
    if text := _artifact(project, run.info.artifact_uri, _FILE):
        return json.loads(text) | {"complete": True}
    parent = client.get_run(run.data.tags.get("mlflow.parentRunId", run.info.run_id))
    listed = json.loads(_artifact(project, parent.info.artifact_uri, "data/snapshot.json") or "{}").get("files", [])
    pins = _artifact(project, registry.location(number), "requirements.txt") or ""
    unknown = {"path": None, "sha256": None}
    return {
        "contract": _artifact(project, parent.info.artifact_uri, "contract.yaml"),
        "code": [],
        "mlpipe": {"version": parent.data.tags.get("mlpipe.version"), "sha256": None},
        "python": (_artifact(project, registry.location(number), "python_env.yaml") or "").partition("\n")[0][8:],
        "libraries": dict(re.findall(r"^(\S+)==(\S+)", pins, re.MULTILINE)),
        "files": [
            unknown
            | {key: file.get(key) for key in ("name", "content", "bytes", "accepted", "version")}
            | {"role": "test" if file["is_test"] else "data"}
            for file in listed
        ],
        "complete": False,
    }


def path_of(project: Project, url: str) -> str:
    """Relative to the contract's folder if it lies there, so that the project can be moved."""
    return without_secrets(url.removeprefix(f"{project.path.parent}/"))


def code_digests(project: Project) -> list[dict[str, Any]]:
    """Of the users' code that the contract names. Installed code has the version of its package instead."""
    return [
        {
            "reference": reference,
            "modules": {name: hashlib.sha256(text.encode()).hexdigest() for name, text in code.files.items()},
            "packages": {} if code.files else _packages_of(code.place),
        }
        for reference, code in project.contract.code.items()
    ]


def own_digest() -> str:
    """Tells apart two checkouts with one version number."""
    files = sorted(Path(mlpipe.__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files if file.parent.name != "flows")).hexdigest()


def library_versions() -> dict[str, str]:
    found = {}
    with suppress(PackageNotFoundError):
        for name in (re.split(r"[^\w.-]", line)[0] for line in requires(PACKAGE) or () if "extra ==" not in line):
            with suppress(PackageNotFoundError):
                found[name] = version(name)
    return found


def _packages_of(module: str) -> dict[str, str]:
    return {name: version(name) for name in packages_distributions().get(module.partition(".")[0], ())}


def _about_file(project: Project, source: SnapshotFile, role: str) -> dict[str, Any]:
    file = source.file
    about = {"name": file.name, "path": path_of(project, file.url), "role": role, "sha256": source.sha256}
    return about | {"bytes": file.size, "version": file.version, "content": source.key}


def _artifact(project: Project, folder: str, name: str) -> str | None:
    from mlflow.artifacts import download_artifacts, list_artifacts

    folder, tracking = relocated(project, folder).rstrip("/"), {"tracking_uri": project.tracking_uri}
    parent, _, base = f"{folder}/{name}".rpartition("/")
    if not any(found.path.rpartition("/")[2] == base for found in list_artifacts(parent, **tracking)):
        return None
    with TemporaryDirectory() as scratch:
        return Path(download_artifacts(f"{folder}/{name}", dst_path=scratch, **tracking)).read_text("utf-8")
