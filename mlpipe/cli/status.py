import argparse
from typing import Any


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("contract", metavar="CONTRACT", help="the contract's YAML file")
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    parser.add_argument("--runs", type=int, default=20, metavar="N", help="how many past runs to show (default: 20)")


def main(arguments: argparse.Namespace) -> int:
    from rich.console import Console
    from rich.table import Table

    from mlpipe.api.status import status
    from mlpipe.cli.results import OUTCOME_STYLES, plain, print_json, print_lines, print_rejected

    found = status(arguments.contract, runs=arguments.runs)
    if arguments.json:
        print_json(found)
        return 0
    console = Console(highlight=False)
    console.print(plain(_headline(found), "bold"))
    table = Table("When (UTC)", "Outcome", "Rows", "Why", box=None, pad_edge=False)
    for run in reversed(found["runs"]):
        why = " ".join([run["reason"], *(run.get("warnings") or ())])
        rows = f"{run['rows']['accepted']:,}" if "rows" in run else ""
        when = run["finished"][:16].replace("T", " ")
        table.add_row(when, plain(run["outcome"], OUTCOME_STYLES.get(run["outcome"], "")), rows, plain(why))
    if found["runs"]:
        console.print()
        console.print(table)
    print_lines(console, "Files waiting for the next run", found["waiting_files"])
    print_rejected(console, found["rejected_files"])
    print_lines(console, "Skipped files", [f"{file['name']}: {file['reason']}" for file in found["skipped_files"]])
    if waiting := found["rows"].get("waiting"):
        console.print(f"\n{waiting:,} rows wait for their label; `mlpipe check` counts them by group.")
    if scoring := found["scoring"]:
        print_lines(console, "Files waiting to be scored", scoring["waiting"])
        failed = [f"{file['name']}: {file['reason']}" for file in scoring["failed"]]
        print_lines(console, "Files that could not be scored", failed, "yellow")
    if watched := found["monitoring"]:
        print_lines(console, f"Monitoring: {watched['status']}. The latest batches", [*map(_batch, watched["batches"])])
    if versions := found["versions_holding_rows"]:
        console.print(f"\nThese versions hold training rows: {', '.join(map(str, versions))}.")
    console.print()
    for line in found["to_do"] or ["Up to date."]:
        console.print(plain(line, "bold"), soft_wrap=True)
    return 0


def _batch(batch: dict[str, Any]) -> str:
    verdict = batch["alarms"][0]["text"] if batch["alarms"] else "No alarm."
    return "{source}: {rows:,} rows, {labelled:,} labelled, version {version}. ".format(**batch) + verdict


def _headline(found: dict[str, Any]) -> str:
    champion, tags = found["champion"], found["champion_tags"]
    if not champion:
        return f"{found['name']}: no champion yet."
    unproven = f"; unproven: {tags['unproven_groups']}" if "unproven_groups" in tags else ""
    failing = f" IT NOW FAILS: {tags['failing']}." if "failing" in tags else ""
    audit = f" {tags['audit']}" if unproven and "audit" in tags else ""  # It names the unproven groups too.
    about = f"{champion['algorithm']}; verdict {tags.get('verdict')}{'' if audit else unproven}"
    return f"{found['name']}: the champion is version {champion['version']} ({about}).{failing}{audit}"
