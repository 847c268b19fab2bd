import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import mlflow
import pandas as pd
import pytest
from alembic.script import ScriptDirectory
from projects import patients

import mlpipe
from mlpipe.cli.main import main
from mlpipe.errors import DamagedModel, ServiceError
from mlpipe.model.model import load_model
from mlpipe.offline import QUIET_MLFLOW
from mlpipe.tracking.champion import champion_version
from mlpipe.tracking.history import new_run_name
from mlpipe.tracking.internals import PATH_COLUMNS
from mlpipe.tracking.lookup import open_registry
from mlpipe.tracking.runs import run_logger
from mlpipe.tracking.signature import signature_of


def model_files(folder):
    return list((folder.project.home / "artifacts").rglob("model.msgpack"))


def test_a_candidate_can_be_logged_with_its_figures_and_no_model(folder):
    [line] = folder.add("a", patients(400)).run()["candidates"]
    with run_logger(folder.mlflow, folder.project, new_run_name()) as logger:
        run_id, model = logger.log_candidate(line, None)
    run = folder.mlflow.get_run(run_id)
    assert model is None and not run.outputs.model_outputs and len(model_files(folder)) == 1
    assert run.info.status == "FINISHED" and run.data.metrics["roc_auc"] == line["metrics"]["roc_auc"]


def test_a_deleted_champion_is_noticed_and_mlflow_is_imported_only_after_a_change(folder):
    folder.add("a", patients(400)).run()
    assert champion_version(folder.project) == 1
    script = (
        "import sys; from mlpipe.data.project import load_project; from mlpipe.tracking.champion import *\n"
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


def test_a_champion_whose_file_is_damaged_does_not_count(folder):
    folder.add("a", patients(400)).run()
    [file] = model_files(folder)
    whole = file.read_bytes()
    assert champion_version(folder.project) == 1
    file.write_bytes(whole[:100])
    assert champion_version(folder.project) is None
    file.write_bytes(whole)
    assert champion_version(folder.project) == 1
    file.unlink()
    assert champion_version(folder.project) is None


def test_the_registry_can_be_another_store(folder, empty_store, tmp_path, monkeypatch):
    (tmp_path / "registry.db").write_bytes(empty_store)
    with monkeypatch.context() as patch:
        patch.setenv("MLFLOW_REGISTRY_URI", f"sqlite:///{tmp_path / 'registry.db'}")
        assert folder.add("a", patients(400)).run()["outcome"] == "promoted"
        assert champion_version(folder.project) == 1 and len(mlpipe.predict(folder.path, patients(3))) == 3
        assert folder.mlflow.get_model_version_by_alias("model", "champion").run_id
    assert not folder.mlflow.search_registered_models() and champion_version(folder.project) is None


def test_a_store_one_revision_behind_is_named_with_a_command_that_mends_it(folder):
    with closing(sqlite3.connect(folder.project.database)) as database, database:
        [(latest,)] = database.execute("SELECT version_num FROM alembic_version")
        scripts = ScriptDirectory(Path(mlflow.__file__).parent / "store/db_migrations")
        database.execute("UPDATE alembic_version SET version_num = ?", [scripts.get_revision(latest).down_revision])
    with pytest.raises(ServiceError, match=f"`mlflow db upgrade {folder.project.tracking_uri}`"):
        mlpipe.status(folder.path)


def test_mlflow_keeps_absolute_paths_only_in_the_columns_that_follow_a_move(folder):
    """If this fails after an upgrade of MLflow, bring PATH_COLUMNS in tracking/internals.py up to date."""
    folder.add("a", patients(400)).run()
    with closing(sqlite3.connect(folder.project.database)) as database:
        found = {
            (table, column)
            for (table,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
            for _, column, *_ in database.execute(f"PRAGMA table_info({table})").fetchall()
            if database.execute(f'SELECT 1 FROM {table} WHERE instr("{column}", ?) = 1', [str(folder.root)]).fetchone()
        }
    assert found == set(PATH_COLUMNS)


def test_calls_leave_the_environment_and_mlflows_logger_as_they_were(folder):
    folder.add("a", patients(400)).run()
    script = """
import logging, os, sys, warnings, mlflow, mlpipe, pandas
logging.getLogger("mlflow").setLevel(logging.DEBUG + 1)
before = dict(os.environ)
mlpipe.status(sys.argv[1]), mlpipe.clean(sys.argv[1])
print({name for name, _ in before.items() ^ os.environ.items()}, logging.getLogger("mlflow").level)
"""
    environment = {name: value for name, value in os.environ.items() if name not in QUIET_MLFLOW}
    assert (
        subprocess.check_output([sys.executable, "-c", script, folder.path], text=True, env=environment) == "set() 11\n"
    )


def test_the_signature_suits_unity_catalog_and_refuses_no_raw_rows(folder, monkeypatch):
    folder.add("a", patients(400)).run()
    model = mlflow.pyfunc.load_model(open_registry(folder.project).location(1))
    rows = patients(5).astype({"site": "category"}).assign(noise=pd.array([1, None, 2, 3, 4], "Int64"))
    answer = model.predict(rows)
    assert model.metadata.signature.outputs.input_names() == list(answer)
    assert model.predict(rows.rename(columns={"marker": " Marker"})).equals(answer)
    monkeypatch.setenv("MLFLOW_REGISTRY_URI", "databricks-uc")
    model.metadata.signature = signature_of(folder.project, model_files(folder)[0].read_bytes())
    assert "marker" in model.metadata.signature.inputs.input_names() and model.predict(rows).equals(answer)


LOAD = """
import sys
sys.meta_path[:] = [finder for finder in sys.meta_path if "mlpipe" not in getattr(finder, "__module__", "")]
import mlflow.pyfunc
print(mlflow.pyfunc.load_model(sys.argv[1]).predict({"marker": 5.0}).prediction[0])
"""


def test_a_folder_called_mlpipe_beside_the_script_does_not_hide_the_models_own_code(folder, tmp_path):
    folder.add("a", patients(400)).run()
    (tmp_path / "mlpipe").mkdir()
    command = [sys.executable, "-c", LOAD, open_registry(folder.project).location(1)]
    assert subprocess.check_output(command, cwd=tmp_path, text=True) == "yes\n"


def test_a_boosted_model_is_served_where_the_system_has_no_libgomp(folder, tmp_path):
    system = [str(file.resolve()) for file in Path("/usr/lib").glob("*/libgomp.so.1")]
    without = ["unshare", "-m", "sh", "-c", 'mount --bind /dev/null "$0" && exec "$@"', *system[:1]]
    if not (system and shutil.which("unshare")) or subprocess.run([*without, "true"], capture_output=True).returncode:
        pytest.skip("the library cannot be hidden here")
    assert b"libgomp" in subprocess.run([*without, sys.executable, "-c", "import lightgbm"], capture_output=True).stderr
    folder.contract(algorithms=["gradient_boosting"]).add("a", patients(400)).run()
    command = [*without, sys.executable, "-c", LOAD, open_registry(folder.project).location(1)]
    assert subprocess.check_output(command, cwd=tmp_path, text=True) == "yes\n"
