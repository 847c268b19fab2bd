"""The `mlpipe` command. Each subcommand is a module here with `add_arguments(parser)` and `main(arguments)`."""

import argparse
import atexit
import gc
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
    "demo": "try mlpipe on a synthetic table",
    "init": "draft a contract (the YAML file that describes a model) from your data",
    "check": "validate the contract and the data, without training",
    "run": "validate the data, train, audit by subgroup, and promote a good model",
    "predict": "score rows with a trained model",
    "monitor": "check new rows for drift, and the model's performance on them",
    "export": "save a model as an ONNX file, for use without Python",
    "audit": "audit any model's predictions by subgroup",
    "status": "show the champion (the model in use), recent runs, and what needs doing",
    "lineage": "show the data, code and libraries that a version was trained with",
    "promote": "approve a version that waits, making it the champion",
    "rollback": "make the previous version the champion again",
    "clean": "free disk space: delete old cached rows, reports and losing models",
    "up": "start Prefect, MLflow and Dask, and retrain and score on a schedule",
}


def parser_for(command: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="mlpipe",
        description="Drop Parquet files in a folder, and keep getting a model that is audited for every subgroup.",
        epilog="Exit status: 0 for success; 2 if an argument, the contract or a file is wrong; 3 if a run is blocked "
        "or a check fails; 1 if a server, the disk or mlpipe itself failed.",
    )
    parser.add_argument("--version", action="version", version=f"mlpipe {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary in SUMMARIES.items():
        subparser = commands.add_parser(name, help=summary, description=summary)
        if name == command:
            import_module(f"mlpipe.cli.{name}").add_arguments(subparser)
    return parser


def main(argv: list[str] | None = None) -> int:
    # Imports make a million objects that all stay. By default, a third of a short command goes to searching them.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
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
