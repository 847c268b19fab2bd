"""The quarantine: one Parquet file with every row that was read and not accepted."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from mlpipe.data.ingest import RULES, Segment
from mlpipe.data.keys import ROW
from mlpipe.state.storage import Storage

FILE_REJECTED = "the file is rejected"


@dataclass(frozen=True)
class Loss:
    segment: Segment
    file: str
    is_rejected: bool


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
        for part, own in by_part.items():
            stored_rows = (folder / f"{part}.bad").read()
            bad = pq.read_table(pa.BufferReader(stored_rows)) if stored_rows else None
            tables = [
                pa.Table.from_arrays([pa.repeat(loss.file, len(rows)), _numbers(loss, rows), *rest], schema=schema)
                for loss in own
                for rows, rest in _lost_rows(loss, bad, repeats.get(part, {}), columns)
            ]
            if tables:
                writer.write_table(pa.concat_tables(tables))


def _lost_rows(
    loss: Loss, bad: pa.Table | None, repeats: dict[str, np.ndarray], columns: list[str]
) -> Iterator[tuple[np.ndarray, list[pa.Array]]]:
    """ROWs, with their reasons and values."""
    start, stop = loss.segment.start, loss.segment.start + loss.segment.rows
    own = np.zeros(0, np.intp)
    if bad is not None:
        first, last = np.searchsorted(bad[ROW].to_numpy(), [start, stop])
        bad = bad.slice(first, last - first)
        own = bad[ROW].to_numpy()
        yield own, [bad[name] for name in (RULES, *columns)]
    others = {FILE_REJECTED: np.setdiff1d(np.arange(start, stop), own)} if loss.is_rejected else repeats
    for reason, rows in others.items():
        rows = np.sort(rows[(start <= rows) & (rows < stop)])
        yield rows, [pa.repeat(reason, len(rows)), *[pa.nulls(len(rows), pa.string())] * len(columns)]


def _numbers(loss: Loss, rows: np.ndarray) -> np.ndarray:
    return rows.astype(np.int64) - loss.segment.start + loss.segment.first_row


def _unused(name: str, columns: list[str]) -> str:
    return _unused(f"_{name}", columns) if name in columns else name
