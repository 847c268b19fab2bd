"""Data past memory on workers of 2 GB: time, memory, CPU and bytes read for each row, an update, and a second worker.

python benchmarks/scale.py [--rows 2000000 10000000 40000000]

The update and the run on one worker are of the middle size.
"""

import argparse
import tempfile
from pathlib import Path

from harness import Job
from tables import synthetic

SMALL_WORKERS = ("--memory-limit", "2GB", "--workers")
ROWS_A_FILE = 500_000


def show(title, result):
    cpu, read = (sum(each) / result["rows"]["accepted"] for each in zip(*result["usage"], strict=True))
    [winner] = (line for line in result["candidates"] if line["chosen"])
    print(
        f"{title:32} {result['seconds']:6.1f} s  largest process {result['peak_gb']:.2f} GB  a row: {cpu * 1e6:.1f} CPU"
        f" microseconds, {read:.0f} bytes  {winner['algorithm']} {winner['metrics']['roc_auc']:.4f}"
    )
    print("   ", ", ".join(f"{line['algorithm']} {line['rows_used']:,}" for line in result["candidates"]), flush=True)


def write(folder, seeds):
    folder.mkdir(parents=True, exist_ok=True)
    for seed in seeds:
        synthetic(ROWS_A_FILE, seed).to_parquet(folder / f"{seed}.parquet", row_group_size=250_000)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[2_000_000, 10_000_000, 40_000_000])
    sizes = parser.parse_args().rows
    for rows in sizes:
        with tempfile.TemporaryDirectory() as scratch:
            data, files = Path(scratch, "data"), rows // ROWS_A_FILE
            write(data, range(files))
            job = Job(scratch, data, target="y", positive="yes", groups=["sex"])
            is_middle = rows == sizes[len(sizes) // 2]
            if is_middle:
                show(f"{rows:,} rows, one worker", job.run(*SMALL_WORKERS, 1))
            show(f"{rows:,} rows, two workers", job.run(*SMALL_WORKERS, 2))
            if is_middle:
                write(data, range(files, files + max(1, files // 20)))
                show("The same, after 5% more rows", job.run(*SMALL_WORKERS, 2, cold=False))


if __name__ == "__main__":
    main()
