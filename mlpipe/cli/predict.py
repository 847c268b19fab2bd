import argparse
import logging

from mlpipe.cli import MODEL_HELP


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("contract", metavar="CONTRACT", help="the contract's YAML file")
    parser.add_argument("data", metavar="DATA", help="a file, folder, glob or URL of Parquet, CSV, TSV, Excel or Delta")
    parser.add_argument("--out", metavar="FILE", required=True, help="a .parquet, .csv or .tsv file to write")
    parser.add_argument("--model", default="champion", help=MODEL_HELP)
    parser.add_argument("--explain", action="store_true", help="add the main reasons for each prediction")
    parser.add_argument("--no-monitor", action="store_true", help="do not check the rows for drift")
    parser.add_argument("--scheduler", metavar="ADDRESS", help="score large input on this Dask cluster")


def main(arguments: argparse.Namespace) -> int:
    from mlpipe.api.predict import predict
    from mlpipe.progress import heard_by

    options = {"model": arguments.model, "explain": arguments.explain, "monitor": not arguments.no_monitor}
    with heard_by(logging.StreamHandler()):  # Says whether a cluster is used. Importing rich would slow one row.
        done = predict(arguments.contract, arguments.data, arguments.out, scheduler=arguments.scheduler, **options)
    print("Scored {rows:,} rows with {model}, into {out}".format(**done))
    if done["flagged"]:
        print(f"{done['flagged']:,} of them break the contract; the column `problems` says how.")
    for name, reason in done.get("skipped", {}).items():
        print(f"Skipped {name!r}: {reason}.")
    alarms = (done["monitoring"] or {}).get("alarms", [])
    if alarms:
        from rich.console import Console

        from mlpipe.cli.results import print_lines

        print_lines(Console(highlight=False), "Alarms", [alarm["text"] for alarm in alarms], "red")
    return 0
