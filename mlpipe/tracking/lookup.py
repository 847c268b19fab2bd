"""Find the model that a user names."""

from pathlib import Path
from typing import NamedTuple

from mlpipe.data.project import Project
from mlpipe.errors import InputError, nearest
from mlpipe.tracking.champion import embedded_champion
from mlpipe.tracking.packaged import read_model
from mlpipe.tracking.registry import CHAMPION, WAITING, Registry
from mlpipe.tracking.state import read_state
from mlpipe.tracking.store import has_store, open_store, reaching_mlflow


class FoundModel(NamedTuple):
    called: str
    """Words for it."""
    saved: bytes
    version: int | None = None


def open_registry(project: Project) -> Registry:
    if not has_store(project):
        raise InputError(f"{project.contract.name} has not been trained yet. Start with `mlpipe run`.")
    return Registry(open_store(project), project)


def find_model(project: Project, wanted: str) -> FoundModel:
    """By alias, by version, or as a candidate of the latest run."""
    version, file = (wanted == CHAMPION and embedded_champion(project)) or (None, "")
    if version and Path(file).is_file():
        return FoundModel(f"version {version}", Path(file).read_bytes(), version)
    registry = open_registry(project)
    with reaching_mlflow(project):
        if wanted in (CHAMPION, WAITING) or wanted.isdecimal():
            version = int(wanted) if wanted.isdecimal() else registry.aliased(wanted)
            if version is None:
                raise InputError(
                    f"{project.contract.name} has no {wanted} model. `mlpipe status` says why. --model can also name "
                    "`waiting` (a version that waits for approval) or a candidate of the latest run."
                )
            return FoundModel(f"version {version}", registry.read(version), version)
        models = read_state(project.storage).trained.get("models", {})
        # A candidate that holds rows stays out of MLflow unless the contract lists it.
        private = {file.name: file for file in (project.storage / "candidates").children()}
        if wanted not in models and wanted in private:
            return FoundModel(f"the candidate {wanted}", private[wanted].read() or b"")
        if wanted not in models:
            known = [CHAMPION, *models, *private]
            raise InputError(f"the latest run has no candidate {wanted!r}. {nearest(wanted, known)}")
        location, called = registry.client.get_logged_model(models[wanted]).artifact_location, f"the candidate {wanted}"
        return FoundModel(called, read_model(project, location, called))
