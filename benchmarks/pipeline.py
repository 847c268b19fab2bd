"""A cold `mlpipe run` beside its peers: seconds, and AUC on rows that none of them saw.

python benchmarks/pipeline.py [--adult adult.parquet] [--rows 200000 1000000] [--autogluon PYTHON] [--flaml PYTHON]
"""

import argparse
import statistics
import sys
import tempfile
from pathlib import Path

import pandas as pd
from harness import PEERS, Job, peer
from tables import synthetic

ADULT_TRAINING_ROWS = 32_561


def compare(title, frame, unseen, target, positive, groups, arguments):
    """On synthetic tables the AutoML peers get twice mlpipe's time; on Adult they run to their end, or for a minute."""
    with tempfile.TemporaryDirectory() as scratch:
        train, test = Path(scratch, "train.parquet"), Path(scratch, "test.parquet")
        frame.to_parquet(train), unseen.to_parquet(test)
        job = Job(scratch, train, target=target, positive=positive, groups=groups)
        runs = [job.run() for _ in range(arguments.repeats)]
        seconds, result = statistics.median(run["seconds"] for run in runs), runs[-1]
        print(f"{title}\n  mlpipe     {seconds:6.1f} s  AUC {job.auc(test, 'champion'):.4f}  {result['chosen']}")
        pythons = {"handbuilt": sys.executable, "autogluon": arguments.autogluon, "flaml": arguments.flaml}
        for name, python in pythons.items():
            if python and name not in arguments.skip:
                budget = 2 * seconds if groups else {"flaml": 60}.get(name, 600)
                patience = arguments.patience * seconds
                theirs = peer(name, python, train, test, target, positive, budget, arguments.peers, patience)
                if theirs is None:
                    print(f"  {name:10} stopped unfinished at {patience:.0f} s, {arguments.patience:g} times as long")
                    continue
                ratio = theirs["wall_s"] / seconds
                print(f"  {name:10} {theirs['wall_s']:6.1f} s  AUC {theirs['auc']:.4f}  {ratio:.1f} times as long")
                for algorithm, auc in theirs.get("algorithms", {}).items():
                    print(f"    {algorithm:20} theirs {auc:.4f}  ours {job.auc(test, algorithm):.4f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--adult", help="UCI Adult as Parquet, its training rows first")
    parser.add_argument("--rows", type=int, nargs="*", default=[200_000, 1_000_000])
    parser.add_argument("--autogluon", help="a Python with autogluon.tabular[lightgbm,catboost,xgboost] and pyarrow")
    parser.add_argument("--flaml", help="a Python with flaml[automl] and pyarrow")
    parser.add_argument("--skip", nargs="*", default=[], help="peers to leave out")
    parser.add_argument("--peers", default=PEERS, help="another script with the command line of peers.py")
    parser.add_argument("--patience", type=float, default=18, help="stop a peer at this many times mlpipe's time")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    if arguments.adult:
        adult = pd.read_parquet(arguments.adult)
        compare("Adult", adult[:ADULT_TRAINING_ROWS], adult[ADULT_TRAINING_ROWS:], "income", ">50K", [], arguments)
    for rows in arguments.rows:
        compare(f"{rows:,} x 20", synthetic(rows), synthetic(100_000, seed=1), "y", "yes", ["sex"], arguments)


if __name__ == "__main__":
    main()
