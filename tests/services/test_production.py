"""The production shape: real servers that share no disk, each asking for credentials."""

import json
import shutil
import sys
from importlib.util import find_spec

import httpx
import pytest
from production import DEPLOY, PUBLIC_HOST, Production, postgres_program
from servers import eventually, listening_hosts

NEEDS = [shutil.which("weed"), shutil.which("openssl"), postgres_program("initdb")]
NEEDS += [find_spec(name) for name in ("s3fs", "boto3", "psycopg2", "flask_wtf")]
pytestmark = pytest.mark.skipif(not all(NEEDS), reason="needs the `servers` extra and the programs of .ci/services")


@pytest.fixture(scope="module")
def production(new_sandbox):
    with Production(new_sandbox()) as servers:
        servers.start_all()
        yield servers


@pytest.fixture(scope="module")
def bucket(production):
    import s3fs

    storage = s3fs.S3FileSystem(
        key=production.secrets["S3_ACCESS_KEY"],
        secret=production.secrets["S3_SECRET_KEY"],
        endpoint_url=production.url("8333"),
        use_listings_cache=False,
    )
    storage.mkdir("mlpipe")
    return storage


@pytest.fixture(scope="module")
def prefect(production):
    auth = ("admin", production.secrets["PREFECT_PASSWORD"])
    with httpx.Client(base_url=f"{production.url('4200')}/api", auth=auth, timeout=60) as client:
        yield client


@pytest.fixture(scope="module")
def deployed(production, prefect):
    sandbox = production.sandbox
    sandbox.write_contract(
        "state: s3://mlpipe/state\nscoring: {data: new/, out: scored/, every: 52w}\n", data="s3://mlpipe/incoming/"
    )
    eventually(lambda: prefect.get("/work_pools/mlpipe").status_code == 200)
    names = {
        "MLPIPE_NAME": "tiny",
        "MLPIPE_CONTRACT": str(sandbox.folder / "tiny.yaml"),
        "MLPIPE_CRON": "0 0 29 2 *",
    }
    deploy = ("prefect", "--no-prompt", "deploy", "--all", "--prefect-file", DEPLOY / "prefect.yaml")
    sandbox.run(*deploy, env=production.env("pool-worker") | names)
    return {
        kind: prefect.get(f"/deployments/name/{kind}/tiny").json()
        for kind in ("train", "retrain", "score", "score-new")
    }


@pytest.fixture(scope="module")
def trained(production, bucket, deployed):
    bucket.pipe("mlpipe/incoming/batch-0.parquet", production.sandbox.batch(0).to_parquet())
    production.sandbox.run("prefect", "deployment", "run", "train/tiny", "--watch", env=production.env("pool-worker"))


def test_every_server_refuses_a_stranger(production):
    assert httpx.post(f"{production.url('4200')}/api/flows/filter").status_code == 401
    assert httpx.get(f"{production.url('5000')}/api/2.0/mlflow/registered-models/search").status_code == 401
    assert httpx.get(f"{production.url('8333')}/mlpipe").status_code == 403
    knock = "import sys, distributed; distributed.Client(sys.argv[1], timeout=2)"
    done = production.sandbox.run(
        sys.executable, "-c", knock, f"tcp://127.0.0.1:{production.ports['8786']}", check=False
    )
    assert done.returncode != 0
    eventually(lambda: "TLS handshake failed" in (production.root / "dask-scheduler.log").read_text(), 10)


def test_mlflow_answers_what_a_reverse_proxy_passes_on_and_no_other_site(production):
    def status(host, origin):
        return httpx.post(
            f"{production.url('5000')}/ajax-api/2.0/mlflow/experiments/search",
            json={"max_results": 1},
            headers={"Host": host, "Origin": f"https://{origin}"},
            auth=("admin", production.secrets["MLFLOW_PASSWORD"]),
            timeout=60,
        ).status_code

    assert status(PUBLIC_HOST, PUBLIC_HOST) == 200
    assert [status("page.test", PUBLIC_HOST), status(PUBLIC_HOST, "page.test")] == [403, 403]


def test_prefect_yaml_gives_four_deployments_their_schedules_and_a_trigger(deployed, prefect):
    assert [deployment["work_pool_name"] for deployment in deployed.values()] == ["mlpipe"] * 4
    assert deployed["retrain"]["schedules"][0]["schedule"]["cron"] == "0 0 29 2 *"
    assert deployed["score-new"]["schedules"][0]["schedule"]["interval"] == 52 * 7 * 24 * 3600
    (automation,) = prefect.post("/automations/filter").json()
    assert automation["trigger"]["match"] == {"prefect.resource.id": "mlpipe.model.tiny"}


def test_a_pool_worker_trains_from_the_bucket_and_the_champion_loads_anywhere(production, bucket, trained):
    production.sandbox.batch(1).to_parquet(production.sandbox.folder / "new.parquet")
    score = (
        "import mlflow, pandas; rows = pandas.read_parquet('new.parquet');"
        "model = mlflow.pyfunc.load_model('models:/tiny@champion');"
        "print((model.predict(rows[['dose', 'age']])['prediction'] == rows['sick']).mean())"
    )
    accuracy = production.sandbox.run(sys.executable, "-c", score, env=production.env("pool-worker")).stdout
    assert float(accuracy.split()[-1]) > 0.75
    assert bucket.find("mlpipe/state") and bucket.find("mlpipe/mlflow")
    assert not (production.sandbox.folder / ".mlpipe/mlflow.db").exists()
    assert list((production.sandbox.folder / ".mlpipe").rglob("*.parquet")) == []


def test_credentials_reach_no_log_record_or_report(production, bucket, prefect, trained):
    written = [json.dumps(prefect.post(f"/{kind}/filter", json={}).json()).encode() for kind in ("logs", "flow_runs")]
    written += [path.read_bytes() for path in production.root.glob("*.log")]
    written += [path.read_bytes() for path in production.sandbox.folder.rglob("*") if path.is_file()]
    written += bucket.cat(bucket.find("mlpipe")).values()
    secrets = {name: value for name, value in production.secrets.items() if name != "S3_ACCESS_KEY"}
    assert [name for name, value in secrets.items() if any(value.encode() in text for text in written)] == []


def test_all_stays_on_loopback(production, trained):
    hosts = {host for process in production.processes.values() for host in listening_hosts(process.pid)}
    assert hosts == {"127.0.0.1"}
    assert production.sandbox.calls_out() == set()
