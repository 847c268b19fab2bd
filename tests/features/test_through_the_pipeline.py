"""Text and vectors from a drafted contract to a verdict on the test rows."""

import re

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_digits

import mlpipe

FROM_THE_LABELLING = ["negativereason", "negativereason_confidence", "airline_sentiment_confidence"]


def run(folder, frame, more="", **options):
    folder.add("rows", frame)
    contract = mlpipe.init(folder.data, folder.path, force=True, **options).contract
    folder.path.write_text(f"{folder.path.read_text()}\n{more}\n")
    result = folder.run()
    assert [own["algorithm"] for own in result["candidates"] if own["verdict"] == "error"] == []
    return contract, result


def on_test_rows(result):
    print(
        "FIG",
        result["outcome"],
        result["reason"],
        result["audit"]["verdict"],
        {k: v["value"] for k, v in result["test"]["metrics"].items()},
    )
    return {name: own["value"] for name, own in result["test"]["metrics"].items()}


def test_sms_spam(folder, reference):
    frame = pd.read_parquet(reference / "sms_spam.parquet")
    contract, result = run(folder, frame, target="label", positive="spam")
    assert contract.features["text"].type == "text"
    assert result["outcome"] == "promoted"
    assert on_test_rows(result)["accuracy"] >= 0.98

    message = "WINNER! You have won a free prize of £1000. To claim your cash award call or txt STOP to our mobile now"
    answer = mlpipe.predict(folder.path, pd.DataFrame({"text": [message]}), model="naive_bayes", explain=True).iloc[0]
    words = dict(re.findall(r'"(\S+)" (\d\.\d+)', answer.reasons))
    assert answer.prediction == "spam"
    assert len(words) == 15
    assert float(words["prize"]) > 0.95


def test_sms_spam_at_a_required_specificity(folder, reference):
    frame = pd.read_parquet(reference / "sms_spam.parquet")
    _, result = run(folder, frame, "operating_point: {min_specificity: 0.999}", target="label", positive="spam")
    metrics = on_test_rows(result)
    assert metrics["specificity"] >= 0.997  # About 1,000 test rows are not spam, so one more error is 0.001.
    assert metrics["sensitivity"] >= 0.8


@pytest.mark.parametrize(("positive", "accuracy"), [("positive", 0.90), (None, 0.79)])
def test_airline_tweets(folder, reference, positive, accuracy):
    frame = pd.read_parquet(reference / "airline_tweets.parquet")
    frame = frame[frame.airline_sentiment != "neutral"] if positive else frame
    options = {"positive": positive, "groups": ["airline"], "ignore": FROM_THE_LABELLING}
    _, result = run(folder, frame, target="airline_sentiment", **options)
    assert on_test_rows(result)["accuracy"] >= accuracy
    assert {group["where"].get("airline") for group in result["audit"]["groups"]} >= set(frame.airline)


@pytest.mark.parametrize("as_list", [False, True])
def test_digits(folder, as_list):
    pixels, digit = load_digits(return_X_y=True)
    frame = pd.DataFrame({"pixels": list(pixels)}) if as_list else pd.DataFrame(pixels).add_prefix("pixel_")
    frame["digit"] = digit
    contract, result = run(folder, frame, "algorithms: [svm]", target="digit", task="classification")
    assert not as_list or contract.features["pixels"].size == 64
    assert on_test_rows(result)["accuracy"] >= 0.97
    assert np.mean(mlpipe.predict(folder.path, frame[:50], explain=True).prediction == digit[:50]) > 0.9


def test_long_texts_are_learned_in_blocks(folder):
    random = np.random.default_rng(0)
    ill = random.random(4500) < 0.4
    filler = [" ".join(f"observation{n}" for n in random.integers(40, size=400)) for _ in range(50)]
    notes = [f"{filler[row % 50]} {row} {'feverish' if own else 'healthy'}" for row, own in enumerate(ill)]
    folder.add("rows", pd.DataFrame({"note": notes, "ill": np.where(ill, "yes", "no")}))
    algorithms = ["logistic_regression", "naive_bayes", "decision_tree"]
    result = folder.contract(columns={"note": {"type": "text"}}, algorithms=algorithms, fairness=None).run()
    assert (folder.project.storage / "fits" / "index.json").read_json()  # Kept only for rows of several blocks.
    assert all(own["metrics"]["roc_auc"] > 0.99 for own in result["candidates"])
    assert next(own for own in result["candidates"] if own["algorithm"] == "naive_bayes")["rows_used"] > 2800
