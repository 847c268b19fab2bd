"""What can be found wrong in a contract's derived features, own models and own metric before a cluster starts."""

import inspect
import re
from contextlib import suppress

import numpy as np
import pyarrow as pa

from mlpipe.contract.code import Code
from mlpipe.contract.columns import Column
from mlpipe.contract.load import ContractError, Place
from mlpipe.contract.model import Contract
from mlpipe.data.derived import Derivation, as_input, derivations_of
from mlpipe.data.rows import Rows
from mlpipe.errors import InputError, UserCodeError, nearest
from mlpipe.estimators.catalogue import ALGORITHMS
from mlpipe.estimators.user_estimator import build
from mlpipe.io.arrays import as_floats
from mlpipe.io.cast import arrow_type
from mlpipe.io.cells import is_list
from mlpipe.tasks.base import BLEND

_AGREE = "Give it the `monotone` that agrees, or remove `monotone` from that column."
_REAL_ROWS_TO_TRY = 20_000
_ROWS_TO_TRY = 500


def check_custom(contract: Contract) -> None:
    if contract.derived and contract.task == "association":
        raise ContractError(("derived",), "association has no use for this. Remove it.")
    for name in contract.derived:
        _check_derived(contract, name)
    for name, entry in contract.models.items():
        if name in (*ALGORITHMS, BLEND, "champion") or name.endswith("_repaired"):
            raise ContractError(("models", name), "this name is taken. Choose another.")
        if entry.estimator:
            with suppress(UserCodeError):  # An estimator's own failure is only that candidate's.
                _check_name(contract.code[entry.estimator], ("models", name, "estimator"))
        elif contract.task == "classification" and contract.positive is None:
            raise ContractError(("models", name), "one score can tell only two classes apart. Add `positive:`.")
    if code := contract.code.get(contract.metric or ""):
        _check_function(code, ("metric",))


def check_estimators(contract: Contract) -> None:
    """For `check`. A run would go on without the candidate."""
    for name, entry in contract.models.items():
        if entry.estimator:
            code = contract.code[entry.estimator]
            try:
                estimator = build(code)
                if params := contract.parameters.get(name):
                    with code.running():
                        estimator.set_params(**params)
            except UserCodeError as error:
                raise ContractError(("models", name, "estimator"), str(error)) from None


def _check_name(code: Code, place: Place) -> None:
    if code.is_file and not code.files:
        raise ContractError(place, f"{code.place} cannot be read. Its path counts from the contract's folder; fix it.")
    module = code.module()
    if not callable(getattr(module, code.name, None)):
        known = [name for name, value in vars(module).items() if callable(value) and not name.startswith("_")]
        raise ContractError(place, f"{code.place} has no function {code.name!r}. {nearest(code.name, known)}")


def _check_function(code: Code, place: Place) -> None:
    try:
        _check_name(code, place)
    except UserCodeError as error:
        raise ContractError(place, str(error)) from None


def _check_derived(contract: Contract, name: str) -> None:
    derived = contract.derived[name]
    place = ("derived", name, "sql" if derived.sql else "python")
    try:
        inputs = contract.inputs_of(name)
    except ValueError as error:
        raise ContractError(place, f"{error}.") from None
    if derived.python:
        code = contract.code[derived.python]
        _check_function(code, place)
        try:
            inspect.signature(code.function()).bind(None, **derived.arguments)
        except TypeError as error:
            problem = f"{code.reference} cannot be called with the rows and the arguments under `with`: {error}."
            raise ContractError(place, f"{problem} Fix them.") from None
    derivation = derivations_of(contract, [name])[-1]
    if derived.sql:
        _check_expression(contract, derivation, place)
    if name in contract.with_inputs([*contract.features, *contract.directions]):
        for source in contract.directions.keys() & inputs:
            _check_direction(contract, derivation, source, place)


def _check_expression(contract: Contract, derivation: Derivation, place: Place) -> None:
    import duckdb

    try:
        values, _ = derivation.evaluate(_made_up(contract, derivation.inputs))
    except duckdb.Error as error:
        problem = re.sub(r"^\w+ Error: ", "", str(error).partition("\n")[0]).replace("the TRY expression", "a feature")
        raise ContractError(place, f"{problem.rstrip('.')}. Fix the expression.") from None
    kind, wanted = values.type, derivation.column.type
    is_time = pa.types.is_temporal(kind) and wanted in ("number", "integer", "boolean")
    if is_time or is_list(kind) != (wanted in ("vector", "items")):
        advice = " For days between dates, write date_diff('day', first, last)." * is_time
        raise ContractError(place, f"it gives {kind}, which is not of type {wanted}. Fix it, or the type.{advice}")


def _check_direction(contract: Contract, derivation: Derivation, source: str, place: Place) -> None:
    """A model is monotone in a column only if all that is derived from the column pushes the same way."""
    if derivation.name not in contract.directions:
        raise ContractError(place, f"it reads the monotone column {source!r}, and could undo its direction. {_AGREE}")
    # A function may need rows as they are in the file, so its `monotone` is the user's word.
    if derivation.sql and _turns_back(contract, derivation, source, _made_up(contract, derivation.inputs)):
        raise ContractError(place, f"as {source!r} rises, this can move the answer the other way. {_AGREE}")


def check_directions_on(contract: Contract, rows: Rows) -> None:
    """Real rows may have negative values where the made-up ones had none."""
    for derivation in derivations_of(contract, list(contract.features)):
        for source in contract.directions.keys() & derivation.inputs if derivation.sql else ():
            table, columns = rows.first(_REAL_ROWS_TO_TRY).load(derivation.inputs), contract.all_columns
            inputs = pa.table({name: as_input(table[name], columns[name]) for name in derivation.inputs})
            if _turns_back(contract, derivation, source, inputs):
                problem = f"in some rows, as {source!r} rises, {derivation.name!r} moves the answer the other way."
                raise InputError(f"{problem} {_AGREE}")


def _turns_back(contract: Contract, derivation: Derivation, source: str, rows: pa.Table) -> bool:
    other = rows[source].take(np.roll(np.arange(len(rows)), 1))
    changed = rows.set_column(rows.column_names.index(source), source, other)
    before, after = (as_floats(derivation.compute(table)[0]) for table in (rows, changed))
    way = contract.directions[source] * contract.directions[derivation.name]
    rise = as_floats(other) - as_floats(rows[source])
    return bool((way * np.sign(rise) * (after - before) < -1e-9 * np.abs(before)).any())


def _made_up(contract: Contract, names: list[str]) -> pa.Table:
    random = np.random.default_rng(0)

    def values(column: Column) -> pa.Array:
        if column.type == "boolean":
            return pa.array(random.random(_ROWS_TO_TRY) < 0.5)
        if column.type not in ("number", "integer"):
            return pa.nulls(_ROWS_TO_TRY, arrow_type(column))
        low = min(0, column.maximum or 0) if column.minimum is None else column.minimum
        if column.maximum is None or column.maximum == low:
            return pa.array(low + 10 ** random.uniform(-1, 6, _ROWS_TO_TRY))
        return pa.array(random.uniform(low, column.maximum, _ROWS_TO_TRY))

    columns = {name: contract.all_columns[name] for name in names}
    return pa.table({name: as_input(pa.chunked_array([values(each)]), each) for name, each in columns.items()})
