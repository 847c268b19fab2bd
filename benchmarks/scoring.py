"""Scoring and starting a run, through each interface: the command, Python, a served model and a deployment.

python benchmarks/scoring.py [--rows 1000000]
"""

import argparse
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx
import lightgbm
import pandas as pd
import psutil
from harness import Job, command
from tables import synthetic

import mlpipe
from mlpipe.data.project import load_project
from mlpipe.model.model import load_model
from mlpipe.tracking.lookup import find_model

PROGRAMS = Path(sys.executable).parent
# LightGBM alone, with as many trees and leaves.
BARE = """
import sys, lightgbm, pandas
frame = pandas.read_parquet(sys.argv[2])
scores = lightgbm.Booster(model_file=sys.argv[1]).predict(frame)
frame.assign(probability=scores, prediction=scores > 0.5).to_parquet(sys.argv[3])
"""


def seconds(work, repeats=1):
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return statistics.median(times)


def batch(job, train, params, rows):
    raw, trees, out = (job.folder / name for name in ("raw.parquet", "trees.txt", "out.parquet"))
    synthetic(rows, seed=2).drop(columns="y").to_parquet(raw)
    frame, size = pd.read_parquet(train), {name: int(params[name]) for name in ("num_iterations", "num_leaves")}
    lightgbm.train(
        size | {"objective": "binary", "verbosity": -1}, lightgbm.Dataset(frame.drop(columns="y"), frame.y == "yes")
    ).save_model(trees)
    ours, peak, _ = command("predict", job.contract, raw, "--out", out)
    bare = seconds(lambda: subprocess.run([sys.executable, "-c", BARE, trees, raw, out], check=True))
    print(f"predict, {rows:,} rows: {ours:.1f} s and {peak:.2f} GB; bare LightGBM {bare:.1f} s")


def served(job, row):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    project = load_project(job.contract)
    environment = os.environ | {"MLFLOW_TRACKING_URI": project.tracking_uri, "PATH": f"{PROGRAMS}:{os.environ['PATH']}"}
    serve = f"models serve -m models:/{project.contract.name}@champion -p {port} --env-manager local".split()
    server = psutil.Popen(
        [PROGRAMS / "mlflow", *serve], env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    body = f'{{"dataframe_records": {row.to_json(orient="records")}}}'
    transport = httpx.HTTPTransport(retries=8)
    try:
        with httpx.Client(headers={"content-type": "application/json"}, transport=transport, timeout=60) as client:
            each = seconds(
                lambda: client.post(f"http://127.0.0.1:{port}/invocations", content=body).raise_for_status(), 200
            )
    finally:
        for process in [*server.children(recursive=True), server]:
            process.kill()
    print(f"One served row: {1000 * each:.1f} ms")


def deployed(job):
    name = load_project(job.contract).contract.name
    with mlpipe.up(job.contract, prefect_port=0, mlflow_port=0, dashboard_port=0) as serving:
        environment = os.environ | {
            "PREFECT_API_URL": f"{serving.prefect}/api",
            "PREFECT_HOME": str(job.folder / "prefect"),
        }
        start = [PROGRAMS / "prefect", "deployment", "run", f"train/{name}", "-p", "force=true", "--watch"]
        watched = seconds(lambda: subprocess.run(start, env=environment, check=True, capture_output=True))
        direct = job.run("--force", cold=False)["seconds"]
        print(f"With `up` running: deployment run --watch {watched:.1f} s, run {direct:.1f} s")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    rows = parser.parse_args().rows
    with tempfile.TemporaryDirectory() as scratch:
        train, one = Path(scratch, "train.parquet"), Path(scratch, "one.parquet")
        synthetic(50_000).to_parquet(train)
        row = synthetic(1, seed=1)
        row.to_parquet(one)
        job = Job(scratch, train, "algorithms: [gradient_boosting]\n", target="y", positive="yes")
        result = job.run()
        print(f"A cold run of one algorithm on 50,000 rows: {result['seconds']:.1f} s")
        idle = [PROGRAMS / "mlpipe", "run", job.contract]
        print(f"An idle run: {seconds(lambda: subprocess.run(idle, capture_output=True, check=True), 5):.2f} s")
        print(
            f"--help: {seconds(lambda: subprocess.run([PROGRAMS / 'mlpipe', '--help'], capture_output=True), 5):.2f} s"
        )
        predict = [PROGRAMS / "mlpipe", "predict", job.contract, one, "--out", Path(scratch, "out.csv")]
        print(f"predict, one row: {seconds(lambda: subprocess.run(predict, capture_output=True, check=True), 3):.2f} s")
        model = load_model(find_model(load_project(job.contract), "champion").saved)
        print(f"One row in Python, the model loaded: {1000 * seconds(lambda: model.predict(row), 200):.1f} ms")
        batch(job, train, result["candidates"][0]["parameters"], rows)
        served(job, row)
        deployed(job)


if __name__ == "__main__":
    main()
