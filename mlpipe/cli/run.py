import argparse
from typing import Any


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("contract", metavar="CONTRACT")
    parser.add_argument("--json", action="store_true", help="print one JSON document")
    parser.add_argument("--force", action="store_true", help="train afresh on unchanged data; the gate still applies")
    parser.add_argument(
        "--accept", action="store_true", help="go on although rows have vanished or a file is unlike the rest"
    )
    add_cluster_arguments(parser)


def add_cluster_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--scheduler", metavar="ADDRESS", help="use this Dask scheduler, not a local cluster")
    parser.add_argument("--workers", type=int, metavar="N", help="local workers (default: one for each core)")
    parser.add_argument("--memory-limit", metavar="SIZE", help="for each local worker, such as 2GB")


def cluster_options(arguments: argparse.Namespace) -> dict[str, Any]:
    return {name: getattr(arguments, name) for name in ("scheduler", "workers", "memory_limit")}


def main(arguments: argparse.Namespace) -> int:
    from mlpipe.api.run import run
    from mlpipe.cli.results import show_result

    result = run(arguments.contract, force=arguments.force, accept=arguments.accept, **cluster_options(arguments))
    return show_result(result, arguments.contract, arguments.json)
