import argparse
from typing import Any

from mlpipe.cli import MODEL_HELP

_MOST_GROUPS = 30


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("contract", metavar="CONTRACT", help="the contract's YAML file")
    parser.add_argument("data", metavar="DATA", help="a file, folder, glob or URL of rows, with or without the target")
    parser.add_argument("--report", metavar="FILE.html", help="write an HTML page with the findings and past batches")
    parser.add_argument("--model", default="champion", help=MODEL_HELP)
    parser.add_argument(
        "--no-record", action="store_true", help="do not add this batch to the model's monitoring history"
    )
    parser.add_argument("--json", action="store_true", help="print the result as JSON")


def main(arguments: argparse.Namespace) -> int:
    from mlpipe.api.monitor import monitor
    from mlpipe.cli.results import print_json
    from mlpipe.errors import Blocked

    options = {"report": arguments.report, "model": arguments.model, "record": not arguments.no_record}
    findings = monitor(arguments.contract, arguments.data, **options)
    if arguments.json:
        print_json(findings)
    else:
        _print(findings)
    return Blocked.exit_status if findings["alarms"] else 0


def _print(findings: dict[str, Any]) -> None:
    from rich.console import Console

    from mlpipe.cli.results import plain, print_lines
    from mlpipe.cli.tables import monitoring_table
    from mlpipe.report.monitoring import ESTIMATES, measures_of

    console, measures = Console(highlight=False), measures_of(findings["groups"])
    console.print(monitoring_table(findings["groups"][:_MOST_GROUPS], measures))
    if len(findings["groups"]) > _MOST_GROUPS:
        console.print(f"and {len(findings['groups']) - _MOST_GROUPS:,} more groups, which --json lists", style="dim")
    if "sensitivity" in measures and any(group["basis"] == "estimated" for group in findings["groups"]):
        console.print(f"\n{ESTIMATES}", style="dim")
    print_lines(console, "Notes", findings["notes"])
    print_lines(console, "Alarms", [alarm["text"] for alarm in findings["alarms"]], "red")
    verdict, style = ("Alarm", "bold red") if findings["alarms"] else ("No alarm", "bold green")
    console.print()
    console.print(plain(f"{verdict} for {findings['model']} on {findings['rows']:,} rows.", style))
