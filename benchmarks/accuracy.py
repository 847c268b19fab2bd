"""Test AUC on real tables of 2,000 to 200,000 rows, beside AutoGluon's. Both get the same 75% of the rows.

python benchmarks/accuracy.py --data FOLDER --autogluon PYTHON
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from harness import Job, peer
from statsmodels import datasets

BEFORE_DEPARTURE = [
    "month",
    "day",
    "sched_dep_time",
    "sched_arr_time",
    "carrier",
    "tailnum",
    "origin",
    "dest",
    "distance",
]


def tables(folder):
    """Each table's features, and its two-class target."""

    def read(name, target, *dropped):
        frame = pd.read_parquet(Path(folder, f"{name}.parquet")).dropna(subset=target)
        return frame.drop(columns=[target, *dropped]), frame[target]

    def packaged(module, target):
        frame = module.load_pandas().data
        return frame.drop(columns=target), frame[target]

    flights, delay = read("flights", "arr_delay")
    found = {
        "Adult": (*read("adult", "income"), lambda y: y == ">50K"),
        "NHANES": (*read("nhanes", "Diabetes", "ID", "DiabetesAge"), lambda y: y == "Yes"),
        "COMPAS": (*read("compas", "two_year_recid", "is_recid", "compas_screening_date"), lambda y: y == 1),
        "Default": (*read("default", "default"), lambda y: y == "Yes"),
        "Mammography": (*read("mammography", "class"), lambda y: y == 1),
        "Wage": (*read("wage", "health_ins", "logwage", "region"), lambda y: y == "2. No"),
        "Flights": (flights[BEFORE_DEPARTURE][::3], delay[::3], lambda y: y > 15),
        "Fair": (*packaged(datasets.fair, "affairs"), lambda y: y > 0),
        "RAND HIE": (*packaged(datasets.randhie, "mdvis"), lambda y: y > 0),
    }
    return {name: x.assign(label=np.where(is_positive(y), "yes", "no")) for name, (x, y, is_positive) in found.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True, help="a folder with the public tables as Parquet")
    parser.add_argument("--autogluon", help="a Python with autogluon.tabular[lightgbm,catboost,xgboost] and pyarrow")
    arguments = parser.parse_args()
    aucs = []
    for name, frame in tables(arguments.data).items():
        with tempfile.TemporaryDirectory() as scratch:
            train, test = Path(scratch, "train.parquet"), Path(scratch, "test.parquet")
            frame, cut = frame.sample(frac=1, random_state=0).reset_index(drop=True), len(frame) * 3 // 4
            frame[:cut].to_parquet(train), frame[cut:].to_parquet(test)
            job = Job(scratch, train, target="label", positive="yes")
            result = job.run()
            theirs = {"auc": np.nan, "wall_s": np.nan}
            if arguments.autogluon:
                theirs = peer("autogluon", arguments.autogluon, train, test, "label", "yes")
            aucs.append((job.auc(test, result["chosen"]), theirs["auc"]))
        print(
            f"{name:12} {cut:7,} rows  mlpipe {aucs[-1][0]:.4f} in {result['seconds']:4.0f} s"
            f"  AutoGluon {theirs['auc']:.4f} in {theirs['wall_s']:4.0f} s  {result['chosen']}"
        )
    print("Mean         mlpipe {:.4f}  AutoGluon {:.4f}".format(*np.mean(aucs, axis=0)))


if __name__ == "__main__":
    main()
