"""What a user's estimator adds to a run, in CPU seconds, against the seconds inside its own `fit`.

python benchmarks/own_estimator.py [--rows 30000]

The same run is made with a forest of one tree and with one of many, so the run's fixed cost drops out.
"""

import argparse
import threading
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
import psutil
from sklearn.datasets import make_classification

import mlpipe

TEAM = """
import time
from pathlib import Path
from sklearn.ensemble import RandomForestClassifier


class Timed(RandomForestClassifier):
    def fit(self, X, y):
        began = time.process_time()
        super().fit(X, y)
        with Path(__file__).with_name("seconds").open("a") as log:
            print(time.process_time() - began, file=log)
        return self


def build():
    return Timed({trees}, min_samples_leaf=5)
"""


def measure(frame: pd.DataFrame, trees: int) -> tuple[float, float]:
    """CPU seconds of all processes, and of the fits."""
    used, done, me = {}, threading.Event(), psutil.Process()
    before = sum(me.cpu_times()[:2])

    def watch() -> None:
        while not done.wait(0.25):
            for process in [me, *me.children(recursive=True)]:
                with suppress(psutil.Error):
                    used[process.pid] = sum(process.cpu_times()[:2])
            used[0] = -time.thread_time()  # Watching is no part of the run.

    with TemporaryDirectory() as name:
        folder = Path(name)
        frame.to_parquet(folder / "rows.parquet")
        (folder / "team.py").write_text(TEAM.format(trees=trees))
        columns = ", ".join(f"{column}: {{type: number}}" for column in frame.columns[:-1])
        (folder / "c.yaml").write_text(
            f"name: m\ndata: rows.parquet\ntarget: y\npositive: 1\ncolumns: {{{columns}}}\n"
            "models: {ours: {estimator: 'team.py:build'}}\nalgorithms: [ours]\n"
        )
        threading.Thread(target=watch, daemon=True).start()
        mlpipe.run(folder / "c.yaml", quiet=True)
        done.set()
        return sum(used.values()) - before, sum(map(float, (folder / "seconds").read_text().split()))


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--rows", type=int, default=30_000)
    parser.add_argument("--trees", type=int, default=100)
    options = parser.parse_args()
    x, y = make_classification(options.rows, 20, n_informative=8, random_state=0)
    frame = pd.DataFrame(x).add_prefix("x").assign(y=y)
    measure(frame[:500], 1)  # This process imports its libraries only once.
    (small, small_fits), (large, large_fits) = measure(frame, 1), measure(frame, options.trees)
    added, fits = large - small, large_fits - small_fits
    print(f"added {added:.1f} s, of which fits {fits:.1f} s: {added / fits:.2f} times. Fixed cost {small:.1f} s.")


if __name__ == "__main__":
    main()
