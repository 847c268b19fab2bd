"""Bring the rows of each id together, for streams too large for memory."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa

BUCKET_ROWS = 500_000
_MOST_BUCKETS = 200
"""Each is an open file, and some systems allow only 256."""


def by_id(tables: Iterable[pa.Table], column: str, rows: int) -> Iterator[pa.Table]:
    """The same rows, with all that share the uint64 hash in `column` in one table. `rows` is about how many come.

    More rows than fit in one table go through a private temporary folder, which is removed at the end.
    """
    buckets = min(-(-rows // BUCKET_ROWS), _MOST_BUCKETS)
    if buckets <= 1:
        yield from (pa.concat_tables(held) for held in [list(tables)] if held)
        return
    with TemporaryDirectory(prefix="mlpipe-") as folder:
        with ExitStack() as stack:
            writers: dict[int, pa.ipc.RecordBatchStreamWriter] = {}
            for table in tables:
                places = table[column].to_numpy() % np.uint64(buckets)
                for bucket in np.unique(places).tolist():
                    if bucket not in writers:
                        writers[bucket] = stack.enter_context(pa.ipc.new_stream(f"{folder}/{bucket}", table.schema))
                    writers[bucket].write_table(table.filter(places == bucket))
        for bucket in sorted(writers):
            yield pa.ipc.open_stream(Path(folder, str(bucket)).read_bytes()).read_all()
