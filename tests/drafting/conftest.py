import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import mlpipe
from mlpipe.io.cast import category_text, conform
from mlpipe.io.labels import label_key


@pytest.fixture
def people():
    random = np.random.default_rng(0)
    rows = 600
    return pd.DataFrame(
        {
            "age": random.integers(18, 90, rows),
            "sex": random.choice(["female", "male"], rows),
            "plan": random.choice(["basic", "plus"], rows),
            "sick": random.choice(["yes", "no", "no"], rows),
        }
    )


@pytest.fixture(scope="session")
def draft(tmp_path_factory):
    """Draft a contract from a frame or a table."""

    def run(data, **options):
        folder = tmp_path_factory.mktemp("draft")
        pq.write_table(pa.table(data), folder / "data.parquet")
        return mlpipe.init(folder / "data.parquet", folder / "model.yaml", **options)

    return run


@pytest.fixture(scope="session")
def broken_rules():
    """The rules of a contract that a table breaks, as "column rule" texts."""

    def check(contract, data):
        result = conform(pa.table(data), contract.all_columns, contract.reading)
        broken = {f"{name} type" for name in result.unreadable}
        for name, column in contract.all_columns.items():
            cells = result.table[name].to_pandas()
            allowed = [(label_key if column.type == "label" else category_text)(v) for v in column.values or ()]
            faults = {
                "required": column.required and cells.isna().mean() > (column.max_missing or 0),
                "minimum": column.minimum is not None and cells.min() < column.minimum,
                "maximum": column.maximum is not None and cells.max() > column.maximum,
                "values": allowed and not cells.dropna().isin(allowed).all(),
            }
            broken |= {f"{name} {rule}" for rule, fault in faults.items() if fault}
        return broken

    return check
