"""What Prefect and Dask are told about a run's work."""

import time

import httpx
from mlpipe.flows import stages
from projects import patients
from servers import eventually

from mlpipe.errors import ServiceError
from mlpipe.futures import submit


def test_prefect_shows_a_task_for_each_algorithm_with_edges_and_retries_a_passing_fault(folder, servers, monkeypatch):
    faults, split_rows = [ServiceError("the storage did not answer")], stages.split_rows

    def failing_once(*arguments):
        if faults:
            raise faults.pop()
        return split_rows(*arguments)

    def latest(kind, **body):
        found = httpx.post(f"{servers.prefect_url()}/{kind}/filter", json=body, timeout=60)
        return found.json() if found.is_success else []

    def finished_tasks():
        flow_runs = {"id": {"any_": [run["id"] for run in latest("flow_runs", sort="START_TIME_DESC", limit=1)]}}
        runs = {run["name"]: run for run in latest("task_runs", flow_runs=flow_runs)}
        return runs if runs.get("publish", {}).get("state_type") == "COMPLETED" else None

    monkeypatch.setattr(stages, "split_rows", failing_once)
    result = folder.contract(algorithms=["logistic_regression", "naive_bayes"]).add("a", patients(400)).run()
    runs = eventually(finished_tasks)
    assert (result["outcome"], runs["split"]["run_count"]) == ("promoted", 2)
    sources = {source["id"] for some in runs["select"]["task_inputs"].values() for source in some}
    assert {runs["fit logistic_regression"]["id"], runs["fit naive_bayes"]["id"]} <= sources


def test_the_scheduler_holds_tasks_until_a_worker_is_free(dask_client):
    """This rests on a private part of Dask. If it fails after an upgrade, see `submit`."""
    shared = submit(dask_client, "load", float, 1)
    waiting = [submit(dask_client, "wait", time.sleep, shared) for _ in range(3)]
    assert eventually(lambda: dask_client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.queued)), 10)
    dask_client.gather(waiting)
