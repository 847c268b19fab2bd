"""`mlpipe audit`."""

import json
import re
from argparse import ArgumentParser, Namespace
from typing import Any

from mlpipe.errors import Blocked, FileError, InputError, nearest

_PASSED_ON = (
    *("label", "positive", "prediction", "score", "threshold", "task", "id", "negative", "predicted_positive"),
    *("max_gap", "max_bias", "max_error_ratio", "slices", "ignore", "report"),
)
_READING = ("missing_values", "date_format", "decimal", "delimiter", "encoding", "header_row", "sheet")


def add_arguments(parser: ArgumentParser) -> None:
    many: dict[str, Any] = {"action": "extend", "nargs": "+", "default": []}
    parser.add_argument("data", metavar="DATA", help="a file, folder, glob or URL of Parquet, CSV, TSV, Excel or Delta")
    parser.add_argument("--report", metavar="FILE.html", help="also write an HTML report")
    parser.add_argument("--json", action="store_true", help="print the result as JSON")

    add = parser.add_argument_group("outcomes").add_argument
    add("--label", required=True, metavar="COL", help="the true outcome")
    add("--positive", metavar="VALUE", help="the positive label; leave it out to audit three or more classes")
    add("--prediction", metavar="COL", help="the predicted class, spelled like the labels, or the predicted number")
    add("--score", metavar="COL", help="the model's score or probability, higher for positives")
    add("--threshold", type=float, metavar="X", help="a score at or above this counts as positive")
    add("--task", choices=["classification", "regression"], default="classification", help="default: classification")
    add("--negative", metavar="VALUE", help="the negative labels, if there are several", **many)
    add("--predicted-positive", metavar="VALUE", help="the predictions that mean positive", **many)
    add("--id", metavar="COL", help="a person's id, if there are several rows per person; it widens the intervals")

    add = parser.add_argument_group("groups and limits").add_argument
    add("--group", metavar="COL", help="the subgroup columns, such as sex and race", **many)
    add(
        "--cuts",
        action="append",
        default=[],
        metavar="COL=18,65",
        help="split a numeric column into bands at these values",
    )
    add(
        "--reference",
        action="append",
        default=[],
        metavar="COL=VALUE",
        help="compare each group with this one instead of with all other rows",
    )
    add(
        "--max-gap",
        type=float,
        metavar="X",
        help="the largest allowed gap in sensitivity or specificity (default: 0.1)",
    )
    add(
        "--max-bias",
        type=float,
        metavar="X",
        help="regression: the largest allowed gap in mean error, in standard deviations of the label (default: 0.25)",
    )
    add(
        "--max-error-ratio",
        type=float,
        metavar="X",
        help="the largest allowed ratio of a group's error rate to that of the other rows",
    )
    add("--ignore", metavar="COL", help="columns to leave out of the search for weak slices", **many)
    add("--no-slices", dest="slices", action="store_false", help="do not search for weak slices")

    add = parser.add_argument_group("how to read CSV and Excel files, if the guess is wrong").add_argument
    add("--missing-value", dest="missing_values", metavar="TEXT", help="values that mean missing, such as -999", **many)
    add("--date-format", metavar="FORMAT", help="such as %%d/%%m/%%Y")
    add("--decimal", choices=[".", ","], metavar="MARK", help="the decimal mark: . or ,")
    add("--delimiter", metavar="MARK", help="what separates cells")
    add("--encoding", metavar="NAME", help="such as cp1252 (default: utf-8)")
    add("--header-row", type=int, metavar="N", help="the row that names the columns")
    add("--sheet", metavar="NAME", help="the sheet to read, if a workbook has several")


def main(arguments: Namespace) -> int:
    from mlpipe.api.audit import audit

    given = vars(arguments)
    reading = {name: given[name] for name in _READING if given[name] is not None}
    options = {name: given[name] for name in _PASSED_ON}
    try:
        result = audit(arguments.data, groups=_groups(arguments), reading=reading, **options)
    except FileError as error:
        raise FileError(_as_options(str(error))) from None
    result.notes = [_as_options(note) for note in result.notes]
    if arguments.json:
        print(json.dumps(result.to_dict(), allow_nan=False))
    else:
        from rich.console import Console

        from mlpipe.cli.tables import plain, print_audit

        console = Console()
        print_audit(console, result.to_dict())
        if arguments.report:
            console.print(plain(f"Report: {arguments.report}"), soft_wrap=True)
    return Blocked.exit_status if result.verdict == "fail" else 0


def _groups(arguments: Namespace) -> list[dict[str, Any]]:
    rules: dict[str, dict[str, Any]] = {column: {"column": column} for column in arguments.group}
    for text in arguments.cuts:
        column, _, cuts = text.rpartition("=")
        if not column:
            raise InputError(f"--cuts {text} names no column. Write it like --cuts age=18,65.")
        rules.setdefault(column, {"column": column})["cuts"] = cuts.split(",") if cuts else []
    for text in arguments.reference:
        # Both the column's name and the value may hold "=".
        named = max((column for column in rules if text.startswith(f"{column}=")), key=len, default=None)
        if named is None:
            hint = nearest(text.partition("=")[0], rules) if rules else "Add a --group."
            raise InputError(f"--reference {text} must start with a group column, like --reference sex=male. {hint}")
        rules[named]["reference"] = text[len(named) + 1 :]
    return list(rules.values())


def _as_options(message: str) -> str:
    """The reader's remedies name a contract's settings, which are options here.

    >>> _as_options("Name it, such as `reading: {date_format: '%d/%m/%Y'}`.")
    "Name it, such as `--date-format '%d/%m/%Y'`."
    """
    message = re.sub(r"reading: \{(\w+): ([^}]*)\}", lambda m: f"--{m[1].replace('_', '-')} {m[2]}", message)
    message = message.replace("delimiter or header_row under `reading:`", "--delimiter or --header-row")
    return message.replace("reading.header_row", "--header-row")
