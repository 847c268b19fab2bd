"""Score files of any size, one table at a time."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mlpipe.contract.columns import Reading
from mlpipe.errors import FileError
from mlpipe.features.encoded import Encoded
from mlpipe.io.files import DataFile
from mlpipe.io.headers import folded, numbered
from mlpipe.io.read import Batch, Piece, naming, read_every_row
from mlpipe.io.stray_rows import is_stray
from mlpipe.io.write import align, common_schema, write_batches
from mlpipe.model.model import Model
from mlpipe.tasks.metrics import Outcome

_BYTES_TO_JOIN, _TABLES_TO_JOIN = 4_000_000, 1000

FileBatch = tuple[DataFile, Batch]


class Rows(NamedTuple):
    """What one call of a model scores, and where it comes from."""

    table: pa.Table
    parts: list[FileBatch]

    @property
    def is_data(self) -> np.ndarray:
        return ~np.concatenate([is_stray(batch.strays, len(batch.table)) for _, batch in self.parts])


Answers = dict[str, pa.Array]
Helper = Callable[[Model, Reading, bool, Iterator[Rows]], Iterator[tuple[Rows, Answers | None]]]
"""Passes the rows on in order, with the answers for those that it has had scored and watched elsewhere."""
Watcher = Callable[[pa.Table, Reading, Encoded, Outcome], None]
"""Is shown raw rows, how they are read, their encoding and their answers."""


def score_table(
    model: Model,
    raw: pa.Table,
    reading: Reading,
    explain: bool,
    watcher: Watcher | None,
    is_data: np.ndarray | None = None,
) -> Answers:
    """A row that is not data, such as a total, is not shown to the watcher."""

    def observe(_: pa.Table, x: Encoded, outcome: Outcome) -> None:
        assert watcher
        if is_data is None or is_data.all():
            watcher(raw, reading, x, outcome)
        elif is_data.any():
            watcher(raw.filter(is_data), reading, x[is_data], outcome[is_data])

    return model.score(raw, explain, reading, observe if watcher else None)


def score_files(
    model: Model,
    files: list[DataFile],
    reading: Reading,
    explain: bool = False,
    watcher: Watcher | None = None,
    constants: dict[str, Any] | None = None,
    helper: Helper | None = None,
) -> Iterator[pa.Table]:
    """The rows, in order, with the model's columns and a column for each of the `constants`."""
    # Today's contract says how files are laid out, but what counts as missing is what the model learned with.
    reading = reading.model_copy(update={"missing_values": model.input_reading.missing_values})
    schema = common_schema(files, reading) if len(files) > 1 else None
    files = [file for file in files if file.size or file.version is not None] or files[:1]
    model = model.for_batches(lambda: (batch.table for _, batch in _tables(files, reading)), reading)
    stream = (Rows(pa.concat_tables(batch.table for _, batch in run), run) for run in _alike(_tables(files, reading)))
    for each, given in helper(model, reading, explain, stream) if helper else zip(stream, repeat(None)):
        table, alike = each
        try:
            added = given or score_table(model, table, reading, explain, watcher, each.is_data)
        except FileError:
            for file, rows in alike:  # One at a time, to name the file at fault.
                with naming(file):
                    model.score(rows.table, explain, reading)
            raise
        added["problems"] = _with_strays(added["problems"], [batch for _, batch in alike])
        added |= {name: pa.repeat(value, len(table)) for name, value in (constants or {}).items()}
        table = table.rename_columns(numbered(table.column_names))
        table = align(table, schema) if schema else table
        yield pa.table([*table.columns, *added.values()], [*kept_names(table.column_names, list(added)), *added])


def write_scored(tables: Iterable[pa.Table], out: str) -> dict[str, int]:
    """Returns how many `rows` there are, and how many are `flagged`."""
    counts = {"rows": 0, "flagged": 0}
    with write_batches(out) as write, ThreadPoolExecutor(1) as writer:
        written = writer.submit(lambda: None)
        for table in tables:  # One table is written while the next is scored.
            counts["rows"] += len(table)
            counts["flagged"] += len(table) - table["problems"].null_count
            written.result()
            written = writer.submit(write, table)
        written.result()
    return counts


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


def kept_names(names: list[Any], added: list[str]) -> list[Any]:
    """An input column named like an added one is kept under another name."""
    clashes, taken = {folded(name) for name in added}, {*names, *added}

    def unused(name: str) -> str:
        return unused(f"input_{name}") if name in taken else name

    return [unused(name) if isinstance(name, str) and folded(name) in clashes else name for name in names]
