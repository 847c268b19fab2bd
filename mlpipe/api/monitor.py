"""`mlpipe monitor`: how the champion is doing on some rows, with or without labels."""

import os
from datetime import UTC, datetime
from typing import Any

import pandas as pd

from mlpipe.data.project import Project, load_project
from mlpipe.data.snapshot import label_files
from mlpipe.errors import InputError, ServiceError
from mlpipe.io.files import without_secrets
from mlpipe.io.frames import table_from_frame
from mlpipe.io.read import data_listing
from mlpipe.io.storage import Storage
from mlpipe.model.batches import score_files, score_table
from mlpipe.model.model import load_model
from mlpipe.monitoring.history import Check, last_checks, record_check
from mlpipe.monitoring.live_audit import current_labels
from mlpipe.monitoring.news import tell_check
from mlpipe.monitoring.publishing import publish_checks
from mlpipe.monitoring.watch import watch_of
from mlpipe.report.monitoring import MOST_CHECKS, monitoring_page
from mlpipe.tracking.lookup import find_model


def monitor(
    contract: str | os.PathLike,
    data: str | os.PathLike | pd.DataFrame,
    *,
    report: str | os.PathLike | None = None,
    model: str | int = "champion",
    record: bool = True,
) -> dict[str, Any]:
    """The findings. With `record`, they join the model's history, where the same files have one place."""
    project = load_project(os.fspath(contract))
    if report is not None and not os.fspath(report).lower().endswith((".html", ".htm")):
        raise InputError(f"the report {without_secrets(report)} must end in .html. Rename it.")
    files = [] if isinstance(data, pd.DataFrame) else data_listing(os.fspath(data)).files
    found = find_model(project, str(model))
    labels, notes = current_labels(project, label_files(project)[0]) if project.contract.labels else (None, [])
    loaded = load_model(found.saved)
    if not (watch := watch_of(project.contract, loaded, labels)):
        raise InputError(f"a model of `task: {project.contract.task}` keeps no counts, so it cannot be monitored.")
    if isinstance(data, pd.DataFrame):
        score_table(loaded, table_from_frame(data), loaded.input_reading, False, watch.add)
    for _ in score_files(loaded, files, project.contract.reading, False, watch.add) if files else ():
        pass
    findings = watch.findings()
    if not findings["rows"]:
        raise InputError("there are no rows to check. Name data that has some.")
    findings["notes"] += notes
    now, source = datetime.now(UTC), without_secrets(data) if files else "a DataFrame"
    check = {
        "time": now.isoformat(timespec="seconds"),
        "source": source,
        "version": found.version,
        "findings": findings,
    }
    if record and found.version is not None:
        check = _record(project, [found.version, [(file.url, file.signature) for file in files] or now], check)
    if report is not None:
        earlier = [each for each in last_checks(project, MOST_CHECKS) if each["step"] != check.get("step")]
        Storage(os.fspath(report)).write(monitoring_page(project.contract.name, [*earlier, check]).encode())
    return findings | {"model": found.called, "version": found.version}


def _record(project: Project, identity: Any, check: Check) -> Check:
    """A project that is read-only can still be monitored."""
    try:
        check = record_check(project, identity, **check)
        publish_checks(project, [check])
        tell_check(project, lambda _event, _payload: None, check)
    except (OSError, ServiceError) as error:
        check["findings"]["notes"].append(f"This check could not be added to the history: {error}")
    return check
