import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("contract", metavar="CONTRACT", help="the contract's YAML file")
    parser.add_argument("version", metavar="VERSION", type=int, help="the number of the version that waits")


def main(arguments: argparse.Namespace) -> int:
    from mlpipe.api.promote import promote

    print(promote(arguments.contract, arguments.version)["reason"])
    return 0
