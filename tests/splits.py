import pandas as pd
import pytest

from mlpipe.data.dataset import split_rows
from mlpipe.data.rows import SIDE
from mlpipe.data.snapshot import take_snapshot
from mlpipe.data.validation import validate_files
from mlpipe.tracking.state import read_state


@pytest.fixture(scope="session")
def sides_of(dask_client):
    """Validates and splits a folder's files as its next run would. Gives the validation, and each row's side."""

    def split(folder):
        project = folder.project
        state = read_state(project.storage)
        validated = validate_files(dask_client, project, take_snapshot(project), state.key_columns, state.arrivals)
        if not validated.rows["accepted"]:
            return validated, pd.DataFrame({"side": []})
        rows = split_rows(dask_client, validated, project.storage, state.split).everything
        return validated, rows.load(list(project.contract.all_columns)).to_pandas().rename(columns={SIDE: "side"})

    return split
