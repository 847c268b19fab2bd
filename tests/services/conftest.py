import os
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from mlpipe.offline import QUIET_MLFLOW, SWITCHES

CONTRACT = """\
name: tiny
data: {data}
id: id
target: sick
positive: "yes"
algorithms: [logistic_regression]
columns:
  dose: {{type: number}}
  age: {{type: number}}
"""


@dataclass
class Sandbox:
    """A folder to run programs in as a new user would, with every connection of theirs recorded."""

    folder: Path
    env: dict[str, str]
    started: list[subprocess.Popen] = field(default_factory=list)

    def run(self, *command, env=None, check=True):
        done = subprocess.run(
            command, cwd=self.folder, env=self.env | (env or {}), capture_output=True, text=True, timeout=300
        )
        assert not check or done.returncode == 0, done.stdout + done.stderr
        return done

    def start(self, *command, env=None, **options):
        options = {"cwd": self.folder, "stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, **options}
        self.started.append(subprocess.Popen(command, env=self.env | (env or {}), **options))
        return self.started[-1]

    def contacts(self):
        """(host, program) for each look-up and connection so far."""
        return {tuple(line.split("\t")) for line in Path(self.env["WATCHED_HOSTS"]).read_text().splitlines()}

    def calls_out(self):
        return {contact for contact in self.contacts() if contact[0] not in ("127.0.0.1", "::1", "localhost")}

    def write_contract(self, more="", data="incoming/"):
        (self.folder / "tiny.yaml").write_text(CONTRACT.format(data=data) + more)

    def batch(self, number):
        random = np.random.default_rng(number)
        dose, age = random.normal(size=(2, 600))
        sick = np.where(2 * dose + age + random.normal(size=600) > 0, "yes", "no")
        return pd.DataFrame({"id": np.arange(600) + 600 * number, "dose": dose, "age": age, "sick": sick})

    def drop_batch(self, number):
        (self.folder / "incoming").mkdir(exist_ok=True)
        self.batch(number).to_parquet(self.folder / "incoming" / f"batch-{number}.parquet")


@pytest.fixture(scope="module")
def new_sandbox(tmp_path_factory):
    made = []

    def make():
        root = tmp_path_factory.mktemp("sandbox")
        for name in ("user", "my project"):
            (root / name).mkdir()
        # Without the switches that this process has set, so that the product must set them itself.
        env = {name: value for name, value in os.environ.items() if name not in SWITCHES | QUIET_MLFLOW} | {
            "HOME": str(root / "user"),
            "XDG_CACHE_HOME": str(tmp_path_factory.getbasetemp() / "cache"),
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
            "PYTHONPATH": str(Path(__file__).parent / "watch"),
            "WATCHED_HOSTS": str(root / "hosts.txt"),
        }
        made.append(Sandbox(root / "my project", env))
        return made[-1]

    yield make
    for sandbox in made:
        for process in sandbox.started:
            process.kill()
            process.wait()
