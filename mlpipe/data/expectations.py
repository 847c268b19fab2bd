"""Run rules through Great Expectations. Only row positions and verdicts leave this module, never values."""

import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

import great_expectations as gx
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from great_expectations.data_context import project_manager
from great_expectations.data_context.types.base import ProgressBarsConfig
from great_expectations.exceptions import DataContextRequiredError
from great_expectations.expectations.registry import get_expectation_impl

from mlpipe.data.expectation_kinds import BETWEEN, NOT_NULL
from mlpipe.data.rules import Rule, View
from mlpipe.errors import InputError
from mlpipe.io.arrays import one_array
from mlpipe.io.categories import category_text, loose_text
from mlpipe.io.labels import label_key

# It keeps a few copies of each rule's column until a whole suite is done.
_RULES_AT_ONCE = 50
_MANY_ROWS, _MOST_DECIDING_VALUES = 50_000, 1000
_POSITIONS_ONLY = {
    "result_format": "COMPLETE",
    "partial_unexpected_count": 0,
    "exclude_unexpected_values": True,
    "return_unexpected_index_query": False,
}
_ONE_THREAD = threading.Lock()


class CannotEvaluate(InputError):
    """A rule does not suit the values of its columns."""


def build(rule: Rule) -> Any:
    arguments: dict[str, Any] = rule.kwargs | {"meta": {"rule": rule.name}}
    return get_expectation_impl(rule.type)(**arguments)


def suite_document(name: str, rules: Sequence[Rule]) -> dict[str, Any]:
    with _our_context():
        document = gx.ExpectationSuite(name).to_json_dict()
        return document | {"expectations": [build(rule).configuration.to_json_dict() for rule in rules]}


def failing_rows(table: pa.Table, rules: Sequence[Rule]) -> dict[str, np.ndarray]:
    """For each rule, the positions of the rows that break it. One that holds on its deciding rows holds on all."""
    deciding = {rule.name: _deciding_rows(table, rule) for rule in rules} if len(table) >= _MANY_ROWS else {}
    tried = [rule for rule in rules if deciding.get(rule.name) is not None]
    if not tried:
        return _failing_rows(table, rules)
    found = _failing_rows(table.take(np.concatenate([np.asarray(deciding[rule.name]) for rule in tried])), tried)
    found |= _failing_rows(table, [rule for rule in rules if rule.name not in found or len(found[rule.name])])
    return {rule.name: found[rule.name] for rule in rules}


def _deciding_rows(table: pa.Table, rule: Rule) -> np.ndarray | None:
    """A few rows of which one breaks the rule if any row does, such as the least and the greatest for a range."""
    if not rule.kind.is_by_row or "column" not in rule.kwargs:
        return None
    column = one_array(table[rule.columns[0]])
    if pa.types.is_dictionary(column.type) and len(column.dictionary) <= _MOST_DECIDING_VALUES:
        return np.flatnonzero(~pd.Index(column.indices.fill_null(-1).to_numpy()).duplicated())
    if rule.type == NOT_NULL:
        return np.array([max(0, pc.index(column.is_null(nan_is_null=True), True).as_py())])
    if rule.type == BETWEEN and rule.view != "text" and column.type in (pa.float64(), pa.int64()):
        return np.array([max(0, pc.index(column, end).as_py()) for end in pc.min_max(column).values()])
    return None


def _failing_rows(table: pa.Table, rules: Sequence[Rule]) -> dict[str, np.ndarray]:
    """An expectation costs 5 ms however few its rows, so columns under one rule are validated as one long column."""
    alike = defaultdict(list)
    for rule in rules:
        can_join = rule.kind.is_by_row and "column" in rule.kwargs and table[rule.columns[0]].type == pa.float64()
        alike[repr((rule.type, rule.view, rule.kwargs | {"column": None})) if can_join else rule.name].append(rule)
    found = _positions(table, [same[0] for same in alike.values() if len(same) == 1])
    for same in (same for same in alike.values() if len(same) > 1):
        long = pa.chunked_array(chunk for rule in same for chunk in table[rule.columns[0]].chunks)
        [positions] = _positions(pa.table({same[0].columns[0]: long}), same[:1]).values()
        by_rule = np.split(positions % len(table), np.searchsorted(positions, len(table) * np.arange(1, len(same))))
        found |= {rule.name: rows for rule, rows in zip(same, by_rule, strict=True)}
    return {rule.name: found[rule.name] for rule in rules}


def _positions(table: pa.Table, rules: Sequence[Rule]) -> dict[str, np.ndarray]:
    return {
        rule.name: np.union1d(np.array(result.result.get("unexpected_index_list") or (), np.intp), not_numbers)
        for rule, result, not_numbers in _validate(table, rules, _POSITIONS_ONLY)
    }


def holds(table: pa.Table, rule: Rule) -> bool:
    [(_, result, not_numbers)] = _validate(table, [rule], "BOOLEAN_ONLY")
    return bool(result.success) and not len(not_numbers)


@contextmanager
def _our_context() -> Iterator[Any]:
    """Gives a batch definition. The data context is global to the process, so the user's own is put back after."""
    with _ONE_THREAD:
        try:
            theirs = project_manager.get_current_project()
        except DataContextRequiredError:
            theirs = None
        try:
            context, definition = _context_and_definition()
            project_manager.set_project(context)
            yield definition
        finally:
            project_manager.set_project(theirs)


@cache
def _context_and_definition() -> tuple[Any, Any]:
    context = gx.get_context(mode="ephemeral")
    context.variables.progress_bars = ProgressBarsConfig(globally=False)
    asset = context.data_sources.add_pandas("mlpipe").add_dataframe_asset("rows")
    return context, asset.add_batch_definition_whole_dataframe("partition")


def _validate(table: pa.Table, rules: Sequence[Rule], result_format: Any) -> Iterator[tuple[Rule, Any, np.ndarray]]:
    """Each rule with its result, and the rows that have text where it needs a number."""
    for view in dict.fromkeys(rule.view for rule in rules):
        with_view = [rule for rule in rules if rule.view == view]
        for start in range(0, len(with_view), _RULES_AT_ONCE):
            some = with_view[start : start + _RULES_AT_ONCE]
            columns = list(dict.fromkeys(name for rule in some for name in rule.columns))
            cast = table.select(columns or table.column_names).to_pandas()
            frame = cast if view == "cast" else pd.DataFrame({name: _seen(cast[name], view) for name in cast})
            with _our_context() as definition:
                suite = gx.ExpectationSuite("contract", expectations=[build(rule) for rule in some])
                found = definition.get_batch({"dataframe": frame}).validate(suite, result_format=result_format).results
            by_name = {result.expectation_config.meta["rule"]: result for result in found}
            for rule in some:
                if _failed_to_run(by_name[rule.name]):
                    raise _cannot_evaluate(rule)
                yield rule, by_name[rule.name], _not_numbers(rule, cast, frame)


def _seen(column: pd.Series, view: View) -> pd.Series:
    is_text = isinstance(column.dtype, pd.CategoricalDtype | pd.StringDtype)
    if view in ("text", "labels"):
        spell = label_key if view == "labels" else str if is_text else category_text
        return column.astype("category").map(spell, na_action="ignore").astype("str")
    if view == "numbers" and is_text:
        texts = column.astype("category").map(loose_text, na_action="ignore").astype("str")
        return pd.to_numeric(texts, errors="coerce").astype(float)
    if view == "numbers" and column.dtype in (bool, object):
        return column.astype(float)
    return column.astype("str") if is_text else column


def _not_numbers(rule: Rule, cast: pd.DataFrame, seen: pd.DataFrame) -> np.ndarray:
    """A stray text among codes breaks a rule about their size. A column of nothing but text does not suit it."""
    if rule.view != "numbers":
        return np.zeros(0, np.intp)
    lost = cast[rule.columns].notna() & seen[rule.columns].isna()
    if (lost.any() & seen[rule.columns].isna().all()).any():
        raise _cannot_evaluate(rule)
    return np.flatnonzero(lost.any(axis=1))


def _failed_to_run(result: Any) -> bool:
    """An error inside Great Expectations comes back as an ordinary failure, with no failing rows."""
    info = result.exception_info or {}
    return info.get("raised_exception") or any(str(key).startswith(("(", "Metric")) for key in info)


def _cannot_evaluate(rule: Rule) -> CannotEvaluate:
    return CannotEvaluate(
        f"{rule.name} cannot be evaluated. Check that it suits the type of {', '.join(rule.columns)}."
    )
