"""One run's place in the project: whether the validated data calls for training, and writing down how it ended."""

import json
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import asdict
from functools import cached_property
from typing import Any

from distributed import Client

from mlpipe.data.dataset import Dataset
from mlpipe.data.project import Project
from mlpipe.data.validation import Validated
from mlpipe.errors import DamagedModel, listed
from mlpipe.io.storage import Storage
from mlpipe.report.pages import compile_templates
from mlpipe.tracking.champion import champion_version
from mlpipe.tracking.history import new_run_name, record_decision
from mlpipe.tracking.registry import CHAMPION, WAITING, Registry
from mlpipe.tracking.state import read_state, write_state
from mlpipe.tracking.store import open_store, reaching_mlflow
from mlpipe.training.champion import Champion
from mlpipe.training.idle import Result, bare_result
from mlpipe.training.learned import forget_old_records, record_of
from mlpipe.training.updates import forget_fits_of_lost_rows


class Run:
    """Made under the contract's lock."""

    def __init__(self, project: Project, client: Client, accepts: bool = False) -> None:
        self.project, self.client, self.accepts = project, client, accepts
        self.name = new_run_name()
        self.state = read_state(project.storage)
        # MLflow and the report take seconds to get ready, which pass while the cluster works.
        opener = ThreadPoolExecutor(1)
        self._store: Future[Any] = opener.submit(open_store, project)
        opener.submit(compile_templates)
        opener.shutdown(wait=False)

    @cached_property
    def registry(self) -> Registry:
        # A stage that is tried again must not be given the first error again.
        return Registry(open_store(self.project) if self._store.exception() else self._store.result(), self.project)

    @cached_property
    def champion(self) -> Champion | None:
        """As the run found it."""
        with reaching_mlflow(self.project):
            if (version := self.registry.aliased(CHAMPION)) is None:
                return None
            record = record_of(self.project.storage, self.registry.tags(version).get("run", "unknown"))
            try:
                return Champion(version, self.registry.read(version), record)
            except DamagedModel:
                return Champion(version, None, record)

    @property
    def failed_before(self) -> list[dict[str, Any]]:
        return [*self.state.failed_before, *self.state.alarm.get("failures", ())]

    @property
    def private_candidates(self) -> Storage:
        """Those that hold rows, and may not go to MLflow."""
        return self.project.storage / "candidates"

    def forget_lost_rows(self, validated: Validated) -> None:
        files = validated.accepted_by_file()
        forget_fits_of_lost_rows(self.project.storage, files)
        (self.project.storage / "answers").remove()  # Kept by state format 1.
        if not self.state.trained.get("files", {}).items() <= files.items():
            self.private_candidates.remove()

    def newly_rejected(self, validated: Validated) -> list[dict[str, str]]:
        return [file for key, file in validated.rejected_files.items() if key not in self.state.rejected]

    def reason_to_wait(self, validated: Validated) -> tuple[str, str] | None:
        """The outcome and its reason, if the accepted rows give no cause to train again."""
        trained, files = self.state.trained, validated.accepted_by_file()
        if trained.get("contract") != validated.snapshot.contract or trained["tests"] != _tests(validated):
            return None
        if trained.get("question") or (self.state.champion and not (self.champion and self.champion.saved)):
            return None
        with_rows = [{key: rows for key, rows in by_file.items() if rows} for by_file in (trained["files"], files)]
        if with_rows[0] == with_rows[1] and trained.get("labels", {}) == validated.labels_by_file():
            if rejected := self.newly_rejected(validated):
                each = " ".join(f"Rejected: {file['name']}, as {file['reason']}" for file in rejected[:3])
                rest = f" Also rejected: {listed(file['name'] for file in rejected[3:])}." if rejected[3:] else ""
                return "blocked", f"Nothing new can be used. {each}{rest}"
            return "unchanged", "The accepted rows are those of the last training."
        new, needed = sum(files.values()) - sum(trained["files"].values()), self.project.contract.retrain.min_new_rows
        # With late labels an earlier file gains rows too.
        if all(files.get(key, 0) >= rows for key, rows in with_rows[0].items()) and 0 < new < needed:
            return "unchanged", f"{new:,} rows are new, and retrain.min_new_rows waits for {needed:,}."
        return None

    def result(self, validated: Validated, outcome: str, reason: str) -> Result:
        """What every result has."""
        state, registry = self.state, self.registry
        with reaching_mlflow(self.project):
            champion, waiting = registry.describe(CHAMPION), registry.aliased(WAITING)
        if champion and champion != state.champion:
            why = f"Version {champion['version']} became the champion in a run that was cut short, or in MLflow itself."
            record_decision(
                self.project.storage, f"{self.name}+", {"outcome": "promoted", "reason": why, "champion": champion}
            )
        state.champion, state.waiting_version = champion, waiting
        result = bare_result(self.project, state, outcome, reason)
        rejected = {
            "rejected_files": list(validated.rejected_files.values()),
            "newly_rejected": self.newly_rejected(validated),
        }
        return result | {"run": self.name, "rows": validated.rows, **rejected}

    def keep(self, result: Result, documents: dict[str, str]) -> None:
        folder = Storage(str(self.project.run_folder(self.name)))
        for name, text in (documents | {"result.json": json.dumps(result, indent=1, allow_nan=False)}).items():
            (folder / name).write(text.encode())

    def note_training(self, dataset: Dataset, models: dict[str, str], has_question: bool) -> None:
        validated, state = dataset.validated, self.state
        state.split = asdict(dataset.split)
        runs = filter(None, [self.name, state.trained.get("run"), state.alarm.get("since")])
        needed = [
            *(record_of(dataset.storage, run) for run in runs),
            *([self.champion.record] if self.champion else []),
        ]
        forget_old_records(dataset.storage, but=needed)
        starts_afresh = self.accepts or dataset.split.start is not None
        state.most_rows = max(dataset.everything.count, 0 if starts_afresh else state.most_rows)
        files = {"files": validated.accepted_by_file(), "tests": _tests(validated)}
        files["labels"] = validated.labels_by_file()
        self.state.trained = {"run": self.name, "contract": validated.snapshot.contract, "models": models, **files}
        self.state.trained |= {"question": has_question, "rows_used": dataset.used_rows}

    def finish(self, validated: Validated, result: Result, error: str | None = None) -> Result:
        """The last step: only now does the snapshot count as done."""
        state, snapshot = self.state, validated.snapshot
        decision = {key: result.get(key) for key in ("outcome", "reason", "rows", "champion", "chosen", "warnings")}
        sources = [*snapshot.sources, *snapshot.labels]
        files = {"new_files": [source.file.name for source in sources if source.key not in state.arrivals][:20]}
        record_decision(self.project.storage, self.name, decision | files | {"verdict": result["audit"].get("verdict")})
        state.snapshot, state.rows, state.arrivals = snapshot.digest, validated.rows, validated.arrivals
        state.rejected, state.rules, state.key_columns = (
            validated.rejected_files,
            validated.folder.name,
            validated.key_columns,
        )
        state.error, state.champion, state.waiting_version = error, result["champion"], result["waiting_version"]
        blocked = result["reason"] if result["outcome"] == "blocked" else None
        if result["candidates"]:
            state.trained["blocked"] = blocked
        state.blocked = blocked or state.trained.get("blocked")
        state.question = result.get("question")
        write_state(self.project.storage, state)
        champion_version(self.project)  # So that the next idle run finds it noted.
        return result


def _tests(validated: Validated) -> list[str]:
    return sorted(source.key for source in validated.usable if source.is_test)
