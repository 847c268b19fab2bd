"""Time each task on a small and a large input, beside the usual library for that job.

    python benchmarks/tasks.py --groceries groceries.parquet [--times 100] [--task association]

`learning` is mlpipe's fit of the chosen model. `whole run` also validates, fits the other candidates, tests and
publishes, on servers that are already up. The peer reads the file and fits once. Association needs mlxtend.
"""

import argparse
import os
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from sklearn.cluster import KMeans
from sklearn.datasets import make_blobs
from sklearn.ensemble import HistGradientBoostingRegressor, IsolationForest
from sklearn.preprocessing import scale

import mlpipe
from mlpipe.services.session import services_for

ROWS, K, SUPPORT, CONFIDENCE = 10_000, 6, 0.006, 0.25


def blobs(times, _):
    return pd.DataFrame(make_blobs(ROWS * times, 10, centers=K, cluster_std=3, random_state=0)[0]).add_prefix("x")


def baskets(times, groceries):
    rows = pd.read_parquet(groceries)
    step = rows["basket_id"].max() + 1
    return pd.concat(rows.assign(basket_id=rows["basket_id"] + copy * step) for copy in range(times))


def log(times, _):
    random, rows = np.random.default_rng(0), ROWS * times
    context, action = random.normal(size=(rows, 10)), random.integers(4, size=rows)
    reward = np.tanh(context[np.arange(rows), action]) + random.normal(size=rows)
    return pd.DataFrame(context).add_prefix("x").assign(action=action, propensity=0.25, reward=reward)


def kmeans(rows):
    return f"inertia a row {KMeans(K, n_init=10, random_state=0).fit(scale(rows)).inertia_ / len(rows):.4f}"


def fpgrowth(rows):
    from mlxtend.frequent_patterns import association_rules, fpgrowth

    basket, (item, names) = pd.factorize(rows["basket_id"])[0], pd.factorize(rows["item"])
    held = np.zeros((basket.max() + 1, len(names)), bool)
    held[basket, item] = True
    rules = association_rules(fpgrowth(pd.DataFrame(held), SUPPORT), len(held), min_threshold=CONFIDENCE)
    return f"{(rules['consequents'].map(len) == 1).sum()} rules"


def isolation_forest(rows):
    forest = IsolationForest(n_estimators=200, contamination=0.01, random_state=0)
    return f"flags {(forest.fit_predict(rows) < 0).mean():.4f}"


def boosted_rewards(rows):
    columns, held = [*rows.filter(like="x"), "action"], rows[::5]
    learned = rows.drop(held.index)
    model = HistGradientBoostingRegressor(categorical_features=["action"]).fit(learned[columns], learned["reward"])
    rewards = np.column_stack([model.predict(held[columns].assign(action=action)) for action in range(4)])
    weights = (rewards.argmax(axis=1) == held["action"]) / held["propensity"]
    return f"value {(rewards.max(axis=1) + weights * (held['reward'] - rewards.max(axis=1))).mean():.4f}"


# By task: its rows, the options of init, a change to the drafted contract, the peer, and the figure to compare.
CASES = {
    "clustering": (blobs, {}, ("max_k: 12", f"k: {K}"), kmeans, "inertia_a_row"),
    "association": (baskets, {}, ("min_support: 0.01", f"min_support: {SUPPORT}"), fpgrowth, "rules"),
    "anomaly": (blobs, {}, ("", ""), isolation_forest, "flag_rate"),
    "decision": (log, {"target": "reward"}, ("", ""), boosted_rewards, "policy_value"),
}


def timed(function):
    began = time.perf_counter()
    return function(), time.perf_counter() - began


def compare(task, times, groceries, home):
    make, options, change, peer, figure = CASES[task]
    data, contract, rows = home / f"{task}-{times}.parquet", home / f"{task}-{times}.yaml", make(times, groceries)
    rows.to_parquet(data, index=False, row_group_size=500_000)
    mlpipe.init(data, contract, task=task, **options)
    contract.write_text(contract.read_text().replace(*change))
    result, seconds = timed(lambda: mlpipe.run(contract, quiet=True))
    chosen = next(line for line in result["candidates"] if line["chosen"])
    own = len(chosen["explanation"]["rules"]) if figure == "rules" else result["test"]["metrics"][figure]["value"]
    its, its_seconds = timed(lambda: peer(pd.read_parquet(data)))
    print(
        f"{task:<12}{len(rows):>10,} rows  learning {chosen['fit_seconds']:6.2f} s  whole run {seconds:6.2f} s  "
        f"({figure} {own:.4g})  {peer.__name__} {its_seconds:6.2f} s ({its})"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--task", action="append", choices=CASES, help="only this one; may be given again")
    parser.add_argument("--groceries", help="a Parquet file with the columns basket_id and item")
    parser.add_argument("--times", type=int, default=100, help="how many times the small input the large one is")
    arguments = parser.parse_args()
    tasks = arguments.task or list(CASES)
    if "association" in tasks and not arguments.groceries:
        parser.error("association needs --groceries")
    with TemporaryDirectory() as scratch, services_for(Path(scratch, ".mlpipe")) as services:
        os.environ.update(PREFECT_API_URL=services.prefect_url(), DASK_SCHEDULER_ADDRESS=services.scheduler_address())
        for task in tasks:
            for times in (1, arguments.times):
                compare(task, times, arguments.groceries, Path(scratch))


if __name__ == "__main__":
    main()
