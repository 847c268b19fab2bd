"""A cold run and a batch prediction on tables of awkward shapes.

python benchmarks/shapes.py [SHAPE...]
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
from harness import Job, command
from tables import synthetic


def many_values():
    frame = synthetic(300_000)
    return frame.assign(code=np.char.add("c", np.random.default_rng(1).integers(100_000, size=len(frame)).astype(str)))


def many_classes():
    frame = synthetic(50_000)
    cells = 10 * np.digitize(frame.x0, [-0.8, -0.25, 0.25, 0.8]) + (5 + 2.5 * frame.x1 + frame.x2).clip(0, 9).astype(
        int
    )
    return frame.assign(y=np.char.add("k", cells.to_numpy().astype(str)))


def rare_positives():
    frame = synthetic(500_000)
    return frame.assign(y=frame.y.where(np.random.default_rng(1).random(len(frame)) < 0.003, "no"))


# The table, the files to cut it into, and what `init` is told.
SHAPES = {
    "small": (lambda: synthetic(500), 1, {}),
    "2,000 columns": (lambda: synthetic(10_000, numbers=1994), 1, {}),
    "100,000 values": (many_values, 1, {}),
    "5,000 files": (lambda: synthetic(100_000), 5000, {}),
    "one row group": (lambda: synthetic(2_000_000), 1, {}),
    "50 classes": (many_classes, 1, {"positive": None}),
    "0.1% positives": (rare_positives, 1, {}),
    "200 groups": (lambda: synthetic(200_000), 1, {"groups": ["sex", "c5"]}),
}


def main():
    for name, (make, files, options) in SHAPES.items():
        if sys.argv[1:] and not any(wanted in name for wanted in sys.argv[1:]):
            continue
        with tempfile.TemporaryDirectory() as scratch:
            frame, data = make(), Path(scratch, "data")
            data.mkdir()
            for number, rows in enumerate(np.array_split(np.arange(len(frame)), files)):
                frame.iloc[rows].to_parquet(data / f"{number}.parquet", index=False, row_group_size=len(rows))
            job = Job(scratch, data, **{"target": "y", "positive": "yes", "groups": ["sex"]} | options)
            result = job.run()
            scoring = command(
                "predict", job.contract, data, "--out", Path(scratch, "out.parquet"), "--model", result["chosen"]
            )
            failed = [line["algorithm"] for line in result["candidates"] if "error" in line]
        print(
            f"{name:15} {len(frame):9,} rows  run {result['seconds']:5.1f} s  {result['peak_gb']:.1f} GB  predict"
            f" {scoring[0]:4.1f} s  {result['outcome']} {result['chosen']} {failed or ''}"
        )


if __name__ == "__main__":
    main()
