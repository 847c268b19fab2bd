import argparse
import contextlib
import signal
import sys


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("contracts", nargs="+", metavar="CONTRACT", help="one or more contracts, all in one folder")
    for server, port in (("prefect", 4200), ("mlflow", 5000), ("dashboard", 8787)):
        parser.add_argument(
            f"--{server}-port", type=int, default=port, metavar="PORT", help=f"default {port}; 0 takes any free port"
        )
    parser.add_argument("--scheduler", metavar="ADDRESS", help="join this Dask scheduler instead of starting a cluster")
    parser.add_argument(
        "--workers", type=int, metavar="N", help="how many Dask workers to start (default: one per core)"
    )
    parser.add_argument("--memory-limit", metavar="SIZE", help="memory for each worker, such as 2GB")
    parser.add_argument(
        "--allow",
        action="append",
        default=[],
        metavar="ACCOUNT",
        help="let this account use the servers, and so run code as you; may be repeated",
    )


def what_runs(path: str) -> list[str]:
    from mlpipe.data.project import load_project

    contract = load_project(path).contract
    kinds = ["train", "retrain", "score", *["score-new"] * bool(contract.scoring)]
    lines = [f"Serving {', '.join(f'{kind}/{contract.name}' for kind in kinds)}."]
    if not (contract.retrain.every or contract.retrain.cron):
        lines.append(
            f"{contract.name} is not retrained on a schedule. For that, add `retrain: {{every: 1h}}` and restart."
        )
    return lines


def main(arguments: argparse.Namespace) -> int:
    from mlpipe.api.up import up

    # SIGINT is set too because a shell starts background jobs with it ignored.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    options = {name: value for name, value in vars(arguments).items() if name not in ("command", "contracts")}
    print("Starting the servers...", file=sys.stderr)
    with contextlib.suppress(KeyboardInterrupt), up(*arguments.contracts, **options) as serving:
        lines = [
            f"Prefect UI      {serving.prefect}/deployments",
            *(f"MLflow UI       {page}" for page in serving.mlflow_pages.values()),
            f"Dask dashboard  {serving.dashboard}",
            f"Logs            {serving.logs}",
            "",
            *(line for contract in arguments.contracts for line in what_runs(contract)),
            "To train now:",
            *(f"  {serving.command(name)}" for name in serving.names),
            "",
            "Ctrl-C stops everything.",
        ]
        print("\n".join(lines), flush=True)
        serving.wait()
    print("Stopped.", file=sys.stderr)
    return 0
