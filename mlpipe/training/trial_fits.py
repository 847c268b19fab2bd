"""Find a wrong value under `parameters` by fitting a few made-up rows, as only the libraries know what they take."""

import warnings
from textwrap import shorten
from typing import Any

import numpy as np
import pyarrow as pa

from mlpipe.contract.load import ContractError
from mlpipe.contract.model import Contract
from mlpipe.estimators.catalogue import ALGORITHMS
from mlpipe.features.categories import FOLDS
from mlpipe.features.encoder import fit_encoder
from mlpipe.tasks.catalogue import task_type
from mlpipe.training.custom_checks import check_estimators

_ROWS = 300


def check_parameters(contract: Contract) -> None:
    check_estimators(contract)
    for name, params in contract.parameters.items():
        if name in ALGORITHMS and (error := _error(contract, name, params)):
            # Some values are right only together, so they are tried alone just to name the one at fault.
            keys = [key for key, value in params.items() if _error(contract, name, {key: value}) == error]
            problem = f"{name} cannot be fitted with this: {shorten(error, 300).rstrip('.')}. Fix the value."
            raise ContractError(("parameters", name, *keys[:1]), problem)


def _error(contract: Contract, algorithm: str, params: dict[str, Any]) -> str | None:
    # A count such as n_components must not fail for want of rows.
    rows = max([_ROWS, *(min(2 * value, 20_000) for value in params.values() if type(value) is int)])
    numbers = np.random.default_rng(0).normal(size=(3, rows))
    classes = task_type(contract).fewest_classes
    y = (numbers.sum(axis=0) > 0).astype(np.intp) if classes else numbers.sum(axis=0)
    table, folds = pa.table(dict(zip("abc", numbers, strict=True))), np.arange(rows) % FOLDS
    x = fit_encoder(table, dict.fromkeys("abc", "number"), y, classes, folds).encode(table, folds)
    if contract.logged:  # The reward, the action, and its propensity.
        y, params = np.column_stack([y, folds % 2, np.full(rows, 0.5)]), params | {"actions": 2}
    try:
        with warnings.catch_warnings(action="ignore"):
            margins = ALGORITHMS[algorithm](classes, params).fit(x, y).decision_function(x[:_ROWS])
    except Exception as error:  # Each library has its own.
        return str(error) or type(error).__name__
    return "its scores are not numbers" if np.isnan(margins).any() else None
