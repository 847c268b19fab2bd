"""kill -9 at any moment, and a full disk."""

import json
import os
import signal
import subprocess
import sys

import psutil
import pytest
from projects import patients
from servers import alive, eventually

import mlpipe

ALGORITHMS = ["logistic_regression", "neural_network", "gradient_boosting"]


def start_run(folder, **options):
    command = [sys.executable, "-m", "mlpipe", "run", str(folder.path), "--json"]
    return psutil.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options)


def wait_for(run, words):
    assert any(words in line for line in run.stderr), f"the run never said {words!r}"


def manifests(folder):
    return {file: file.stat().st_mtime_ns for file in folder.project.local.glob("parts/*/*.manifest")}


def assert_recovers(folder, rows):
    validated = manifests(folder)
    assert len(mlpipe.predict(folder.path, patients(3))) == 3
    result = folder.run()
    assert result["rows"] == {"read": rows, "accepted": rows, "quarantined": 0} and result["champion"]
    assert validated.items() <= manifests(folder).items()
    assert result["audit"]["overall"]["n"] == rows if result["candidates"] else result["outcome"] == "unchanged"
    assert not folder.mlflow.search_runs(
        [folder.mlflow.get_experiment_by_name("model").experiment_id], "attributes.status = 'RUNNING'"
    )


def test_a_run_killed_at_each_stage_leaves_a_champion_and_the_next_one_finishes(folder):
    folder.contract(algorithms=ALGORITHMS, fairness=None).add("first", patients(1000)).run()
    stages = ["Validating", "rows read", "Split by", "Trained", "Auditing", "logging to MLflow", "Registered"]
    for number, words in enumerate(stages, 1):
        # A new operating point makes each of these runs a promotion.
        folder.contract(algorithms=ALGORITHMS, fairness=None, operating_point={"threshold": 0.3 + number / 100})
        folder.add(f"batch{number}", patients(1000, number))
        run = start_run(folder)
        wait_for(run, words)
        run.kill()
        run.communicate()
        assert_recovers(folder, 1000 * (number + 1))


@pytest.mark.parametrize("victims", ["the run", "everything"])
def test_a_killed_run_with_its_own_servers_leaves_no_orphan(folder, victims):
    folder.contract(algorithms=ALGORITHMS).add("a", patients(1000)).run()
    own_servers = {name: value for name, value in os.environ.items() if not name.startswith(("PREFECT_API", "DASK_"))}
    run = start_run(folder.add("b", patients(1000, 1)), env=own_servers)
    wait_for(run, "Split by")
    family = [run, *run.children(recursive=True)]
    assert len(family) > 4
    for process in family if victims == "everything" else [run]:
        process.kill()
    run.communicate()
    eventually(lambda: not alive(family))
    assert_recovers(folder, 2000)


@pytest.mark.parametrize("words", ["Validating", "Split by", "Trained", "Auditing"])
def test_a_killed_worker_costs_time_and_not_the_run(folder, dask_client, words):
    folder.contract(algorithms=ALGORITHMS).add("a", patients(20_000))
    dask_client.wait_for_workers(2)
    worker = next(iter(dask_client.run(os.getpid).values()))
    run = start_run(folder)
    wait_for(run, words)
    os.kill(worker, signal.SIGKILL)
    result = json.loads(run.communicate()[0])
    assert result["outcome"] == "promoted" and result["rows"]["accepted"] == 20_000
    assert not [line for line in result["candidates"] if "error" in line]
    dask_client.wait_for_workers(2)


@pytest.fixture
def disk(tmp_path):
    small = tmp_path / "disk"
    small.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=60m", "tmpfs", small], capture_output=True).returncode:
        pytest.skip("a small disk cannot be mounted here")
    yield small
    subprocess.run(["umount", "--lazy", small], check=True)


def assert_names_the_disk(run):
    said = run.communicate()[1]
    assert run.returncode == 1 and "disk" in said.splitlines()[-1] and "Traceback" not in said, said


def test_a_full_disk_is_named_and_nothing_is_lost(folder, disk):
    small = type(folder)(disk).add("a", patients(500))
    small.run()
    small.add("b", patients(20_000, 1))
    for room in (0, 200_000, 1_400_000):
        (disk / "filler").unlink(missing_ok=True)
        (disk / "filler").write_bytes(bytes(psutil.disk_usage(str(disk)).free - room))
        assert_names_the_disk(start_run(small))
    (disk / "filler").unlink()
    assert_recovers(small, 20_500)


def test_a_disk_that_fills_under_the_runs_own_servers_is_named(folder, disk):
    small = type(folder)(disk).add("a", patients(500))
    small.run()
    own_servers = {name: value for name, value in os.environ.items() if not name.startswith(("PREFECT_", "DASK_"))}
    run = start_run(small.add("b", patients(5000, 1)), env=own_servers)
    wait_for(run, "Split by")
    with pytest.raises(OSError, match="No space"):
        (disk / "filler").write_bytes(bytes(60 << 20))
    assert_names_the_disk(run)
    (disk / "filler").unlink()
    assert_recovers(small, 5500)
