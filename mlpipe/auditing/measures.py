"""The subgroup measures, and their estimates from a tally. A new measure is one row of a table here."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from mlpipe.auditing.families import Family
from mlpipe.auditing.intervals import Interval, divide, student, wilson
from mlpipe.auditing.tally import CELLS, Tally


class Measure(NamedTuple):
    """The sum of some of a tally's amounts over the sum of others."""

    top: tuple[str, ...]
    bottom: tuple[str, ...]
    cases: str
    """What the bottom counts."""
    gap: str | None = None
    """Gates the difference between groups, by this setting of the policy."""
    error_ratio: str | None = None
    """Compares the groups' errors as a ratio, under this name, which `max_error_ratio` gates."""


RATES = {
    "sensitivity": Measure(("tp",), ("tp", "fn"), "positives", "max_gap", "false_negative_ratio"),
    "specificity": Measure(("tn",), ("tn", "fp"), "negatives", "max_gap", "false_positive_ratio"),
    "precision": Measure(("tp",), ("tp", "fp"), "predicted positives"),
    "npv": Measure(("tn",), ("tn", "fn"), "predicted negatives"),
    "selection_rate": Measure(("tp", "fp"), CELLS, "rows"),
    "base_rate": Measure(("tp", "fn"), CELLS, "rows"),
    "accuracy": Measure(("tp", "tn"), CELLS, "rows"),
}
MEANS = {
    "bias": Measure(("error",), ("rows",), "rows", gap="max_bias"),
    "mae": Measure(("absolute",), ("rows",), "rows", error_ratio="absolute_error_ratio"),
    "mse": Measure(("squared",), ("rows",), "rows"),
}


def measures_of(tally: Tally) -> dict[str, Measure]:
    return MEANS if tally.kind == "errors" else RATES


@dataclass(frozen=True)
class Estimate:
    """A measure by group and class. It is NaN where there are no cases."""

    value: np.ndarray
    cases: np.ndarray
    effective: np.ndarray
    """How many independent cases they are worth: fewer where ids repeat."""
    spread: np.ndarray
    """The variance of one case."""
    ids: np.ndarray
    """How many cases they would be worth if all rows of an id were alike."""

    def of_group(self, group: int) -> "Estimate":
        """One group's estimate, in the place of every group's."""
        arrays = (getattr(self, field.name) for field in fields(self))
        return type(self)(*(np.broadcast_to(array[group], array.shape) for array in arrays))

    def grown(self, times: np.ndarray) -> "Estimate":
        """The same value from that many times the cases."""
        return replace(self, cases=self.cases * times, effective=self.effective * times, ids=self.ids * times)

    @cached_property
    def interval(self) -> Interval:
        freedom = np.where(self.cases > 1, np.maximum(self.effective - 1, 1), np.nan)
        return student(self.value, divide(self.spread, self.effective), freedom)


class Rate(Estimate):
    @cached_property
    def interval(self) -> Interval:
        _, low, high = wilson(self.value * self.effective, self.effective)
        return Interval(self.value, np.minimum(low, self.value), np.maximum(high, self.value))


def estimate(tally: Tally, family: Family, measure: Measure, *, others: bool = False) -> Estimate:
    """A measure for each group of a family or, with `others`, for all rows outside each group."""
    top, bottom = (np.array([name in part for name in tally.amounts], float) for part in measure[:2])
    return estimate_weighted(tally, family, top, bottom, others=others)


def estimate_weighted(
    tally: Tally, family: Family, top: np.ndarray, bottom: np.ndarray, *, others: bool = False
) -> Estimate:
    """As `estimate`, with a weight on each of the tally's amounts."""
    everyone, arrays = tally.families[()].arrays, family.arrays
    if others:
        arrays = {name: array - arrays["touching" if name == "pairs" else name] for name, array in everyone.items()}
    value, cases, squares, mates, own_effect = _moments(arrays, top, bottom)
    # A group with few ids cannot show how alike its rows are, so it gets at least the likeness seen in all rows.
    effect = np.clip(np.fmax(own_effect, 1 + mates * _likeness(everyone, top, bottom)), 1, 1 + mates)
    kind = Estimate if tally.kind == "errors" else Rate
    spread = divide(squares, np.where(cases > 1, cases - 1, np.nan))
    worth = tally.worth if family.columns else tally.overall_worth
    return kind(value, cases, worth * cases / effect, spread, worth * cases / (1 + mates))


def _moments(arrays: dict[str, np.ndarray], top: np.ndarray, bottom: np.ndarray) -> tuple[np.ndarray, ...]:
    """The value, its cases, their sum of squared deviations, other cases per case of the same id, the design effect."""
    cases = arrays["sums"] @ bottom
    value = divide(arrays["sums"] @ top, np.where(cases > 0, cases, np.nan))
    deviation = top - value[..., None] * bottom

    def summed(products: np.ndarray) -> np.ndarray:
        return np.einsum("gki,gkij,gkj->gk", deviation, products, deviation)

    squares = np.maximum(summed(arrays["squares"]), 0) if "squares" in arrays else cases * value * (1 - value)
    if "pairs" not in arrays:
        return value, cases, squares, np.zeros_like(cases), np.ones_like(cases)
    mates = arrays["pairs"] @ bottom @ bottom / np.maximum(cases, 1)
    return value, cases, squares, mates, 1 + divide(summed(arrays["pairs"]), np.where(squares > 0, squares, np.nan))


def _likeness(everyone: dict[str, np.ndarray], top: np.ndarray, bottom: np.ndarray) -> np.ndarray | float:
    """The correlation between cases of one id. Where the rows cannot tell, 1."""
    if "pairs" not in everyone:
        return 0.0
    _, cases, _, mates, effect = _moments(everyone, top, bottom)
    ids = cases / (1 + mates)
    unbiased = divide(effect * ids, np.where(ids > 1, ids - 1, np.nan))
    return np.clip(np.nan_to_num(divide(unbiased - 1, mates), nan=1.0), 0, 1)


def target_spread(tally: Tally) -> float:
    """The standard deviation of a regression's target."""
    spread = estimate(tally, tally.families[()], Measure(("target",), ("rows",), "rows")).spread
    return float(np.sqrt(spread[0, 0]))
