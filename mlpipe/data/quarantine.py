"""The quarantine: one Parquet file with every row that was read and not accepted."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from mlpipe.data.keys import ROW
from mlpipe.data.segments import Segment
from mlpipe.io.storage import Storage
from mlpipe.io.write import align

RULES = "__mlpipe_rules"
FILE_REJECTED = "the file is rejected"


@dataclass(frozen=True)
class Loss:
    segment: Segment
    file: str
    is_rejected: bool


def write_bad_rows(
    file: Storage, columns: list[str], raws: list[pa.Table], starts: np.ndarray, faults: dict[str, np.ndarray]
) -> None:
    """As text and as they were written, so that a value that could not be cast can be seen."""
    rows = np.unique(np.concatenate(list(faults.values())))
    reasons = np.full(len(rows), "", object)
    for name, broken in faults.items():
        reasons[np.searchsorted(rows, broken)] += f"; {name}"
    schema = pa.schema(dict.fromkeys(columns, pa.string()))
    by_chunk = np.split(rows, np.searchsorted(rows, starts[1:-1]))
    table = pa.concat_tables(
        align(_taken(raw, positions - start), schema)
        for raw, start, positions in zip(raws, starts, by_chunk, strict=False)
        if len(positions)
    )
    table = table.append_column(ROW, pa.array(rows)).append_column(RULES, pa.array([text[2:] for text in reasons]))
    with file.writing() as stream:
        pq.write_table(table, stream)


def _taken(raw: pa.Table, rows: np.ndarray) -> pa.Table:
    """A table with no columns, as of a file with none of the contract's, would lose its length."""
    return raw.take(rows) if raw.num_columns else pa.table({ROW: rows})


def write_quarantine(
    out: Storage, folder: Storage, columns: list[str], losses: list[Loss], repeats: dict[str, dict[str, np.ndarray]]
) -> None:
    """A row that breaks no rule itself, such as one of a rejected file, is listed without its values.

    `repeats` has ROWs by part and reason.
    """
    added = {"source_file": pa.string(), "row_number": pa.int64(), "rules_broken": pa.string()}
    added = {_unused(name, columns): kind for name, kind in added.items()}
    schema = pa.schema(added | dict.fromkeys(columns, pa.string()))
    by_part = defaultdict(list)
    for loss in losses:
        by_part[loss.segment.part].append(loss)
    with out.writing() as stream, pq.ParquetWriter(stream, schema) as writer:
        for part, part_losses in by_part.items():
            stored_rows = (folder / f"{part}.bad").read()
            bad = pq.read_table(pa.BufferReader(stored_rows)) if stored_rows else None
            tables = [
                pa.Table.from_arrays([pa.repeat(loss.file, len(rows)), _numbers(loss, rows), *rest], schema=schema)
                for loss in part_losses
                for rows, rest in _lost_rows(loss, bad, repeats.get(part, {}), columns)
            ]
            if tables:
                writer.write_table(pa.concat_tables(tables))


def _lost_rows(
    loss: Loss, bad: pa.Table | None, repeats: dict[str, np.ndarray], columns: list[str]
) -> Iterator[tuple[np.ndarray, list[pa.Array]]]:
    """ROWs, with their reasons and values."""
    start, stop = loss.segment.start, loss.segment.start + loss.segment.rows
    bad_rows = np.zeros(0, np.intp)
    if bad is not None:
        first, last = np.searchsorted(bad[ROW].to_numpy(), [start, stop])
        bad = bad.slice(first, last - first)
        bad_rows = bad[ROW].to_numpy()
        yield bad_rows, [bad[name] for name in (RULES, *columns)]
    others = {FILE_REJECTED: np.setdiff1d(np.arange(start, stop), bad_rows)} if loss.is_rejected else repeats
    for reason, rows in others.items():
        rows = np.sort(rows[(start <= rows) & (rows < stop)])
        yield rows, [pa.repeat(reason, len(rows)), *[pa.nulls(len(rows), pa.string())] * len(columns)]


def _numbers(loss: Loss, rows: np.ndarray) -> np.ndarray:
    return rows.astype(np.int64) - loss.segment.start + loss.segment.first_row


def _unused(name: str, columns: list[str]) -> str:
    return _unused(f"_{name}", columns) if name in columns else name
