"""The encoding that is frozen into a model: from cast columns to numbers, codes and bags of words."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import sparse

from mlpipe.features.bags import Bag, count_tokens, fit_bag
from mlpipe.features.categories import Levels, fit_levels
from mlpipe.features.cells import Cells
from mlpipe.features.encoded import Encoded
from mlpipe.features.numbers import NumberScale, fit_block, fit_number, standardise
from mlpipe.features.parts import split_into_parts
from mlpipe.stored import stored

_MOST_CLASS_EFFECTS = 8
_CELLS_AT_ONCE = 100_000


@stored
@dataclass(frozen=True)
class Encoder:
    types: dict[str, str]
    numbers: list[NumberScale]
    """The single numbers, then each vector's, then each text's length and summaries."""
    categories: list[Levels]
    bags: list[Bag] = field(default_factory=list)
    far_dates_are_gaps: bool = False
    """False for a model that learned 9999-12-31 as a date."""
    kept: dict[str, list[Any]] = field(default_factory=dict)
    """The columns that also go along as they are, each with its typical values."""

    def encode(self, table: pa.Table, folds: np.ndarray | None = None) -> Encoded:
        """Training rows give their `folds`, so that no row's own target is in its category effects or text scores."""
        parts = split_into_parts(table, self.types, self.far_dates_are_gaps)
        blocks, words = [values[:, None] for values in parts.numbers.values()] + list(parts.vectors.values()), []
        for bag in self.bags:
            texts = parts.texts[bag.column]
            counts = count_tokens(texts)
            words.append(bag.weigh(counts))
            blocks += [_lengths(texts, counts)[:, None], _blank_missing(texts, bag.summarise(words[-1], folds))]
        codes = np.empty((len(table), len(self.categories)), np.int32, order="F")
        for place, levels in enumerate(self.categories):
            codes[:, place] = levels.encode(parts.categories[levels.column, levels.part])
        numbers = self._standardised(blocks, len(table))
        cells = Cells.of(table, self.kept) if self.kept else None
        return Encoded(self.numbers, self.categories, numbers, codes, folds, self.bags, words, cells)

    def _standardised(self, blocks: list[np.ndarray], rows: int) -> np.ndarray:
        numbers = np.empty((rows, len(self.numbers)), np.float32, order="F")
        centers, scales = self._centers_and_scales
        start = 0
        for block in blocks:
            columns = slice(start, start + block.shape[1])
            step = _CELLS_AT_ONCE // block.shape[1]
            for first in range(0, rows, step):
                numbers[first : first + step, columns] = standardise(
                    block[first : first + step], centers[columns], scales[columns]
                )
            start = columns.stop
        return numbers

    @cached_property
    def _centers_and_scales(self) -> tuple[np.ndarray, np.ndarray]:
        return np.array([scale.center for scale in self.numbers]), np.array([scale.scale for scale in self.numbers])

    @property
    def width(self) -> int:
        """The cells that a row takes in the widest matrix. A token takes two: its column and its weight."""
        numbers = sum(1 + number.has_gaps for number in self.numbers)
        categories = sum(len(levels.indicated) + levels.effects.shape[2] for levels in self.categories)
        return numbers + categories + sum(round(2 * bag.tokens_a_row) for bag in self.bags)

    @property
    def narrow_width(self) -> int:
        """The same, for the forms that have no indicators."""
        return self.width - sum(len(levels.indicated) - 1 for levels in self.categories)


def fit_encoder(
    table: pa.Table, types: dict[str, str], target: np.ndarray | None, classes: int, folds: np.ndarray
) -> Encoder:
    parts = split_into_parts(table, types, far_dates_are_gaps=True)
    outcomes = _outcomes(target, classes, len(table))
    numbers = [fit_number(*name, values) for name, values in parts.numbers.items()]
    for name, matrix in parts.vectors.items():
        numbers += fit_block(name, [str(place) for place in range(matrix.shape[1])], matrix)
    bags = []
    for name, texts in parts.texts.items():
        counts = count_tokens(texts)
        bag, summaries = fit_bag(name, counts, outcomes, folds, classes)
        bags.append(bag)
        numbers.append(fit_number(name, "log length", _lengths(texts, counts)))
        labels = [f"{'word score' if outcomes.size else 'topic'} {place + 1}" for place in range(summaries.shape[1])]
        scales = fit_block(name, labels, _blank_missing(texts, summaries))
        numbers += [replace(scale, has_gaps=False, is_summary=True) for scale in scales]
    categories = [fit_levels(*name, values, outcomes, folds, classes > 0) for name, values in parts.categories.items()]
    return Encoder(types, numbers, categories, bags, far_dates_are_gaps=True)


def _lengths(texts: pa.Array, counts: sparse.csr_array) -> np.ndarray:
    return _blank_missing(texts, np.log1p(np.diff(counts.indptr)))


def _blank_missing(texts: pa.Array, values: np.ndarray) -> np.ndarray:
    values[np.asarray(texts.is_null())] = np.nan
    return values


def _outcomes(target: np.ndarray | None, classes: int, rows: int) -> np.ndarray:
    if target is None:
        return np.zeros((rows, 0))
    if not classes:
        return ((target - target.mean()) / (target.std() or 1))[:, None]
    commonest = np.argsort(-np.bincount(target, minlength=classes), kind="stable")[:_MOST_CLASS_EFFECTS]
    return (target[:, None] == (commonest if classes > 2 else [1])).astype(float)
