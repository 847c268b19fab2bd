"""Real servers for tests. Load with `pytest_plugins = ["servers"]`."""

import contextlib
import time

import psutil
import pytest

from mlpipe.services.session import services_for


@pytest.fixture(scope="session")
def shared_services(tmp_path_factory):
    """One Prefect server and one cluster of two workers for the whole suite."""
    with services_for(tmp_path_factory.mktemp("servers") / "odd? 100% #1" / ".mlpipe", workers=2) as services:
        yield services


@pytest.fixture
def servers(shared_services, monkeypatch):
    """Points every command that the test runs, in this process or a child, at the shared servers."""
    monkeypatch.setenv("PREFECT_API_URL", shared_services.prefect_url())
    monkeypatch.setenv("DASK_SCHEDULER_ADDRESS", shared_services.scheduler_address())
    monkeypatch.setenv("PREFECT_HOME", str(shared_services.home / "prefect"))
    return shared_services


@pytest.fixture(scope="session")
def dask_client(shared_services):
    from mlpipe.services.dask_client import connect

    with connect(shared_services.scheduler_address()) as client:
        yield client


def eventually(condition, seconds=120):
    """The first true value of `condition()`. The limit only keeps a failing test from hanging."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still not so after {seconds} s: {condition}"
        time.sleep(0.2)
    return value


def alive(processes):
    def runs(process):
        with contextlib.suppress(psutil.NoSuchProcess):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        return False

    return [process for process in processes if runs(process)]


def listening_hosts(pid):
    """The address of every listening socket of a process and its descendants."""
    root = psutil.Process(pid)
    hosts = []
    for process in [root, *root.children(recursive=True)]:
        with contextlib.suppress(psutil.NoSuchProcess):
            hosts += [link.laddr.ip for link in process.net_connections() if link.status == psutil.CONN_LISTEN]
    return hosts
