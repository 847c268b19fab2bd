"""The contract's rules as Great Expectations configurations. Nothing here imports it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import pandas as pd

from mlpipe.contract.columns import Column
from mlpipe.contract.model import Contract
from mlpipe.data.expectation_kinds import BETWEEN, IN_SET, KINDS, NOT_NULL, NOT_OUTLIERS, Kind
from mlpipe.io.categories import as_listed, category_text, listed_texts
from mlpipe.io.labels import label_key

NO_LABEL = "the target is missing"
_TEXT_TYPES = {"category", "label", "text"}

View = Literal["cast", "plain", "numbers", "text", "labels"]
"""How a rule sees its columns: as cast; with categories as plain text; or all as numbers, as text or as labels."""


@dataclass(frozen=True)
class Rule:
    name: str
    type: str
    kwargs: dict[str, Any]
    view: View = "cast"

    @property
    def kind(self) -> Kind:
        return KINDS[self.type]

    @property
    def scope(self) -> Literal["row", "share", "whole"]:
        """A row rule is judged on each row. A share is judged on merged counts, and a whole rule on all rows."""
        if not self.kind.is_by_row:
            return "whole"
        return "row" if self.quarantines else "share"

    @property
    def quarantines(self) -> bool:
        """The rows that break it are set aside."""
        is_strict = self.kwargs.get("mostly", 1) == 1 and not self.only_warns
        return is_strict and (self.kind.is_by_row or self.type == NOT_OUTLIERS)

    @property
    def only_warns(self) -> bool:
        return self.kwargs.get("severity", "critical") != "critical"

    @property
    def columns(self) -> list[str]:
        """Those whose values it reads."""
        named = [self.kwargs[key] for key in ("column", "column_A", "column_B") if key in self.kwargs]
        listed = [str(name) for name in (*named, *self.kwargs.get("column_list", ()))]
        return [] if self.kind.looks_at == "headers" else listed


def compile_rules(contract: Contract) -> list[Rule]:
    rules, columns = [], contract.all_columns
    for name, column in columns.items():
        if name in contract.needed_roles:
            rules.append(Rule(NO_LABEL if name == contract.target else presence_rule(name), NOT_NULL, {"column": name}))
            column = column.model_copy(update={"required": False})
        if column.max_missing is not None and column.max_missing < 1:
            text = f"{name} may be missing in at most {column.max_missing:.0%} of rows"
            rules.append(Rule(text, NOT_NULL, {"column": name, "mostly": 1 - column.max_missing}))
        if name == contract.weight:
            column = column.model_copy(update={"minimum": max(column.minimum or 0, 0)})
        if name == contract.decision.propensity:
            bounds = {"column": name, "min_value": 0, "strict_min": True, "max_value": 1}
            rules.append(Rule(f"{name} must be above 0 and at most 1", BETWEEN, bounds))
        rules += column_rules(name, column)
    return rules + [expectation_rule(number, config, columns) for number, config in enumerate(contract.expectations, 1)]


def column_rules(name: str, column: Column) -> list[Rule]:
    """What a column's entry asks of each row, in training and in scoring alike."""
    rules = []
    if column.required and column.max_missing is None:
        rules.append(Rule(presence_rule(name), NOT_NULL, {"column": name}))
    if (column.minimum, column.maximum) != (None, None):
        bounds = {"at least": column.minimum, "at most": column.maximum}
        text = " and ".join(f"{words} {bound:.15g}" for words, bound in bounds.items() if bound is not None)
        kwargs = {"column": name, "min_value": column.minimum, "max_value": column.maximum}
        rules.append(Rule(f"{name} must be {text}", BETWEEN, kwargs))
    if column.values is not None:
        values = [_as_cast(value, column) if column.type in _TEXT_TYPES else float(value) for value in column.values]
        rules.append(Rule(f"{name} must be one of its listed values", IN_SET, {"column": name, "value_set": values}))
    return rules


def presence_rule(name: str) -> str:
    return f"{name} must have a value"


def type_rule(name: str, column: Column, is_derived: bool = False) -> str:
    if is_derived:
        return f"{name} cannot be computed from this row"
    return f"{name} must be of type {column.type}"


def passed_through(config: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """Takes {type, kwargs} as Great Expectations writes it, or the arguments beside the type."""
    arguments = {key: value for key, value in config.items() if key not in ("type", "expectation_type", "kwargs")}
    kwargs = config.get("kwargs")
    return str(config.get("type") or config.get("expectation_type")), arguments | (
        kwargs if isinstance(kwargs, dict) else {}
    )


def expectation_rule(number: int, config: dict[str, Any], columns: Mapping[str, Column]) -> Rule:
    """The user wrote it for their own frame. This is the same rule for the rows as cast."""
    kind, kwargs = passed_through(config)
    written = Rule(f"expectation {number}: {kind}", kind, kwargs)
    read = [columns[name] for name in written.columns]
    view = _view(written, {column.type for column in read})
    return Rule(written.name, kind, kwargs | _arguments_as_cast(written, read), view)


def _view(rule: Rule, types: set[str]) -> View:
    looks_at = rule.kind.looks_at
    if looks_at == "size" or "bins" in (rule.kwargs.get("partition_object") or {}):
        return "numbers"
    if looks_at == "equality" and "label" in types:
        return "labels"
    return "text" if looks_at == "spelling" or (looks_at == "equality" and types & _TEXT_TYPES) else "plain"


def _arguments_as_cast(rule: Rule, columns: list[Column]) -> dict[str, Any]:
    kwargs, changed = rule.kwargs, dict[str, Any]()
    if kwargs.get("value_set"):
        changed["value_set"] = [_as_cast(value, columns[0]) for value in kwargs["value_set"]]
    if pairs := kwargs.get("value_pairs_set"):
        changed["value_pairs_set"] = [(_as_cast(a, columns[0]), _as_cast(b, columns[1])) for a, b in pairs]
    if "values" in (partition := kwargs.get("partition_object") or {}):
        changed["partition_object"] = partition | {"values": [_as_cast(v, columns[0]) for v in partition["values"]]}
    if rule.kind.looks_at == "size" and columns and columns[0].type == "datetime":
        changed |= {key: _as_cast(kwargs[key], columns[0]) for key in ("min_value", "max_value") if key in kwargs}
    return changed


def _as_cast(value: Any, column: Column) -> Any:
    """What a cell with this value holds once it is cast."""
    if value is None:
        return None
    if column.type == "label":
        return label_key(value, column)
    if column.type == "category":
        return as_listed(category_text(value), listed_texts(column.values))
    if column.type == "datetime":
        return pd.to_datetime(value, utc=True).tz_localize(None).to_pydatetime()
    return str(value).strip() if column.type == "text" else value


def required_columns(contract: Contract) -> list[str]:
    """A file without a group column would hide its rows from the audit."""
    needed = {*contract.needed_roles, *contract.sources([*contract.group_columns, *contract.scores])}
    return [name for name, column in contract.file_columns.items() if column.required or name in needed]
