"""Derived features: cast raw rows, and add the columns that are computed from them. Training and scoring share this."""

import hashlib
import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from mlpipe.contract.code import Code
from mlpipe.contract.columns import Column, Reading
from mlpipe.contract.expressions import connection
from mlpipe.contract.model import Contract
from mlpipe.errors import FileError, UserCodeError
from mlpipe.io.arrays import one_array
from mlpipe.io.cast import Conformed, arrow_type, conform
from mlpipe.io.cells import is_text, plain
from mlpipe.io.frames import table_from_frame
from mlpipe.io.headers import match_headers
from mlpipe.io.storage import Storage, digest
from mlpipe.stored import stored

stored(Code)

_ROWS_A_CALL = 10_000
_MOST_FAILING_ROWS = 100
"""If this many of the first rows all fail, the function is at fault."""
_LONGEST_PATH = 300

Computed = tuple[pa.Array, np.ndarray]
"""The values, and the rows for which there can be none."""


@stored
@dataclass(frozen=True)
class Derivation:
    name: str
    entry: dict[str, Any]
    """Its type and rules, as those of a column."""
    inputs: list[str]
    uncast: list[str]
    """The inputs that the function is given as they are in the file. A listed text is cast if it is text there."""
    sql: str | None
    code: Code | None
    arguments: dict[str, Any]
    definition: str
    """A digest of all that decides its values."""

    @cached_property
    def column(self) -> Column:
        return Column(**self.entry)

    def compute(self, inputs: pa.Table) -> Computed:
        if not len(inputs):
            return pa.nulls(0, arrow_type(self.column)), np.zeros(0, bool)
        values, failed = (self.evaluate if self.sql else self._call)(inputs)
        cast = conform(pa.table({self.name: values}), {self.name: self.column}, Reading())
        return one_array(cast.table[self.name]), failed | cast.unreadable.get(self.name, False)

    def evaluate(self, inputs: pa.Table) -> Computed:
        """Inside a list, a null that the expression gives can be told from the null that TRY gives for an error."""
        with connection() as cursor:
            lists = one_array(cursor.from_arrow(inputs).select(f"TRY([({self.sql}\n)])").to_arrow_table().column(0))
        return pc.list_element(lists, 0), np.asarray(lists.is_null())

    def _call(self, inputs: pa.Table) -> Computed:
        """A batch that raises is halved until the rows at fault are found."""
        frame, values, failed = inputs.to_pandas(), list[Any](), np.zeros(len(inputs), bool)
        waiting = [(start, min(start + _ROWS_A_CALL, len(frame))) for start in range(0, len(frame), _ROWS_A_CALL)][::-1]
        try:
            function = self._function()
        except UserCodeError as error:
            raise FileError(f"{self.name} cannot be computed: {error}") from None
        while waiting:
            start, stop = waiting.pop()
            try:
                values += self._values(function, frame[start:stop].reset_index(drop=True))
            except UserCodeError as error:
                if stop - start > 1:
                    waiting += [((start + stop) // 2, stop), (start, (start + stop) // 2)]
                    continue
                values.append(None)
                failed[start] = True
                if failed[:_MOST_FAILING_ROWS].all():
                    raise FileError(f"{self.name} cannot be computed: {error}") from None
        return plain(table_from_frame(pd.DataFrame({self.name: pd.Series(values)})).column(0)), failed

    def _function(self) -> Callable[[pd.DataFrame], Any]:
        assert self.code
        function, arguments = self.code.function(), self.arguments
        if "contract_folder" in inspect.signature(function).parameters:
            arguments = {"contract_folder": Path(self.code.folder)} | arguments
        return lambda frame: function(frame, **arguments)

    def _values(self, function: Callable[[pd.DataFrame], Any], frame: pd.DataFrame) -> list[Any]:
        assert self.code
        rows = frame.index
        with self.code.running():
            values = function(frame)
        if isinstance(values, pd.Series | pd.DataFrame):
            # A function that sorts its rows must not hand their values to others.
            values = (values.sort_index() if values.index.sort_values().equals(rows) else values).to_numpy()
        if isinstance(values, pa.Array | pa.ChunkedArray):
            values = values.to_pylist()
        values = np.asarray(values) if hasattr(values, "__array__") else values
        if isinstance(values, np.ndarray) and values.shape[1:] == (1,) and self.column.type != "vector":
            values = values[:, 0]
        if not hasattr(values, "__len__") or len(values) != len(rows):
            raise FileError(f"{self.code.reference} must return one value for each row, and did not. Fix the function.")
        if self.column.size and np.ndim(values[0]) == 1 and len(values[0]) not in (0, self.column.size):
            sizes = {len(value) for value in values if np.ndim(value) == 1}
            if len(sizes) == 1 and len(values) > 1:
                raise FileError(f"{self.code.reference} gives vectors of {len(values[0])}. Write that as its size.")
        return list(values)


def derivations_of(contract: Contract, names: Iterable[str]) -> list[Derivation]:
    """Those that these columns need, in the order in which they are computed."""
    needed, found = contract.with_inputs(names), dict[str, Derivation]()
    for name, derived in contract.derived.items():
        if name in needed:
            inputs, code = contract.inputs_of(name), contract.code.get(derived.python or "")
            uncast = [each for each in inputs if code and _may_be_uncast(contract, each)]
            read = [
                found[each].definition if each in found else _casting(contract.all_columns[each]) for each in inputs
            ]
            how = [derived.sql, code and code.definition, derived.arguments, _casting(derived.column)]
            definition = digest(how, inputs, uncast, read)
            entry = derived.column.model_dump(mode="json", exclude_defaults=True)
            found[name] = Derivation(name, entry, inputs, uncast, derived.sql, code, derived.arguments, definition)
    return list(found.values())


def _may_be_uncast(contract: Contract, name: str) -> bool:
    """`init` lists a column of bytes as a text that is no feature."""
    column = contract.columns.get(name)
    return name in contract.uncast or bool(column and column.type == "text" and column.feature is False)


def _casting(column: Column) -> dict[str, Any]:
    return column.model_dump(
        include={"type", "size", "missing_values", "unit", "format", "values", "spellings"}, exclude_defaults=True
    )


def cast_for(contract: Contract, raw: pa.Table, names: Sequence[str], reading: Reading) -> Conformed:
    """These columns of the contract, derived or not, and those that they are derived from."""
    columns = {name: contract.all_columns[name] for name in contract.sources(names)}
    return cast_and_derive(raw, columns, derivations_of(contract, names), reading)


def cast_and_derive(
    raw: pa.Table,
    columns: Mapping[str, Column],
    derivations: Sequence[Derivation],
    reading: Reading,
    cache: Storage | None = None,
) -> Conformed:
    """`cache` starts the names of the files in which functions' results for just these rows are kept."""
    if not derivations:
        return conform(raw, columns, reading)
    uncast = {name for derivation in derivations for name in derivation.uncast}
    places = {name: place for name, place in match_headers(raw.column_names, columns).items() if name in uncast}
    cells = {name: plain(raw.column(place)) for name, place in places.items()}
    cells = {name: each for name, each in cells.items() if columns[name].feature is None or not is_text(each.type)}
    for name, each in cells.items():
        raw = raw.set_column(places[name], raw.column_names[places[name]], _fingerprints(each))
    conformed = conform(raw, columns, reading)
    table, unreadable, known = conformed.table, dict(conformed.unreadable), dict(columns)
    for derivation in derivations:
        inputs = pa.table({name: cells.get(name, as_input(table[name], known[name])) for name in derivation.inputs})
        values, failed = _kept(derivation, inputs, cache) if cache and derivation.code else derivation.compute(inputs)
        table, known[derivation.name] = table.append_column(derivation.name, values), derivation.column
        if failed.any():
            unreadable[derivation.name] = failed
    return replace(conformed, table=table, unreadable=unreadable)


def with_cast_columns(raw: pa.Table, cast: pa.Table, names: Iterable[str]) -> pa.Table:
    """The raw rows, with these columns as they are in `cast`."""
    if not (names := list(names)):
        return raw
    replaced = set(match_headers(raw.column_names, names).values())
    raw = raw.select([place for place in range(raw.num_columns) if place not in replaced])
    added = cast.select(names)
    return pa.Table.from_arrays([*raw.columns, *added.columns], schema=pa.schema([*raw.schema, *added.schema]))


def as_input(values: pa.ChunkedArray, column: Column) -> pa.Array:
    """Whole numbers are stored as doubles, which SQL would divide differently."""
    return plain(values).cast(pa.int64(), safe=False) if column.type == "integer" else plain(values)


def _fingerprints(cells: pa.Array) -> pa.Array:
    """What is stored of an uncast cell, such as a photo: enough to know a copy of it."""

    def fingerprint(cell: Any) -> str | None:
        if isinstance(cell, dict) and cell.keys() == {"bytes", "path"}:
            cell = cell["bytes"] or cell["path"]
        if cell is None or (isinstance(cell, str) and len(cell) <= _LONGEST_PATH):
            return cell
        return hashlib.sha256(cell if isinstance(cell, bytes) else repr(cell).encode()).hexdigest()[:32]

    return pa.array([fingerprint(cell.as_py()) for cell in cells], pa.string())


def _kept(derivation: Derivation, inputs: pa.Table, cache: Storage) -> Computed:
    file = cache.parent / f"{derivation.definition}-{cache.name}.arrow"
    if file.ends_with(b"ARROW1"):
        table = pa.ipc.open_file(file.read()).read_all()
        if len(table) == len(inputs):
            return one_array(table["values"]), table["failed"].to_numpy()
    values, failed = derivation.compute(inputs)
    table = pa.table({"values": values, "failed": failed})
    with replace(file, is_private=True).writing() as stream, pa.ipc.new_file(stream, table.schema) as writer:
        writer.write_table(table)
    return values, failed


def forget_other_results(folder: Storage, contract: Contract, keys: set[str]) -> None:
    """Only the results of today's functions for the files with these keys stay."""
    definitions = {derivation.definition for derivation in derivations_of(contract, contract.derived)}
    for of_file in folder.children():
        if of_file.name not in keys:
            of_file.remove()
        for file in of_file.children():
            if file.name.partition("-")[0] not in definitions:
                file.remove()
