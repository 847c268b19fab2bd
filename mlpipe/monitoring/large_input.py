"""Score and count the rest of a large input on the Dask cluster, if one is up or named. None is ever started."""

import os
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import chain
from operator import attrgetter

import numpy as np
import pyarrow as pa

from mlpipe.contract.columns import Reading
from mlpipe.contract.model import Contract
from mlpipe.data.project import Project
from mlpipe.model.batches import Answers, Helper, Rows, score_table
from mlpipe.model.model import Model
from mlpipe.monitoring.watch import Observed, Watch
from mlpipe.services.live import live_servers

ROWS_TO_SCORE_HERE, SECONDS_TO_SCORE_HERE = 500_000, 5
"""Input that ends within both would gain less than it costs to connect."""


def cluster_helper(project: Project, watch: Watch | None, scheduler: str | None = None) -> Helper:
    def helper(
        model: Model, reading: Reading, explain: bool, stream: Iterator[Rows]
    ) -> Iterator[tuple[Rows, Answers | None]]:
        count, began = 0, time.monotonic()
        for rows in stream:
            is_large = count >= ROWS_TO_SCORE_HERE or (count and time.monotonic() - began > SECONDS_TO_SCORE_HERE)
            if is_large and (address := scheduler or _scheduler_of(project)):
                break
            count += len(rows.table)
            yield rows, None
        else:
            return
        from mlpipe.services.offload import offloaded

        work = partial(_score, model, reading, explain, project.contract if watch else None)
        for each, done in offloaded(address, "score rows", work, chain([rows], stream), attrgetter("table", "is_data")):
            is_counted = done and (watch is None or watch.merge(done[1]))
            yield each, done[0] if is_counted else None

    return helper


def _scheduler_of(project: Project) -> str | None:
    with suppress(OSError):  # Whoever may only read the project cannot take the lock of its `up`.
        return os.environ.get("DASK_SCHEDULER_ADDRESS") or live_servers(project.home).get("scheduler")
    return None


def _score(
    model: Model, reading: Reading, explain: bool, contract: Contract | None, table: pa.Table, is_data: np.ndarray
) -> tuple[Answers, Observed | None]:
    watch = Watch(contract, model) if contract else None
    return score_table(
        model, table, reading, explain, watch.add if watch else None, is_data
    ), watch.observed if watch else None
