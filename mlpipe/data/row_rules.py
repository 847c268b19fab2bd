"""The rules that are judged row by row."""

import numpy as np
import pyarrow as pa

from mlpipe.contract.model import Contract
from mlpipe.data.expectation_kinds import NOT_NULL
from mlpipe.data.rules import Rule, type_rule
from mlpipe.io.cast import Conformed


def broken_rules(
    contract: Contract, rules: list[Rule], table: pa.Table, chunks: list[Conformed], starts: np.ndarray
) -> dict[str, np.ndarray]:
    """The positions of the rows that break each rule, for the rules that any row breaks."""
    from mlpipe.data.expectations import failing_rows  # Slow to import, and only workers need it.

    broken = failing_rows(table, rules) if len(table) else {}
    unreadable: dict[str, list[np.ndarray]] = {}
    for chunk, start in zip(chunks, starts, strict=False):
        for name, cells in chunk.unreadable.items():
            unreadable.setdefault(name, []).append(start + np.flatnonzero(cells))
    for name, pieces in unreadable.items():
        rows = broken[type_rule(name, contract.all_columns[name], name in contract.derived)] = np.concatenate(pieces)
        # The cast made these cells null, but they were not missing.
        for rule in rules:
            if rule.type == NOT_NULL and rule.columns == [name]:
                broken[rule.name] = np.setdiff1d(broken[rule.name], rows)
    return {name: rows for name, rows in broken.items() if len(rows)}


def unchecked_rows(rules: list[Rule], table: pa.Table) -> dict[str, np.ndarray]:
    """For each rule about a share, whether it skips each row for having no value."""
    return {rule.name: _skipped(rule, table) for rule in rules if rule.scope == "share"}


def _skipped(rule: Rule, table: pa.Table) -> np.ndarray:
    missing = np.array([table[name].is_null().to_numpy() for name in rule.columns])
    skips = rule.kwargs.get("ignore_row_if")
    if rule.kind.looks_at == "presence" or skips in ("neither", "never"):
        return np.zeros(len(table), bool)
    return missing.sum(axis=0) >= (1 if skips in ("either_value_is_missing", "any_value_is_missing") else len(missing))
