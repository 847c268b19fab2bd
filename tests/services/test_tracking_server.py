"""MLflow with accounts on PostgreSQL, and an S3 server."""

import shutil
from importlib.util import find_spec

import httpx
import pytest
from production import Production, postgres_program
from projects import Folder, patients

import mlpipe
from mlpipe.errors import DamagedModel, ServiceError
from mlpipe.io.storage import Storage

NEEDS = [shutil.which("weed"), shutil.which("openssl"), postgres_program("initdb")]
NEEDS += [find_spec(name) for name in ("s3fs", "boto3", "psycopg2", "flask_wtf")]
pytestmark = pytest.mark.skipif(not all(NEEDS), reason="needs the `servers` extra and the programs of .ci/services")
PASSWORD = "a password of some length"


@pytest.fixture(scope="module")
def production(new_sandbox):
    with Production(new_sandbox()) as servers:
        servers.start_storage()
        servers.start_postgres()
        servers.start_service("mlflow")
        servers.wait_for("storage", "8333", "/healthz")
        servers.wait_for("mlflow", "5000", "/health")
        yield servers


@pytest.fixture
def bucket(production, monkeypatch):
    """As `Storage` reaches it."""
    import fsspec

    secrets = production.secrets
    options = {
        "key": secrets["S3_ACCESS_KEY"],
        "secret": secrets["S3_SECRET_KEY"],
        "endpoint_url": production.url("8333"),
    }
    monkeypatch.setitem(fsspec.config.conf, "s3", options | {"use_listings_cache": False})
    storage = fsspec.filesystem("s3")
    storage.makedirs("mlpipe", exist_ok=True)
    return storage


def test_a_user_who_is_no_admin_trains_predicts_and_cleans(production, bucket, servers, tmp_path, monkeypatch):
    admin = ("admin", production.secrets["MLFLOW_PASSWORD"])
    for user in ("ann", "bob"):
        account = {"username": user, "password": PASSWORD}
        httpx.post(f"{production.url('5000')}/api/2.0/mlflow/users/create", json=account, auth=admin).raise_for_status()
    monkeypatch.setenv("MLFLOW_TRACKING_URI", production.url("5000"))
    monkeypatch.setenv("MLFLOW_TRACKING_USERNAME", "ann")
    monkeypatch.setenv("MLFLOW_TRACKING_PASSWORD", PASSWORD)
    folder = Folder(tmp_path).contract(algorithms=["logistic_regression", "knn"], intended_use="Screening. " * 600)
    assert folder.add("a", patients(600)).run()["outcome"] == "promoted"
    assert len(mlpipe.predict(folder.path, patients(3))) == 3 and mlpipe.status(folder.path)["champion"]["version"] == 1
    assert mlpipe.clean(folder.contract(algorithms=None).path)["models"] == 1

    [champion] = [file for file in bucket.find("mlpipe/mlflow") if file.endswith("model.msgpack")]
    bucket.rm(champion)
    with pytest.raises(DamagedModel):
        mlpipe.predict(folder.path, patients(3))
    monkeypatch.setenv("MLFLOW_TRACKING_USERNAME", "bob")
    with pytest.raises(ServiceError, match="your MLflow user"):
        folder.run(force=True)


def test_a_failed_write_leaves_no_upload_open_and_the_old_object_whole(bucket):
    file = Storage("s3://mlpipe/state") / "part"
    file.write(b"old")
    for size in (10, 60_000_000):
        with pytest.raises(ZeroDivisionError), file.writing() as stream:
            stream.write(bytes(size))
            assert size < 100 or bucket.list_multipart_uploads("mlpipe")
            stream.write(1 / 0)
        assert file.read() == b"old" and not bucket.list_multipart_uploads("mlpipe")
    assert file.ends_with(b"ld") and not file.ends_with(b"longer") and not (file.parent / "gone").ends_with(b"x")
