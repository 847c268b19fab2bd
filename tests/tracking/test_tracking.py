import json
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from projects import CONTRACT, patients

import mlpipe
from mlpipe.errors import ServiceError
from mlpipe.tracking.names import group_metrics, safe_names


def test_a_parent_run_has_a_child_for_each_algorithm(folder):
    frame = patients(3000).assign(sex=lambda own: np.resize(["<=50K", "65+", "é", "a,b", "a;b", None], len(own)))
    result = folder.contract(algorithms=["logistic_regression", "naive_bayes"]).add("a", frame).run()
    client, ids = folder.mlflow, result["mlflow"]
    parent = client.get_run(ids["run_id"])
    stored = {
        file.path for folder_ in (None, "data", "validation") for file in client.list_artifacts(ids["run_id"], folder_)
    }
    assert {
        "contract.yaml",
        "data/snapshot.json",
        "validation/result.json",
        "leaderboard.json",
        "report.html",
    } <= stored
    assert parent.data.metrics["test_roc_auc"] == result["test"]["metrics"]["roc_auc"]["value"]

    children = client.search_runs(
        [ids["experiment_id"]], f"tags.mlflow.parentRunId = '{ids['run_id']}'", order_by=["metrics.roc_auc DESC"]
    )
    assert [run.info.run_name for run in children] == [line["algorithm"] for line in result["candidates"]]
    for run, line in zip(children, result["candidates"], strict=True):
        logged = sorted(value for name, value in run.data.metrics.items() if name.startswith("sensitivity/sex/"))
        assert logged == sorted(group["sensitivity"]["value"] for group in line["groups"]) and len(logged) == 6
        assert run.data.metrics["worst_sensitivity"] == logged[0] and len(run.data.params) > 1
        assert len(run.outputs.model_outputs) == 1 and run.info.status == "FINISHED"
        assert "groups.json" in {file.path for file in client.list_artifacts(run.info.run_id)}
    assert client.get_model_version_by_alias("model", "champion").run_id == children[0].info.run_id


def test_the_ui_tells_the_champion_the_trainings_and_the_kinds_of_figures_apart(folder):
    folder.contract(algorithms=["naive_bayes"]).add("a", patients(600)).run()
    result = folder.contract().run()
    client, ids, [line] = folder.mlflow, result["mlflow"], result["candidates"]

    def models():
        return sorted(client.search_logged_models([ids["experiment_id"]]), key=lambda model: model.tags["mlpipe.run"])

    assert [model.tags["champion"] for model in models()] == ["former, version 1", "current, version 2"]
    model, parent = models()[1], client.get_run(ids["run_id"])
    run = client.get_run(model.source_run_id)
    assert model.name == f"logistic_regression {result['run']}" and run.data.tags["champion"] == "current, version 2"
    for metrics in ({metric.key: metric.value for metric in model.metrics}, run.data.metrics):
        assert metrics["roc_auc"] == line["metrics"]["roc_auc"]
        assert metrics["test_roc_auc"] == result["test"]["metrics"]["roc_auc"]["value"]
    assert ids["run_id"] in run.data.tags["mlflow.note.content"]
    assert run.info.end_time - run.info.start_time == round(1000 * line["fit_seconds"])
    assert parent.info.start_time <= run.info.start_time
    table = Path(client.download_artifacts(run.info.run_id, "groups.json", str(folder.root)))
    assert json.loads(table.read_text())["columns"][:2] == ["group", "verdict"]
    mlpipe.rollback(folder.path)
    assert [model.tags["champion"] for model in models()] == ["current, version 1", "former, version 2"]


def test_the_worst_group_may_be_a_gated_intersection():
    def group(where, value, gated):
        return {"where": where, "gated": gated, "sensitivity": {"value": value}, "mae": {"value": 1 - value}}

    groups = [
        group({"a": "1"}, 0.75, True),
        group({"a": "1", "b": "1"}, 0.5, True),
        group({"a": "1", "c": "1"}, 0, False),
    ]
    assert group_metrics(groups).items() >= {"worst_sensitivity": 0.5, "worst_mae": 0.5}.items()


def test_groups_that_differ_only_in_punctuation_or_case_keep_their_own_names():
    paths = [("g", value) for value in ("a b", "a,b", "A b", "..", "", None, "missing", "a/b")]
    assert len({name.casefold() for name in safe_names(paths).values()}) == len(paths)


def test_no_value_of_a_row_reaches_mlflow_or_prefect(folder, servers):
    frame = patients(600).assign(patient=lambda own: "SECRET-" + own.patient).astype({"noise": str})
    frame.loc[0, "noise"], frame.loc[1, "marker"], frame.loc[2, "site"] = "SECRET-text", 987654.25, "SECRET-site"
    frame.loc[0, "sex"] = "SECRET name"
    columns = CONTRACT["columns"] | {"seen": {"type": "datetime"}}
    folder.contract(id="patient", algorithms=None, columns=columns).add("a", frame.assign(seen="2024-01-01"))
    patients(50, 1).assign(seen="03/04/1987").to_csv(folder.data / "ambiguous.csv", index=False)
    result = folder.run()
    assert result["rows"]["quarantined"] == 2 and len(result["rejected_files"]) == 1
    with closing(sqlite3.connect(servers.home / "prefect" / "prefect.db")) as prefect:
        texts = ["\n".join(prefect.iterdump()).encode()]
    assert b"Split by id" in texts[0]
    kept = [folder.project.home / "mlflow.db", *(folder.project.home / "artifacts").rglob("*")]
    texts += [file.read_bytes() for file in kept if file.is_file()]
    for secret in (b"SECRET", b"987654.25", b"03/04/1987"):
        assert not any(secret in text for text in texts), secret


def test_an_unreachable_server_is_named_without_its_password_and_leaves_the_state_whole(folder, monkeypatch):
    folder.add("a", patients(400)).run()
    state = (folder.project.local / "state.json").read_text()
    folder.add("b", patients(400, 1))
    with monkeypatch.context() as patch:
        patch.setenv("MLFLOW_TRACKING_URI", "http://ann:hunter2@127.0.0.1:9")
        patch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
        with pytest.raises(ServiceError, match=r"MLflow at http://127.0.0.1:9 failed.*MLFLOW_TRACKING_URI") as caught:
            folder.run()
    assert "hunter2" not in str(caught.value) and (folder.project.local / "state.json").read_text() == state
    assert folder.run()["rows"]["accepted"] == 800
