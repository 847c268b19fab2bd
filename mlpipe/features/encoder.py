"""The encoding that is frozen into a model: from cast columns to numbers and codes."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from mlpipe.features.categories import Levels, fit_levels
from mlpipe.features.encoded import Encoded
from mlpipe.features.numbers import NumberScale, fit_number
from mlpipe.features.parts import split_into_parts
from mlpipe.stored import stored

_MOST_CLASS_EFFECTS = 8


@stored
@dataclass(frozen=True)
class Encoder:
    types: dict[str, str]
    numbers: list[NumberScale]
    categories: list[Levels]

    def encode(self, table: pa.Table, folds: np.ndarray | None = None) -> Encoded:
        """Training rows give their `folds`, so that no row's own target is in its category effects."""
        parts = split_into_parts(table, self.types)
        numbers = np.empty((len(table), len(self.numbers)), np.float32, order="F")
        for place, number in enumerate(self.numbers):
            numbers[:, place] = number.standardise(parts.numbers[number.column, number.part])
        codes = np.empty((len(table), len(self.categories)), np.int32, order="F")
        for place, levels in enumerate(self.categories):
            codes[:, place] = levels.encode(parts.categories[levels.column, levels.part])
        return Encoded(self.numbers, self.categories, numbers, codes, folds)

    @property
    def width(self) -> int:
        """The columns of the widest matrix made from a row."""
        return sum(1 + number.has_gaps for number in self.numbers) + sum(
            len(levels.indicated) + levels.effects.shape[2] for levels in self.categories
        )


def fit_encoder(
    table: pa.Table, types: dict[str, str], target: np.ndarray | None, classes: int, folds: np.ndarray
) -> Encoder:
    parts = split_into_parts(table, types)
    outcomes = _outcomes(target, classes, len(table))
    return Encoder(
        types,
        [fit_number(*name, values) for name, values in parts.numbers.items()],
        [fit_levels(*name, values, outcomes, folds, classes > 0) for name, values in parts.categories.items()],
    )


def _outcomes(target: np.ndarray | None, classes: int, rows: int) -> np.ndarray:
    if target is None:
        return np.zeros((rows, 0))
    if not classes:
        return ((target - target.mean()) / (target.std() or 1))[:, None]
    commonest = np.argsort(-np.bincount(target, minlength=classes), kind="stable")[:_MOST_CLASS_EFFECTS]
    return (target[:, None] == (commonest if classes > 2 else [1])).astype(float)
