"""SQL expressions over one row, as DuckDB reads them."""

import json
from collections.abc import Iterator
from functools import cache
from typing import Any

_OTHER_ROWS = {"SUBQUERY": "a subquery", "WINDOW": "a window function"}
_UNNAMED = {"STAR", "POSITIONAL_REFERENCE", "PARAMETER"}
CLOCKS = {"current_date", "current_time", "current_timestamp", "localtime", "localtimestamp"}
"""Those that are written like a column."""
_OUTSIDE = {
    *("now", "today", "ago", "transaction_timestamp", "txid_current", "version"),
    *("random", "uuid", "uuidv4", "uuidv7", "gen_random_uuid", "getvariable", "getenv"),
}
_OUTSIDE_PREFIXES = ("current_", "get_current_", "pg_", "read_")
_BARE_SELECT = {"type", "cte_map", "select_list", "from_table", "aggregate_handling", "named_param_map"}


@cache
def _database() -> Any:
    import duckdb

    closed = dict.fromkeys(
        ["enable_external_access", "autoload_known_extensions", "autoinstall_known_extensions"], False
    )
    database = duckdb.connect(config=closed | {"threads": 1})
    database.sql("SET GLOBAL TimeZone = 'UTC'")
    return database


def connection() -> Any:
    """To an empty database that can reach no file and no network."""
    return _database().cursor()


@cache
def names_in(sql: str) -> tuple[str, ...]:
    """The columns that it reads. Raises ValueError unless it is one expression whose value depends on those alone."""
    with connection() as cursor:
        query = "SELECT json_serialize_sql(?, skip_null := true, skip_empty := true)"
        parsed = json.loads(cursor.execute(query, [f"SELECT {sql}"]).fetchall()[0][0])
    if parsed["error"]:
        raise ValueError(f"this is not a DuckDB expression: {parsed['error_message']}. Fix it")
    select = parsed["statements"][0]["node"]
    is_bare = len(parsed["statements"]) == 1 and select.keys() <= _BARE_SELECT
    if not (is_bare and len(select["select_list"]) == 1 and select["from_table"]["type"] == "EMPTY"):
        raise ValueError("write one expression, such as weight / height ^ 2, with no FROM or other clause")
    return tuple(dict.fromkeys(_names(select["select_list"], frozenset())))


def outside_the_row(name: str) -> ValueError:
    return ValueError(
        f"{name} reads a clock, a random number, a file or a setting, so a row would not always get the same value. "
        "Use only the row's own columns, such as its date"
    )


def _names(node: Any, bound: frozenset[str]) -> Iterator[str]:
    """`bound` has the parameters of the lambdas around the node."""
    if isinstance(node, dict):
        _refuse_other_sources(node)
        if node.get("class") == "COLUMN_REF" and node["column_names"][0] not in bound:
            yield node["column_names"][0]
        if node.get("syntax_type") == "LAMBDA_KEYWORD":
            bound |= frozenset(_names(node["lhs"], frozenset()))
    for child in node.values() if isinstance(node, dict) else node if isinstance(node, list) else ():
        yield from _names(child, bound)


def _refuse_other_sources(node: dict[str, Any]) -> None:
    kind, function = node.get("class"), node.get("function_name", "").lower()
    if kind in _OTHER_ROWS:
        raise ValueError(f"{_OTHER_ROWS[kind]} reads other rows or files. Use only the row's own columns")
    if kind in _UNNAMED:
        raise ValueError("name each column that the expression reads")
    is_age_today = function == "age" and len(node.get("arguments", ())) < 2
    if function in _OUTSIDE or function.startswith(_OUTSIDE_PREFIXES) or is_age_today:
        raise outside_the_row(f"{function}()")
