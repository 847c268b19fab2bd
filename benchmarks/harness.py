"""Running mlpipe and its peers as whole commands, and measuring them."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd
import psutil
from sklearn.metrics import roc_auc_score

import mlpipe
from mlpipe.data.project import load_project

PEERS = Path(__file__).with_name("peers.py")


def command(*arguments, cache=None, usage=None):
    """Seconds, the largest process's peak memory in GB, and standard output.

    `usage` is filled with each process's CPU seconds and bytes read, as last seen.
    """
    environment = os.environ | ({"XDG_CACHE_HOME": str(cache)} if cache else {})
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        began, peak = time.perf_counter(), 0
        process = psutil.Popen(
            [sys.executable, "-m", "mlpipe", *map(str, arguments)], stdout=out, stderr=err, env=environment
        )
        while _still_runs(process):
            with contextlib.suppress(psutil.Error):
                for own in (process, *process.children(recursive=True)):
                    peak = max(peak, _high_water_mark(own))
                    if usage is not None:
                        usage[own.pid] = sum(own.cpu_times()[:2]), own.io_counters().read_chars
        seconds = time.perf_counter() - began
        out.seek(0), err.seek(0)
        assert process.returncode in (0, 3), err.read()
        return seconds, peak / 1e9, out.read()


def _still_runs(process):
    with contextlib.suppress(psutil.TimeoutExpired):
        return process.wait(0.5) is None
    return True


def _high_water_mark(process):
    with contextlib.suppress(OSError):
        for line in Path(f"/proc/{process.pid}/status").read_text().splitlines():
            if line.startswith("VmHWM"):
                return int(line.split()[1]) * 1024
    return process.memory_info().rss


class Job:
    """A folder with data and a drafted contract."""

    def __init__(self, folder, data, more="", **options):
        self.folder, self.contract = Path(folder), Path(folder, "contract.yaml")
        mlpipe.init(data, self.contract, force=True, **options)
        self.contract.write_text(self.contract.read_text() + more)

    def run(self, *options, cold=True):
        """A cold run has no .mlpipe/ and nothing in the user's cache, as on a new machine."""
        for name in (".mlpipe", "cache") if cold else ():
            shutil.rmtree(self.folder / name, ignore_errors=True)
        usage = {}
        seconds, peak, out = command("run", self.contract, "--json", *options, cache=self.folder / "cache", usage=usage)
        return json.loads(out) | {"seconds": seconds, "peak_gb": peak, "usage": list(usage.values())}

    def auc(self, test_file, model):
        contract = load_project(self.contract).contract
        scored = mlpipe.predict(self.contract, pd.read_parquet(test_file), model=model)
        return roc_auc_score(scored[contract.target].astype(str) == str(contract.positive), scored.probability)


def peer(name, python, train, test, target, positive, seconds=600, script=PEERS, patience=None):
    """None if it has not finished after `patience` seconds."""
    arguments = map(str, [python, script, name, train, test, target, positive, round(seconds)])
    process = psutil.Popen(list(arguments), stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    try:
        out, err = process.communicate(timeout=patience)
    except subprocess.TimeoutExpired:
        for own in [*process.children(recursive=True), process]:
            own.kill()
        return None
    assert process.returncode == 0, err
    return json.loads(out.splitlines()[-1])
