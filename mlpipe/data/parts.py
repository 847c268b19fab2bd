"""Validated rows on storage. A part is an Arrow file sorted by key, with one record batch for each range of keys.

Keys are hashes, so any range of them is a random sample that holds every row of its ids, and is read on its own.
"""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from math import ceil, floor

import numpy as np
import pyarrow as pa

from mlpipe.data.keys import KEY, ROW, position
from mlpipe.data.late_labels import stored_labels
from mlpipe.io.storage import Storage

_ROWS_A_BATCH = 2048
MOST_BATCHES = 64
"""Those of a full part."""
Span = tuple[float, float]


@dataclass(frozen=True)
class Part:
    file: Storage
    is_test: bool = False
    kept: bytes | None = None
    """Compressed bits by ROW, when some rows come from files that are gone, rejected or exported again."""
    labels: tuple[str, Storage] | None = None
    """The target's name, and the late labels to fill it in from."""

    def read(self, columns: Sequence[str], span: Span = (0, 1)) -> pa.Table:
        with self.file.open() as stream:
            names = pa.ipc.open_file(stream).schema.names
            wanted = {KEY, ROW, *columns}
            options = pa.ipc.IpcReadOptions(included_fields=[i for i, name in enumerate(names) if name in wanted])
            reader = pa.ipc.open_file(stream, options=options)
            count = reader.num_record_batches
            batches = [reader.get_batch(i) for i in range(floor(span[0] * count), ceil(span[1] * count))]
        table = pa.Table.from_batches(batches, reader.schema)
        start, stop = np.searchsorted(position(table[KEY].to_numpy()), span)
        table = table.slice(start, stop - start)
        if self.labels and (target := self.labels[0]) in table.column_names:
            joined = stored_labels(self.labels[1]).of(table[KEY].to_numpy(), table[target])
            table = table.set_column(table.column_names.index(target), target, joined)
        if self.kept is None:
            return table
        bits = np.unpackbits(np.frombuffer(zlib.decompress(self.kept), np.uint8)).view(bool)
        return table.filter(bits[table[ROW].to_numpy()])


def pack_kept(kept: np.ndarray) -> bytes | None:
    return None if kept.all() else zlib.compress(np.packbits(kept).tobytes(), 1)


def write_part(file: Storage, table: pa.Table, rows: np.ndarray) -> None:
    """Store these rows of the table."""
    keys = table[KEY].to_numpy()[rows]
    order = np.argsort(keys, kind="stable")
    columns = [column.combine_chunks().take(rows[order]) for column in table.columns]
    batch = pa.record_batch(columns, table.column_names)
    count = 2 ** int(np.log2(max(1, len(rows) // _ROWS_A_BATCH)))
    bounds = np.searchsorted(position(keys[order]), np.arange(count + 1) / count)
    with replace(file, is_private=True).writing() as stream, pa.ipc.new_file(stream, batch.schema) as writer:
        for start, stop in pairwise(bounds):
            writer.write_batch(batch.slice(start, stop - start))
