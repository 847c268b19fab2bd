"""The audit beside Fairlearn's MetricFrame, both with intervals, and the whole command on COMPAS.

python benchmarks/audit.py [--rows 100000] [--resamples 100] [--compas compas.parquet]
"""

import argparse
import statistics
import subprocess
import sys
import time

import numpy as np
import pandas as pd
from fairlearn.metrics import MetricFrame, true_negative_rate, true_positive_rate
from sklearn.metrics import precision_score

import mlpipe

METRICS = {"sensitivity": true_positive_rate, "specificity": true_negative_rate, "precision": precision_score}
GROUPS = ["sex", "region"]


def predictions(rows):
    random = np.random.default_rng(0)
    actual = random.random(rows) < 0.25
    return pd.DataFrame(
        {
            "sex": random.choice(["female", "male"], rows),
            "region": random.choice(["north", "south", "east", "west", "islands"], rows, p=[0.6, 0.2, 0.1, 0.08, 0.02]),
            "actual": actual.astype(int),
            "predicted": (actual ^ (random.random(rows) < 0.15)).astype(int),
        }
    )


def ours(frame):
    return mlpipe.audit(frame, label="actual", positive=1, prediction="predicted", groups=GROUPS).to_dict()


def fairlearns(frame, resamples):
    outcomes = {"y_true": frame["actual"], "y_pred": frame["predicted"], "sensitive_features": frame[GROUPS]}
    return MetricFrame(metrics=METRICS, **outcomes, n_boot=resamples, ci_quantiles=[0.025, 0.975], random_state=0)


def compas_command(path):
    options = "--label two_year_recid --positive 1 --score decile_score --threshold 5 --group race sex age_cat"
    done = subprocess.run([sys.executable, "-m", "mlpipe", "audit", path, *options.split()], capture_output=True)
    assert done.returncode == 3, done.stderr


def timed(work, repeats):
    """The median seconds, and the last result."""
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = work()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds), result


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--resamples", type=int, default=100)
    parser.add_argument("--compas", help="ProPublica's two-year table, as Parquet or CSV")
    arguments = parser.parse_args()
    frame = predictions(arguments.rows)
    our_seconds, audit = timed(lambda: ours(frame), 9)
    their_seconds, theirs = timed(lambda: fairlearns(frame, arguments.resamples), 1)
    for group in (group for group in audit["groups"] if len(group["where"]) == 2):
        expected = theirs.by_group.loc[tuple(group["where"].values())]
        assert np.allclose([group[name]["value"] for name in METRICS], expected[list(METRICS)])
    print(f"mlpipe.audit, {arguments.rows:,} rows: {our_seconds:.4f} s")
    print(f"MetricFrame, {arguments.resamples} resamples: {their_seconds:.1f} s")
    print(f"Same rates, {their_seconds / our_seconds:,.0f} times as fast")
    if arguments.compas:
        print(f"mlpipe audit on COMPAS, whole command: {timed(lambda: compas_command(arguments.compas), 3)[0]:.2f} s")


if __name__ == "__main__":
    main()
