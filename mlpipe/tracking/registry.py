"""The registered model: its versions, and the aliases `champion` and `waiting`."""

from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from mlpipe.data.project import Project
from mlpipe.errors import InputError, listed
from mlpipe.report.markdown import plain
from mlpipe.tracking.packaged import read_model
from mlpipe.tracking.quiet import quiet_mlflow
from mlpipe.tracking.store import all_pages
from mlpipe.tracking.views import links_to_training

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities.model_registry import ModelVersion

CHAMPION, WAITING = "champion", "waiting"
_PREVIOUS, _FAILING, _HOLDS_ROWS = "previous_champion", "failing", "holds_rows"
_LONGEST_DESCRIPTION = 5000


@dataclass(frozen=True)
class Registry:
    client: "MlflowClient"
    project: Project

    @property
    def name(self) -> str:
        return self.project.contract.name

    def aliased(self, alias: str) -> int | None:
        model = self._registered_model()
        version = model.aliases.get(alias) if model else None
        # An alias can outlive its version.
        return int(version) if version and _or_none(self.client.get_model_version, self.name, str(version)) else None

    def _registered_model(self) -> Any:
        """A server with accounts tells only its admins that a name is free. It refuses the others."""
        return _or_none(self.client.get_registered_model, self.name, also="PERMISSION_DENIED")

    def describe(self, alias: str) -> dict[str, Any] | None:
        version = self.aliased(alias)
        return None if version is None else {"version": version, "algorithm": self.tags(version).get("algorithm")}

    def tags(self, version: int) -> dict[str, str]:
        found = _or_none(self.client.get_model_version, self.name, str(version))
        if found is None:
            raise InputError(f"{self.name} has no version {version}. It has: {listed(self.versions(), 20) or 'none'}.")
        return found.tags

    def versions(self) -> list[int]:
        """The latest first."""
        return [int(version.version) for version in self._all_versions()]

    def versions_holding_rows(self) -> list[int]:
        """The latest first. Training rows can be recovered from these, so they need the data's own protection."""
        return [int(version.version) for version in self._all_versions() if _holds_rows(version.tags)]

    def _all_versions(self) -> list["ModelVersion"]:
        named = f"name = '{self.name}'"  # A contract's name has no quotes.
        found = all_pages(lambda token: self.client.search_model_versions(named, 1000, page_token=token))
        return sorted(found, key=lambda version: -int(version.version))

    def read(self, version: int) -> bytes:
        if "algorithm" not in self.tags(version):
            raise InputError(
                f"version {version} of {self.name} was not registered by mlpipe. Use another name or version."
            )
        return read_model(self.project, self.location(version), f"version {version} of {self.name}")

    def location(self, version: int) -> str:
        return self.client.get_model_version_download_uri(self.name, str(version))

    def register(self, run: str, model_id: str, tags: dict[str, str], description: str) -> int:
        if self._registered_model() is None:
            intended_use = (self.project.contract.intended_use or "")[:_LONGEST_DESCRIPTION]
            self.client.create_registered_model(self.name, description=intended_use or None)
        location = self.client.get_logged_model(model_id).artifact_location
        source = self.client.get_run(run)
        links = links_to_training(source.info.experiment_id, source.data.tags.get("mlflow.parentRunId", run))
        description = f"{links}\n\n{plain(description)}"
        version = self.client.create_model_version(
            self.name, location, run, tags, description=description[:_LONGEST_DESCRIPTION], model_id=model_id
        )
        return int(version.version)

    def hold_for_approval(self, version: int) -> None:
        self.client.set_registered_model_alias(self.name, WAITING, str(version))

    def set_champion(self, version: int) -> None:
        previous = self.aliased(CHAMPION)
        if previous not in (None, version):
            self.client.set_model_version_tag(self.name, str(version), _PREVIOUS, str(previous))
        self._move_champion(previous, version)
        self.withdraw_waiting()

    def _move_champion(self, old: int | None, new: int) -> None:
        """The tag shows the champion in the UI's tables of runs and of models, which know nothing of aliases."""
        from mlflow.exceptions import MlflowException

        self.client.set_registered_model_alias(self.name, CHAMPION, str(new))
        for version, mark in {old: "former", new: "current"}.items():
            if version is not None:
                with suppress(MlflowException):  # The user may have deleted the run.
                    run = self.client.get_run(str(self.client.get_model_version(self.name, str(version)).run_id))
                    for marked in filter(None, (run.info.run_id, run.data.tags.get("mlflow.parentRunId"))):
                        self.client.set_tag(marked, CHAMPION, f"{mark}, version {version}")
                    for model in run.outputs.model_outputs if run.outputs else ():
                        self.client.set_logged_model_tags(model.model_id, {CHAMPION: f"{mark}, version {version}"})

    def withdraw_waiting(self) -> None:
        if self.aliased(WAITING) is not None:
            self.client.delete_registered_model_alias(self.name, WAITING)

    def mark_failing(self, version: int, fault: str | None) -> None:
        if fault:
            self.client.set_model_version_tag(self.name, str(version), _FAILING, fault[:4000])
        elif _FAILING in self.tags(version):
            self.client.delete_model_version_tag(self.name, str(version), _FAILING)

    def undone_in(self, version: int) -> str | None:
        """If a rollback has just taken the alias from this version, the run that made it."""
        tags = self.tags(version)
        return tags.get("run") if tags.get(_PREVIOUS) == str(self.aliased(CHAMPION)) else None

    def roll_back(self) -> tuple[int, int]:
        """Returns the version that was the champion, and the one that now is."""
        version = self.aliased(CHAMPION)
        if version is None:
            raise InputError(
                f"{self.name} has no champion, so there is nothing to roll back. Train one with `mlpipe run`."
            )
        previous = self.tags(version).get(_PREVIOUS)
        if previous is None:
            raise InputError(f"version {version} is the first champion of {self.name}, so there is none to go back to.")
        self.read(int(previous))  # The alias must never name a model that does not load.
        self._move_champion(version, int(previous))
        return version, int(previous)


def _holds_rows(tags: dict[str, str]) -> bool:
    """Release 0.1.0 tagged a version with its algorithm alone."""
    if _HOLDS_ROWS in tags:
        return tags[_HOLDS_ROWS] == "true"
    return tags.get("algorithm") in ("knn", "knn_repaired")


def _or_none(get: Any, *arguments: str, also: str | None = None) -> Any:
    from mlflow.exceptions import MlflowException

    try:
        with quiet_mlflow():
            return get(*arguments)
    except MlflowException as error:
        if error.error_code in ("RESOURCE_DOES_NOT_EXIST", also):
            return None
        raise
