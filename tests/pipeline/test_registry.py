import subprocess
import sys

import pytest
from projects import patients

import mlpipe
from mlpipe.cli.main import main
from mlpipe.errors import DamagedModel
from mlpipe.scoring.model import load_model
from mlpipe.tracking.champion import champion_version
from mlpipe.tracking.lookup import open_registry
from mlpipe.tracking.runs import logbook


def model_files(folder):
    return list((folder.project.home / "artifacts").rglob("model.msgpack"))


def test_a_candidate_can_be_logged_with_its_figures_and_no_model(folder):
    [line] = folder.add("a", patients(400)).run()["candidates"]
    with logbook(folder.mlflow, folder.project, "again") as book:
        run_id, model = book.log_candidate(line, None)
    run = folder.mlflow.get_run(run_id)
    assert model is None and not run.outputs.model_outputs and len(model_files(folder)) == 1
    assert run.info.status == "FINISHED" and run.data.metrics["roc_auc"] == line["metrics"]["roc_auc"]


def test_a_deleted_champion_is_noticed_and_mlflow_is_imported_only_after_a_change(folder):
    folder.add("a", patients(400)).run()
    assert champion_version(folder.project) == 1
    script = (
        "import sys; from mlpipe.contract.load import load_project; from mlpipe.tracking.champion import *\n"
        "print(champion_version(load_project(sys.argv[1])), 'mlflow' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script, folder.path], text=True) == "1 False\n"
    folder.mlflow.delete_model_version("model", "1")
    assert champion_version(folder.project) is None and open_registry(folder.project).describe("champion") is None


def test_a_damaged_model_is_named_with_the_remedy(folder):
    folder.add("a", patients(400)).run()
    [file] = model_files(folder)
    whole = file.read_bytes()
    for size in (0, 1, 2, len(whole) // 2, len(whole) - 1):
        file.write_bytes(whole[:size])
        with pytest.raises(DamagedModel, match=r"version 1 of model.*`mlpipe run`"):
            mlpipe.predict(folder.path, patients(3))
        with pytest.raises(DamagedModel, match="`mlpipe run`"):
            load_model(whole[:size])
    file.unlink()
    with pytest.raises(DamagedModel, match="version 1 of model"):
        open_registry(folder.project).read(1)


def test_clean_names_the_versions_that_hold_rows_with_or_without_their_tag(folder, capsys):
    folder.contract(algorithms=["knn"]).add("a", patients(600)).run()
    folder.contract(algorithms=["logistic_regression"]).run()
    registry = open_registry(folder.project)
    assert [registry.tags(version)["holds_rows"] for version in (1, 2)] == ["true", "false"]
    assert mlpipe.clean(folder.path)["versions_holding_rows"] == [1] and len(model_files(folder)) == 2
    for version in "12":
        registry.client.delete_model_version_tag("model", version, "holds_rows")
    assert main(["clean", str(folder.path)]) == 0 and "hold training rows: 1." in capsys.readouterr().out
    registry.client.delete_model_version("model", "1")
    assert mlpipe.clean(folder.path)["versions_holding_rows"] == []
    assert [load_model(file.read_bytes()).name for file in model_files(folder)] == ["logistic_regression"]


def test_a_losing_knn_model_stays_only_while_the_contract_lists_knn(folder):
    folder.contract(algorithms=["logistic_regression", "knn"]).add("a", patients(600))
    assert folder.run()["chosen"] == "logistic_regression"
    assert mlpipe.clean(folder.path)["models"] == 0 and len(model_files(folder)) == 2
    assert mlpipe.clean(folder.contract(algorithms=None).path)["models"] == 1
    assert [load_model(file.read_bytes()).name for file in model_files(folder)] == ["logistic_regression"]
