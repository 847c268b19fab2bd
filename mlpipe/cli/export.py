import argparse
import json


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("contract", metavar="CONTRACT")
    parser.add_argument("--out", metavar="FILE", required=True, help="the .onnx file to write")
    parser.add_argument("--model", default="champion", help="champion, a version, or an algorithm of the latest run")
    parser.add_argument("--json", action="store_true", help="print the result as JSON")


def main(arguments: argparse.Namespace) -> int:
    from mlpipe.api.export import export

    done = export(arguments.contract, arguments.out, model=arguments.model)
    if arguments.json:
        print(json.dumps(done))
        return 0
    print("Exported {model} to {out}. It gives the model's answers for {rows_checked:,} made-up rows.".format(**done))
    for name, expression in done["derived"].items():
        print(f"Compute {name} before you score: {expression}")
    return 0
