import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("contract", metavar="CONTRACT", help="the contract's YAML file")


def main(arguments: argparse.Namespace) -> int:
    from mlpipe.api.clean import clean

    done = clean(arguments.contract)
    print(
        f"Removed {done['bytes'] / 1e6:,.1f} MB of cached rows and old reports, and {done['models']:,} losing models."
    )
    if versions := ", ".join(map(str, done["versions_holding_rows"])):
        print(f"Registered versions that hold training rows: {versions}. docs/state.md says how to erase one.")
    else:
        print("No registered version holds training rows.")
    return 0
