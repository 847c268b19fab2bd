import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("contract", metavar="CONTRACT")
    parser.add_argument("version", metavar="VERSION", type=int)


def main(arguments: argparse.Namespace) -> int:
    from mlpipe.api.promote import promote

    print(promote(arguments.contract, arguments.version)["reason"])
    return 0
