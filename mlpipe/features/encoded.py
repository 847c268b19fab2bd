"""Encoded rows, and the four matrix forms that the algorithms share."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Literal, Self

import numpy as np
from scipy import sparse

from mlpipe.features.bags import Bag
from mlpipe.features.categories import FIRST_LEVEL, FOLDS, MISSING, Levels
from mlpipe.features.cells import Cells, stack_cells
from mlpipe.features.numbers import NumberScale, cut
from mlpipe.features.parts import label_of


@dataclass(frozen=True)
class Term:
    """What one matrix column stands for."""

    kind: Literal["number", "gap", "level", "effect"]
    source: NumberScale | Levels
    place: int = 0
    """A level's code, or an effect's outcome."""

    @property
    def name(self) -> str:
        name = label_of(self.source.column, self.source.part)
        if isinstance(self.source, Levels):
            return f"{name} = {self.source.name_of(self.place)}" if self.kind == "level" else f"{name} (effect)"
        return f"{name} is missing" if self.kind == "gap" else name


@dataclass(frozen=True)
class Encoded:
    scales: list[NumberScale]
    categories: list[Levels]
    numbers: np.ndarray
    """Standardised, with NaN where missing."""
    codes: np.ndarray
    folds: np.ndarray | None = None
    bags: list[Bag] = field(default_factory=list)
    words: list[sparse.csr_array] = field(default_factory=list)
    """For each bag, TF-IDF by [row, bucket]. The dense forms have its summaries, which are among the numbers."""
    cells: Cells | None = None
    """For the user's own models."""

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, rows: np.ndarray | slice) -> Self:
        folds = None if self.folds is None else self.folds[rows]
        words = [matrix[rows] for matrix in self.words]
        cells = self.cells and self.cells.take(np.arange(len(self))[rows])
        return replace(self, numbers=self.numbers[rows], codes=self.codes[rows], folds=folds, words=words, cells=cells)

    def without_summaries(self) -> Self:
        """For an algorithm that takes the words themselves."""
        if not self.bags:
            return self
        kept = [place for place, scale in enumerate(self.scales) if not scale.is_summary]
        return replace(self, scales=[self.scales[place] for place in kept], numbers=self.numbers[:, kept])

    @property
    def sources(self) -> list[NumberScale | Levels]:
        """What each entry of `binned` is of."""
        return [*self.scales, *self.categories]

    def for_trees(self) -> np.ndarray:
        """Numbers with their gaps, and each category's effects."""
        return _side_by_side([self.numbers, *map(self._effects, range(len(self.categories)))])

    def tree_terms(self) -> list[Term]:
        terms = [Term("number", scale) for scale in self.scales]
        return terms + [term for levels in self.categories for term in _effect_terms(levels)]

    def for_linear(self, tamed: bool = False) -> np.ndarray:
        """Filled numbers, a flag for each with gaps, an indicator for each common level, and effects for the rest."""
        columns = [self._filled(tamed), self._gaps()]
        for place, levels in enumerate(self.categories):
            columns.append((self.codes[:, place] == levels.indicated[:, None]).T)
            if levels.is_many_valued:
                columns.append(self._effects(place))
        return _side_by_side(columns)

    def linear_terms(self) -> list[Term]:
        terms = [Term("number", scale) for scale in self.scales]
        terms += [Term("gap", scale) for scale in self.scales if scale.has_gaps]
        for levels in self.categories:
            terms += [Term("level", levels, int(code)) for code in levels.indicated]
            terms += _effect_terms(levels) if levels.is_many_valued else []
        return terms

    def for_distances(self) -> np.ndarray:
        """Few columns on one scale, none of which an outlier can take over."""
        effects = [_tame(self._effects(place)) for place in range(len(self.categories))]
        return _side_by_side([self._filled(tamed=True), self._gaps(), *effects])

    def binned(self) -> list[np.ndarray]:
        return [self.code(place) for place in range(len(self.sources))]

    def code(self, place: int) -> np.ndarray:
        """A number's bin, or a category's code. A missing number has the code after its last bin."""
        if place >= len(self.scales):
            return self.codes[:, place - len(self.scales)]
        return cut(self.numbers[:, place], self.scales[place].edges).astype(np.intp)

    @property
    def code_counts(self) -> list[int]:
        return [len(scale.edges) + 2 for scale in self.scales] + [levels.size for levels in self.categories]

    def replaced(self, columns: Collection[str], source: "Encoded") -> Self:
        """These rows, with the given contract columns taken from `source` (as many rows, or one)."""
        numbers = np.where([scale.column in columns for scale in self.scales], source.numbers, self.numbers)
        codes = np.where([levels.column in columns for levels in self.categories], source.codes, self.codes)
        words = [
            other[np.arange(len(self)) % len(source)] if bag.column in columns else words
            for bag, words, other in zip(self.bags, self.words, source.words, strict=True)
        ]
        cells = self.cells and source.cells and self.cells.replaced(columns, source.cells)
        return replace(self, numbers=numbers, codes=codes, words=words, cells=cells)

    def typical(self, rank: int = 0) -> Self:
        """One row with no words. Ranks 0, 1 and 2 have that commonest level, and the mean or a deviation off it."""
        codes = [[FIRST_LEVEL + rank % len(levels.names) if levels.names else MISSING for levels in self.categories]]
        numbers = np.array([[0 if scale.part else (0, -1, 1)[rank] for scale in self.scales]], np.float32)
        words = [sparse.csr_array((1, len(bag.buckets)), dtype=np.float32) for bag in self.bags]
        cells = self.cells and self.cells.typical(rank)
        return replace(self, numbers=numbers, codes=np.array(codes, np.int32), folds=None, words=words, cells=cells)

    def with_gaps(self, share: float, random: np.random.Generator) -> Self:
        """A date, a vector or a text goes missing as a whole."""
        places = {name: place for place, name in enumerate(dict.fromkeys(source.column for source in self.sources))}
        gone = random.random((len(self), len(places))) < share
        numbers = np.where(gone[:, [places[scale.column] for scale in self.scales]], np.float32("nan"), self.numbers)
        codes = np.where(gone[:, [places[levels.column] for levels in self.categories]], MISSING, self.codes)
        words = [
            sparse.diags_array(~gone[:, places[bag.column]], dtype=np.float32) @ matrix
            for bag, matrix in zip(self.bags, self.words, strict=True)
        ]
        cells = self.cells and self.cells.with_gaps({name: gone[:, place] for name, place in places.items()})
        return replace(self, numbers=numbers, codes=codes, words=words, cells=cells)

    def with_outliers(self, share: float, deviations: float, random: np.random.Generator) -> Self:
        wild = random.choice(np.array([-deviations, deviations], np.float32), self.numbers.shape)
        texts = {bag.column for bag in self.bags}
        shares = [0 if scale.column in texts else share for scale in self.scales]
        is_wild = random.random(self.numbers.shape) < shares
        cells = self.cells and self.cells.with_numbers(
            {
                scale.column: np.where(is_wild[:, place], wild[:, place] * scale.scale + scale.center, np.nan)
                for place, scale in enumerate(self.scales)
                if not scale.part
            }
        )
        return replace(self, numbers=np.where(is_wild, wild, self.numbers), cells=cells)

    def _filled(self, tamed: bool) -> np.ndarray:
        filled = np.where(np.isnan(self.numbers), np.float32(0), self.numbers)
        return _tame(filled) if tamed else filled

    def _gaps(self) -> np.ndarray:
        return np.isnan(self.numbers[:, [place for place, scale in enumerate(self.scales) if scale.has_gaps]])

    def _effects(self, place: int) -> np.ndarray:
        return self.categories[place].effects[FOLDS if self.folds is None else self.folds, self.codes[:, place]]


def stack(pieces: list[Encoded]) -> Encoded:
    folds = None if pieces[0].folds is None else np.concatenate([np.asarray(piece.folds) for piece in pieces])
    numbers, codes = (np.vstack([getattr(piece, name) for piece in pieces]) for name in ("numbers", "codes"))
    words = [sparse.vstack(parts, format="csr") for parts in zip(*(piece.words for piece in pieces), strict=True)]
    cells = pieces[0].cells and stack_cells([piece.cells for piece in pieces if piece.cells])
    return replace(pieces[0], numbers=numbers, codes=codes, folds=folds, words=words, cells=cells)


def _effect_terms(levels: Levels) -> list[Term]:
    return [Term("effect", levels, outcome) for outcome in range(levels.effects.shape[2])]


def _tame(values: np.ndarray) -> np.ndarray:
    """Nearly unchanged near zero, and never past 4."""
    return values / np.sqrt(1 + values * values / 16)


def _side_by_side(columns: list[np.ndarray]) -> np.ndarray:
    return np.concatenate(columns, axis=1, dtype=np.float32)
