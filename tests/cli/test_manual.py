"""The commands of the README and the tutorial run, and the manual's links lead somewhere."""

import json
import os
import re
import shlex
import signal
import subprocess
import sys

import numpy as np
from manual import DOCS, example_files
from projects import patients

README = DOCS.parent / "README.md"
ANY_PORTS = ["--prefect-port", "0", "--mlflow-port", "0", "--dashboard-port", "0"]


def output_of(command, folder):
    program, *arguments = shlex.split(command, comments=True)
    words = [sys.executable, *["-m", "mlpipe"] * (program == "mlpipe"), *arguments]
    if arguments[0] != "up":
        done = subprocess.run(words, cwd=folder, capture_output=True, text=True)
        assert done.returncode == (3 if "broken" in command else 0), done.stdout + done.stderr
        return done.stdout
    own_prefect = {name: value for name, value in os.environ.items() if name != "PREFECT_API_URL"}
    with subprocess.Popen([*words, *ANY_PORTS], cwd=folder, env=own_prefect, stdout=subprocess.PIPE, text=True) as up:
        try:
            return "".join(
                iter(lambda: up.stdout.readline() or "Ctrl-C stops everything.\n", "Ctrl-C stops everything.\n")
            )
        finally:
            up.send_signal(signal.SIGINT)


def test_the_tutorial_gives_the_output_that_it_shows(tmp_path, servers):
    files = example_files("tutorial.md")
    (tmp_path / "get_data.py").write_text(files["get_data.py"])
    steps = re.findall(r"```console\n\$ (.*?)\n(.*?)```", (DOCS / "tutorial.md").read_text(), re.DOTALL)
    assert len(steps) == 8
    for command, shown in steps:
        # Figures may differ in their last digit on another processor, and ports always do.
        found = re.sub(r"[\d\s]", "", output_of(command, tmp_path))
        for line in set(shown.splitlines()) - {"...", "Ctrl-C stops everything."}:
            assert re.sub(r"[\d\s]", "", re.sub(r"http://\S+", "http://", line)) in found, (command, line)
        if " init " in command:
            (tmp_path / "death.yaml").write_text(files["death.yaml"])


def test_the_notebook_runs(tmp_path, servers, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for cell in json.loads((DOCS / "tutorial.ipynb").read_text())["cells"]:
        if cell["cell_type"] == "code":
            if "mlpipe.up" in "".join(cell["source"]):  # Its schedules must not stay on the shared server.
                monkeypatch.delenv("PREFECT_API_URL")
            exec("".join(cell["source"]), names)
    assert names["result"]["audit"]["verdict"] == "pass" and names["findings"]["status"] == "alarm"


def test_the_readmes_commands_run(tmp_path, servers):
    frame = patients(600).rename(columns={"ill": "readmitted"}).assign(age=np.arange(600) % 60 + 20)
    (tmp_path / "incoming").mkdir()
    frame.to_parquet(tmp_path / "incoming" / "a.parquet")
    frame.drop(columns="readmitted").to_csv(tmp_path / "today.csv", index=False)
    frame.assign(outcome=frame.readmitted, risk=(frame.marker > 1.2) * 0.9).to_csv(tmp_path / "predictions.csv")
    commands = re.findall(r"^mlpipe (?:init|run|predict|up|audit) .*", README.read_text(), re.MULTILINE)
    assert len(commands) == 5 and all(output_of(command, tmp_path) for command in commands)


def test_every_link_leads_to_a_page_and_a_heading():
    broken = []
    for page in [README, DOCS.parent / "CHANGELOG.md", *DOCS.glob("*.md")]:
        for file, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / file if file else page
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if heading and target.exists() else []
            anchors = [re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles]
            if not target.exists() or (heading and heading not in anchors):
                broken.append((page.name, file, heading))
    assert not broken
