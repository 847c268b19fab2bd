"""What monitoring costs, in CPU seconds of whole commands: inside `predict`, and against Evidently's drift report.

python benchmarks/monitor.py [--rows 1000000] [--evidently PYTHON]

Evidently needs pandas below 3, so PYTHON is that of an environment of its own, with evidently and pyarrow.
"""

import argparse
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

from harness import Job
from tables import synthetic

EVIDENTLY = """
import sys
import pandas as pd
from evidently import Report
from evidently.presets import DataDriftPreset

reference, current = (pd.read_parquet(file).drop(columns="y", errors="ignore") for file in sys.argv[1:])
Report([DataDriftPreset()]).run(current, reference).dict()
"""


def cpu_seconds(*command):
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--algorithm", default="gradient_boosting")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--evidently", metavar="PYTHON")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        training, batch, out = (Path(scratch, f"{name}.parquet") for name in ("training", "batch", "out"))
        synthetic(50_000).to_parquet(training)
        synthetic(arguments.rows, 1).drop(columns="y").to_parquet(batch)
        job = Job(
            scratch, training, f"algorithms: [{arguments.algorithm}]\n", target="y", positive="yes", groups=["sex"]
        )
        job.run()
        predict = [sys.executable, "-m", "mlpipe", "predict", job.contract, batch, "--out", out]
        pairs = [(cpu_seconds(*predict, "--no-monitor"), cpu_seconds(*predict)) for _ in range(arguments.repeats)]
        alone, watched = map(min, zip(*pairs, strict=True))
        print(f"predict: {alone:.2f} s alone, {watched:.2f} s with the check ({watched / alone - 1:+.0%})", flush=True)
        ours = cpu_seconds(sys.executable, "-m", "mlpipe", "monitor", job.contract, batch)
        print(f"monitor: {ours:.2f} s", flush=True)
        if arguments.evidently:
            theirs = cpu_seconds("env", "DO_NOT_TRACK=1", arguments.evidently, "-c", EVIDENTLY, training, batch)
            print(f"Evidently: {theirs:.2f} s ({theirs / ours:.1f} times as long)")


if __name__ == "__main__":
    main()
