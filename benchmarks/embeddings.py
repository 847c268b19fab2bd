"""Accuracy on the airline tweets, three classes, with the meaning of each text beside its words.

python benchmarks/embeddings.py PATH/airline_tweets.parquet
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

import mlpipe

FROM_THE_LABELLING = ["negativereason", "negativereason_confidence", "airline_sentiment_confidence"]
MEANING = """
derived:
  meaning:
    python: "mlpipe.embeddings:texts"
    from: [text]
    with: {{model: {model}}}
    type: vector
    size: {size}
"""


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("tweets", type=Path)
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--size", default=384)
    options = parser.parse_args()
    with TemporaryDirectory() as folder:
        path = Path(folder, "tweets.yaml")
        mlpipe.init(
            options.tweets.absolute(), path, target="airline_sentiment", groups=["airline"], ignore=FROM_THE_LABELLING
        )
        path.write_text(path.read_text() + MEANING.format(model=options.model, size=options.size))
        result = mlpipe.run(path)
    for line in result["candidates"]:
        print(line["algorithm"], line["metrics"].get("accuracy"))
    print("Chosen:", result["chosen"], result["test"]["metrics"]["accuracy"], result["reason"])


if __name__ == "__main__":
    main()
