"""The two things that MLflow has no public call for. tests/tracking/test_registry.py fails if either changes."""

import sqlite3
from collections.abc import Callable

PATH_COLUMNS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "storage_location"),
    ("model_versions", "source"),
)
"""By table. MLflow stores these as absolute paths."""


def change_artifact_locations(database: sqlite3.Connection, moved: Callable[[str], str]) -> None:
    """`moved` takes an experiment's location, and gives its new one."""
    for (old,) in database.execute("SELECT artifact_location FROM experiments").fetchall():
        if old and (new := moved(old)) != old:
            for table, column in PATH_COLUMNS:
                change = f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1)"
                database.execute(f"{change} WHERE instr({column} || '/', :old || '/') = 1", {"old": old, "new": new})


def delete_artifacts(location: str, tracking_uri: str) -> None:
    """Deleting a logged model only marks it, and leaves its files."""
    from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

    get_artifact_repository(location, tracking_uri=tracking_uri).delete_artifacts()
