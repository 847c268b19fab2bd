"""Who can reach the servers of a single run. test_up.py does the same for `up`."""

import os
import signal
import socket

import httpx
import pytest
from servers import STRANGER, answers, connect_as, listening, needs_root

from mlpipe.services.accounts import ask_kernel, search_processes
from mlpipe.services.child import listen


@needs_root
def test_every_port_of_a_run_answers_its_owner_and_no_other_account(shared_services, dask_client):
    shared_services.prefect_url()
    ports = [end.port for child in shared_services.children.values() for end in listening(child.process.pid)]
    assert len(ports) >= 7  # Prefect, and two each for the scheduler and both workers
    assert [port for port in ports if answers(port, STRANGER)] == []
    assert [port for port in ports if not answers(port, 0)] == []
    assert dask_client.submit(abs, -3).result(60) == 3


@needs_root
def test_a_request_is_not_obeyed_when_its_sender_has_hung_up(shared_services):
    """The system reports a closed socket as root's, which is the account that this test's servers run under."""
    api = shared_services.prefect_url()
    request = b"POST /api/flows/ HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Type: application/json\r\n"
    server = shared_services.children["prefect"].process
    server.send_signal(signal.SIGSTOP)
    try:
        with connect_as(STRANGER, httpx.URL(api).port) as link:
            link.sendall(request + b'Content-Length: 16\r\n\r\n{"name": "left"}')
    finally:
        server.send_signal(signal.SIGCONT)
    httpx.post(f"{api}/flows/", json={"name": "ours"}, timeout=60).raise_for_status()
    assert httpx.get(f"{api}/flows/name/left", timeout=60).status_code == 404


def test_no_page_of_the_cluster_answers_another_site(dask_client):
    workers = dask_client.scheduler_info()["workers"].values()
    ports = [httpx.URL(dask_client.dashboard_link).port, *(worker["services"]["dashboard"] for worker in workers)]
    for url in (f"http://127.0.0.1:{port}{path}" for port in ports for path in ("/health", "/statics/css/base.css")):
        assert httpx.get(url, timeout=60).status_code == 200
        for foreign in ({"Host": "page.test"}, {"Origin": "http://page.test"}):
            assert httpx.get(url, headers=foreign).status_code == 403


@pytest.mark.parametrize("look_up", [ask_kernel, search_processes])
def test_an_open_connection_has_an_account_and_a_closed_one_has_none(look_up):
    if look_up is ask_kernel and not hasattr(socket, "AF_NETLINK"):
        pytest.skip("only Linux has sock_diag")
    with listen() as listener:
        with socket.create_connection(listener.getsockname()):
            connection, peer = listener.accept()
            assert look_up(peer, listener.getsockname()) == os.geteuid()
        assert look_up(peer, listener.getsockname()) is None
        connection.close()
