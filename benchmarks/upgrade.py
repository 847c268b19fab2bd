"""`predict` beside an earlier release's, with a model that the earlier release stored.

python benchmarks/upgrade.py PYTHON [--rows 3000000]
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd
from tables import synthetic


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("before", metavar="PYTHON", help="a Python with the earlier release")
    parser.add_argument("--rows", type=int, default=3_000_000)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:

        def seconds(python, command):
            began = time.perf_counter()
            subprocess.run([python, "-m", "mlpipe", *command.split()], cwd=folder, check=True, capture_output=True)
            return time.perf_counter() - began

        for name, rows in {"train": 50_000, "many": arguments.rows, "one": 1}.items():
            frame = synthetic(rows, seed=rows)
            (frame if name == "train" else frame.drop(columns="y")).to_parquet(Path(folder, f"{name}.parquet"))
        seconds(arguments.before, "init train.parquet --out c.yaml --target y --positive yes --group sex")
        with Path(folder, "c.yaml").open("a") as contract:
            contract.write("algorithms: [gradient_boosting]\n")
        seconds(arguments.before, "run c.yaml")
        # The first call after an upgrade compiles the loop that scores trees, and looks the champion up.
        print(f"The first call: {seconds(sys.executable, 'predict c.yaml train.parquet --out now.parquet'):.2f} s")
        for name in ("many", "one"):
            before = seconds(arguments.before, f"predict c.yaml {name}.parquet --out before.parquet")
            now = seconds(sys.executable, f"predict c.yaml {name}.parquet --out now.parquet")
            old, new = (pd.read_parquet(Path(folder, f"{each}.parquet")) for each in ("before", "now"))
            answers = "identical" if old.equals(new) else "DIFFERENT"
            print(f"{len(new):,} rows: {before:.2f} s before, {now:.2f} s now ({before / now:.1f} times); {answers}")


if __name__ == "__main__":
    main()
