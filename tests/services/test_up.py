"""One project's life under `mlpipe up`, in order: each test starts from where the last one ended."""

import json
import shlex
import shutil
import signal
import socket
import subprocess
import threading
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer

import httpx
import psutil
import pytest
from browsers import chromium
from playwright.sync_api import expect
from servers import GUEST, STRANGER, alive, answers, eventually, listening, listening_hosts, needs_root

ANY_PORTS = ("--prefect-port", "0", "--mlflow-port", "0", "--dashboard-port", "0")


class Up:
    def __init__(self, sandbox, webhook):
        self.sandbox, self.webhook = sandbox, webhook

    def start(self, *options):
        env = {"MLPIPE_WEBHOOK_URL": self.webhook.url}
        command = ("mlpipe", "up", "tiny.yaml", *ANY_PORTS, "--workers", "1", *options)
        self.process = self.sandbox.start(*command, env=env, umask=0o022)
        lines = []
        while not (line := self.process.stdout.readline()).startswith("Ctrl-C"):
            assert line, "up ended before it was ready"
            lines.append(line.strip())
        self.deployments, self.trainings, self.dashboard = (line.split()[-1] for line in lines[:3])
        self.prefect = self.deployments.removesuffix("/deployments")
        self.mlflow = self.trainings.partition("/#")[0]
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
        return next(process for process in self.family() if "--multiprocessing-fork" in process.cmdline())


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
    (sandbox.folder / "mlpipe").mkdir()
    for name in ("mlpipe/__init__.py", "filelock.py"):
        (sandbox.folder / name).write_text("raise SystemExit('a file of the user, not the library')")
    serving = Up(sandbox, webhook)
    serving.start("--allow", str(GUEST))
    return serving


@pytest.fixture(scope="module")
def trained(up):
    return up.sandbox.run("sh", "-c", up.train_line)


def test_the_printed_line_trains_a_champion(up, trained):
    assert shlex.split(up.train_line)[1:] == ["prefect", "deployment", "run", "train/tiny", "--watch"]
    assert len(up.runs("train", "COMPLETED")) == 1
    eventually(lambda: [log for log in up.api("logs/filter") if log["message"].startswith("Validating")], 30)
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
        up.deployments: "tiny",
        f"{up.prefect}/runs/flow-run/{run['id']}": run["name"],
        up.trainings: "current, version 1",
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


@needs_root
def test_every_port_answers_the_owner_and_a_guest_and_no_other_account(up, trained):
    ports = [address.port for address in listening(up.process.pid)]
    pages = [httpx.URL(url).port for url in (up.prefect, up.mlflow, up.dashboard)]
    assert set(pages) < set(ports)
    assert [port for port in ports if answers(port, STRANGER)] == []
    assert all(answers(port, account) for port in pages for account in (0, GUEST))
    assert f"refused user id {STRANGER}" in (up.sandbox.folder / ".mlpipe/logs/runner.log").read_text()


def test_no_page_answers_another_site(up):
    for url in (f"{up.prefect}/api/health", f"{up.mlflow}/health", up.dashboard):
        for host in ("page.test", "localhost.page.test", "10.0.0.1"):
            assert httpx.get(url, headers={"Host": host}).status_code == 403
        assert httpx.get(url, headers={"Origin": "http://127.0.0.1:1"}).status_code == 403
        tunnel = {"Host": "localhost:9000", "Origin": "http://localhost:9000"}
        assert httpx.get(url, headers=tunnel, timeout=60).status_code == 200


def test_the_servers_files_are_the_owners_alone(up, trained):
    home = up.sandbox.folder / ".mlpipe"
    kept = ("", "logs", "logs/dask.log", "spill", "prefect", "prefect/prefect.db", "up.json")
    assert [name for name in kept if (home / name).stat().st_mode & 0o077] == []


def test_a_copy_does_not_take_over_the_deployments_of_a_shared_server(up, tmp_path):
    shutil.copy(up.sandbox.folder / "tiny.yaml", tmp_path)
    done = up.sandbox.run("mlpipe", "up", tmp_path / "tiny.yaml", *ANY_PORTS, "--workers=1", env=up.env, check=False)
    assert done.returncode == 2 and "already has the name 'tiny'" in done.stderr
    contracts = {deployment["parameters"]["contract"] for deployment in up.api("deployments/filter")}
    assert contracts == {str(up.sandbox.folder / "tiny.yaml")}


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
    soon = {"scheduled_time": (datetime.now(UTC) + timedelta(seconds=5)).isoformat()}
    queued = {"parameters": {"force": True}, "state": {"type": "SCHEDULED", "state_details": soon}}
    up.api(f"deployments/{up.deployment('train')}/create_flow_run", **queued)  # For the next test.
    family = up.family()
    up.process.send_signal(signal.SIGTERM)
    assert up.process.wait(60) == 0
    eventually(lambda: not alive(family), 5)


def test_up_in_a_copied_folder_touches_only_the_copy(up, webhook):
    def files():
        return {file: file.stat().st_mtime_ns for file in up.sandbox.folder.rglob("*")}

    up.sandbox.drop_batch(3)
    folder = shutil.copytree(up.sandbox.folder, up.sandbox.folder.with_name("copy"), symlinks=True)
    before, began = files(), datetime.now(UTC)
    copy = Up(replace(up.sandbox, folder=folder), webhook)
    copy.start()

    def since(kind, *states):
        return [run for run in copy.runs(kind, *states) if datetime.fromisoformat(run["updated"]) > began]

    eventually(lambda: [run for run in since("retrain", "COMPLETED") if run["state_name"] in ("Kept", "Promoted")])
    runs = [run for kind in ("train", "retrain") for run in copy.runs(kind, "SCHEDULED", "PENDING", "RUNNING")]
    automations = copy.api("automations/filter")
    targets = {action.get("deployment_id") for automation in automations for action in automation["actions"]}
    assert targets - {None} == {copy.deployment("retrain")}
    copy.process.terminate()
    copy.process.wait(60)
    assert {run["parameters"]["contract"] for run in runs} == {str(folder / "tiny.yaml")}
    assert files() == before


def test_an_unknown_account_is_refused():
    import mlpipe
    from mlpipe.errors import InputError

    with pytest.raises(InputError, match="'no such person' is not an account"):
        mlpipe.up("tiny.yaml", allow="no such person")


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
