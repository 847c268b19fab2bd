import argparse
import json

from mlpipe.cli import MODEL_HELP


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("contract", metavar="CONTRACT", help="the contract's YAML file")
    parser.add_argument("--out", metavar="FILE", required=True, help="the .onnx file to write")
    parser.add_argument("--model", default="champion", help=MODEL_HELP)
    parser.add_argument("--json", action="store_true", help="print the result as JSON")


def main(arguments: argparse.Namespace) -> int:
    from mlpipe.api.export import export

    done = export(arguments.contract, arguments.out, model=arguments.model)
    if arguments.json:
        print(json.dumps(done))
        return 0
    print("Exported {model} to {out}. It agrees with the model on {rows_checked:,} synthetic rows.".format(**done))
    for name, expression in done["derived"].items():
        print(f"The file takes {name} as an input. Compute it as: {expression}")
    return 0
