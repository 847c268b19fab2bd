"""Data past memory on two workers of 2 GB: time, peak memory, an update, an idle run, and one worker against two.

python benchmarks/scale.py [--rows 20000000]
"""

import argparse
import tempfile
from pathlib import Path

from harness import Job
from tables import synthetic

SMALL_WORKERS = ("--memory-limit", "2GB", "--workers")
FILES = 20


def show(title, result):
    print(f"{title:34} {result['seconds']:7.1f} s  largest process {result['peak_gb']:.2f} GB  {result['outcome']}")
    return result


def write(folder, rows, files):
    folder.mkdir(parents=True, exist_ok=True)
    for seed in files:
        synthetic(rows // FILES, seed).to_parquet(folder / f"{seed}.parquet", row_group_size=250_000)


def prepare(folder, rows):
    write(folder / "data", rows, range(FILES))
    return Job(folder, folder / "data", target="y", positive="yes", groups=["sex"])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=20_000_000)
    rows = parser.parse_args().rows
    with tempfile.TemporaryDirectory() as scratch:
        job = prepare(Path(scratch, "tenth"), rows // 10)
        tenth_alone = show(f"{rows // 10:,} rows, one worker", job.run(*SMALL_WORKERS, 1))
        tenth = show(f"{rows // 10:,} rows, two workers", job.run(*SMALL_WORKERS, 2))
        job = prepare(Path(scratch, "whole"), rows)
        alone = show(f"{rows:,} rows, one worker", job.run(*SMALL_WORKERS, 1))
        first = show(f"{rows:,} rows, two workers", job.run(*SMALL_WORKERS, 2))
        show("Nothing new", job.run(cold=False))
        write(job.folder / "data", rows, [FILES])
        update = show("5% more rows", job.run(*SMALL_WORKERS, 2, cold=False))
    for count, one, two in ((rows // 10, tenth_alone, tenth), (rows, alone, first)):
        print(f"At {count:,} rows, two workers are {one['seconds'] / two['seconds']:.2f} times as fast as one")
    print(f"Ten times the rows take {first['seconds'] / tenth['seconds']:.1f} times as long")
    print(f"The update is {first['seconds'] / update['seconds']:.1f} times as fast as the first run")
    updated = {line["algorithm"]: line for line in update["candidates"]}
    for line in first["candidates"]:
        later = updated.get(line["algorithm"], {"metrics": {"roc_auc": float("nan")}, "updated": False})
        print(
            f"  {line['algorithm']:20} {line['rows_used']:11,} rows {line['fit_seconds']:6.1f} s  AUC"
            f" {line['metrics']['roc_auc']:.4f}, then {later['metrics']['roc_auc']:.4f}"
            + " (updated)"
            * later["updated"]
        )


if __name__ == "__main__":
    main()
