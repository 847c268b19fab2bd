import pandas as pd
import pytest

from mlpipe.data.dataset import split_rows
from mlpipe.data.intake import take_in
from mlpipe.data.rows import SIDE
from mlpipe.data.snapshot import take_snapshot
from mlpipe.state.ledger import read_ledger


@pytest.fixture(scope="session")
def sides_of(dask_client):
    """Validates and splits a folder's files as its next run would. Gives the intake, and the rows with their side."""

    def split(folder):
        project = folder.project
        ledger = read_ledger(project.storage)
        intake = take_in(dask_client, project, take_snapshot(project), ledger.key_columns, ledger.arrivals)
        if not intake.rows["accepted"]:
            return intake, pd.DataFrame({"side": []})
        rows = split_rows(dask_client, intake, project.storage, ledger.split).everything
        return intake, rows.load(list(project.contract.all_columns)).to_pandas().rename(columns={SIDE: "side"})

    return split
