"""CPU seconds and memory of `mlpipe check`, on a Parquet file and on a large CSV file of the same rows.

    python benchmarks/ingest.py [--rows 2000000] [--csv-gb 1] [--against OTHER/bin/python]

`--against` also runs the Parquet file with the mlpipe that another interpreter has.
"""

import argparse
import contextlib
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

BLOCK_ROWS = 250_000
COLUMNS = {f"x{n}": {"type": "number", "minimum": -50, "maximum": 50} for n in range(12)}
COLUMNS |= {name: {"type": "category"} for name in ("site", "plan")}
CONTRACT = {"name": "ingest", "target": "y", "positive": 1, "columns": COLUMNS, "fairness": {"groups": ["sex"]}}


def block(seed):
    random = np.random.default_rng(seed)
    numbers = {f"x{n}": random.normal(size=BLOCK_ROWS).round(6) for n in range(12)}
    choices = {"site": [f"site {n}" for n in range(40)], "plan": ["basic", "plus"], "sex": ["f", "m"], "y": [0, 1]}
    return pa.table(numbers | {name: random.choice(values, BLOCK_ROWS) for name, values in choices.items()})


def check(python, data):
    """Each process is looked at five times a second, so the last moments of its work are not counted."""
    shutil.rmtree(data.parent / ".mlpipe", ignore_errors=True)
    data.with_name("c.yaml").write_text(json.dumps(CONTRACT | {"data": data.name}))
    call = [python, "-m", "mlpipe", "check", "c.yaml", "--json", "--workers", "2", "--memory-limit", "2GB"]
    seconds, peaks = {}, {}
    with tempfile.TemporaryFile("w+") as out:
        process = psutil.Popen(call, cwd=data.parent, stdout=out, stderr=subprocess.DEVNULL)
        while process.poll() is None:
            with contextlib.suppress(psutil.Error, OSError, IndexError):
                for own in (process, *process.children(recursive=True)):
                    seconds[own.pid] = sum(own.cpu_times()[:2])
                    status = Path(f"/proc/{own.pid}/status").read_text()
                    peaks[own.pid] = int(status.split("VmHWM:")[1].split()[0]) / 1e6
            with contextlib.suppress(psutil.TimeoutExpired):
                process.wait(0.2)
        out.seek(0)
        rows = json.load(out)["rows"]["accepted"]
    busiest = sorted(seconds, key=seconds.get, reverse=True)[:3]
    each = ", ".join(f"{seconds[pid]:.1f} s in {peaks[pid]:.2f} GB" for pid in busiest)
    size = data.stat().st_size / 1e9
    print(f"{python} {data.name} ({size:.2f} GB, {rows:,} rows): {sum(seconds.values()):.1f} CPU s; {each}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=2_000_000)
    parser.add_argument("--csv-gb", type=float, default=1)
    parser.add_argument("--against")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        parquet, text = Path(folder, "rows.parquet"), Path(folder, "rows.csv")
        with pq.ParquetWriter(parquet, block(0).schema) as writer:
            for seed in range(arguments.rows // BLOCK_ROWS):
                writer.write_table(block(seed))
        for python in filter(None, [arguments.against, sys.executable]):
            check(python, parquet)
        if arguments.csv_gb:
            with pyarrow.csv.CSVWriter(text, block(0).schema) as writer:
                while (size := text.stat().st_size) < arguments.csv_gb * 1e9:
                    writer.write_table(block(size))
            check(sys.executable, text)


if __name__ == "__main__":
    main()
