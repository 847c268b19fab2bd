"""The contract's own expectations about each row, as a model carries and applies them."""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from mlpipe.contract.columns import Column, Reading
from mlpipe.contract.model import Contract
from mlpipe.data.expectation_kinds import NOT_NULL
from mlpipe.data.rules import Rule, expectation_rule
from mlpipe.io.cast import conform


def row_expectations(contract: Contract) -> list[dict[str, Any]]:
    """Those that quarantine a row in training, as plain values. Rows to be scored need have no target."""
    carried = []
    for number, config in enumerate(contract.expectations, 1):
        rule = expectation_rule(number, config, contract.all_columns)
        if rule.scope == "row" and contract.target not in rule.columns:
            columns = {name: contract.all_columns[name].model_dump(exclude_defaults=True) for name in rule.columns}
            carried.append({"number": number, "config": config, "columns": columns})
    return json.loads(json.dumps(carried, default=str))


def broken_expectations(
    carried: list[dict[str, Any]], raw: pa.Table, reading: Reading
) -> Iterator[tuple[str, np.ndarray]]:
    """For each expectation whose columns the rows have, whether each row breaks it."""
    if not carried or not len(raw):
        return
    columns = {name: Column(**column) for one in carried for name, column in one["columns"].items()}
    conformed = conform(raw, columns, reading)
    rules = [expectation_rule(one["number"], one["config"], columns) for one in carried]
    rules = [rule for rule in rules if not set(rule.columns) & set(conformed.absent)]
    for rule, rows in zip(rules, _failing_rows(conformed.table, rules), strict=True):
        broken = np.zeros(len(raw), bool)
        broken[rows] = True
        if rule.type != NOT_NULL:  # The cast made these cells null, which most rules would let pass.
            for name in conformed.unreadable.keys() & rule.columns:
                broken |= conformed.unreadable[name]
        yield rule.name, broken


def _failing_rows(table: pa.Table, rules: list[Rule]) -> list[np.ndarray]:
    """Scoring never stops for a rule: one that cannot be evaluated is broken by every row with a value."""
    if not rules:
        return []
    from mlpipe.data.expectations import CannotEvaluate, failing_rows  # Takes seconds to import.

    try:
        return list(failing_rows(table, rules).values())
    except CannotEvaluate:
        if len(rules) > 1:
            return [rows for rule in rules for rows in _failing_rows(table, [rule])]
        return [np.flatnonzero(np.any([table[name].is_valid() for name in rules[0].columns], axis=0))]
