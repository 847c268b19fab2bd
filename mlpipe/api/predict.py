"""`mlpipe predict`: score rows with a trained model, and check that they are like those that it learned from."""

import os
import warnings
from typing import Any

import pandas as pd
import pyarrow as pa

from mlpipe.data.outputs import refuse_overwriting
from mlpipe.data.project import load_project
from mlpipe.errors import InputError
from mlpipe.io.files import without_secrets
from mlpipe.io.frames import table_from_frame
from mlpipe.io.read import data_listing
from mlpipe.model.batches import kept_names, score_files, score_table, write_scored
from mlpipe.model.model import load_model
from mlpipe.monitoring.large_input import cluster_helper
from mlpipe.monitoring.reference import FEWEST_ROWS
from mlpipe.monitoring.watch import Watch, watch_of
from mlpipe.tracking.lookup import find_model

_MOST_WARNINGS = 5


def predict(
    contract: str | os.PathLike,
    data: str | os.PathLike | pd.DataFrame,
    out: str | os.PathLike | None = None,
    *,
    model: str | int = "champion",
    explain: bool = False,
    monitor: bool = True,
    scheduler: str | None = None,
) -> Any:
    """The rows, in order, with the model's answer added. `model` is "champion", a version, or a candidate's name.

    With `out` they are streamed to that file, and counts and the findings of `monitoring` are returned. Without, they
    are returned as a DataFrame, and an alarm is a warning. Large files are scored on the Dask cluster of `scheduler`,
    DASK_SCHEDULER_ADDRESS or a running `up`, if there is one.
    """
    project = load_project(os.fspath(contract))
    if isinstance(data, pd.DataFrame):
        if out is not None:
            raise InputError("a DataFrame is returned as one. Leave `out` out, and save the result yourself.")
        loaded = load_model(find_model(project, str(model)).saved)
        watch = watch_of(project.contract, loaded) if monitor and len(data) >= FEWEST_ROWS else None
        columns = score_table(
            loaded, table_from_frame(data), loaded.input_reading, explain, watch.add if watch else None
        )
        added = pa.table(columns).to_pandas()
        _warn(watch)
        return data.set_axis(kept_names(list(data.columns), list(added)), axis=1).assign(
            **{c: added[c].array for c in added}
        )
    listing = data_listing(os.fspath(data))
    if out is not None:
        refuse_overwriting(project, os.fspath(data), listing.files, os.fspath(out))
    found = find_model(project, str(model))
    loaded = load_model(found.saved)
    watch = watch_of(project.contract, loaded) if monitor else None
    watcher, helper = watch.add if watch else None, cluster_helper(project, watch, scheduler)
    scored = score_files(loaded, listing.files, project.contract.reading, explain, watcher, helper=helper)
    if out is None:
        frame = pa.concat_tables(scored).to_pandas()
        _warn(watch)
        return frame
    return (
        write_scored(scored, os.fspath(out))
        | {"model": found.called, "version": found.version, "out": without_secrets(out)}
        | {"monitoring": watch and watch.findings()}
        | ({"skipped": listing.skipped} if listing.skipped else {})
    )


def _warn(watch: Watch | None) -> None:
    if watch and (alarms := watch.findings()["alarms"]):
        texts = " ".join(alarm["text"] for alarm in alarms[:_MOST_WARNINGS])
        warnings.warn(f"The rows are scored, but raise an alarm. {texts} `mlpipe.monitor` says more.", stacklevel=4)
