import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("contract", metavar="CONTRACT", help="the contract's YAML file")


def main(arguments: argparse.Namespace) -> int:
    from mlpipe.api.rollback import rollback

    print(rollback(arguments.contract)["reason"])
    return 0
