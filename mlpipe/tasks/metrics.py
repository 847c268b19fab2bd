"""Overall metrics. Each comes with every row's influence on it, which gives intervals and paired comparisons."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.special import xlogy

Z_95 = 1.959964
_SMALLEST_CHANCE = 1e-15
_MOST_CLASS_CELLS = 500_000


@dataclass(frozen=True)
class Truth:
    """What is known of held-out rows."""

    y: np.ndarray
    weight: np.ndarray
    groups: pd.DataFrame
    ids: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, rows: Any) -> Self:
        ids = None if self.ids is None else self.ids[rows]
        return replace(self, y=self.y[rows], weight=self.weight[rows], groups=self.groups.iloc[rows], ids=ids)


@dataclass(frozen=True)
class Outcome:
    """What a model says of each row."""

    value: np.ndarray
    """The place of a class, or a number."""
    scores: np.ndarray | None = None
    """A column for each class's probability."""

    def __getitem__(self, rows: Any) -> Self:
        return replace(self, value=self.value[rows], scores=None if self.scores is None else self.scores[rows])

    @staticmethod
    def joined(parts: "list[Outcome]") -> "Outcome":
        scores = None if parts[0].scores is None else np.vstack([np.asarray(part.scores) for part in parts])
        return Outcome(np.concatenate([part.value for part in parts]), scores)


@dataclass(frozen=True)
class Measured:
    value: float
    """NaN where it is undefined."""
    influence: np.ndarray | None = None
    slack: float = 0.0
    """The influence of a row that could have occurred, for when those that did may well understate the spread."""

    def __sub__(self, other: "Measured") -> "Measured":
        if self.influence is None or other.influence is None:
            return Measured(self.value - other.value)
        return Measured(self.value - other.value, self.influence - other.influence, max(self.slack, other.slack))

    def error(self, ids: np.ndarray | None) -> float:
        """The standard error. Rows of one id count as one observation."""
        if self.influence is None:
            return np.nan
        totals = self.influence if ids is None else np.bincount(pd.factorize(ids)[0], self.influence)
        return float(np.sqrt(totals @ totals + self.slack**2))

    def interval(self, ids: np.ndarray | None, bounds: tuple[float, float] = (-np.inf, np.inf)) -> dict[str, Any]:
        reach = Z_95 * self.error(ids)
        low, high = np.clip([self.value - reach, self.value + reach], *bounds)
        return {"value": finite(self.value), "low": finite(low), "high": finite(high)}


@dataclass(frozen=True)
class Metric:
    measure: Callable[[Truth, Outcome], Measured]
    sign: int = 1
    """1 if higher is better, -1 if lower is."""
    bounds: tuple[float, float] = (0, 1)

    @property
    def is_share(self) -> bool:
        return self.bounds == (0, 1)


def finite(value: float) -> float | None:
    return float(value) if np.isfinite(value) else None


def mean(values: np.ndarray, weight: np.ndarray) -> Measured:
    total = weight.sum()
    if not total:
        return Measured(np.nan)
    value = float(weight @ values / total)
    return Measured(value, weight * (values - value) / total)


def mean_of(parts: list[Measured]) -> Measured:
    """Of those that are defined."""
    defined = [part for part in parts if part.influence is not None]
    if not defined:
        return Measured(np.nan)
    influence = sum(np.asarray(part.influence) for part in defined) / len(defined)
    return Measured(float(np.mean([part.value for part in defined])), np.asarray(influence))


def auc(positive: np.ndarray, score: np.ndarray, weight: np.ndarray) -> Measured:
    """With DeLong's influences."""
    rank = np.unique(score, return_inverse=True)[1]
    positives, negatives = weight * positive, weight * ~positive
    if not (positives.any() and negatives.any()):
        return Measured(np.nan)

    def share_below(weights: np.ndarray) -> np.ndarray:
        by_rank = np.bincount(rank, weights) / weights.sum()
        return (np.cumsum(by_rank) - by_rank / 2)[rank]

    of_positives, of_negatives = mean(share_below(negatives), positives), mean(1 - share_below(positives), negatives)
    return Measured(of_positives.value, np.asarray(of_positives.influence) + np.asarray(of_negatives.influence))


def _chances(outcome: Outcome) -> np.ndarray:
    return np.asarray(outcome.scores)


def _roc_auc(truth: Truth, outcome: Outcome) -> Measured:
    return auc(truth.y == 1, _chances(outcome)[:, 1], truth.weight)


def _class_aucs(truth: Truth, outcome: Outcome) -> Measured:
    """The mean over classes, each against the rest. With many classes, on the first rows, which are a random sample."""
    chances = _chances(outcome)
    rows = slice(_MOST_CLASS_CELLS // chances.shape[1])
    found = mean_of([auc(truth.y[rows] == k, column, truth.weight[rows]) for k, column in enumerate(chances[rows].T)])
    if found.influence is None:
        return found
    return Measured(found.value, np.pad(found.influence, (0, len(truth) - len(found.influence))))


def _average_precision(truth: Truth, outcome: Outcome) -> Measured:
    rank = np.unique(-_chances(outcome)[:, 1], return_inverse=True)[1]
    hits, flagged = np.bincount(rank, truth.weight * truth.y), np.bincount(rank, truth.weight)
    flagged_so_far = np.maximum(np.cumsum(flagged), 1e-300)
    precisions = np.cumsum(hits) / flagged_so_far
    direct = mean(precisions[rank], truth.weight * truth.y)
    if direct.influence is None:
        return direct
    # A row also moves the precision at every positive that is ranked with or below it.
    pull = hits / hits.sum() / flagged_so_far
    up, down = (np.cumsum(each[::-1])[::-1][rank] for each in (pull, pull * precisions))
    return Measured(direct.value, direct.influence + truth.weight * (truth.y * up - down))


def log_losses(truth: Truth, outcome: Outcome) -> np.ndarray:
    return -np.log(np.maximum(_chances(outcome)[np.arange(len(truth)), truth.y], _SMALLEST_CHANCE))


def _recall(truth: Truth, outcome: Outcome, place: int) -> Measured:
    return mean(outcome.value == place, truth.weight * (truth.y == place))


def _balanced_accuracy(truth: Truth, outcome: Outcome) -> Measured:
    right, by_class = outcome.value == truth.y, np.bincount(truth.y, truth.weight)
    present = by_class > 0
    totals = np.where(present, by_class, 1)
    recalls = np.bincount(truth.y, truth.weight * right) / totals
    influence = truth.weight * (right - recalls[truth.y]) / totals[truth.y] / max(1, present.sum())
    return Measured(float(recalls[present].mean()) if present.any() else np.nan, influence)


def _f1(truth: Truth, outcome: Outcome) -> Measured:
    return mean(truth.y == outcome.value, truth.weight * (truth.y + outcome.value))


def _rmse(truth: Truth, outcome: Outcome) -> Measured:
    squares = mean((outcome.value - truth.y) ** 2, truth.weight)
    root = squares.value**0.5
    return Measured(root, None if squares.influence is None else squares.influence / (2 * root or 1))


def _r2(truth: Truth, outcome: Outcome) -> Measured:
    spread = (truth.y - mean(truth.y, truth.weight).value) ** 2
    errors, total = mean((outcome.value - truth.y) ** 2, truth.weight), mean(spread, truth.weight)
    if errors.influence is None or total.influence is None or not total.value:
        return Measured(np.nan)
    unexplained = errors.value / total.value
    return Measured(1 - unexplained, (unexplained * total.influence - errors.influence) / total.value)


def deviance(power: float) -> Metric:
    """Tweedie's, which at a power of 1 is Poisson's."""

    def measure(truth: Truth, outcome: Outcome) -> Measured:
        y = np.maximum(truth.y, 0)
        predicted = np.maximum(outcome.value, 1e-3 * (y.mean() or 1))  # A predicted zero would cost endlessly much.
        if power == 1:
            return mean(2 * (xlogy(y, y / predicted) - y + predicted), truth.weight)
        low, high = 1 - power, 2 - power
        return mean(2 * (y**high / (low * high) - y * predicted**low / low + predicted**high / high), truth.weight)

    return Metric(measure, -1, (0, np.inf))


_OF_ANY_CLASSES = {
    "log_loss": Metric(lambda truth, outcome: mean(log_losses(truth, outcome), truth.weight), -1, (0, np.inf)),
    "balanced_accuracy": Metric(_balanced_accuracy),
    "accuracy": Metric(lambda truth, outcome: mean(outcome.value == truth.y, truth.weight)),
}
# In each table the first is the default.
TWO_CLASS_METRICS = {
    "roc_auc": Metric(_roc_auc),
    **_OF_ANY_CLASSES,
    "sensitivity": Metric(lambda truth, outcome: _recall(truth, outcome, 1)),
    "specificity": Metric(lambda truth, outcome: _recall(truth, outcome, 0)),
    "precision": Metric(lambda truth, outcome: mean(truth.y, truth.weight * outcome.value)),
    "f1": Metric(_f1),
    "average_precision": Metric(_average_precision),
    "brier": Metric(lambda truth, outcome: mean((_chances(outcome)[:, 1] - truth.y) ** 2, truth.weight), -1),
}
MANY_CLASS_METRICS = {**_OF_ANY_CLASSES, "roc_auc": Metric(_class_aucs)}
REGRESSION_METRICS = {
    "rmse": Metric(_rmse, -1, (0, np.inf)),
    "mae": Metric(lambda truth, outcome: mean(np.abs(outcome.value - truth.y), truth.weight), -1, (0, np.inf)),
    "r2": Metric(_r2, 1, (-np.inf, 1)),
}
