import argparse
from typing import Any


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("contract", metavar="CONTRACT", help="the contract's YAML file")
    parser.add_argument(
        "version",
        metavar="VERSION",
        nargs="?",
        default="champion",
        help="a version number, or waiting (default: the champion)",
    )
    parser.add_argument("--verify", action="store_true", help="exit with status 3 if its files or code have changed")
    shown = parser.add_mutually_exclusive_group()
    shown.add_argument("--json", action="store_true", help="print the result as JSON")
    shown.add_argument("--show-contract", action="store_true", help="print the contract that it was trained with")


def main(arguments: argparse.Namespace) -> int:
    from mlpipe.api.lineage import lineage
    from mlpipe.cli.results import print_json
    from mlpipe.errors import Blocked

    found = lineage(arguments.contract, arguments.version, verify=arguments.verify)
    if arguments.json:
        print_json(found)
    elif arguments.show_contract:
        print(found["contract"] or "", end="")
    else:
        from mlpipe.cli.tables import plain

        print("\n".join(str(plain(line)) for line in _lines(found)))
    return Blocked.exit_status if arguments.verify and not found["verified"] else 0


def _lines(found: dict[str, Any]) -> list[str]:
    """The lines of the files are those that `sha256sum --check` reads."""
    libraries = ", ".join(f"{name} {number}" for name, number in found["libraries"].items())
    lines = [
        "Version {version} of {name}: {algorithm}, from the run {run}".format(**found),
        f"mlpipe {found['mlpipe']['version']} on Python {found['python']}, with {libraries}",
        *(f"Code: {each['reference']} ({_digests(each)})" for each in found["code"]),
        "",
        *(f"{file['sha256'] or _without_a_hash(file)}  {file['path'] or file['name']}" for file in found["files"]),
        "",
    ]
    if not found["complete"]:
        lines.append("This version has no full record, so only the files that are still there have a hash.")
    lines.append(f"To rebuild it, with these files and no others: {found['rebuild']}")
    if "verified" in found:
        changes = found["changes"]
        lines += [
            "",
            *(f"{file['name']}: {file['status']}" for file in found["files"] if file["status"] != "same"),
            *(f"{name}: changed" for name in [*changes["code"], *["the contract"] * changes["contract"]]),
            *(f"{name}: another version is installed" for name in changes["libraries"]),
            *(f"{name}: new since then" for name in changes["new_files"]),
            "Verified: its files and code are the same."
            if found["verified"]
            else "NOT verified: see the changes above.",
        ]
    return lines


def _digests(code: dict[str, Any]) -> str:
    return ", ".join(f"{name} {value}" for name, value in (code["modules"] | code["packages"]).items())


def _without_a_hash(file: dict[str, Any]) -> str:
    return "unknown" if file["version"] is None else f"Delta version {file['version']}"
