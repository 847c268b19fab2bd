"""The contract's rules as Great Expectations configurations. Nothing here imports it."""

from dataclasses import dataclass
from typing import Any, Literal

from mlpipe.contract.columns import Column
from mlpipe.contract.model import Contract
from mlpipe.data.cast import category_text
from mlpipe.data.labels import label_key

NOT_NULL = "expect_column_values_to_not_be_null"
NO_LABEL = "the target is missing"
# Named like rules about one row, but they compare a row with all the others.
_ACROSS_ROWS = ("values_to_be_unique", "compound_columns_to_be_unique", "z_scores", "_of_type", "_in_type_list")
_ROW_BY_ROW = ("expect_column_values_", "expect_column_value_", "expect_column_pair_values_", "expect_multicolumn_")


@dataclass(frozen=True)
class Rule:
    name: str
    type: str
    kwargs: dict[str, Any]

    @property
    def scope(self) -> Literal["row", "share", "whole"]:
        """A row rule quarantines rows. A share is judged on merged counts, and a whole rule on all accepted rows."""
        by_row = self.type.startswith(_ROW_BY_ROW) or self.type.endswith("within_record")
        if not by_row or any(ending in self.type for ending in _ACROSS_ROWS):
            return "whole"
        return "share" if self.kwargs.get("mostly", 1) < 1 or self.only_warns else "row"

    @property
    def only_warns(self) -> bool:
        return self.kwargs.get("severity", "critical") != "critical"

    @property
    def columns(self) -> list[str]:
        named = [self.kwargs[key] for key in ("column", "column_A", "column_B") if key in self.kwargs]
        return [str(name) for name in (*named, *self.kwargs.get("column_list", ()))]


def compile_rules(contract: Contract) -> list[Rule]:
    rules = []
    for name, column in contract.all_columns.items():
        if name == contract.target and name in contract.needed_roles:
            rules.append(Rule(NO_LABEL, NOT_NULL, {"column": name}))
        elif name in contract.needed_roles or (column.required and column.max_missing is None):
            rules.append(Rule(presence_rule(name), NOT_NULL, {"column": name}))
        if column.max_missing is not None and column.max_missing < 1:
            text = f"{name} may be missing in at most {column.max_missing:.0%} of rows"
            rules.append(Rule(text, NOT_NULL, {"column": name, "mostly": 1 - column.max_missing}))
        if name == contract.weight:
            column = column.model_copy(update={"minimum": max(column.minimum or 0, 0)})
        if name == contract.decision.propensity:
            bounds = {"column": name, "min_value": 0, "strict_min": True, "max_value": 1}
            rules.append(Rule(f"{name} must be above 0 and at most 1", "expect_column_values_to_be_between", bounds))
        rules += value_rules(name, column)
    for number, config in enumerate(contract.expectations, 1):
        kind, kwargs = passed_through(config)
        rules.append(Rule(f"expectation {number}: {kind}", kind, kwargs))
    return rules


def value_rules(name: str, column: Column) -> list[Rule]:
    rules = []
    if (column.minimum, column.maximum) != (None, None):
        bounds = {"at least": column.minimum, "at most": column.maximum}
        text = " and ".join(f"{words} {bound:.15g}" for words, bound in bounds.items() if bound is not None)
        kwargs = {"column": name, "min_value": column.minimum, "max_value": column.maximum}
        rules.append(Rule(f"{name} must be {text}", "expect_column_values_to_be_between", kwargs))
    if column.values is not None:
        spell: Any = {"category": category_text, "label": lambda value: label_key(value, column)}.get(
            column.type, float
        )
        listed = {"column": name, "value_set": [spell(value) for value in column.values]}
        rules.append(Rule(f"{name} must be one of its listed values", "expect_column_values_to_be_in_set", listed))
    return rules


def presence_rule(name: str) -> str:
    return f"{name} must have a value"


def type_rule(name: str, column: Column) -> str:
    return f"{name} must be of type {column.type}"


def passed_through(config: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """Takes {type, kwargs} as Great Expectations writes it, or the arguments beside the type."""
    arguments = {key: value for key, value in config.items() if key not in ("type", "expectation_type", "kwargs")}
    kwargs = config.get("kwargs")
    return str(config.get("type") or config.get("expectation_type")), arguments | (
        kwargs if isinstance(kwargs, dict) else {}
    )


def required_columns(contract: Contract) -> list[str]:
    """A file without a group column would hide its rows from the audit."""
    needed = {*contract.needed_roles, *contract.group_columns}
    return [name for name, column in contract.all_columns.items() if column.required or name in needed]
