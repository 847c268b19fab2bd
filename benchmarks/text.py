"""Training and scoring on text, beside scikit-learn's TfidfVectorizer and logistic regression, on one core.

python benchmarks/text.py PATH/airline_tweets.parquet

The large input is made of pairs of tweets of one sentiment. Tweets to learn from and to score are kept apart.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from threadpoolctl import threadpool_limits

from mlpipe.estimators.linear import LogisticRegression as Ours
from mlpipe.features.categories import FOLDS
from mlpipe.features.encoder import fit_encoder

Predict = Callable[[pd.Series], np.ndarray]


def as_table(texts: pd.Series) -> pa.Table:
    return pa.table({"text": pa.array(texts).cast(pa.string())})


def with_mlpipe(texts: pd.Series, y: np.ndarray) -> Predict:
    """The time includes the cross-fitted word scores, which only the other algorithms use."""
    table, folds = as_table(texts), np.arange(len(y)) % FOLDS
    encoder = fit_encoder(table, {"text": "text"}, y, 3, folds)
    model = Ours(3).fit(encoder.encode(table, folds), y).model_
    return lambda fresh: model.margins(encoder.encode(as_table(fresh))).argmax(axis=1)


def with_scikit_learn(longest: int, texts: pd.Series, y: np.ndarray) -> Predict:
    words = TfidfVectorizer(ngram_range=(1, longest), min_df=2, sublinear_tf=True)
    return make_pipeline(words, LogisticRegression(C=10, max_iter=200)).fit(texts, y).predict


def paired(frame: pd.DataFrame, rows: int) -> pd.DataFrame:
    first = frame.sample(rows, replace=True, random_state=0, ignore_index=True)
    second = first.groupby("y").text.transform(lambda own: own.sample(frac=1, random_state=0).to_numpy())
    return first.assign(text=first.text + " " + second)


def measure(train: Callable[[pd.Series, np.ndarray], Predict], seen: pd.DataFrame, fresh: pd.DataFrame) -> dict:
    began = time.process_time()
    predict = train(seen.text, seen.y.to_numpy())
    trained = time.process_time()
    accuracy = np.mean(predict(fresh.text) == fresh.y)
    scored = time.process_time()
    for row in range(100):
        predict(fresh.text[row : row + 1])
    one_row = (time.process_time() - scored) * 10
    return {"train s": trained - began, "score s": scored - trained, "one row ms": one_row, "accuracy": accuracy}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tweets", help="Twitter US Airline Sentiment, with the columns text and airline_sentiment")
    parser.add_argument("--rows", type=int, default=100_000, help="of the large input")
    arguments = parser.parse_args()
    frame = pd.read_parquet(arguments.tweets).sample(frac=1, random_state=0)
    frame = frame.assign(y=pd.factorize(frame.airline_sentiment)[0])[["text", "y"]]
    small = frame[: len(frame) * 4 // 5], frame[len(frame) * 4 // 5 :]
    methods = {
        "mlpipe": with_mlpipe,
        "scikit-learn, words": partial(with_scikit_learn, 1),
        "scikit-learn, words and pairs": partial(with_scikit_learn, 2),
    }
    for seen, fresh in (small, [paired(part, arguments.rows) for part in small]):
        print(f"\n{len(seen):,} texts to learn from, {len(fresh):,} to score; CPU time")
        print(pd.DataFrame({name: measure(train, seen, fresh) for name, train in methods.items()}).T.round(3))


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
