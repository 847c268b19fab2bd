"""Who can read stored rows, how they are erased, and what happens when stored files are damaged."""

import os
import shutil
import stat
import subprocess
import sys

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from projects import CONTRACT, Folder, patients

import mlpipe
from mlpipe.cli.main import main
from mlpipe.data.privacy import keep_private
from mlpipe.data.pruning import erase_removed_rows, holds_removed_rows
from mlpipe.data.snapshot import take_snapshot
from mlpipe.errors import InputError


@pytest.fixture
def open_umask():
    before = os.umask(0)
    yield
    os.umask(before)


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def with_bad_row(rows, seed=0):
    frame = patients(rows, seed)
    frame.loc[0, "marker"] = 99
    return frame


def files_naming(folder, patient):
    """Parquet is compressed, so it is decoded first."""

    def content(file):
        raw = file.read_bytes()
        return str(pq.read_table(pa.BufferReader(raw)).to_pylist()).encode() if raw[:4] == b"PAR1" else raw

    return [file for file in folder.project.local.rglob("*") if file.is_file() and patient.encode() in content(file)]


@pytest.mark.parametrize("state", [None, "elsewhere/"])
def test_stored_rows_are_the_owners_alone_and_what_users_ask_for_is_not(folder, open_umask, state):
    result = folder.contract(state=state).add("a", with_bad_row(400)).run()
    root = folder.root / "elsewhere/model" if state else folder.project.local
    stored = [root, root / "quarantine.parquet", root / "parts", *(root / "parts").rglob("*")]
    assert {".arrow", ".bad", ".manifest"} <= {file.suffix for file in stored}
    assert [path for path in [*stored, folder.project.home, folder.project.database] if mode(path) & 0o077] == []
    mlpipe.predict(folder.path, folder.data, out=folder.root / "scored.csv")
    assert mode(folder.root / "scored.csv") == mode(folder.root / result["report"]) == 0o666

    for path in [*stored, folder.project.home]:  # As release 0.1.0 left them.
        path.chmod(0o755 if path.is_dir() else 0o644)
    keep_private(folder.project)
    assert [path for path in [*stored, folder.project.home] if mode(path) & 0o077] == []
    assert mode(folder.root / result["report"]) == 0o666


def test_no_copy_of_a_removed_row_is_left_after_the_next_run(folder):
    first, second = with_bad_row(400, 1), with_bad_row(400, 2)
    first.loc[[0, 1], "patient"], second.loc[[0, 1], "patient"] = ["ANN", "BOB"], ["CAT", "DAN"]
    folder.contract(id="patient").add("a", first).add("b", second).add("c", patients(4000, 3)).run()
    folder.contract(id="patient", columns=CONTRACT["columns"] | {"noise": {"type": "number", "maximum": 9}}).run()
    assert len(list((folder.project.local / "parts").iterdir())) == 1
    assert all(files_naming(folder, f"{name}") for name in ("ANN", "BOB", "CAT", "DAN"))

    assert folder.add("a", first[2:]).run()["rows"]["accepted"] == 4797
    assert not files_naming(folder, "ANN") and not files_naming(folder, "BOB") and files_naming(folder, "CAT")
    (folder.data / "b.parquet").unlink()
    assert folder.contract(id="patient", validation={"min_rows": 10**6}).run()["outcome"] == "blocked"
    assert not files_naming(folder, "CAT") and not files_naming(folder, "DAN")


def test_rows_that_only_a_check_has_stored_are_found_and_erased(folder):
    folder.contract(id="patient").add("a", patients(400)).run()
    mlpipe.check(folder.add("b", with_bad_row(50, 1).assign(patient="ANN")).path)
    storage = folder.project.storage
    assert files_naming(folder, "ANN") and not holds_removed_rows(storage, take_snapshot(folder.project).sources)
    (folder.data / "b.parquet").unlink()
    sources = take_snapshot(folder.project).sources
    assert holds_removed_rows(storage, sources)
    (folder.project.local / "parts.json").unlink()
    assert holds_removed_rows(storage, sources)
    assert erase_removed_rows(storage, sources) > 0
    assert not files_naming(folder, "ANN") and not holds_removed_rows(storage, sources)


def test_a_file_that_is_being_written_again_keeps_its_parts(folder, sides_of):
    sides_of(folder.add("a", patients(400)))
    parts, file = set(folder.project.local.glob("parts/*/*")), folder.data / "a.parquet"
    file.write_bytes(file.read_bytes()[:100])
    validated, _ = sides_of(folder)
    assert validated.rows["accepted"] == 400 and set(folder.project.local.glob("parts/*/*")) == parts


@pytest.mark.parametrize("ending", ["manifest", "arrow", "bad"])
def test_a_damaged_or_deleted_part_is_rebuilt_from_the_source(folder, sides_of, ending):
    validated, rows = sides_of(folder.add("a", with_bad_row(400)))
    quarantine = pd.read_parquet(validated.quarantine.url)
    for kept in (0.5, 0, None):
        [file] = folder.project.local.glob(f"parts/*/*.{ending}")
        file.unlink() if kept is None else os.truncate(file, int(kept * file.stat().st_size))
        assert sides_of(folder)[1].equals(rows) and pd.read_parquet(validated.quarantine.url).equals(quarantine)
        assert len(list(folder.project.local.glob("parts/*/*"))) == 3


def test_a_damaged_history_record_is_named_and_the_others_are_shown(folder, capsys):
    folder.add("a", patients(400)).run()
    folder.run(force=True)
    first = min((folder.project.local / "history").iterdir())
    for size in (20, 0):
        os.truncate(first, size)
        latest, damaged = mlpipe.status(folder.path)["runs"]
        assert latest["outcome"] == "kept" and first.name in damaged["reason"]
    assert main(["status", str(folder.path)]) == 0 and "damaged" in capsys.readouterr().out


def test_a_damaged_mlflow_database_is_named_with_a_remedy_that_works(folder):
    folder.add("a", patients(400)).run()
    database = folder.project.database
    for size in (database.stat().st_size // 2, 50, 0):
        os.truncate(database, size)
        for call in (mlpipe.run, mlpipe.status, mlpipe.clean, lambda path: mlpipe.predict(path, patients(1))):
            with pytest.raises(InputError, match=r"mlflow.db is damaged.*delete it"):
                call(folder.path)
    database.unlink()
    command = [sys.executable, "-m", "mlpipe", "run", folder.path]
    subprocess.run(command, check=True, capture_output=True)
    subprocess.run([*command[:3], "predict", folder.path, folder.data, "--out", folder.root / "out.csv"], check=True)


@pytest.mark.parametrize("has_moved", [False, True])
def test_predict_and_status_work_on_a_read_only_project(folder, tmp_path, has_moved):
    # Root may write anywhere, until it gives that up.
    as_user = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    if as_user and not (shutil.which("setpriv") and subprocess.run([*as_user, "true"]).returncode == 0):
        pytest.skip("root cannot give up its right to write here")
    folder.add("a", patients(400)).run()
    root = folder.root.rename(tmp_path / "moved") if has_moved else folder.root
    patients(10, 1).to_parquet(root / "incoming/new.parquet")
    subprocess.run(["chmod", "-R", "a-w", root], check=True)
    try:
        assert subprocess.run([*as_user, "touch", root / "proof"], capture_output=True).returncode
        command = [*as_user, sys.executable, "-m", "mlpipe"]
        said = subprocess.run([*command, "status", root / "contract.yaml"], capture_output=True, text=True)
        assert "the champion is version 1" in said.stdout and "new.parquet" in said.stdout, said.stderr
        predict = ["predict", root / "contract.yaml", root / "incoming", "--out", tmp_path / "out.csv"]
        subprocess.run([*command, *predict], check=True)
        assert len(pd.read_csv(tmp_path / "out.csv")) == 410
    finally:
        subprocess.run(["chmod", "-R", "u+w", root], check=True)


def test_a_project_lives_at_a_path_that_looks_like_a_url(tmp_path, servers):
    folder = Folder(tmp_path / "a%20b why? #1 100%").add("a", patients(400))
    assert folder.run()["outcome"] == "promoted" and [path.name for path in tmp_path.iterdir()] == [folder.root.name]
    folder = Folder(folder.root.rename(tmp_path / "c%3Fd?e#"))
    assert folder.add("b", patients(400, 1)).run()["rows"]["accepted"] == 800
    assert len(mlpipe.predict(folder.path, patients(3), model="1")) == 3 and mlpipe.clean(folder.path)["models"] == 0
    # MLflow decodes a local path twice if it loads in place.
    load = "mlflow.pyfunc.load_model('models:/model/1', dst_path=tempfile.mkdtemp())"
    script = f"import mlflow, tempfile; print({load}.predict(dict(marker=5)).prediction[0])"
    environment = os.environ | {"MLFLOW_TRACKING_URI": folder.project.tracking_uri}
    assert subprocess.check_output([sys.executable, "-c", script], env=environment, text=True, cwd=tmp_path) == "yes\n"
    assert [path.name for path in tmp_path.iterdir()] == [folder.root.name]
