"""`mlpipe demo`: generate synthetic data and a contract, and run."""

import os
from importlib.resources import files
from pathlib import Path
from typing import Any

from mlpipe.api.run import run
from mlpipe.errors import InputError
from mlpipe.io.storage import Storage
from mlpipe.synthetic import screening
from mlpipe.training.idle import Result

CONTRACT = "screening.yaml"
FEWEST_ROWS, MOST_ROWS = 500, 5_000_000


def demo(dir: str | os.PathLike = "mlpipe-demo", rows: int = 20_000, **options: Any) -> Result:
    """A contract that is already there is kept, so that it can be edited. `options` are those of `run`."""
    if not FEWEST_ROWS <= rows <= MOST_ROWS:
        raise InputError(f"the demo takes from {FEWEST_ROWS:,} to {MOST_ROWS:,} rows. Change --rows.")
    folder = Storage(str(Path(dir).absolute()))
    with (folder / "incoming" / "synthetic_screening.parquet").writing() as file:
        screening(rows).to_parquet(file)
    if (folder / CONTRACT).read() is None:
        (folder / CONTRACT).write((files("mlpipe.data_contracts") / CONTRACT).read_bytes())
    return run(Path(dir, CONTRACT), **options)
