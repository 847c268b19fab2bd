"""The `mlpipe` command. Each subcommand is a module here with `add_arguments(parser)` and `main(arguments)`."""

import argparse
import json
import sys
import warnings
from importlib import import_module
from io import TextIOWrapper
from pathlib import Path

from mlpipe import __version__
from mlpipe.errors import MlpipeError, explain_os_error, naming_a_full_disk
from mlpipe.offline import offline

SUMMARIES = {
    "demo": "generate synthetic data and a contract, run, and say where to look",
    "init": "draft a commented contract from data",
    "check": "validate the contract and the data; train nothing",
    "run": "validate, train, audit and promote",
    "predict": "score rows with a trained model",
    "monitor": "show how the champion is doing on some rows, with or without labels",
    "export": "write a whole model as an ONNX file, for use without Python",
    "audit": "audit any model's predictions by subgroup",
    "status": "show the champion, the last runs, and waiting and rejected files",
    "lineage": "show what made a version, and whether its files are still the same",
    "promote": "approve a waiting version",
    "rollback": "give the champion alias back to the previous version",
    "clean": "free old parts and losing models",
    "up": "start Prefect, MLflow and Dask, and serve the deployments",
}


def parser_for(command: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="mlpipe",
        description="Drop Parquet files in a folder, and keep getting a model shown to work for every subgroup.",
        epilog="Exit status: 0 done; 2 the call, contract or file is wrong; 3 blocked or alarm; 1 a fault of ours.",
    )
    parser.add_argument("--version", action="version", version=f"mlpipe {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary in SUMMARIES.items():
        subparser = commands.add_parser(name, help=summary, description=summary)
        if name == command:
            import_module(f"mlpipe.cli.{name}").add_arguments(subparser)
    return parser


def main(argv: list[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    arguments = parser_for(argv[0] if argv else None).parse_args(argv)
    if isinstance(sys.stdout, TextIOWrapper):  # A group's name must not crash a terminal that cannot spell it.
        sys.stdout.reconfigure(errors="backslashreplace")
    home = Path(getattr(arguments, "contract", None) or "").parent / ".mlpipe"
    try:
        with naming_a_full_disk(home), offline(), warnings.catch_warnings(action="ignore"):
            return import_module(f"mlpipe.cli.{arguments.command}").main(arguments)
    except (MlpipeError, OSError) as error:
        problem = error if isinstance(error, MlpipeError) else explain_os_error(error)
        print(f"mlpipe: {problem}", file=sys.stderr)
        if getattr(arguments, "json", False):
            print(json.dumps({"error": str(problem)}))
        return problem.exit_status
    except KeyboardInterrupt:
        print("mlpipe: interrupted", file=sys.stderr)
        return 130
