"""A run's result in the terminal."""

import json
import shlex
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from mlpipe.cli.tables import STYLES, plain, print_audit
from mlpipe.errors import Blocked
from mlpipe.report import split, story

Entry = dict[str, Any]

OUTCOME_STYLES = {"promoted": "bold green", "blocked": "bold red"}
_MOST_LINES = 8


def print_json(document: Entry) -> None:
    print(json.dumps(document, indent=1, allow_nan=False))


def show_result(result: Entry, contract: str, as_json: bool) -> int:
    if as_json:
        print_json(result)
    else:
        _print_result(Console(highlight=False), result, shlex.quote(contract))
    return Blocked.exit_status if result["outcome"] == "blocked" else 0


def print_lines(console: Console, title: str, lines: list[str], style: str = "") -> None:
    if lines:
        console.print(f"\n{title}", style=style or "bold")
        for line in lines[:_MOST_LINES]:
            console.print(plain(f"- {line}", style), soft_wrap=True)
        if len(lines) > _MOST_LINES:
            console.print(f"  and {len(lines) - _MOST_LINES:,} more", style="dim")


def print_quality(console: Console, quality: Entry) -> None:
    rules = sorted(
        (rule for rule in quality["rules"] if rule["broken"] and not rule["success"]), key=lambda r: -r["broken"]
    )
    title = "Quarantined: {quarantined:,} of {read:,} rows".format(**quality["rows"])
    if quality["rows"]["quarantined"]:
        print_lines(console, title, [f"{rule['rule']}: {rule['broken']:,}" for rule in rules] or ["in rejected files"])
        console.print(plain(f"  They are listed in {quality['quarantine']}", "dim"), soft_wrap=True)


def print_rejected(console: Console, files: list[Entry]) -> None:
    print_lines(console, "Rejected files", [f"{file['name']}: {file['reason']}" for file in files], "yellow")


def _print_result(console: Console, result: Entry, contract: str) -> None:
    if result["candidates"]:
        console.print(f"\nLeaderboard, {split.in_validation(result)} (* marks the chosen model)", style="bold")
        console.print(_leaderboard(result))
        print_lines(
            console, "Failed", [f"{c['algorithm']}: {c['error']}" for c in result["candidates"] if "error" in c]
        )
        learned = next(line for line in result["candidates"] if line["chosen"])["explanation"] or {}
        print_lines(console, f"What {result['chosen']} learned", learned.get("summary", []))
        console.print(f"\nSubgroup audit of {result['chosen']}, on the {split.audited(result)}", style="bold")
        print_audit(console, result["audit"])
        if note := story.weights_note(result):
            console.print(plain(note, "dim"))
    if "quality" in result:
        print_quality(console, result["quality"])
    print_rejected(console, result["rejected_files"])
    print_lines(console, "Notes", result.get("notes", []))
    print_lines(console, "Warnings", result.get("warnings", []), "bold red")
    console.print()
    verdict = f"{result['outcome'].capitalize()}. {result['reason']}"
    console.print(plain(verdict, OUTCOME_STYLES.get(result["outcome"], "bold")), soft_wrap=True)
    print_lines(console, "What you can change", result.get("advice", []))
    console.print()
    for label, text in _next_steps(result, contract).items():
        console.print(plain(f"{label:<8}{text}"), soft_wrap=True)


def _leaderboard(result: Entry) -> Table:
    lines = [line for line in result["candidates"] if "error" not in line]
    metrics = result["headline_metrics"]
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 0, 0, 1))
    table.add_column("  Candidate", no_wrap=True)
    for title in (*(name.replace("_", "\n", len(name) > 8) for name in metrics), "Training\nrows", "Fit s"):
        table.add_column(title, justify="right", no_wrap=True)
    table.add_column("Verdict", no_wrap=True)
    for line in lines:
        values = ["" if line["metrics"][name] is None else f"{line['metrics'][name]:#.4g}" for name in metrics]
        verdict = plain("too weak", "red") if line["objections"] else plain(line["verdict"], STYLES[line["verdict"]])
        verdict = plain("holds rows", "dim") if line["private"] else verdict
        name = plain(f"{'*' if line['chosen'] else ' '} {line['algorithm']}", "bold" if line["chosen"] else "")
        table.add_row(name, *values, f"{line['rows_used']:,}", f"{line['fit_seconds']:.1f}", verdict)
    return table


def _next_steps(result: Entry, contract: str) -> dict[str, str]:
    earlier = "" if "mlflow" in result else "    (of the last training)"
    steps = {"Report": f"{result['report']}{earlier}"} if result["report"] else {}
    if result.get("question"):
        return steps | {"Next": f"fix the data, or: mlpipe run {contract} --accept"}
    if result["waiting_version"]:
        return steps | {"Next": f"mlpipe promote {contract} {result['waiting_version']}"}
    if not result["champion"]:
        return steps | {"Next": f"change the data or the contract, then: mlpipe run {contract}"}
    return steps | {
        "Next": f"mlpipe predict {contract} NEW_ROWS --out scored.parquet",
        "": f"mlpipe up {contract}    (starts the UIs, and the contract's schedules)",
    }
