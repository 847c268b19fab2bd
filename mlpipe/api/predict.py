"""`mlpipe predict`: score rows with a trained model."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from fnmatch import fnmatchcase
from glob import has_magic
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from mlpipe.contract.columns import Reading
from mlpipe.data.project import Project, load_project
from mlpipe.errors import FileError, InputError
from mlpipe.io.files import DataFile, without_secrets
from mlpipe.io.headers import folded, numbered
from mlpipe.io.read import Batch, Piece, data_listing, naming, read_every_row
from mlpipe.io.write import align, common_schema, write_batches
from mlpipe.model.model import Model, load_model
from mlpipe.tracking.lookup import find_model

_BYTES_TO_JOIN, _TABLES_TO_JOIN = 4_000_000, 1000

FileBatch = tuple[DataFile, Batch]


def predict(
    contract: str | os.PathLike,
    data: str | os.PathLike | pd.DataFrame,
    out: str | os.PathLike | None = None,
    *,
    model: str | int = "champion",
    explain: bool = False,
) -> Any:
    """The rows, in order, with the model's answer added. `model` is "champion", a version, or a candidate's name.

    With `out` they are streamed to that file, and counts are returned. Without, they are returned as a DataFrame.
    """
    project = load_project(os.fspath(contract))
    if isinstance(data, pd.DataFrame):
        if out is not None:
            raise InputError("a DataFrame is returned as one. Leave `out` out, and save the result yourself.")
        added = load_model(find_model(project, str(model))[1]).predict(data, explain)
        return data.set_axis(_kept_names(list(data.columns), list(added)), axis=1).assign(
            **{c: added[c].array for c in added}
        )
    listing = data_listing(os.fspath(data))
    files = listing.files
    if out is not None:
        _refuse_overwriting(project, os.fspath(data), files, os.fspath(out))
    label, saved = find_model(project, str(model))
    scored = _scored(load_model(saved), files, project.contract.reading, explain)
    if out is None:
        return pa.concat_tables(scored).to_pandas()
    counts = {"rows": 0, "flagged": 0}
    with write_batches(os.fspath(out)) as write, ThreadPoolExecutor(1) as writer:
        written = writer.submit(lambda: None)
        for table in scored:  # One table is written while the next is scored.
            counts["rows"] += len(table)
            counts["flagged"] += len(table) - table["problems"].null_count
            written.result()
            written = writer.submit(write, table)
        written.result()
    return (
        counts
        | {"model": label, "out": without_secrets(out)}
        | ({"skipped": listing.skipped} if listing.skipped else {})
    )


def _scored(model: Model, files: list[DataFile], reading: Reading, explain: bool) -> Iterator[pa.Table]:
    # Today's contract says how files are laid out, but what counts as missing is what the model learned with.
    reading = reading.model_copy(update={"missing_values": model.input_reading.missing_values})
    schema = common_schema(files, reading) if len(files) > 1 else None
    files = [file for file in files if file.size or file.version is not None] or files[:1]
    model = model.for_batches(lambda: (batch.table for _, batch in _tables(files, reading)), reading)
    for alike in _alike(_tables(files, reading)):
        table = pa.concat_tables(batch.table for _, batch in alike)
        try:
            added = model.score(table, explain, reading)
        except FileError:
            for file, rows in alike:  # One at a time, to name the file at fault.
                with naming(file):
                    model.score(rows.table, explain, reading)
            raise
        added["problems"] = _with_strays(added["problems"], [batch for _, batch in alike])
        table = table.rename_columns(numbered(table.column_names))
        table = align(table, schema) if schema else table
        yield pa.table([*table.columns, *added.values()], [*_kept_names(table.column_names, list(added)), *added])


def _with_strays(problems: pa.Array, batches: list[Batch]) -> pa.Array:
    """A row that is not data keeps its place, so that the others keep theirs."""
    if not any(batch.strays for batch in batches):
        return problems
    reasons, start = np.full(len(problems), None, object), 0
    for batch in batches:
        for reason, rows in batch.strays.items():
            reasons[start + rows] = reason
        start += len(batch.table)
    return pc.coalesce(pa.array(reasons, pa.string()), problems)


def _tables(files: list[DataFile], reading: Reading) -> Iterator[FileBatch]:
    return ((file, batch) for file in files for batch in read_every_row(Piece(file, 0, 0, 0), reading))


def _alike(tables: Iterator[FileBatch]) -> Iterator[list[FileBatch]]:
    """Runs of small tables that are laid out and spelled alike, as each call of a model has a fixed cost."""
    run: list[FileBatch] = []
    size = 0
    for file, batch in tables:
        table = batch.table
        if run and not table.schema.equals(run[0][1].table.schema, check_metadata=True):
            yield run
            run, size = [], 0
        run.append((file, batch))
        size += table.get_total_buffer_size()
        if size >= _BYTES_TO_JOIN or len(run) >= _TABLES_TO_JOIN:
            yield run
            run, size = [], 0
    if run:
        yield run


def _kept_names(names: list[Any], added: list[str]) -> list[Any]:
    """An input column named like an added one is kept under another name."""
    clashes, taken = {folded(name) for name in added}, {*names, *added}

    def unused(name: str) -> str:
        return unused(f"input_{name}") if name in taken else name

    return [unused(name) if isinstance(name, str) and folded(name) in clashes else name for name in names]


def _refuse_overwriting(project: Project, data: str, files: list[DataFile], out: str) -> None:
    def resolved(location: str) -> str:
        location = location.removeprefix("file://")
        return (
            without_secrets(location).rstrip("/")
            if "://" in location
            else os.path.realpath(os.path.expanduser(location))
        )

    contract, target = project.contract, resolved(out)
    learned = [project.locate(location) for location in (contract.data, contract.test_data) if location]
    for location, role in [
        (data, "scored"),
        *((file.url, "scored") for file in files),
        *((location, "trained on") for location in learned),
    ]:
        source = resolved(location)
        if target == source or target.startswith(f"{source}/") or _matches(target, source):
            raise InputError(
                f"{without_secrets(out)} would be among the files that are {role}. Give --out another place."
            )


def _matches(path: str, pattern: str) -> bool:
    return (
        has_magic(pattern) and fnmatchcase(path, pattern) and ("**" in pattern or path.count("/") == pattern.count("/"))
    )
