"""Fitting a scikit-learn estimator of the user's."""

import warnings
from inspect import signature
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from mlpipe.contract.code import Code
from mlpipe.errors import UserCodeError
from mlpipe.estimators.base import Batch, Estimator, IncrementalEstimator
from mlpipe.estimators.user_model import FrameLayout, UserModel, fit_layout

_ROWS_TO_TEST_MONOTONE, _STEPS_TO_TEST_MONOTONE = 100, 21


class UserEstimator(Estimator):
    code: ClassVar[Code]
    types: ClassVar[dict[str, str]]
    """Of the features."""
    directions: ClassVar[dict[str, int]] = {}
    """1 or -1 for each monotone feature."""
    row_limit: ClassVar[int | None] = None
    holds_rows = is_narrow = True
    block_rows = 1_000_000
    priority = 3

    @classmethod
    def max_rows(cls, width: int, n_classes: int) -> int:
        return cls.row_limit or super().max_rows(width, n_classes)

    def _fit(self, rows: Batch, eval_set: Batch | None) -> tuple[UserModel, dict[str, Any]]:
        assert rows.x.cells
        layout: FrameLayout = self.init.layout if self.init else fit_layout(rows.x.cells, self.types)
        frame = layout.frame(rows.x.cells)
        example = frame[:_ROWS_TO_TEST_MONOTONE].copy()
        with self.code.running():
            estimator = self._learn(frame, rows.y, rows.weight)
            model = UserModel.of(estimator, self.code, layout, self.n_classes, example)
        for name, direction in self.directions.items():
            _test_monotone(model, example, frame[name], direction)
        return model, self.params

    def _learn(self, frame: pd.DataFrame, y: np.ndarray, weight: np.ndarray) -> Any:
        estimator = self._build()
        estimator.fit(frame, y, **_weights_for(estimator, "fit", weight))
        return estimator

    def _build(self) -> Any:
        estimator = build(self.code)
        if self.params:
            estimator.set_params(**self.params)
        settings = estimator.get_params() if hasattr(estimator, "get_params") else {}
        unseeded = [key for key, value in settings.items() if key.split("__")[-1] == "random_state" and value is None]
        if unseeded:
            estimator.set_params(**dict.fromkeys(unseeded, self.random_state))
        return estimator


class IncrementalUserEstimator(UserEstimator, IncrementalEstimator):
    takes_sample = False

    def _learn(self, frame: pd.DataFrame, y: np.ndarray, weight: np.ndarray) -> Any:
        if self.n_blocks == 1 and not self.init:  # `fit` passes over the rows as often as the estimator needs.
            return super()._learn(frame, y, weight)
        from dask_ml.wrappers import Incremental

        estimator = self.init.load() if self.init else self._build()
        classes = {"classes": np.arange(self.n_classes)} if self.n_classes else {}
        learner = Incremental(estimator, scoring="accuracy" if self.n_classes else "r2")
        learner.estimator_ = estimator  # Or it would start again from a clone.
        return learner.partial_fit(frame, y, **classes, **_weights_for(estimator, "partial_fit", weight)).estimator_


def build(code: Code) -> Any:
    with code.running():
        estimator = code.function()()
    if not hasattr(estimator, "fit"):
        kind = type(estimator).__name__
        raise UserCodeError(f"{code.reference} must return an unfitted estimator, and returned a {kind}. Fix it.")
    return estimator


def _weights_for(estimator: Any, method: str, weight: np.ndarray) -> dict[str, np.ndarray]:
    if np.ptp(weight) == 0:
        return {}
    prefix = ""
    while steps := getattr(estimator, "steps", None):
        prefix, estimator = f"{prefix}{steps[-1][0]}__", steps[-1][1]
    if "sample_weight" in signature(getattr(estimator, method)).parameters:
        return {f"{prefix}sample_weight": weight}
    warnings.warn("the estimator takes no sample_weight, so every row counted the same", stacklevel=1)
    return {}


def _test_monotone(model: UserModel, example: pd.DataFrame, values: pd.Series, direction: int) -> None:
    steps = values.quantile(np.linspace(0, 1, _STEPS_TO_TEST_MONOTONE), interpolation="nearest").dropna().unique()
    if len(steps) < 2:
        return
    varied = example.loc[example.index.repeat(len(steps))].reset_index(drop=True)
    varied[values.name] = np.tile(steps, len(example))
    margins = model.margins_of(varied).reshape(len(example), len(steps))
    if (direction * np.diff(margins) < -1e-6 * (1 + np.abs(margins[:, 1:]))).any():
        raise UserCodeError(
            f"{model.reference} is not monotone in {values.name}, though keeps_monotone says so. Constrain it."
        )
