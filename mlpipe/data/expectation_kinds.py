"""The expectations that give the same answer on cast rows as on the user's own frame, and why others do not."""

from dataclasses import dataclass
from typing import Literal

Looks = Literal["presence", "values", "equality", "size", "spelling", "headers", "row count"]


@dataclass(frozen=True)
class Kind:
    looks_at: Looks
    is_by_row: bool
    """A row passes or fails whatever the other rows are."""


NOT_NULL = "expect_column_values_to_not_be_null"
BETWEEN = "expect_column_values_to_be_between"
IN_SET = "expect_column_values_to_be_in_set"
NOT_OUTLIERS = "expect_column_values_to_not_be_outliers"

_BY_ROW: dict[Looks, tuple[str, ...]] = {
    "presence": (NOT_NULL, "expect_column_values_to_be_null"),
    "values": (IN_SET, "expect_column_values_to_not_be_in_set", "expect_column_pair_values_to_be_in_set"),
    "equality": (
        "expect_column_pair_values_to_be_equal",
        "expect_multicolumn_values_to_be_equal",
        "expect_select_column_values_to_be_unique_within_record",
    ),
    "size": (BETWEEN, "expect_column_pair_values_a_to_be_greater_than_b", "expect_multicolumn_sum_to_equal"),
    "spelling": (
        *(f"expect_column_value_lengths_to_{end}" for end in ("be_between", "equal")),
        *(f"expect_column_values_to_{verb}_regex{end}" for verb in ("match", "not_match") for end in ("", "_list")),
        *(f"expect_column_values_to_be_{form}_parseable" for form in ("dateutil", "json")),
        *(f"expect_column_values_to_match_{form}" for form in ("json_schema", "strftime_format")),
    ),
}
_ON_ALL_ROWS: dict[Looks, tuple[str, ...]] = {
    "presence": ("expect_column_proportion_of_non_null_values_to_be_between",),
    "values": (
        *(f"expect_column_distinct_values_to_{verb}_set" for verb in ("be_in", "contain", "equal")),
        "expect_column_most_common_value_to_be_in_set",
        "expect_column_kl_divergence_to_be_less_than",
        "expect_column_proportion_of_unique_values_to_be_between",
        "expect_column_unique_value_count_to_be_between",
        "expect_column_values_to_be_unique",
        "expect_compound_columns_to_be_unique",
    ),
    "size": (
        *(f"expect_column_{name}_to_be_between" for name in ("min", "max", "mean", "median", "stdev", "sum")),
        "expect_column_quantile_values_to_be_between",
        "expect_column_value_z_scores_to_be_less_than",
        NOT_OUTLIERS,
    ),
    "headers": (
        "expect_column_to_exist",
        "expect_table_columns_to_match_set",
        *(f"expect_table_column_count_to_{end}" for end in ("be_between", "equal")),
    ),
    "row count": ("expect_table_row_count_to_be_between", "expect_table_row_count_to_equal"),
}
KINDS = {
    name: Kind(looks_at, table is _BY_ROW)
    for table in (_BY_ROW, _ON_ALL_ROWS)
    for looks_at, names in table.items()
    for name in names
}

_SCALARS = {"number", "integer", "category", "boolean", "datetime", "text", "label"}
COLUMN_TYPES: dict[Looks, set[str]] = {
    "presence": {*_SCALARS, "vector", "items"},
    "values": _SCALARS,
    "equality": _SCALARS,
    "size": _SCALARS,
    # The cast does not keep how a number, a truth value, a date or a label was written.
    "spelling": {"integer", "category", "text"},
}

COLUMN_ORDER = "columns are found by name, in any order. Use expect_table_columns_to_match_set"
_REASONS = {
    "rows are stored in no order. Remove it": (
        "expect_column_values_to_be_increasing",
        "expect_column_values_to_be_decreasing",
    ),
    COLUMN_ORDER: ("expect_table_columns_to_match_ordered_list",),
    "every file is cast to the contract's types. Set the column's `type` under `columns` instead": (
        "expect_column_type_to_be",
        "expect_column_values_to_be_of_type",
        "expect_column_values_to_be_in_type_list",
    ),
    "Great Expectations evaluates it only in SQL. Use expect_column_values_to_match_regex": tuple(
        f"expect_column_values_to_{verb}_like_pattern{end}" for verb in ("match", "not_match") for end in ("", "_list")
    ),
    "it needs a database, and queries are not allowed. Remove it": (
        "expect_query_results_to_match_comparison",
        "expect_table_row_count_to_equal_other_table",
        "unexpected_rows_expectation",
    ),
}
REFUSED = {name: reason for reason, names in _REASONS.items() for name in names}
