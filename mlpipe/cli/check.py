import argparse
import shlex

from mlpipe.cli.run import add_cluster_arguments, cluster_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("contract", metavar="CONTRACT", help="the contract's YAML file")
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    add_cluster_arguments(parser)


def main(arguments: argparse.Namespace) -> int:
    from rich.console import Console

    from mlpipe.api.check import check
    from mlpipe.cli.results import plain, print_json, print_lines, print_quality, print_rejected
    from mlpipe.errors import Blocked

    found = check(arguments.contract, **cluster_options(arguments))
    status = 0 if found["ok"] else Blocked.exit_status
    if arguments.json:
        print_json(found)
        return status
    console = Console(highlight=False, soft_wrap=True)
    console.print("{read:,} rows read: {accepted:,} accepted, {quarantined:,} quarantined".format(**found["rows"]))
    print_quality(console, found)
    lost = [f"{g['name']}: {g['quarantined']:,} of {g['read']:,}" for g in found["groups"] if g["quarantined"]]
    print_lines(console, "Quarantined by group", lost)
    print_rejected(console, [{"name": f["name"], "reason": f["rejected"]} for f in found["files"] if f["rejected"]])
    print_lines(console, "Notes", found["notes"])
    console.print()
    if found["problem"]:
        console.print(plain(f"Blocked. {found['problem']}", "bold red"))
    else:
        verdict = (
            "The contract and the data agree" if found["ok"] else "A run would continue without the rejected files"
        )
        console.print(plain(f"{verdict}. Next: mlpipe run {shlex.quote(arguments.contract)}", "bold"))
    return status
