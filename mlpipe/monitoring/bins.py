"""A model's inputs, cut into the bins that its encoding learned. Training's drift check and monitoring share them."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from mlpipe.features.categories import FIRST_LEVEL, MISSING
from mlpipe.features.encoded import Encoded
from mlpipe.features.encoder import Encoder
from mlpipe.features.numbers import cut
from mlpipe.features.parts import label_of
from mlpipe.io.arrays import as_floats

LAST_LEVEL = 50
"""The rarer values of a category share this bin."""
_PARTS_OF_A_VECTOR = 8


@dataclass(frozen=True)
class Input:
    """A column, or a part of one, such as the length of a text."""

    name: str
    column: str
    place: int
    """Among the encoding's numbers, or its categories."""
    edges: np.ndarray | None
    """None for a category."""
    width: int
    is_encoded: bool = True
    """A score column that is no feature goes along as it is, and has no place."""

    @property
    def missing(self) -> int:
        return MISSING if self.edges is None else self.width - 1

    def bins(self, x: Encoded) -> np.ndarray:
        if self.edges is None:
            return np.minimum(x.codes[:, self.place], LAST_LEVEL)
        if not self.is_encoded:
            assert x.cells
            return cut(as_floats(x.cells.columns[self.column]), self.edges)
        return cut(x.numbers[:, self.place], self.edges)


def all_inputs(encoder: Encoder) -> list[Input]:
    """Dates are left out: they always move on."""
    numbers = [
        Input(label_of(scale.column, scale.part), scale.column, place, scale.edges, len(scale.edges) + 2)
        for place, scale in enumerate(encoder.numbers)
    ]
    widths = [min(len(levels.names) + FIRST_LEVEL, LAST_LEVEL + 1) for levels in encoder.categories]
    categories = [
        Input(label_of(levels.column, levels.part), levels.column, place, None, widths[place])
        for place, levels in enumerate(encoder.categories)
    ]
    return [each for each in (*numbers, *categories) if encoder.types[each.column] != "datetime"]


def watched_inputs(encoder: Encoder, score_columns: Mapping[str, np.ndarray] | None = None) -> list[Input]:
    """Of a vector a few parts, and of a date only its gaps. `score_columns` has the edges of those that are no feature.

    A text's word scores are left out, since they are more extreme on the rows that they were learned from.
    """
    by_column: dict[str, list[Input]] = {}
    for each in all_inputs(encoder):
        if each.edges is None or not encoder.numbers[each.place].is_summary:
            by_column.setdefault(each.column, []).append(each)
    for place, scale in enumerate(encoder.numbers):
        if encoder.types[scale.column] == "datetime":
            by_column.setdefault(scale.column, [Input(scale.column, scale.column, place, np.zeros(0), 2)])
    for name, edges in (score_columns or {}).items():
        by_column[name] = [Input(name, name, 0, edges, len(edges) + 2, is_encoded=False)]
    return [each for parts in by_column.values() for each in parts[:: -(-len(parts) // _PARTS_OF_A_VECTOR)]]
