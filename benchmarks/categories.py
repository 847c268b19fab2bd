"""Tables whose categories interact, beside one untuned LightGBM fit with native categories on all rows.

python benchmarks/categories.py [--flights flights.parquet] [--rows 1000000 10000000]
"""

import argparse
import tempfile
import time
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
from harness import Job
from sklearn.metrics import roc_auc_score


def orders(rows, seed):
    """Whether an order is sent back depends on pairs of shop, product and weekday, and a little on its price."""
    world, random = np.random.default_rng(777), np.random.default_rng(seed)
    sizes = {"shop": 150, "product": 400, "weekday": 7, "courier": 20}
    codes = {name: (size * random.random(rows) ** 1.5).astype(int) for name, size in sizes.items()}
    price = random.lognormal(3, 1, rows).astype(np.float32)
    logit = 0.3 * (np.log(price) - 3) + sum(world.normal(0, 0.3, sizes[name])[codes[name]] for name in sizes)
    for one, other in (("shop", "product"), ("shop", "courier"), ("product", "weekday")):
        logit += world.normal(0, 0.45, (sizes[one], sizes[other]))[codes[one], codes[other]]
    frame = {name: pd.Categorical.from_codes(codes[name], [f"v{n}" for n in range(sizes[name])]) for name in sizes}
    return pd.DataFrame(frame | {"price": price, "y": (random.logistic(size=rows) < logit - 1) * 1})


def flights(file):
    frame = pd.read_parquet(file).dropna(subset="arr_delay").sample(frac=1, random_state=0)
    kinds = dict.fromkeys(("month", "day", "carrier", "origin", "dest"), "category")
    rows = frame[[*kinds, "sched_dep_time", "distance"]].assign(month="m" + frame.month.astype(str))
    rows = rows.assign(day="d" + frame.day.astype(str), y=(frame.arr_delay > 15) * 1).astype(kinds)
    return rows[: len(rows) * 3 // 4], rows[len(rows) * 3 // 4 :]


def compare(name, learned, unseen):
    with tempfile.TemporaryDirectory() as scratch:
        train, test = Path(scratch, "train.parquet"), Path(scratch, "test.parquet")
        learned.to_parquet(train, index=False), unseen.to_parquet(test, index=False)
        job = Job(scratch, train, target="y", positive="1")
        result = job.run("--memory-limit", "2GB")
        ours, began = job.auc(test, result["chosen"]), time.perf_counter()
        rows = pd.read_parquet(train)
        params = {"objective": "binary", "num_leaves": 512, "verbose": -1}
        trees = lightgbm.train(params, lightgbm.Dataset(rows.drop(columns="y"), rows.y), 100)
        theirs, seconds = roc_auc_score(unseen.y, trees.predict(unseen.drop(columns="y"))), time.perf_counter() - began
    print(
        f"{name}: mlpipe {ours:.4f} in {result['seconds']:.0f} s; LightGBM {theirs:.4f} in {seconds:.0f} s", flush=True
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--flights", help="the flights table of nycflights13")
    parser.add_argument("--rows", type=int, nargs="*", default=[1_000_000, 10_000_000])
    arguments = parser.parse_args()
    if arguments.flights:
        compare("flights", *flights(arguments.flights))
    for rows in arguments.rows:
        compare(f"orders, {rows:,} rows", orders(rows, 0), orders(100_000, 1))


if __name__ == "__main__":
    main()
