"""A parent run for each training, with a child run for each candidate. Only counts and metrics go in, never rows."""

import json
import math
import time
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from mlpipe import __version__
from mlpipe.auditing.result import group_rows
from mlpipe.data.project import Project
from mlpipe.io.files import without_secrets
from mlpipe.report.layout import without_small_groups
from mlpipe.report.story import chosen, data_version
from mlpipe.tracking.history import start_of
from mlpipe.tracking.names import group_metrics
from mlpipe.tracking.packaged import log_model
from mlpipe.tracking.signature import signature_of
from mlpipe.tracking.store import experiment_id
from mlpipe.tracking.views import RUN_TAG, links_to_training, save_view

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.models import ModelSignature

_LONGEST_TAG = 4000
_LEADERBOARD = ("algorithm", "chosen", "verdict", "rows_used", "fit_seconds", "model_bytes", "interpretability")


@dataclass
class RunLogger:
    client: "MlflowClient"
    project: Project
    experiment: str
    parent: str
    run_name: str
    _signature: "ModelSignature | None" = None
    _chosen: tuple[str, str | None] | None = None
    """The ids of the chosen candidate's run and model."""

    def log_data(self, quality: dict[str, Any], suite: dict[str, Any], snapshot: str) -> None:
        version = data_version(quality)
        documents = {
            "contract.yaml": without_secrets(self.project.text),
            "data/snapshot.json": {"snapshot": snapshot, "data_version": version, "files": quality["files"]},
            "validation/suite.json": suite,
            "validation/result.json": {key: value for key, value in quality.items() if key != "files"},
        }
        self._log_files(self.parent, documents)
        rows = {f"rows_{name}": count for name, count in quality["rows"].items()}
        contract = self.project.contract
        params = {"task": contract.task, **contract.roles, "positive": contract.positive, "seed": contract.seed}
        self._log(self.parent, rows, params | {"snapshot": snapshot, "data_version": version})

    def log_candidate(self, line: dict[str, Any], saved: bytes | None) -> tuple[str, str | None]:
        """Returns the ids of its run and its model. With nothing `saved`, the run has its figures and no model."""
        name = line["algorithm"]
        tags = {
            "mlflow.parentRunId": self.parent,
            RUN_TAG: self.run_name,
            "algorithm": name,
            "verdict": line["verdict"],
        }
        tags |= {"chosen": str(line["chosen"]).lower()} | (
            {"error": line["error"][:_LONGEST_TAG]} if "error" in line else {}
        )
        tags["mlflow.note.content"] = (
            "Metrics are from the validation rows, unless their names start with `test_`. "
            + links_to_training(self.experiment, self.parent)
        )
        end = int(time.time() * 1000)
        start = end - round(1000 * line.get("fit_seconds", 0))
        run = self.client.create_run(self.experiment, start, tags, name).info.run_id
        if "error" in line:
            self.client.set_terminated(run, "FAILED")
            return run, None
        model = None if saved is None else self._log_model(run, line, saved)
        sizes = {key: line[key] for key in ("rows_used", "fit_seconds", "model_bytes", "score_seconds_per_million")}
        losses = {f"loss_with_{damage}": loss for damage, loss in line["robustness"].items()}
        threshold = {"threshold": line["decision"].get("threshold")}
        metrics = line["metrics"] | sizes | losses | threshold | group_metrics(line["groups"])
        self._log(run, metrics, {"algorithm": name, **line["parameters"]}, model=model)
        self._log_groups(run, "groups.json", line["groups"])
        self._log_files(run, {"explanation.json": {key: line[key] for key in ("explanation", "importance")}})
        self.client.set_terminated(run, end_time=end)
        if line["chosen"]:
            self._chosen = run, model
        return run, model

    def log_result(self, result: dict[str, Any], documents: dict[str, str], summary: str) -> None:
        tags = {"outcome": result["outcome"], "reason": result["reason"], "mlflow.note.content": summary}
        self.client.update_run(self.parent, name=f"{result['outcome']} {self.run_name}")
        metrics = {}
        if result["audit"]:
            tags |= verdict_tags(result)
            metrics = {f"test_{name}": figure["value"] for name, figure in result["test"]["metrics"].items()}
            metrics |= group_metrics(result["audit"]["groups"], "test_")
            metrics |= group_metrics(result["audit"].get("all_rows", {}).get("groups", []), "test_")
            lines = [{key: line.get(key) for key in _LEADERBOARD} | line["metrics"] for line in result["candidates"]]
            self._log_table(self.parent, "leaderboard.json", lines)
            self._log_groups(self.parent, "test_groups.json", result["audit"]["groups"])
            if self._chosen:
                self._log(self._chosen[0], metrics, {}, model=self._chosen[1])
            tested = [f"test_{name}" for name in (result["metric"], "worst_sensitivity", "worst_mae")]
            save_view(self.client, self.experiment, [result["metric"], *(name for name in tested if name in metrics)])
        self._log(self.parent, metrics, {}, tags)
        self._log_files(self.parent, documents)

    def _log_model(self, run: str, line: dict[str, Any], saved: bytes) -> str:
        # Every candidate of a run takes and gives the same columns.
        self._signature = self._signature or signature_of(self.project, saved)
        algorithm = line["algorithm"]
        tags = {RUN_TAG: self.run_name, "algorithm": algorithm} | _what_it_holds(line)
        logged = self.client.create_logged_model(self.experiment, f"{algorithm} {self.run_name}", run, tags)
        log_model(self.client, self.project, logged, saved, self._signature)
        return logged.model_id

    def _log(
        self,
        run: str,
        metrics: dict[str, Any],
        params: dict[str, Any],
        tags: dict[str, str] | None = None,
        model: str | None = None,
    ) -> None:
        from mlflow.entities import Metric, Param, RunTag

        now = int(time.time() * 1000)
        self.client.log_batch(
            run,
            [
                Metric(key, value, now, 0, model_id=model)
                for key, value in metrics.items()
                if value is not None and math.isfinite(value)
            ],
            [Param(key, str(value)[:500]) for key, value in params.items() if value is not None],
            [RunTag(key, value[:_LONGEST_TAG]) for key, value in (tags or {}).items()],
        )

    def _log_groups(self, run: str, name: str, groups: list[dict[str, Any]]) -> None:
        first, rows = ("group", "class", "verdict"), group_rows(without_small_groups(groups))
        self._log_table(run, name, [{key: row[key] for key in first if key in row} | row for row in rows])

    def _log_table(self, run: str, name: str, rows: list[dict[str, Any]]) -> None:
        if rows:
            columns = dict.fromkeys(key for row in rows for key in row)
            with warnings.catch_warnings(action="ignore"):  # About MLflow's own use of pandas.
                self.client.log_table(run, {key: [row.get(key) for row in rows] for key in columns}, name)

    def _log_files(self, run: str, documents: dict[str, Any]) -> None:
        with TemporaryDirectory() as scratch:
            for name, content in documents.items():
                file = Path(scratch, name)
                file.parent.mkdir(exist_ok=True)
                file.write_text(content if isinstance(content, str) else json.dumps(content, indent=1), "utf-8")
            self.client.log_artifacts(run, scratch)


@contextmanager
def run_logger(client: "MlflowClient", project: Project, run_name: str) -> Iterator[RunLogger]:
    """Call under the contract's lock: any of its runs that is still open has then lost its process."""
    experiment = experiment_id(client, project)
    for run in client.search_runs([experiment], f"attributes.status = 'RUNNING' AND tags.`{RUN_TAG}` LIKE '%'"):
        client.set_terminated(run.info.run_id, "KILLED")
    tags = {RUN_TAG: run_name, "mlpipe.version": __version__}
    parent = client.create_run(experiment, round(1000 * start_of(run_name).timestamp()), tags, run_name).info.run_id
    status = "FAILED"
    try:
        yield RunLogger(client, project, experiment, parent, run_name)
        status = "FINISHED"
    finally:
        client.set_terminated(parent, status)


def version_tags(result: dict[str, Any]) -> dict[str, str]:
    about = {"run": result["run"], "data_version": data_version(result["quality"])}
    return verdict_tags(result) | about | _what_it_holds(chosen(result) or {})


def _what_it_holds(line: Mapping[str, Any]) -> dict[str, str]:
    return {key: str(bool(line.get(key))).lower() for key in ("holds_rows", "holds_code")}


def verdict_tags(result: dict[str, Any]) -> dict[str, str]:
    audit = result["audit"]
    tags = {
        "algorithm": result["chosen"],
        "verdict": audit["verdict"],
        "audit": audit["sentence"],
        "unproven_groups": "; ".join(group["name"] for group in audit["unproven"]),
        "waived_groups": "; ".join(
            dict.fromkeys(failure["name"] for failure in audit["failures"] if failure["waiver"])
        ),
    }
    return {key: value[:_LONGEST_TAG] for key, value in tags.items() if value}
