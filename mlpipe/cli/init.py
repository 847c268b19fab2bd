"""mlpipe init"""

import argparse
import shlex


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", metavar="DATA", help="a file, folder, glob or URL of Parquet, CSV, TSV, Excel or Delta")
    parser.add_argument("--out", metavar="CONTRACT", required=True, help="the YAML file to write")
    parser.add_argument("--task", help="classification, regression, clustering, association, anomaly or decision")
    parser.add_argument(
        "--target", metavar="COL", help="the column to predict; a decision's reward; labels of anomalies"
    )
    parser.add_argument("--positive", metavar="VALUE", help="of two classes, the one that sensitivity is measured on")
    parser.add_argument("--group", metavar="COL", action="append", default=[], help="a column to audit by; repeatable")
    parser.add_argument("--ignore", metavar="COL", action="append", default=[], help="not a feature; repeatable")
    parser.add_argument("--id", metavar="COL", help="rows that share it stay on one side of every split")
    parser.add_argument("--time", metavar="COL", help="test on the latest rows")
    parser.add_argument(
        "--item", metavar="COL", help="association: an item, with the basket as --id, or a list of them"
    )
    parser.add_argument("--action", metavar="COL", help="decision: what was done")
    parser.add_argument("--propensity", metavar="COL", help="decision: the probability with which it was done")
    parser.add_argument("--force", action="store_true", help="replace an existing contract")
    reading = parser.add_argument_group("settling what a text file leaves ambiguous")
    reading.add_argument("--date-format", metavar="FORMAT", help="such as %%d/%%m/%%Y")
    reading.add_argument("--decimal", choices=[".", ","], metavar="MARK", help="a point or a comma")
    reading.add_argument("--delimiter", metavar="MARK", help="one character, or tab")
    reading.add_argument("--encoding", help="such as cp1252 or utf-16")
    reading.add_argument("--header-row", metavar="N", type=int, help="counting from 1, without empty rows")
    reading.add_argument("--sheet", metavar="NAME", help="of a workbook that has several")
    reading.add_argument(
        "--missing-value", metavar="TEXT", action="append", dest="missing_values", help="means missing"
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
