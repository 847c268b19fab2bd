"""The words of each text that say most. A model knows only hashes, so the spellings come from the text in hand."""

from collections.abc import Callable, Iterator
from itertools import pairwise

import numpy as np
import pyarrow as pa

from mlpipe.features.bags import Bag
from mlpipe.features.tokens import in_pieces, tokenise

Strength = Callable[[np.ndarray, np.ndarray], np.ndarray]


def telling_words(bag: Bag, texts: pa.Array, strength: Strength, most: int) -> Iterator[list[tuple[str, int]]]:
    """For each row its strongest words, each with its column in the bag.

    `strength` is given rows and columns. A word of no strength, or one that the bag does not know, is left out.
    """
    first = 0
    for piece in in_pieces(texts):
        tokens = tokenise(piece)
        columns = bag.places[tokens.word_buckets()]
        distinct = np.unique(tokens.rows * (len(bag.buckets) + 1) + columns, return_index=True)[1]
        known = distinct[columns[distinct] >= 0]
        strengths = strength(tokens.rows[known] + first, columns[known])
        order = np.lexsort((-strengths, tokens.rows[known]))
        ranked = known[order[strengths[order] > 0]]
        for start, end in pairwise(np.searchsorted(tokens.rows[ranked], np.arange(len(piece) + 1))):
            yield [(tokens.spelling(token), columns[token]) for token in ranked[start:end][:most]]
        first += len(piece)
