"""Run rules through Great Expectations. Only row positions and verdicts leave this module, never values."""

import threading
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from typing import Any

import great_expectations as gx
import numpy as np
import pyarrow as pa
from great_expectations.data_context.types.base import ProgressBarsConfig
from great_expectations.expectations.registry import get_expectation_impl

from mlpipe.data.rules import Rule
from mlpipe.errors import InputError

# It keeps a few copies of each rule's column until a whole suite is done.
_RULES_AT_ONCE = 50
_POSITIONS_ONLY = {
    "result_format": "COMPLETE",
    "partial_unexpected_count": 0,
    "exclude_unexpected_values": True,
    "return_unexpected_index_query": False,
}
# Its data context is global to the process.
_ONE_THREAD = threading.Lock()


def build(rule: Rule) -> Any:
    arguments: dict[str, Any] = rule.kwargs | {"meta": {"rule": rule.name}}
    return get_expectation_impl(rule.type)(**arguments)


def suite_document(name: str, rules: Sequence[Rule]) -> dict[str, Any]:
    with _ONE_THREAD:
        _batch_definition()
        document = gx.ExpectationSuite(name).to_json_dict()
        return document | {"expectations": [build(rule).configuration.to_json_dict() for rule in rules]}


def failing_rows(table: pa.Table, rules: Sequence[Rule]) -> dict[str, np.ndarray]:
    """For each row-by-row rule, the positions of the rows that break it.

    An expectation costs 5 ms however few its rows, so columns under the same rule are validated as one long column.
    """
    alike = defaultdict(list)
    for rule in rules:
        is_number = "column" in rule.kwargs and table[rule.columns[0]].type == pa.float64()
        alike[repr((rule.type, rule.kwargs | {"column": None})) if is_number else rule.name].append(rule)
    found = _positions(table, [same[0] for same in alike.values() if len(same) == 1])
    for same in (same for same in alike.values() if len(same) > 1):
        long = pa.chunked_array(chunk for rule in same for chunk in table[rule.columns[0]].chunks)
        [positions] = _positions(pa.table({same[0].columns[0]: long}), same[:1]).values()
        own = np.split(positions % len(table), np.searchsorted(positions, len(table) * np.arange(1, len(same))))
        found |= {rule.name: rows for rule, rows in zip(same, own, strict=True)}
    return {rule.name: found[rule.name] for rule in rules}


def _positions(table: pa.Table, rules: Sequence[Rule]) -> dict[str, np.ndarray]:
    return {
        rule.name: np.sort(np.array(result.result.get("unexpected_index_list") or (), np.intp))
        for rule, result in _validate(table, rules, _POSITIONS_ONLY)
    }


def holds(table: pa.Table, rule: Rule) -> bool:
    [(_, result)] = _validate(table, [rule], "BOOLEAN_ONLY")
    return bool(result.success)


@cache
def _batch_definition() -> Any:
    context = gx.get_context(mode="ephemeral")
    context.variables.progress_bars = ProgressBarsConfig(globally=False)
    asset = context.data_sources.add_pandas("mlpipe").add_dataframe_asset("rows")
    return asset.add_batch_definition_whole_dataframe("partition")


def _validate(table: pa.Table, rules: Sequence[Rule], result_format: Any) -> list[tuple[Rule, Any]]:
    results = []
    for start in range(0, len(rules), _RULES_AT_ONCE):
        some = {rule.name: rule for rule in rules[start : start + _RULES_AT_ONCE]}
        columns = dict.fromkeys(name for rule in some.values() for name in rule.columns)
        frame = table.select(list(columns) or table.column_names).to_pandas()
        with _ONE_THREAD:
            batch = _batch_definition().get_batch({"dataframe": frame})
            suite = gx.ExpectationSuite("contract", expectations=[build(rule) for rule in some.values()])
            found = batch.validate(suite, result_format=result_format).results
        by_name = {result.expectation_config.meta["rule"]: result for result in found}
        results += [(rule, _unless_it_failed_to_run(rule, by_name[name])) for name, rule in some.items()]
    return results


def _unless_it_failed_to_run(rule: Rule, result: Any) -> Any:
    """An error inside Great Expectations comes back as an ordinary failure, with no failing rows."""
    info = result.exception_info or {}
    if info.get("raised_exception") or any(str(key).startswith(("(", "Metric")) for key in info):
        raise InputError(f"{rule.name} cannot be evaluated. Check that it suits the type of {', '.join(rule.columns)}.")
    return result
