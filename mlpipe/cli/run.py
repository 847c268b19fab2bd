import argparse
from typing import Any


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("contract", metavar="CONTRACT", help="the contract's YAML file")
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    parser.add_argument(
        "--force", action="store_true", help="train even if nothing has changed; the audit still applies"
    )
    parser.add_argument(
        "--accept", action="store_true", help="continue although many rows are gone, or a new file differs sharply"
    )
    add_cluster_arguments(parser)


def add_cluster_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--scheduler", metavar="ADDRESS", help="use this Dask scheduler instead of starting a cluster")
    parser.add_argument(
        "--workers", type=int, metavar="N", help="how many Dask workers to start (default: one per core)"
    )
    parser.add_argument("--memory-limit", metavar="SIZE", help="memory for each worker, such as 2GB")


def cluster_options(arguments: argparse.Namespace) -> dict[str, Any]:
    return {name: getattr(arguments, name) for name in ("scheduler", "workers", "memory_limit")}


def main(arguments: argparse.Namespace) -> int:
    from mlpipe.api.run import run
    from mlpipe.cli.results import show_result

    result = run(arguments.contract, force=arguments.force, accept=arguments.accept, **cluster_options(arguments))
    return show_result(result, arguments.contract, arguments.json)
