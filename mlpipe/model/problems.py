"""Flag the rows to be scored that break the contract's column rules.

Training gives the same `column_rules` to Great Expectations. One call of it takes longer than a served row may, so here
NumPy evaluates them, and a test holds the two to the same answers.
"""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from mlpipe.contract.columns import Column
from mlpipe.data.expectation_kinds import NOT_NULL
from mlpipe.data.rules import column_rules, type_rule
from mlpipe.errors import FileError, listed
from mlpipe.io.arrays import as_floats, look_up, one_array
from mlpipe.io.cast import Conformed


def check_columns(columns: dict[str, Column], conformed: Conformed) -> None:
    all_absent = len(conformed.absent) == len(columns)
    lacking = [name for name in conformed.absent if columns[name].required or all_absent]
    if lacking:
        unexpected = f" Columns that the model does not use: {listed(conformed.extra, 10)}." if conformed.extra else ""
        raise FileError(f"the rows lack {listed(map(repr, lacking), 10)}. Add or rename the columns.{unexpected}")


def problems(
    columns: dict[str, Column],
    conformed: Conformed,
    others: Iterable[tuple[str, np.ndarray]] = (),
    derived: dict[str, Column] | None = None,
) -> pa.Array:
    """For each row the rules that it breaks, or null. `others` are further rules, with the rows that break each."""
    rows = len(conformed.table)
    broken = [
        (rule, where)
        for name, column in (columns | (derived or {})).items()
        for rule, where in _broken(name, column, conformed, name not in columns)
        if where.any()
    ]
    broken += [(rule, where) for rule, where in others if where.any()]
    gaps = conformed.table.columns
    if all(column.null_count for column in gaps) and (empty := np.all([c.is_null() for c in gaps], axis=0)).any():
        broken.append(("no feature has a value", empty))
    if not broken:
        return pa.nulls(rows, pa.string())
    texts = np.full(rows, "", object)
    for rule, where in broken:
        texts[where] += f"; {rule}"
    return pa.array([text[2:] or None for text in texts], pa.string())


def _broken(name: str, column: Column, conformed: Conformed, is_derived: bool) -> Iterator[tuple[str, np.ndarray]]:
    values = one_array(conformed.table[name])
    unreadable = conformed.unreadable.get(name, np.array(False))
    yield type_rule(name, column, is_derived), unreadable
    if name in conformed.absent:
        yield f"{name} is absent", np.ones(len(values), bool)
        return
    for rule in column_rules(name, column):
        if rule.type != NOT_NULL:
            yield rule.name, _outside(values, rule.kwargs)
        elif values.null_count:
            yield rule.name, (as_floats(values.is_null()) == 1) & ~unreadable


def _outside(values: pa.Array, limits: dict) -> np.ndarray:
    if pa.types.is_dictionary(values.type):
        allowed = set(limits["value_set"])
        return look_up(values, np.array([text not in allowed for text in values.dictionary.to_pylist()], bool), False)
    numbers = as_floats(values)
    if "value_set" in limits:
        return ~np.isin(numbers, limits["value_set"]) & ~np.isnan(numbers)
    low, high = limits["min_value"], limits["max_value"]
    return (numbers < (-np.inf if low is None else low)) | (numbers > (np.inf if high is None else high))
