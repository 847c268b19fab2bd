import contextlib
import gc
import logging
import os
import signal
import socket
import sqlite3
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import httpx
import psutil
import pytest
from servers import alive, eventually, listening_hosts

from mlpipe.errors import InputError, ServiceError
from mlpipe.offline import offline
from mlpipe.progress import warn
from mlpipe.services.child import Child, listen
from mlpipe.services.dask_client import connect
from mlpipe.services.live import claim
from mlpipe.services.prefect_client import connected
from mlpipe.services.session import services_for

# A user's script: no __main__ guard. It pauses inside its flow until it reads a line.
SCRIPT = """
import sys
from pathlib import Path
from mlpipe.services.prefect_client import connected
from mlpipe.services.session import services_for

with services_for(Path(".mlpipe"), workers=1) as services, connected(services):
    from prefect import flow, get_run_logger, task
    from mlpipe.services.dask_client import connect

    @task
    def step(number):
        get_run_logger().info("step %d", number)

    @flow
    def job():
        with connect(services.scheduler_address()) as client:
            print(client.submit(abs, -7).result(), flush=True)
        sys.stdin.readline()
        for number in range(40):
            step(number)

    job()
"""


# A notebook runs its cells inside an event loop.
NOTEBOOK = """
import asyncio, runpy
async def cell():
    runpy.run_path("job.py")
asyncio.run(cell())
"""


def query(sandbox, sql):
    with contextlib.closing(sqlite3.connect(sandbox.folder / ".mlpipe/prefect/prefect.db")) as database:
        return database.execute(sql).fetchall()


@pytest.fixture(scope="module")
def story(new_sandbox):
    """Two scripts start at once on a new folder. One is killed; the other finishes; then a third runs."""
    sandbox = new_sandbox()
    (sandbox.folder / "job.py").write_text(SCRIPT)
    (sandbox.folder / "lightgbm.py").write_text("raise SystemExit('a file of the user, not the library')")
    killed, survivor = (sandbox.start(sys.executable, "job.py", stderr=subprocess.PIPE) for _ in range(2))
    assert [script.stdout.readline() for script in (killed, survivor)] == ["7\n", "7\n"]
    facts = {"sandbox": sandbox, "hosts": listening_hosts(killed.pid)}
    facts["while both ran"] = query(sandbox, "select state_type from flow_run")
    facts["of killed"], facts["of survivor"] = (psutil.Process(s.pid).children(True) for s in (killed, survivor))
    killed.kill()
    facts["output"] = survivor.communicate("\n", timeout=120)
    facts["steps"] = query(sandbox, "select state_type, count(*) from task_run group by 1")
    facts["logs"] = query(sandbox, "select count(*) from log where message like 'step %'")
    eventually(lambda: not alive(facts["of killed"]), 30)
    facts["notebook"] = sandbox.start(sys.executable, "-P", "-c", NOTEBOOK, stderr=subprocess.PIPE).communicate(
        "\n", 120
    )
    return facts


def test_everything_listens_on_loopback_only(story):
    assert len(story["hosts"]) >= 4  # Prefect, the scheduler, its dashboard and the worker
    assert set(story["hosts"]) == {"127.0.0.1"}


def test_nothing_calls_home(story):
    programs = " ".join(program for _, program in story["sandbox"].contacts())
    assert "job.py" in programs and "mlpipe.services.cluster" in programs
    assert story["sandbox"].calls_out() == set()


def test_no_process_outlives_its_command_even_after_kill_9(story):
    for family in (story["of killed"], story["of survivor"]):
        assert len(family) >= 4
        eventually(lambda family=family: not alive(family), 10)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has the fork server")
def test_no_socket_or_semaphore_of_the_cluster_stays_behind(tmp_path):
    with services_for(tmp_path, workers=1, prefect=False) as services:
        services.scheduler_address()
        cluster = psutil.Process(services.children["cluster"].process.pid)
        mapped = [line.split() for line in Path(f"/proc/{cluster.pid}/maps").read_text().splitlines()]
        semaphores = {int(fields[4]) for fields in mapped if "/dev/shm/sem." in fields[-2] + fields[-1]}
        sockets = [link.laddr for child in cluster.children() for link in child.net_connections("unix") if link.laddr]
    assert semaphores and not semaphores & {entry.inode() for entry in os.scandir("/dev/shm")}
    assert sockets and not any(map(os.path.exists, sockets))


def test_the_terminal_and_the_users_home_stay_clean(story):
    assert story["output"] == ("", "")
    assert os.listdir(story["sandbox"].env["HOME"]) == []
    assert os.listdir(story["sandbox"].folder / ".mlpipe/spill") == []


def test_no_record_is_lost_at_shutdown(story):
    assert story["steps"] == [("COMPLETED", 40)]
    assert story["logs"] == [(40,)]


def test_it_works_the_same_inside_an_event_loop(story):
    assert story["notebook"] == ("7\n", "")
    assert query(story["sandbox"], "select state_type, count(*) from task_run group by 1") == [("COMPLETED", 80)]


def test_a_killed_run_is_marked_crashed_and_a_live_one_is_not(story):
    assert story["while both ran"] == [("RUNNING",), ("RUNNING",)]
    states = query(story["sandbox"], "select state_type from flow_run order by 1")
    assert states == [("COMPLETED",), ("COMPLETED",), ("CRASHED",)]
    assert query(story["sandbox"], "pragma integrity_check") == [("ok",)]


def test_the_dashboard_link_works(dask_client):
    assert "bokeh" in httpx.get(dask_client.dashboard_link).text.lower()


def test_workers_use_one_thread_each(dask_client):
    def pools():
        import pyarrow
        from threadpoolctl import threadpool_info

        return {pyarrow.cpu_count(), *(pool["num_threads"] for pool in threadpool_info())}

    assert list(dask_client.nthreads().values()) == [1, 1]
    assert list(dask_client.run(pools).values()) == [{1}, {1}]


def test_workers_start_with_the_libraries_loaded(dask_client):
    assert all(dask_client.run(gc.get_freeze_count).values()) == (sys.platform == "linux")


def test_a_killed_worker_is_replaced_and_its_task_is_done_again(dask_client, tmp_path):
    def die_once(marker):
        if not marker.exists():
            marker.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return "done"

    before = set(dask_client.run(os.getpid).values())
    assert dask_client.submit(die_once, tmp_path / "died").result(60) == "done"
    dask_client.wait_for_workers(2, timeout=60)
    assert len(set(dask_client.run(os.getpid).values()) - before) == 1


def test_a_worker_that_outgrows_its_limit_is_ended(tmp_path):
    from distributed import KilledWorker

    def hog():
        import time

        held = b"x" * 700_000_000
        time.sleep(30)
        return len(held)

    with (
        services_for(tmp_path, workers=1, memory_limit="600MB", prefect=False) as services,
        connect(services.scheduler_address()) as client,
    ):
        with pytest.raises(KilledWorker):
            client.submit(hog).result(100)
        assert client.submit(abs, -1).result(60) == 1
    assert "exceeded 95% memory budget" in (tmp_path / "logs/dask.log").read_text()


def test_spilled_rows_do_not_stay_on_disk(tmp_path):
    def spill(dask_worker):
        dask_worker.data.evict()

    with services_for(tmp_path, workers=1, prefect=False) as services:
        client = connect(services.scheduler_address())
        rows = client.submit(os.urandom, 100_000)
        rows.result()
        client.run(spill)
        assert list(tmp_path.glob("spill/**/storage/*"))
    assert os.listdir(tmp_path / "spill") == []
    client.close()


def test_a_web_page_cannot_reach_the_prefect_api(shared_services):
    url = f"{shared_services.prefect_url()}/health"
    assert httpx.get(url).status_code == 200
    assert httpx.get(url, headers={"Host": "page.test"}).status_code == 403
    assert "access-control-allow-origin" not in httpx.get(url, headers={"Origin": "http://page.test"}).headers


def test_the_argument_beats_the_environment_which_beats_a_live_up(tmp_path, monkeypatch):
    def chosen(**arguments):
        with services_for(tmp_path, **arguments) as services:
            assert not services.children
            return services.prefect_url(), services.scheduler_address()

    with listen() as a, listen() as b, listen() as c, claim(tmp_path) as publish:
        live, named, given = (f"http://127.0.0.1:{listener.getsockname()[1]}" for listener in (a, b, c))
        publish({"prefect": live, "scheduler": live})
        assert chosen() == (live, live)
        monkeypatch.setenv("PREFECT_API_URL", named)
        monkeypatch.setenv("DASK_SCHEDULER_ADDRESS", named)
        assert chosen() == (named, named)
        assert chosen(scheduler=given) == (named, given)


def test_a_server_that_is_down_is_named_without_its_credentials(tmp_path, monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        place = f"127.0.0.1:{closed.getsockname()[1]}"
        monkeypatch.setenv("PREFECT_API_URL", f"http://ada:hunter2@{place}/api")
        with services_for(tmp_path, scheduler=f"tcp://{place}") as services:
            with pytest.raises(ServiceError, match=f"http://{place}/api cannot be reached.*PREFECT_API_URL") as caught:
                services.prefect_url()
            with pytest.raises(ServiceError, match=f"tcp://{place} cannot be reached.*--scheduler"):
                services.scheduler_address()
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(("status", "remedy"), [(401, "PREFECT_API_AUTH_STRING"), (404, "ends in /api")])
def test_a_server_that_is_not_our_api_gets_a_remedy(tmp_path, monkeypatch, status, remedy):
    class Refuser(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(status)

    with HTTPServer(("127.0.0.1", 0), Refuser) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setenv("PREFECT_API_URL", url)
        monkeypatch.setenv("PREFECT_HOME", str(tmp_path))
        with services_for(tmp_path, scheduler=url) as services, pytest.raises(ServiceError, match=remedy):
            connected(services).__enter__()
        server.shutdown()


def test_tls_without_certificates_gets_a_remedy(shared_services):
    with pytest.raises(ServiceError, match="TLS__CA_FILE"):
        connect(shared_services.scheduler_address().replace("tcp://", "tls://"))


@pytest.mark.parametrize("wrong", [{"workers": 0}, {"memory_limit": "lots"}, {"memory_limit": "2"}])
def test_a_wrong_size_of_cluster_is_refused(tmp_path, wrong):
    with pytest.raises(InputError, match=next(iter(wrong)).replace("_", "-")):
        services_for(tmp_path, prefect=False, **wrong).__enter__()


def test_a_child_that_cannot_start_gives_its_reason_and_its_log(tmp_path):
    child = Child("the server", "no_such_module", {}, log=tmp_path / "logs/server.log", env=os.environ)
    with pytest.raises(ServiceError, match=r"No module named no_such_module.*server\.log"):
        child.ready()
    child.stop()


def test_a_proxy_is_not_sent_our_loopback_traffic(shared_services, monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{closed.getsockname()[1]}")
        monkeypatch.setenv("no_proxy", "intranet.test")
        with offline():
            assert httpx.get(f"{shared_services.prefect_url()}/health").status_code == 200
            assert "intranet.test" in os.environ["no_proxy"]
    assert os.environ["no_proxy"] == "intranet.test"


def test_the_switches_stay_until_the_last_of_overlapping_calls_ends(monkeypatch):
    monkeypatch.delenv("DO_NOT_TRACK", raising=False)
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "false")
    before = dict(os.environ)
    with contextlib.ExitStack() as first:
        first.enter_context(offline({"ONLY_FOR_THE_FIRST": "1"}))
        with offline():
            first.close()
            assert os.environ == before | {"DO_NOT_TRACK": "1"}
    assert os.environ == before


MIGRATE = """
import asyncio, sys
from pathlib import Path
from mlpipe.services import prefect_internals as database
Path("fast.db").write_bytes(database.empty_database())
asyncio.run(database.provide_database_interface().create_db())
"""


def test_prefect_still_queues_events_where_we_wait_for_them(new_sandbox):
    script = """
import asyncio
from prefect.server.utilities.messaging.memory import MemoryMessage, Topic
from mlpipe.services.prefect_internals import events_handled

async def main():
    subscription = Topic.by_name("events").subscribe()
    await Topic.by_name("events").publish(MemoryMessage(b"", {}))
    handled = asyncio.create_task(events_handled())
    await asyncio.sleep(0.2)
    assert not handled.done(), handled
    await subscription.get()
    await asyncio.wait_for(handled, 30)

asyncio.run(main())
"""
    new_sandbox().run(sys.executable, "-c", script, env={"DO_NOT_TRACK": "1"})


def test_a_warning_reaches_prefect_as_a_warning(servers):
    with connected(servers):
        from mlpipe.flows.events import reporting
        from prefect import flow, runtime

        @flow
        def warns():
            with reporting():
                warn("the champion fails")
            return runtime.flow_run.id

        wanted = {"logs": {"flow_run_id": {"any_": [warns()]}, "level": {"ge_": logging.WARNING}}}
    logs = eventually(lambda: httpx.post(f"{servers.prefect_url()}/logs/filter", json=wanted, timeout=60).json())
    assert [(log["level"], log["message"]) for log in logs] == [(logging.WARNING, "the champion fails")]


def test_the_quick_database_equals_the_one_prefect_makes(new_sandbox):
    def contents(path: Path):
        with contextlib.closing(sqlite3.connect(path)) as database:
            schema = database.execute("select type, name, sql from sqlite_master order by 2").fetchall()
            # SQLAlchemy writes a table's constraints in no fixed order.
            lines = {name: sorted(line.strip(", \t") for line in (sql or "").splitlines()) for _, name, sql in schema}
            tables = [name for kind, name, _ in schema if kind == "table"]
            rows = {name: database.execute(f'select count(*) from "{name}"').fetchone() for name in tables}
            return lines, rows, database.execute("select * from alembic_version").fetchall()

    sandbox = new_sandbox()
    sandbox.run(sys.executable, "-c", MIGRATE, env={"PREFECT_HOME": str(sandbox.folder)})
    assert "flow_run" in contents(sandbox.folder / "fast.db")[0]
    assert contents(sandbox.folder / "fast.db") == contents(sandbox.folder / "prefect.db")
