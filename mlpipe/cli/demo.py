import argparse
import os
import sys

from mlpipe.cli.run import add_cluster_arguments, cluster_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--dir", default="mlpipe-demo", help="the folder to create (default: mlpipe-demo)")
    parser.add_argument("--rows", type=int, default=20_000, metavar="N", help="rows to generate (default: 20,000)")
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    add_cluster_arguments(parser)


def main(arguments: argparse.Namespace) -> int:
    from mlpipe.api.demo import CONTRACT, demo
    from mlpipe.cli.results import show_result

    print(
        f"A synthetic screening table in {arguments.dir}: no real patients. Some rows are bad on purpose, and the "
        "disease looks different in children, whom some models fail.",
        file=sys.stderr,
    )
    result = demo(arguments.dir, arguments.rows, **cluster_options(arguments))
    return show_result(result, os.path.join(arguments.dir, CONTRACT), arguments.json)
