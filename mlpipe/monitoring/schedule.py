"""Score each new file of `scoring.data` exactly once.

A file's output name and model version are noted first. The output then appears whole, which is noted at once, since its
reader may take it away. The file is noted as done last. A run that finds it written checks the rows again, and writes
nothing.
"""

import re
from collections.abc import Callable
from functools import cache, partial
from typing import TYPE_CHECKING, Any

from filelock import FileLock

from mlpipe.data.outputs import check_scoring_places
from mlpipe.data.project import Project
from mlpipe.data.snapshot import SnapshotFile, by_content
from mlpipe.errors import InputError, ServiceError
from mlpipe.io.files import find_files
from mlpipe.io.storage import Storage, digest
from mlpipe.monitoring.history import record_check
from mlpipe.monitoring.live_audit import audit_answers
from mlpipe.monitoring.news import Tell, tell_alarms, tell_check
from mlpipe.progress import say, warn
from mlpipe.tracking.champion import champion_version

if TYPE_CHECKING:
    from mlpipe.model.model import Model
    from mlpipe.monitoring.watch import Watch

Ledger = dict[str, dict[str, Any]]
"""By content: the `file`, its `output`, the `version`, `is_written`, and once it is done its `rows` or its `error`."""

_ENDING = re.compile(r"(\.[A-Za-z][A-Za-z0-9]*)(\.(gz|gzip|bz2|xz|zip|snappy|zstd|lz4|brotli))?$")


def score_new_files(project: Project, tell: Tell, quiet_seconds: float = 0) -> dict[str, int]:
    """Then measure the earlier answers, if labels have come. Returns how many files were `scored` and `measured`."""
    if project.contract.scoring is None:
        raise InputError(f"{project.path.name} has no `scoring:`. Add it, with `data` and `out`.")
    check_scoring_places(project)
    if (version := champion_version(project)) is None:
        say("There is no champion yet, so new files wait")
        return {"scored": 0, "measured": 0}
    project.local.mkdir(0o700, parents=True, exist_ok=True)
    with FileLock(project.local / "score.lock"):
        ledger, model_of = read_ledger(project), cache(partial(_load, project))
        attempt = digest(version, project.text)  # A file that failed is tried again when either changes.
        new = files_to_score(project, ledger, quiet_seconds, attempt)
        for source in new:
            _score(project, ledger, source, version, model_of, attempt, tell)
        measured = 0
        if project.contract.labels:
            measured = audit_answers(project, output_folder(project), version, model_of, tell, quiet_seconds)
    return {"scored": sum("rows" in ledger[source.key] for source in new), "measured": measured}


def files_to_score(project: Project, ledger: Ledger, quiet_seconds: float = 0, attempt: str = "") -> list[SnapshotFile]:
    """The oldest first. With an `attempt`, also those that failed in another."""
    files = find_files(project.locate(project.contract.scoring.data)).files if project.contract.scoring else []
    sources, _, _ = by_content(
        dict.fromkeys(files, False), _ledger(project).parent / "fingerprints.json", quiet_seconds
    )

    def is_due(entry: dict[str, Any]) -> bool:
        return attempt not in ("", entry["attempt"]) if "error" in entry else "rows" not in entry

    due = [source for source in sources if not source.is_changing and is_due(ledger.get(source.key, {}))]
    return sorted(due, key=lambda source: (source.file.modified, source.file.name))


def read_ledger(project: Project) -> Ledger:
    try:
        return _ledger(project).read_json() or {}
    except ValueError:
        raise InputError(
            f"{_ledger(project)} is damaged. Restore it from a backup, or delete it to score every file again."
        ) from None


def output_folder(project: Project) -> Storage:
    return Storage(project.locate(project.contract.scoring.out if project.contract.scoring else ""))


def _ledger(project: Project) -> Storage:
    return project.storage / "monitoring" / "scored.json"


def _load(project: Project, version: int) -> "Model":
    from mlpipe.model.model import load_model
    from mlpipe.tracking.lookup import find_model

    return load_model(find_model(project, str(version)).saved)


def _score(
    project: Project,
    ledger: Ledger,
    source: SnapshotFile,
    version: int,
    model_of: Callable[[int], "Model"],
    attempt: str,
    tell: Tell,
) -> None:
    from mlpipe.model.batches import score_files, write_scored
    from mlpipe.monitoring.large_input import cluster_helper
    from mlpipe.monitoring.watch import watch_of

    name, begun = source.file.name, ledger.get(source.key, {})
    begun = {} if "error" in begun and not begun.get("is_written") else begun
    output = begun["output"] if begun else _unused_name(project, ledger, source)
    out = output_folder(project) / output
    is_written = bool(begun) and (begun.get("is_written") or out in out.parent.children())
    version = begun["version"] if is_written else version
    for draft in (file for file in out.parent.children() if begun and file.is_draft):
        draft.remove()
    model, entry = model_of(version), {"file": name, "output": output, "version": version, "is_written": is_written}
    _ledger(project).write_json(ledger | {source.key: entry})
    watch = watch_of(project.contract, model)
    watcher, helper = watch.add if watch else None, cluster_helper(project, watch)
    tables = score_files(
        model, [source.file], project.contract.reading, False, watcher, {"model_version": version}, helper
    )
    try:
        rows = sum(map(len, tables)) if is_written else write_scored(tables, out.url)["rows"]
    except (OSError, ServiceError):
        raise
    except Exception as error:  # Whatever is wrong with one file, the others are scored.
        reason = str(error).removeprefix(f"{name}: ")
        tell("file.rejected", {"file": name, "reason": reason})
        entry |= {"error": reason, "attempt": attempt}
    else:
        entry["is_written"] = True
        _ledger(project).write_json(ledger | {source.key: entry})
        say(f"Scored the {rows:,} rows of {name} with version {version}")
        if watch:
            _check(project, watch, source.key, {"source": name, "version": version, "output": output}, tell)
        entry["rows"] = rows
    ledger[source.key] = entry
    _ledger(project).write_json(ledger)


def _check(project: Project, watch: "Watch", key: str, about: dict[str, Any], tell: Tell) -> None:
    from mlpipe.monitoring.publishing import publish_checks

    try:
        findings = watch.measured(estimated := watch.estimated())
    except Exception as error:  # It would fail at every tick, and hold up every later file.
        text = (
            f"The rows are scored, but checking them failed with {type(error).__name__}. Try `mlpipe monitor` on them."
        )
        warn(f"{about['source']}: {text}")
        tell_alarms(tell, about, [{"kind": "input", "column": None, "where": {}, "measure": "unchecked", "text": text}])
        return
    check = record_check(project, key, findings=findings, estimated=estimated, **about)
    publish_checks(project, [check])
    tell_check(project, tell, check)


def _unused_name(project: Project, ledger: Ledger, source: SnapshotFile) -> str:
    """No output is written over, also where each night's file has the same name."""
    stem = _ENDING.sub("", source.file.name)
    out = output_folder(project) / f"{stem}.parquet"
    is_taken = any(entry["output"] == f"{stem}.parquet" and "error" not in entry for entry in ledger.values())
    return f"{stem}-{source.key[:8]}.parquet" if is_taken or out in out.parent.children() else f"{stem}.parquet"
