"""One project's life under `mlpipe up`, in order: each test starts from where the last one ended."""

import json
import shlex
import shutil
import signal
import socket
import subprocess
import threading
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, HTTPServer

import httpx
import psutil
import pytest
from browsers import chromium
from playwright.sync_api import expect
from servers import alive, eventually, listening_hosts

ANY_PORTS = ("--prefect-port", "0", "--mlflow-port", "0", "--dashboard-port", "0")


class Up:
    def __init__(self, sandbox, webhook):
        self.sandbox, self.webhook = sandbox, webhook

    def start(self):
        env = {"MLPIPE_WEBHOOK_URL": self.webhook.url}
        self.process = self.sandbox.start("mlpipe", "up", "tiny.yaml", *ANY_PORTS, "--workers", "1", env=env)
        lines = []
        while not (line := self.process.stdout.readline()).startswith("Ctrl-C"):
            assert line, "up ended before it was ready"
            lines.append(line.strip())
        self.prefect, self.mlflow, self.dashboard = (line.split()[-1] for line in lines[:3])
        self.train_line = next(line for line in lines if "deployment run" in line)
        self.env = {"PREFECT_API_URL": f"{self.prefect}/api"}

    def api(self, path, **body):
        def answer():
            response = httpx.post(f"{self.prefect}/api/{path}", json=body, timeout=60)
            return response.status_code != 503 and response  # SQLite was busy; Prefect's own client retries too.

        return eventually(answer, 30).raise_for_status().json()

    def deployment(self, kind):
        return httpx.get(f"{self.prefect}/api/deployments/name/{kind}/tiny", timeout=60).json()["id"]

    def runs(self, kind, *states):
        wanted = {"state": {"type": {"any_": states}}}
        return self.api("flow_runs/filter", flows={"name": {"any_": [kind]}}, flow_runs=wanted, sort="START_TIME_ASC")

    def submit(self, kind, **parameters):
        return self.api(f"deployments/{self.deployment(kind)}/create_flow_run", parameters=parameters)["id"]

    def state(self, run):
        return httpx.get(f"{self.prefect}/api/flow_runs/{run}", timeout=60).json()["state_type"]

    def mlflow_api(self, path, **query):
        return httpx.get(f"{self.mlflow}/api/2.0/mlflow/{path}", params=query, timeout=60).json()

    def family(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def run_process(self):
        return next(process for process in self.family() if "prefect.engine" in process.cmdline())


@pytest.fixture(scope="module")
def webhook():
    class Inbox(BaseHTTPRequestHandler):
        def do_POST(self):
            server.messages.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Inbox) as server:
        server.messages, server.url = [], f"http://127.0.0.1:{server.server_port}/hook/s3cr3t-path"
        server.got = lambda event: [message for message in server.messages if message["event"] == event]
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def up(new_sandbox, webhook):
    sandbox = new_sandbox()
    sandbox.write_contract("retrain: {cron: '0 0 29 2 *'}\n")
    sandbox.drop_batch(0)
    serving = Up(sandbox, webhook)
    serving.start()
    return serving


@pytest.fixture(scope="module")
def trained(up):
    return up.sandbox.run("sh", "-c", up.train_line)


def test_the_printed_line_trains_a_champion(up, trained):
    assert shlex.split(up.train_line)[1:] == ["prefect", "deployment", "run", "train/tiny", "--watch"]
    assert len(up.runs("train", "COMPLETED")) == 1
    assert up.mlflow_api("registered-models/alias", name="tiny", alias="champion")["model_version"]["version"] == "1"


def test_the_promotion_reaches_the_webhook(up, trained, webhook):
    (message,) = eventually(lambda: webhook.got("mlpipe.model.promoted"), 60)
    assert (message["model"], message["text"]) == ("tiny", "tiny: mlpipe.model.promoted")
    assert "s3cr3t" not in json.dumps(up.api("automations/filter"))


def test_text_in_an_event_reaches_the_webhook_as_text(up, webhook):
    details = {"file": 'a "quoted" \\ {{ 7 * 7 }} <b>naïve</b>\n.parquet'}
    emit = ("prefect", "event", "emit", "mlpipe.file.rejected", "--resource-id", "mlpipe.model.tiny")
    up.sandbox.run(*emit, "--payload", json.dumps(details), env=up.env)
    assert eventually(lambda: webhook.got("mlpipe.file.rejected"), 60)[0]["details"] == details


def test_the_three_pages_work_in_a_browser(up, trained):
    run = up.runs("train", "COMPLETED")[0]
    pages = {
        f"{up.prefect}/deployments": "tiny",
        f"{up.prefect}/runs/flow-run/{run['id']}": run["name"],
        f"{up.mlflow}/#/models/tiny": "champion",
        up.dashboard.replace("/status", "/workers"): "tcp://127.0.0.1",
    }
    with chromium() as browser:
        for url, text in pages.items():
            page = browser.new_page()
            page.goto(url)
            expect(page.get_by_text(text).first).to_be_visible(timeout=60_000)
            page.close()
        page = browser.new_page()
        page.goto(up.dashboard)
        expect(page.locator("canvas").first).to_be_visible(timeout=60_000)


def test_an_event_starts_a_retraining_and_a_manual_run_waits_its_turn(up, trained):
    up.sandbox.drop_batch(1)
    up.sandbox.run("prefect", "event", "emit", "mlpipe.data.arrived", "--resource-id", "mlpipe.model.tiny", env=up.env)
    eventually(lambda: up.runs("retrain", "PENDING", "RUNNING", "COMPLETED"))
    manual = up.submit("train")
    eventually(lambda: up.state(manual) == "COMPLETED")
    (retraining,) = up.runs("retrain", "COMPLETED")
    assert retraining["created_by"]["type"] == "AUTOMATION"
    assert retraining["end_time"] <= up.runs("train", "COMPLETED")[-1]["start_time"]


def test_the_scoring_deployment_writes_predictions(up, trained):
    import pandas as pd

    out = up.sandbox.folder / "scored.parquet"
    run = up.submit("score", data=str(up.sandbox.folder / "incoming/batch-0.parquet"), out=str(out))
    eventually(lambda: up.state(run) in ("COMPLETED", "FAILED", "CRASHED"))
    scored = pd.read_parquet(out)
    assert len(scored) == 600 and (scored["prediction"] == scored["sick"]).mean() > 0.75


def test_mlpipe_run_joins_the_live_servers(up, trained):
    before = len(up.runs("train", "COMPLETED"))
    command = up.sandbox.start("mlpipe", "run", "tiny.yaml", "--force", stderr=subprocess.STDOUT)
    output = command.communicate(timeout=200)[0]
    assert up.dashboard in output
    assert len(up.runs("train", "COMPLETED")) == before + 1


def test_all_listens_on_loopback_and_nothing_calls_home(up, trained):
    assert set(listening_hosts(up.process.pid)) == {"127.0.0.1"}
    assert up.sandbox.calls_out() == set()


def test_a_second_up_on_the_folder_is_refused(up):
    done = up.sandbox.run("mlpipe", "up", "tiny.yaml", *ANY_PORTS, check=False)
    assert done.returncode == 2 and "already running" in done.stderr


def test_a_killed_run_is_marked_crashed_and_reported(up, webhook):
    run = up.submit("train", force=True)
    eventually(lambda: up.state(run) == "RUNNING")
    up.run_process().kill()
    eventually(lambda: up.state(run) == "CRASHED", 60)
    eventually(lambda: webhook.got("prefect.flow-run.Crashed"), 60)


def test_after_kill_9_of_everything_a_dropped_file_is_retrained_on_schedule(up, trained):
    run = up.submit("train", force=True)
    eventually(lambda: up.state(run) == "RUNNING")
    family = up.family()
    for process in alive([psutil.Process(up.process.pid), *family]):
        process.kill()
    eventually(lambda: not alive(family), 30)

    up.sandbox.write_contract("retrain: {every: 1s}\n")
    up.start()
    assert up.state(run) == "CRASHED"
    assert up.runs("train", "COMPLETED")  # The history is the same one.
    up.sandbox.drop_batch(2)

    def rows_read():
        experiments = up.mlflow_api("experiments/search", max_results=10)["experiments"]
        search = {"experiment_ids": [experiment["experiment_id"] for experiment in experiments]}
        runs = httpx.post(f"{up.mlflow}/api/2.0/mlflow/runs/search", json=search, timeout=60).json()["runs"]
        finished = [run["data"] for run in runs if run["info"]["status"] == "FINISHED"]
        return {metric["value"] for data in finished for metric in data.get("metrics", []) if "read" in metric["key"]}

    eventually(lambda: 1800 in rows_read())
    assert eventually(lambda: [run for run in up.runs("retrain", "COMPLETED") if run["auto_scheduled"]])


def test_late_ticks_do_not_pile_up(up):
    eventually(lambda: [run["state_name"] for run in up.runs("retrain", "CANCELLED")].count("Skipped") >= 3)

    def due():
        now = datetime.now(UTC)
        return [
            run for run in up.runs("retrain", "SCHEDULED") if datetime.fromisoformat(run["expected_start_time"]) < now
        ]

    eventually(lambda: len(due()) <= 1, 30)
    assert len(up.runs("retrain", "RUNNING")) <= 1


def test_sigterm_stops_everything(up):
    family = up.family()
    up.process.send_signal(signal.SIGTERM)
    assert up.process.wait(60) == 0
    eventually(lambda: not alive(family), 5)


@pytest.mark.parametrize("option", ANY_PORTS[::2])
def test_a_taken_port_gets_a_clear_message(new_sandbox, option):
    sandbox = new_sandbox()
    sandbox.write_contract()
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        done = sandbox.run("mlpipe", "up", "tiny.yaml", *ANY_PORTS, option, str(port), check=False)
    assert done.returncode == 2
    assert f"port {port} cannot be used" in done.stderr and option in done.stderr and "Traceback" not in done.stderr


def test_contracts_that_cannot_share_servers_are_refused(new_sandbox):
    import mlpipe
    from mlpipe.errors import InputError

    here, there = new_sandbox(), new_sandbox()
    for sandbox in (here, there):
        sandbox.write_contract()
    shutil.copy(here.folder / "tiny.yaml", here.folder / "copy.yaml")
    with pytest.raises(InputError, match="different folders"):
        mlpipe.up(here.folder / "tiny.yaml", there.folder / "tiny.yaml")
    with pytest.raises(InputError, match="2 contracts have the name 'tiny'"):
        mlpipe.up(here.folder / "tiny.yaml", here.folder / "copy.yaml")
