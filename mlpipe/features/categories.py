"""A category as a code, and as its effect on the target."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from mlpipe.io.arrays import look_up
from mlpipe.stored import stored

OTHER, MISSING, FIRST_LEVEL = 0, 1, 2
FOLDS = 5
_MOST_LEVELS = 200_000
_MOST_INDICATORS = 48
_FEWEST_ROWS_FOR_INDICATOR = 5


@stored
@dataclass(frozen=True)
class Levels:
    column: str
    part: str
    names: list[str]
    """Commonest first. A value seen once is no level: it teaches nothing, and may name a person."""
    indicated: np.ndarray
    """The codes that get a 0/1 column of their own."""
    effects: np.ndarray
    """[fold, code, outcome]. Each fold's table leaves that fold's rows out; the last one has them all."""

    @property
    def size(self) -> int:
        return len(self.names) + FIRST_LEVEL

    @property
    def is_many_valued(self) -> bool:
        return len(self.names) > _MOST_INDICATORS

    @cached_property
    def _codes(self) -> dict[str, int]:
        exact = {name: code for code, name in enumerate(self.names, FIRST_LEVEL)}
        # Another letter case, or a code that a spreadsheet has stripped of its zeros, is the level if only one fits.
        loose = {name: name.lstrip("0") or name if name.isdigit() else name.casefold() for name in exact}
        spellings = Counter(loose.values())
        return {loose[name]: code for name, code in exact.items() if spellings[loose[name]] == 1} | exact

    def encode(self, values: pa.DictionaryArray) -> np.ndarray:
        known = self._codes
        codes = [known.get(text) or known.get(text.casefold(), OTHER) for text in _texts(values)]
        return look_up(values, np.array(codes, np.int32), MISSING)

    def name_of(self, code: int) -> str:
        return ["(other)", "(missing)"][code] if code < FIRST_LEVEL else self.names[code - FIRST_LEVEL]


def fit_levels(
    column: str, part: str, values: pa.DictionaryArray, outcomes: np.ndarray, folds: np.ndarray, are_classes: bool
) -> Levels:
    """`outcomes` has a column for each class (0/1) or one for a standardised number; it may have none."""
    texts = _texts(values)
    counts = np.bincount(values.indices.drop_null().to_numpy(), minlength=len(texts)).tolist()
    common = sorted((-count, text) for count, text in zip(counts, texts, strict=True) if count > 1)
    levels = Levels(column, part, [text for _, text in common[:_MOST_LEVELS]], np.zeros(0), np.zeros(0))
    codes = levels.encode(values)
    rows = np.bincount(codes, minlength=levels.size)[: FIRST_LEVEL + _MOST_INDICATORS]
    effects = np.zeros((FOLDS + 1, levels.size, outcomes.shape[1]), np.float32)
    for place, outcome in enumerate(outcomes.T):
        effects[..., place] = _effects(folds * levels.size + codes, levels.size, outcome, are_classes)
    return replace(levels, indicated=np.flatnonzero(rows >= _FEWEST_ROWS_FOR_INDICATOR), effects=effects)


def _texts(values: pa.DictionaryArray) -> list[str]:
    return [str(value) for value in values.dictionary.to_pylist()]


def _effects(cells: np.ndarray, size: int, outcome: np.ndarray, is_class: bool) -> np.ndarray:
    """Each code's mean outcome, shrunk towards the overall one as far as the codes differ only by chance."""
    overall = outcome.mean()
    rows, sums = (np.bincount(cells, w, FOLDS * size).reshape(FOLDS, size) for w in (None, outcome - overall))
    all_rows, all_sums = rows.sum(0), sums.sum(0)
    noise = max(outcome.var(), 1e-12)
    signal = ((all_sums**2 / np.maximum(all_rows, 1)).sum() - noise * np.count_nonzero(all_rows)) / len(outcome)
    prior_rows = np.clip(noise / max(signal, 1e-12), 2, 1000)
    shift = np.vstack([all_sums - sums, all_sums]) / (np.vstack([all_rows - rows, all_rows]) + prior_rows)
    return _log_odds(overall + shift) - _log_odds(overall) if is_class else 2 * shift


def _log_odds(share: np.ndarray) -> np.ndarray:
    share = np.clip(share, 1e-6, 1 - 1e-6)
    return np.log(share / (1 - share))
