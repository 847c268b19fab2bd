"""Real servers for tests. Load with `pytest_plugins = ["servers"]`."""

import contextlib
import os
import select
import socket
import time

import psutil
import pytest

from mlpipe.services.session import services_for

GUEST, STRANGER = 65533, 65534
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another account")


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


def listening(pid):
    """The address of every listening socket of a process and its descendants."""
    root = psutil.Process(pid)
    found = []
    for process in [root, *root.children(recursive=True)]:
        with contextlib.suppress(psutil.NoSuchProcess):
            found += [link.laddr for link in process.net_connections() if link.status == psutil.CONN_LISTEN]
    return found


def listening_hosts(pid):
    return [address.ip for address in listening(pid)]


def connect_as(account, port):
    """A socket belongs to the account that makes it."""
    ours = os.geteuid()
    os.seteuid(account)
    try:
        link = socket.socket()
    finally:
        os.seteuid(ours)
    link.settimeout(60)
    link.connect(("127.0.0.1", port))
    return link


def answers(port, account):
    """Whether a server of the test's sends this account a single byte. Dask speaks first; the others when asked."""
    with connect_as(account, port) as link, contextlib.suppress(ConnectionError):
        if not select.select([link], [], [], 0.3)[0]:
            link.sendall(b"GET /health HTTP/1.1\r\nHost: 127.0.0.1\r\n\r\n")
        return bool(link.recv(1))
    return False
