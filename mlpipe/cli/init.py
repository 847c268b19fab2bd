"""mlpipe init"""

import argparse
import shlex


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", metavar="DATA", help="a file, folder, glob or URL of Parquet, CSV, TSV, Excel or Delta")
    parser.add_argument("--out", metavar="CONTRACT", required=True, help="the YAML file to write")
    parser.add_argument("--task", help="classification, regression, clustering, association, anomaly or decision")
    parser.add_argument(
        "--target", metavar="COL", help="the column to predict (for decision: the reward; for anomaly: optional labels)"
    )
    parser.add_argument("--positive", metavar="VALUE", help="with two classes, the one that the model should detect")
    parser.add_argument(
        "--group", metavar="COL", action="append", default=[], help="a subgroup column, such as sex; may be repeated"
    )
    parser.add_argument(
        "--ignore", metavar="COL", action="append", default=[], help="a column not to learn from; may be repeated"
    )
    parser.add_argument(
        "--id", metavar="COL", help="a person's or account's id; its rows are never split between training and test"
    )
    parser.add_argument(
        "--time", metavar="COL", help="a date column; models are then tested on later rows than they learn from"
    )
    parser.add_argument(
        "--item",
        metavar="COL",
        help="for association: the column of items (name the basket with --id), or of item lists",
    )
    parser.add_argument("--action", metavar="COL", help="for decision: the action that was taken")
    parser.add_argument(
        "--propensity", metavar="COL", help="for decision: the probability with which that action was taken"
    )
    parser.add_argument("--force", action="store_true", help="replace an existing contract")
    reading = parser.add_argument_group("how to read CSV and Excel files, if the guess is wrong")
    reading.add_argument("--date-format", metavar="FORMAT", help="such as %%d/%%m/%%Y")
    reading.add_argument("--decimal", choices=[".", ","], metavar="MARK", help="the decimal mark: . or ,")
    reading.add_argument("--delimiter", metavar="MARK", help="what separates cells: one character, or tab")
    reading.add_argument("--encoding", help="such as cp1252 or utf-16")
    reading.add_argument(
        "--header-row", metavar="N", type=int, help="the row of column names, counting from 1 and skipping empty rows"
    )
    reading.add_argument("--sheet", metavar="NAME", help="the sheet to read, if a workbook has several")
    reading.add_argument(
        "--missing-value",
        metavar="TEXT",
        action="append",
        dest="missing_values",
        help="a value that means missing, such as -999; may be repeated",
    )


def main(arguments: argparse.Namespace) -> int:
    from mlpipe.api.init import init
    from mlpipe.contract.columns import Reading

    result = init(
        arguments.data,
        arguments.out,
        task=arguments.task,
        target=arguments.target,
        positive=arguments.positive,
        groups=arguments.group,
        ignore=arguments.ignore,
        id=arguments.id,
        time=arguments.time,
        item=arguments.item,
        action=arguments.action,
        propensity=arguments.propensity,
        reading={key: value for key, value in vars(arguments).items() if key in Reading.model_fields and value},
        force=arguments.force,
    )
    print(result)
    print(f"\nWrote {result.path}. Read it, then: mlpipe run {shlex.quote(str(result.path))}")
    return 0
