"""The servers of deploy/compose.yaml as plain processes on loopback, with that file's own commands and settings."""

import contextlib
import glob
import os
import re
import shlex
import shutil
import signal
import socket
import subprocess
import tempfile
from pathlib import Path

import httpx
from ruamel.yaml import YAML
from servers import eventually

DEPLOY = Path(__file__).parents[1] / "deploy"
SERVICES = YAML(typ="safe").load(DEPLOY / "compose.yaml")["services"]
HOSTS = "postgres|storage|prefect|mlflow|dask-scheduler"
PUBLIC_HOST = "mlflow.example.test"


def postgres_program(name):
    return shutil.which(name) or next(iter(glob.glob(f"/usr/lib/postgresql/*/bin/{name}")), None)


def free_ports(count):
    with contextlib.ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


class Production(contextlib.ExitStack):
    def __init__(self, sandbox):
        super().__init__()
        self.sandbox, self.root = sandbox, sandbox.folder.parent
        sandbox.run(DEPLOY / "make-secrets", self.root)
        self.secrets = dict(line.split("=") for line in (self.root / ".env").read_text().split())
        usual = ("5432", "8333", "4200", "5000", "8786", "8787", "8080")
        self.ports = dict(zip(usual, map(str, free_ports(len(usual))), strict=True)) | {"8790": "0"}
        # What the Dockerfile sets.
        self.image = dict(re.findall(r'([A-Z_]+)="?(\w*)', (DEPLOY / "Dockerfile").read_text()))
        self.processes = {}

    def local(self, text):
        """A value from the Compose file, with its hosts, ports, folders and secrets made this machine's."""
        text = text.replace("@postgres/", "@postgres:5432/").replace("0.0.0.0", "127.0.0.1")
        text = re.sub(rf"(^|//|@)({HOSTS})(?=:\d|$)", r"\g<1>127.0.0.1", text)
        text = re.sub(r"(?<=[: ])\d{4}\b", lambda port: self.ports.get(port[0], port[0]), text)
        for folder, here in (("/tls", self.root / "secrets/tls"), ("/deploy", DEPLOY), ("/home/mlpipe", self.root)):
            text = re.sub(f"^{folder}(?=/)", str(here), text)
        given = self.secrets | {"MLFLOW_PUBLIC_HOST": PUBLIC_HOST}
        return re.sub(r"\$\{(\w+):[?-]([^}]*)\}", lambda match: given.get(match[1], match[2]), text)

    def env(self, service):
        given = {name: self.local(value) for name, value in SERVICES[service]["environment"].items() if name != "HOME"}
        return self.image | given | {"PGPORT": self.ports["5432"], "PREFECT_WORKER_WEBSERVER_PORT": self.ports["8080"]}

    def url(self, port):
        return f"http://127.0.0.1:{self.ports[port]}"

    def start(self, name, command, env, **options):
        folder = self.root / name
        folder.mkdir()
        log = self.enter_context((self.root / f"{name}.log").open("w"))
        options = {"cwd": folder, "stdout": log, "stderr": log, "start_new_session": True, **options}
        process = self.processes[name] = self.sandbox.start(*command, env=env, **options)
        self.callback(process.wait)
        self.callback(_end_group, process.pid, signal.SIGQUIT if name == "postgres" else signal.SIGKILL)

    def start_service(self, service, *more, name=None):
        command = shlex.split(self.local(SERVICES[service]["command"]))
        self.start(name or service, [*command, *more], self.env(service))

    def wait_for(self, name, port, path):
        def answers():
            assert self.processes[name].poll() is None, (self.root / f"{name}.log").read_text()[-3000:]
            with contextlib.suppress(httpx.TransportError):
                return httpx.get(self.url(port) + path).status_code == 200

        eventually(answers, 240)

    def start_postgres(self):
        user = {"user": "nobody"} if os.geteuid() == 0 else {}  # PostgreSQL refuses to run as root.
        folder = Path(self.enter_context(tempfile.TemporaryDirectory()))
        if user:
            shutil.chown(folder, **user)
        (folder / "password").write_text(self.secrets["POSTGRES_PASSWORD"])
        create = ["-D", "data", "-U", "mlpipe", "-A", "scram-sha-256", "--pwfile=password", "-E", "UTF8", "--no-sync"]
        subprocess.run([postgres_program("initdb"), *create], cwd=folder, check=True, capture_output=True, **user)
        serve = ["-D", "data", "-h", "127.0.0.1", "-p", self.ports["5432"], "-k", "", "-F"]
        self.start("postgres", [postgres_program("postgres"), *serve], {}, cwd=folder, **user)
        load = [postgres_program("psql"), "-v", "ON_ERROR_STOP=1", "-f", DEPLOY / "databases.sql", "postgres"]
        eventually(lambda: self.sandbox.run(*load, env=self.env("mlflow"), check=False).returncode == 0, 60)

    def start_storage(self):
        command = shlex.split(SERVICES["storage"]["command"].replace("/data", ".").replace("0.0.0.0", "127.0.0.1"))
        inner = ["master.port", "volume.port", "filer.port"]
        inner += [f"{option}.grpc" for option in (*inner, "s3.port")]
        ports = [f"-{option}={port}" for option, port in zip(inner, free_ports(len(inner)), strict=True)]
        self.start("storage", ["weed", *command, *ports, f"-s3.port={self.ports['8333']}"], self.env("storage"))

    def start_all(self):
        self.start_storage()
        self.start_postgres()
        self.start_service("prefect")
        self.start_service("mlflow")
        self.start_service("dask-scheduler", "--host", "127.0.0.1")
        self.wait_for("dask-scheduler", "8787", "/health")
        for name in ("dask-worker-1", "dask-worker-2"):
            self.start_service("dask-worker", "--host", "127.0.0.1", "--local-directory", ".", name=name)
        self.wait_for("prefect", "4200", "/api/health")
        self.start_service("pool-worker")
        self.wait_for("pool-worker", "8080", "/health")
        self.wait_for("storage", "8333", "/healthz")
        self.wait_for("mlflow", "5000", "/health")


def _end_group(leader, number):
    with contextlib.suppress(ProcessLookupError):
        os.killpg(leader, number)
