"""The default repair beside Fairlearn's ExponentiatedGradient, on Adult by sex, both around the same LightGBM model.

python benchmarks/repair.py PATH/adult.parquet
"""

import argparse
import time

import numpy as np
import pandas as pd
from fairlearn.reductions import EqualizedOdds, ErrorRate, ExponentiatedGradient
from lightgbm import LGBMClassifier

from mlpipe.auditing.repair import tune_plug_in
from mlpipe.contract.policy import OperatingPoint, Policy
from mlpipe.data.groups import group_labels
from mlpipe.estimators.calibration import fit_calibration
from mlpipe.estimators.membership import fit_membership

TRAINING_FILE_ROWS = 32_561
TUNING_ROWS = 6_000
POLICY = Policy(groups=["sex"])


def base_model() -> LGBMClassifier:
    return LGBMClassifier(n_jobs=1, verbosity=-1, random_state=0)


def plug_in(x: np.ndarray, groups: pd.DataFrame, label: np.ndarray, fresh: np.ndarray) -> tuple[float, np.ndarray]:
    """Timed with the base model's fit, as Fairlearn's is."""
    started = time.process_time()
    tune, train = np.split(np.random.default_rng(0).permutation(len(x)), [TUNING_ROWS])
    model = base_model().fit(x[train], label[train]).booster_
    raw = model.predict(x[tune], raw_score=True)[:, None]
    calibration = fit_calibration(raw, label[tune])
    membership = fit_membership(x[train], groups.iloc[train], label[train], POLICY, 0)
    chance, known = calibration.probabilities(raw)[:, 1], membership.predict(x[tune])
    rule = tune_plug_in(chance, known, groups.iloc[tune], label[tune] == 1, POLICY, OperatingPoint())[0]
    seconds = time.process_time() - started
    chance = calibration.probabilities(model.predict(fresh, raw_score=True)[:, None])[:, 1]
    return seconds, rule.decide(chance, membership.predict(fresh))


def reduction(x: np.ndarray, groups: pd.DataFrame, label: np.ndarray, fresh: np.ndarray) -> tuple[float, np.ndarray]:
    started = time.process_time()
    balanced = ErrorRate(costs={"fp": label.mean(), "fn": 1 - label.mean()})
    # Its bound is on a group's distance from the overall rate, so half of the gap is the like setting.
    limits = EqualizedOdds(difference_bound=POLICY.max_gap / 2)
    model = ExponentiatedGradient(base_model(), limits, objective=balanced)
    model.fit(x, label, sensitive_features=groups.sex.astype(str))
    return time.process_time() - started, model.predict(fresh, random_state=0) == 1


def rates(actual: np.ndarray, decided: np.ndarray) -> np.ndarray:
    return np.array([decided[actual].mean(), 1 - decided[~actual].mean()])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("adult", help="the UCI Adult table, the training file's rows first")
    frame = pd.read_parquet(parser.parse_args().adult)
    groups, label = group_labels(frame, POLICY.groups), (frame.income == ">50K").to_numpy(int)
    features = frame.drop(columns=["income", "sex", "race"])
    codes = {name: features[name].astype("category").cat.codes for name in features.select_dtypes(exclude="number")}
    x = features.assign(**codes).to_numpy(np.float32)
    seen, fresh = slice(TRAINING_FILE_ROWS), slice(TRAINING_FILE_ROWS, None)
    actual, male = label[fresh] == 1, (groups.sex[fresh] == "Male").to_numpy()
    results = {}
    for name, method in {"mlpipe": plug_in, "ExponentiatedGradient": reduction}.items():
        seconds, decided = method(x[seen], groups[seen], label[seen], x[fresh])
        gaps = abs(rates(actual[male], decided[male]) - rates(actual[~male], decided[~male]))
        results[name] = [seconds, rates(actual, decided).mean(), *gaps]
    table = pd.DataFrame(results, ["CPU seconds", "balanced accuracy", "sensitivity gap", "specificity gap"])
    print(table.round(3))
    print(f"{results['ExponentiatedGradient'][0] / results['mlpipe'][0]:.1f} times as fast")


if __name__ == "__main__":
    main()
