"""Batch scoring."""

from typing import Any

from prefect import flow

from mlpipe.api.predict import predict
from mlpipe.data.project import load_project
from mlpipe.progress import say

from .events import reporting


@flow(name="score", persist_result=False)
def score(contract: str, data: str, out: str, model: str = "champion") -> dict[str, Any]:
    """Write the rows of `data` to `out` with their predictions. Paths are relative to the contract."""
    project = load_project(contract)
    with reporting():
        result = predict(contract, project.locate(data), project.locate(out), model=model)
        say("Scored {rows:,} rows with {model}; {flagged:,} break the contract".format(**result))
    return result
