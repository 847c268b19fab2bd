"""Large input is scored on the Dask cluster, with the result of scoring it in one process."""

import logging
import os
import signal
import socket
from contextlib import contextmanager

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from distributed import Event
from lending import applicants
from servers import eventually

import mlpipe
from mlpipe.errors import InputError
from mlpipe.futures import submit
from mlpipe.io import read
from mlpipe.limits import MAX_GROUP_VALUES
from mlpipe.model import batches
from mlpipe.monitoring import large_input
from mlpipe.monitoring.schedule import score_new_files
from mlpipe.services.live import claim
from mlpipe.services.offload import offloaded


@pytest.fixture
def scored_here(monkeypatch):
    """Makes a table of 500 rows, and any input of more large. Lists the tables that this process scores."""
    tables, score_table = [], batches.score_table
    monkeypatch.delenv("DASK_SCHEDULER_ADDRESS", raising=False)
    monkeypatch.setattr(read, "PIECE_ROWS", 500)
    monkeypatch.setattr(batches, "_BYTES_TO_JOIN", 1)
    monkeypatch.setattr(large_input, "ROWS_TO_SCORE_HERE", 500)
    monkeypatch.setattr(batches, "score_table", lambda *given: tables.append(given[1]) or score_table(*given))
    return tables


def predict(live, data, **options):
    done = mlpipe.predict(live.path, live.root / data, live.root / "out.parquet", **options)
    return done, pq.read_table(live.root / "out.parquet")


def test_the_cluster_gives_the_same_rows_and_findings(live, scored_here, shared_services):
    rows = applicants(4000, 1).astype({"sex": str})
    rows.loc[3000:, ["income", "sex"]] = None, "other"
    rows[:2000].to_parquet(live.root / "to_score" / "a.parquet")
    rows[2000:].to_csv(live.root / "to_score" / "b.csv", index=False, sep=";", decimal=",")
    alone = predict(live, "to_score", explain=True)
    assert len(scored_here) == 8 and alone[0]["monitoring"]["alarms"] and alone[0]["monitoring"]["labelled"] == 4000
    scored_here.clear()
    assert predict(live, "to_score", explain=True, scheduler=shared_services.scheduler_address()) == alone
    assert len(scored_here) < 4


def test_scheduled_scoring_uses_the_cluster_of_up(live, scored_here, shared_services):
    applicants(3000, 1).to_parquet(live.root / "to_score" / "a.parquet")
    with claim(live.project.home) as publish:
        publish({"scheduler": shared_services.scheduler_address()})
        score_new_files(live.project, lambda *_: None)
    assert len(scored_here) < 4 and pd.read_parquet(live.root / "scored").loan.equals(applicants(3000, 1).loan)


def test_too_many_groups_and_a_bad_file_are_told_as_without_a_cluster(live, scored_here, shared_services):
    rows, scheduler = applicants(3 * MAX_GROUP_VALUES, 1), shared_services.scheduler_address()
    rows.assign(sex=(rows.index // 2).astype(str)).to_parquet(live.root / "to_score" / "a.parquet")
    alone = predict(live, "to_score")
    assert "different values" in str(alone[0]["monitoring"]["notes"])
    assert predict(live, "to_score", scheduler=scheduler) == alone
    rows[["loan"]].to_parquet(live.root / "to_score" / "b.parquet")
    with pytest.raises(InputError, match=r"^b\.parquet: the rows lack"):
        predict(live, "to_score", scheduler=scheduler)


@pytest.mark.parametrize("rows", [500, 1500])
def test_only_large_input_calls_the_scheduler_and_it_need_not_answer(live, scored_here, caplog, rows):
    applicants(rows, 1).to_parquet(live.root / "a.parquet")
    with socket.socket() as closed, caplog.at_level(logging.INFO, "mlpipe"):
        closed.bind(("127.0.0.1", 0))
        _, table = predict(live, "a.parquet", scheduler=f"tcp://127.0.0.1:{closed.getsockname()[1]}")
    assert len(table) == rows and ("without the Dask cluster" in caplog.text) == (rows > 500)


def tables(count, taken):
    return (taken.append(number) or pa.table({"n": [number]}) for number in range(count))


def test_a_killed_worker_costs_only_time_and_few_tables_are_held(dask_client, tmp_path):
    mark, taken, answers = tmp_path / "killed", [], []

    def work(table):
        if table["n"][0].as_py() == 5 and not mark.exists():
            mark.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return table["n"][0].as_py()

    for table, answer in offloaded(dask_client.scheduler.address, "test", work, tables(20, taken), lambda it: [it]):
        assert table["n"][0].as_py() == len(answers) >= len(taken) - 5
        answers.append(answer)
    dask_client.wait_for_workers(2, 60)
    assert mark.exists() and all(answer in (number, None) for number, answer in enumerate(answers))
    assert len(answers) == 20 and answers[-1] == 19


@contextmanager
def every_worker_busy(client):
    release = Event(client=client)
    long_fits = [submit(client, "long fit", lambda name: Event(name).wait(), release.name) for _ in range(2)]
    try:
        eventually(lambda: all(client.processing().values()))
        yield
    finally:
        release.set()
        client.gather(long_fits)


def test_scoring_does_not_wait_for_training(dask_client):
    with every_worker_busy(dask_client):
        done = offloaded(dask_client.scheduler.address, "test", len, tables(2, []), lambda it: [it])
        assert [answer for _, answer in done] == [None, None]
