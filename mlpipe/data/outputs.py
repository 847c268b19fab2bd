"""Keep what is written apart from what is read."""

import os
from fnmatch import fnmatchcase
from glob import has_magic

from mlpipe.data.project import Project
from mlpipe.errors import InputError
from mlpipe.io.files import DataFile, without_secrets


def refuse_overwriting(project: Project, data: str, files: list[DataFile], out: str) -> None:
    def resolved(location: str) -> str:
        location = location.removeprefix("file://")
        return (
            without_secrets(location).rstrip("/")
            if "://" in location
            else os.path.realpath(os.path.expanduser(location))
        )

    contract, target = project.contract, resolved(out)
    learned = [
        project.locate(location) for location in (contract.data, contract.test_data, contract.labels) if location
    ]
    for location, role in [
        (data, "scored"),
        *((file.url, "scored") for file in files),
        *((location, "trained on") for location in learned),
    ]:
        source = resolved(location)
        if target == source or target.startswith(f"{source}/") or _matches(target, source):
            raise InputError(
                f"{without_secrets(out)} would be among the files that are {role}. Give the output another place."
            )


def check_scoring_places(project: Project) -> None:
    if scoring := project.contract.scoring:
        refuse_overwriting(
            project, project.locate(scoring.data), [], f"{project.locate(scoring.out).rstrip('/')}/scored.parquet"
        )


def _matches(path: str, pattern: str) -> bool:
    return (
        has_magic(pattern) and fnmatchcase(path, pattern) and ("**" in pattern or path.count("/") == pattern.count("/"))
    )
