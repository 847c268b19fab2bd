"""A metric that the user wrote, with an interval from a grouped jackknife."""

import inspect
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from mlpipe.contract.code import Code
from mlpipe.errors import InputError, UserCodeError
from mlpipe.tasks.metrics import Z_95, Measured, Metric, Outcome, Truth

_GROUPS = 20
_T_95 = 2.093024
"""Student's t for that many groups."""
_BY_POSITION = ("y_true", "y_pred", "y_prob")
_PROBABILITY = {"y_prob", "y_proba", "y_score", "probability", "probabilities", "proba", "prob", "score", "scores"}


@dataclass(frozen=True)
class _Function:
    code: Code
    is_total: bool = False
    """It grows with the number of rows, so it is divided by that; or else no two sets of rows could be compared."""

    def __call__(self, truth: Truth, outcome: Outcome) -> Measured:
        """Each group's influence is put on its first row. Groups depend on the rows alone, so models pair up."""
        value = self.value(truth, outcome)
        units = np.arange(len(truth)) if truth.ids is None else pd.factorize(truth.ids)[0]
        groups, firsts = np.unique(units % _GROUPS, return_index=True)
        if len(groups) < 2:
            return Measured(value)
        kept = [units % _GROUPS != group for group in groups]
        without = np.array([self.value(truth[rows], outcome[rows]) for rows in kept])
        influence = np.zeros(len(truth))
        influence[firsts] = (without.mean() - without) * np.sqrt(1 - 1 / len(groups)) * _T_95 / Z_95
        return Measured(value, influence if np.isfinite(influence).all() else None)

    def value(self, truth: Truth, outcome: Outcome) -> float:
        if not truth.weight.any():
            return np.nan
        scores, weight = outcome.scores, truth.weight / truth.weight.mean()
        chances = outcome.value if scores is None else scores[:, 1] if scores.shape[1] == 2 else scores
        given = {"y_true": truth.y, "y_pred": outcome.value.astype(truth.y.dtype), "y_prob": chances}
        try:
            function = self.code.function()
            with self.code.running():
                value = float(_call(function, given, weight))
        except UserCodeError as error:
            # Most metrics have no value for rows of one class, as a small group's may be.
            if scores is not None and len(np.unique(truth.y)) < scores.shape[1]:
                return np.nan
            raise InputError(f"the metric {error}") from None
        return value / len(truth) if self.is_total else value


def _call(function: Any, given: dict[str, np.ndarray], weight: np.ndarray) -> Any:
    parameters = inspect.signature(function).parameters
    options = {"sample_weight": weight} if "sample_weight" in parameters else {}
    # For a function that takes no weights, each row is repeated as often as its weight says.
    rows = slice(None) if options else np.searchsorted(np.cumsum(weight), np.arange(len(weight)) + 0.5)
    names = [
        name
        for name, each in parameters.items()
        if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)
        and name != "sample_weight"
        and (each.default is each.empty or name in _PROBABILITY or name in given)
    ]
    kinds = [
        "y_prob" if name in _PROBABILITY else name if name in given else usual
        for name, usual in zip(names, _BY_POSITION, strict=False)
    ]
    return function(*(given[kind][rows].copy() for kind in kinds), **options)


def own_metric(code: Code, classes: int) -> Metric:
    """Tried on made-up rows, it shows whether higher or lower is better, and whether it is a total."""
    rows = np.arange(30 * max(classes, 2))
    y = rows % classes if classes else 1.0 + rows
    truth = Truth(y, np.ones(len(y)), pd.DataFrame(index=rows))

    def answering(values: np.ndarray) -> Outcome:
        return Outcome(values, 0.98 * np.eye(classes)[values] + 0.02 / classes if classes else None)

    function, wrong = _Function(code), answering(np.where(rows % 5 == 0, y, np.roll(y, 1 if classes else 30)))
    best, worse = function.value(truth, answering(y)), function.value(truth, wrong)
    is_higher = getattr(code.function(), "greater_is_better", best > worse if abs(best - worse) > 0 else None)
    if is_higher is None:
        raise InputError(
            f"the metric {code.reference} gives right and wrong answers the same value, so it is unclear which way is "
            f"better. Fix it, or add the line `{code.name}.greater_is_better = True` (or False) after it."
        )
    twice = np.tile(rows, 2)
    is_total = bool(worse and np.isclose(function.value(truth[twice], wrong[twice]), 2 * worse))
    return Metric(replace(function, is_total=is_total), 1 if is_higher else -1, (-np.inf, np.inf))
