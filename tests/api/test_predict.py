import os
import socket
import subprocess
import sys
from pathlib import Path

import httpx
import numpy as np
import pandas as pd
import psutil
import pytest
from projects import CONTRACT, Folder, patients
from servers import eventually

import mlpipe
from mlpipe.errors import InputError

ODD = 'größe [cm], "x" 身高'
COLUMNS = CONTRACT["columns"] | {
    "site": {"type": "category", "values": ["north", "south", "east", "007"]},
    ODD: {"type": "integer"},
    "seen": {"type": "datetime"},
    "prediction": {"type": "boolean"},
}


def rows(count, seed=0):
    frame, random = patients(count, seed), np.random.default_rng(seed)
    seen = pd.Timestamp("2024-01-01", tz="Europe/Paris") + pd.to_timedelta(random.integers(0, 9000, count), "h")
    more = {
        ODD: pd.array(random.integers(150, 200, count), "Int32"),
        "seen": seen,
        "prediction": random.random(count) < 0.5,
    }
    return frame.assign(**more).astype({"site": "category"})


@pytest.fixture(scope="module")
def trained(tmp_path_factory, shared_services):
    folder = Folder(tmp_path_factory.mktemp("trained")).contract(columns=COLUMNS, algorithms=None).add("a", rows(1200))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PREFECT_API_URL", shared_services.prefect_url())
        folder.result = folder.run(scheduler=shared_services.scheduler_address())
    return folder


def predict_file(trained, tmp_path, frame, **options):
    frame.to_parquet(tmp_path / "in.parquet", row_group_size=7)
    mlpipe.predict(trained.path, tmp_path / "in.parquet", tmp_path / "out.parquet", **options)
    return pd.read_parquet(tmp_path / "out.parquet")


def test_rows_come_back_in_order_with_the_answer_added(trained, tmp_path):
    frame = rows(300, 1)
    scored = predict_file(trained, tmp_path, frame)
    assert list(scored) == [*frame.columns[:-1], "input_prediction", "prediction", "probability", "problems"]
    assert scored.patient.tolist() == frame.patient.tolist() and scored.input_prediction.equals(frame.prediction)
    assert (scored.prediction == frame.ill).mean() > 0.8 and scored.problems.isna().all()


def test_a_row_scores_the_same_alone_in_any_batch_and_from_any_format(trained, tmp_path):
    frame = rows(40, 1)
    frame.to_csv(tmp_path / "in.csv", index=False, sep=";", decimal=",")
    for line in trained.result["candidates"]:
        options = {"model": line["algorithm"]}
        together = mlpipe.predict(trained.path, frame, **options)
        alone = mlpipe.predict(trained.path, frame.iloc[[17], ::-1].drop(columns=["ill", "sex"]), **options)
        assert alone.probability[17] == pytest.approx(together.probability[17], abs=1e-9)
        for other in (
            predict_file(trained, tmp_path, frame, **options),
            mlpipe.predict(trained.path, tmp_path / "in.csv", **options),
        ):
            assert np.allclose(other.probability, together.probability, atol=1e-9)
            assert other.prediction.tolist() == together.prediction.tolist()


def test_small_files_score_as_their_rows_do_together(trained, tmp_path):
    frame = rows(600, 1)
    for start in range(0, 600, 100):  # Each file has its own categories, and all have more than its codes can count.
        frame[start : start + 100].astype({"patient": "category"}).to_parquet(
            tmp_path / f"{start}.parquet", index=False
        )
    rows(5, 2).to_csv(tmp_path / "250.csv", index=False, sep=";", decimal=",")
    expected = mlpipe.predict(trained.path, pd.concat([frame[:300], rows(5, 2), frame[300:]]))
    scored = mlpipe.predict(trained.path, tmp_path)
    assert scored.patient.tolist() == expected.patient.tolist()
    assert np.allclose(scored.probability, expected.probability, atol=1e-9)


def test_the_file_at_fault_is_named_among_small_ones(trained, tmp_path):
    for name, marker in {"a": "1.5", "b": "1,234", "c": "2.5"}.items():
        rows(1).assign(marker=marker).to_parquet(tmp_path / f"{name}.parquet")
    with pytest.raises(InputError, match=r"^b\.parquet: column 'marker'"):
        mlpipe.predict(trained.path, tmp_path)


def test_rows_that_break_the_contract_are_scored_and_flagged(trained, tmp_path):
    frame = rows(5, 1).astype({"site": str, "marker": str})
    frame.loc[:2, "marker"] = ["99", "high", None]
    frame.loc[3, "site"] = "atlantis"
    frame.loc[4, ["noise", ODD, "seen"]] = None
    scored = predict_file(trained, tmp_path, frame)
    assert scored.probability.between(0, 1).all()
    assert scored.problems.fillna("").tolist() == [
        "marker must be at least -20 and at most 20",
        "marker must be of type number",
        "marker must have a value",
        "site must be one of its listed values",
        "",
    ]
    assert "no feature has a value" in predict_file(trained, tmp_path, rows(1).reindex([0, 1])).problems[1]
    assert set(predict_file(trained, tmp_path, rows(3).drop(columns="noise")).problems) == {"noise is absent"}


def test_a_code_that_has_lost_its_zeros_is_still_known(folder):
    frame = patients(400, strength=0).assign(site=lambda own: np.where(own.ill == "yes", "007", "012"))
    folder.add("a", frame).run()
    assert mlpipe.predict(folder.path, frame.astype({"site": int})).prediction.equals(frame.ill)


def test_no_rows_give_no_rows_and_every_column(trained, tmp_path):
    assert list(predict_file(trained, tmp_path, rows(0)))[-3:] == ["prediction", "probability", "problems"]


def test_a_lacking_column_is_named_and_no_half_file_is_left(trained, tmp_path):
    (tmp_path / "in").mkdir()
    rows(10).to_parquet(tmp_path / "in" / "a.parquet")
    rows(10).rename(columns={"marker": "markr"}).to_parquet(tmp_path / "in" / "b.parquet")
    with pytest.raises(InputError, match=r"b\.parquet: the rows lack 'marker'.*markr"):
        mlpipe.predict(trained.path, tmp_path / "in", tmp_path / "out.csv")
    assert [file.name for file in tmp_path.iterdir()] == ["in"]


def test_neither_the_input_nor_the_training_data_is_written_over(trained, tmp_path):
    source = tmp_path / "in.parquet"
    rows(10).to_parquet(source)
    (tmp_path / "link.parquet").symlink_to(source)
    before = source.read_bytes()
    places = [(source, source), (source, tmp_path / "link.parquet"), (tmp_path, tmp_path / "new.parquet")]
    for data, out in [
        *places,
        (tmp_path / "i*.parquet", tmp_path / "i2.parquet"),
        (source, trained.data / "b.parquet"),
    ]:
        with pytest.raises(InputError, match="another place"):
            mlpipe.predict(trained.path, data, out)
    assert source.read_bytes() == before


@pytest.mark.parametrize(("model", "message"), [(7, "no version 7. It has: 1"), ("svn", "Did you mean 'svm'")])
def test_an_unknown_model_is_named(trained, model, message):
    with pytest.raises(InputError, match=message):
        mlpipe.predict(trained.path, rows(1), model=model)


def test_explain_gives_reasons_and_for_knn_neighbours(trained):
    frame = rows(2, 1).assign(marker=[4.5, -2.0])
    for line in trained.result["candidates"]:
        scored = mlpipe.predict(trained.path, frame, model=line["algorithm"], explain=True)
        assert scored.reasons[0].startswith("marker = 4.5 (+") and scored.reasons[1].startswith("marker = -2 (-")
        assert ("neighbours" in scored) == (line["algorithm"] == "knn")
    known = mlpipe.predict(trained.path, rows(1200)[:30], model="knn", explain=True)
    nearest = known.neighbours.str.extract(r"^(\w+) at distance .*?marker = ([-\d.e]+)")
    assert (np.isclose(nearest[1].astype(float), known.marker, atol=1e-3) & (nearest[0] == known.ill)).mean() > 0.5


@pytest.mark.parametrize(("labels", "positive"), [([0, 1], 1), ([False, True], True), (["<=50K", ">50K"], ">50K")])
def test_predictions_are_the_users_own_labels(folder, labels, positive):
    frame = patients(300).assign(ill=lambda own: np.array(labels)[(own.ill == "yes").astype(int)])
    folder.contract(positive=positive, fairness=None).add("a", frame).run()
    scored = mlpipe.predict(folder.path, frame)
    assert scored.prediction.dtype == frame.ill.dtype and (scored.prediction == frame.ill).mean() > 0.8


def test_mlflow_serves_the_champion(trained):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    programs = Path(sys.executable).parent
    command = [
        programs / "mlflow",
        "models",
        "serve",
        "-m",
        "models:/model@champion",
        "-p",
        str(port),
        "--env-manager=local",
    ]
    environment = {"MLFLOW_TRACKING_URI": trained.project.tracking_uri, "PATH": f"{programs}:{os.environ['PATH']}"}
    server = psutil.Popen(command, env=os.environ | environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)

    def post(frame):
        body = f'{{"dataframe_records": {frame.to_json(orient="records", date_format="iso", double_precision=15)}}}'
        return httpx.post(
            f"http://127.0.0.1:{port}/invocations", content=body, headers={"content-type": "application/json"}
        )

    def is_up():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    frame = rows(6, 1)
    frame.loc[2, ["noise", "site"]] = None
    try:
        eventually(is_up)
        served = pd.DataFrame(post(frame).json()["predictions"])
        [alone], refused = post(frame[2:3]).json()["predictions"], post(frame.drop(columns="marker"))
    finally:
        for process in [*server.children(recursive=True), server]:
            process.kill()
        server.wait()
    expected = mlpipe.predict(trained.path, frame)
    assert np.allclose(served.probability, expected.probability) and served.prediction.equals(expected.prediction)
    assert alone["probability"] == pytest.approx(expected.probability[2]) and alone["problems"] is None
    assert refused.status_code == 400 and "lack 'marker'" in refused.text


def test_a_model_loads_where_only_its_own_requirements_are_installed(trained, tmp_path):
    """The other packages are hidden from a fresh interpreter, and mlpipe with them."""
    location = trained.mlflow.get_model_version_download_uri("model", "1")
    script = f"""
import sys
sys.meta_path[:] = [finder for finder in sys.meta_path if "mlpipe" not in getattr(finder, "__module__", "")]
sys.modules.update(dict.fromkeys(["prefect", "dask", "distributed", "great_expectations", "duckdb", "filelock"]))
import mlflow.pyfunc
answer = mlflow.pyfunc.load_model({location!r}).predict({{"marker": 5.0}})
print(answer.prediction[0], sys.modules["mlpipe"].__file__)
"""
    said = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert said.stdout.startswith("yes "), said.stderr
    assert "mlpipe.zip" in said.stdout or "site-packages" in said.stdout
