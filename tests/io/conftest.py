import pyarrow as pa
import pytest

from mlpipe.contract.columns import Column, Reading
from mlpipe.io.cast import conform
from mlpipe.io.read import read_batches


@pytest.fixture
def load():
    """Read and cast a location as every command does; the result is a list of values for each column."""

    def read(location, reading=None, **types):
        reading = reading or Reading()
        columns = {name: Column(type=kind) if isinstance(kind, str) else kind for name, kind in types.items()}
        tables = [conform(table, columns, reading).table for table in read_batches(str(location), reading, columns)]
        return pa.concat_tables(tables).to_pydict()

    return read
