"""What a run checks about its workers before it gives them work."""

import numpy as np
import pandas as pd
import pytest

import mlpipe
from mlpipe.data.project import load_project
from mlpipe.errors import InputError, ServiceError
from mlpipe.services.run_cluster import cluster_for
from mlpipe.services.session import services_for


@pytest.fixture
def sandbox(new_sandbox):
    sandbox = new_sandbox()
    sandbox.write_contract()
    sandbox.drop_batch(0)
    return sandbox


def test_a_worker_with_another_release_is_refused(sandbox, dask_client):
    def become(version):
        import mlpipe

        mlpipe.__version__ = version

    project, one = load_project(sandbox.folder / "tiny.yaml"), list(dask_client.nthreads())[:1]
    dask_client.run(become, "0.0.7", workers=one)
    try:
        with pytest.raises(ServiceError, match=r"workers have 0\.0\.7\. Install mlpipe-audit"):
            cluster_for(project, dask_client.scheduler.address).__enter__()
    finally:
        dask_client.run(become, mlpipe.__version__, workers=one)


def test_a_small_worker_takes_small_data_and_refuses_large_data_before_any_work(sandbox):
    project = load_project(sandbox.folder / "tiny.yaml")
    with services_for(project.home, workers=1, memory_limit="600MB", prefect=False) as services:
        with cluster_for(project, services.scheduler_address()) as client:
            assert client.submit(abs, -1).result(60) == 1
        rows = pd.DataFrame(np.random.default_rng(0).normal(size=(1_000_000, 2)), columns=["dose", "age"])
        rows.to_parquet(sandbox.folder / "incoming/large.parquet")
        with pytest.raises(InputError, match=r"has 600MB of memory.*--memory-limit [\d.]+GB or more"):
            cluster_for(project, services.scheduler_address()).__enter__()
