"""A text or a list of items as a bag of hashed tokens, and as a few numbers that sum the bag up."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import sparse

from mlpipe.features.categories import FOLDS
from mlpipe.features.tokens import BUCKETS, WORD_BUCKETS, in_pieces, tokenise
from mlpipe.stored import stored

_MOST_BUCKETS = 2**17
_MOST_WEIGHTS = 2_000_000
_TOPICS = 16
_RIDGE = 1.5
_STEPS = 10


@stored
@dataclass(frozen=True)
class Bag:
    column: str
    buckets: np.ndarray
    """Those kept, in order. One that a single row fills teaches nothing, and may name a person."""
    rarity: np.ndarray
    """Inverse document frequency."""
    tokens_a_row: float
    directions: np.ndarray
    """[fold, bucket, summary]. Each fold's table leaves that fold's rows out; the last one is for all other rows."""

    @property
    def words(self) -> int:
        """How many of the first columns are of whole words."""
        return int(np.searchsorted(self.buckets, WORD_BUCKETS))

    @cached_property
    def places(self) -> np.ndarray:
        """Each bucket's column, or -1."""
        places = np.full(BUCKETS, -1, np.int32)
        places[self.buckets] = np.arange(len(self.buckets))
        return places

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "places"}

    def weigh(self, counts: sparse.csr_array) -> sparse.csr_array:
        """TF-IDF over the kept buckets, each row of length one."""
        columns = self.places[counts.indices]
        weights = np.append(self.rarity, np.float32(0))[columns]
        weights *= 1 + np.log(counts.data)
        matrix = sparse.csr_array((weights, columns, counts.indptr.copy()), shape=(counts.shape[0], len(self.buckets)))
        matrix.eliminate_zeros()
        matrix.data /= np.repeat(np.sqrt(matrix.power(2).sum(axis=1)), np.diff(matrix.indptr))
        return matrix

    def summarise(self, matrix: sparse.csr_array, folds: np.ndarray | None) -> np.ndarray:
        if folds is None or len(self.directions) == 1:
            return matrix @ self.directions[-1]
        summaries = np.empty((len(folds), self.directions.shape[2]), np.float32)
        for fold in range(FOLDS):
            summaries[folds == fold] = matrix[folds == fold] @ self.directions[fold]
        return summaries


def count_tokens(values: pa.Array) -> sparse.csr_array:
    """[row, bucket]"""
    return sparse.vstack([_counts(piece) for piece in in_pieces(values)], format="csr")


def _counts(values: pa.Array) -> sparse.csr_array:
    rows, buckets = tokenise(values).features()
    kind = np.uint32 if (len(values) + 1) * BUCKETS < 2**32 else np.int64  # The narrower sorts twice as fast.
    cells, counts = np.unique((rows * BUCKETS + buckets).astype(kind), return_counts=True)
    bounds = np.searchsorted(cells, np.arange(len(values) + 1, dtype=kind) * BUCKETS).astype(np.int32)
    columns = (cells & (BUCKETS - 1)).astype(np.int32)
    return sparse.csr_array((counts.astype(np.float32), columns, bounds), shape=(len(values), BUCKETS))


def fit_bag(
    column: str, counts: sparse.csr_array, outcomes: np.ndarray, folds: np.ndarray, classes: int
) -> tuple[Bag, np.ndarray]:
    """Also returns these rows' summaries: a score for each of the `outcomes`, or topics where there are none."""
    rows = np.bincount(counts.indices)
    shared = np.flatnonzero(rows > 1)
    most = min(_MOST_BUCKETS, _MOST_WEIGHTS // max(classes, 1))
    buckets = np.sort(shared[np.argsort(-rows[shared], kind="stable")[:most]]).astype(np.int32)
    rarity = (1 + np.log(len(outcomes) / rows[buckets])).astype(np.float32)
    bag = Bag(column, buckets, rarity, float(rows[buckets].sum() / max(len(outcomes), 1)), np.zeros(0))
    matrix = bag.weigh(counts)
    directions = _scores(matrix, outcomes, folds) if outcomes.shape[1] else _topics(matrix)
    bag = replace(bag, directions=directions.astype(np.float32, "C"))
    return bag, bag.summarise(matrix, folds)


def _scores(matrix: sparse.csr_array, outcomes: np.ndarray, folds: np.ndarray) -> np.ndarray:
    """Ridge regressions, from which the algorithms that need dense columns learn how far to trust the words.

    All folds and outcomes are solved as one system, so that each step reads the matrix once for all of them.
    """
    from scipy.linalg import helmert
    from scipy.sparse.linalg import LinearOperator, cg

    if outcomes.shape[1] > 2 and (outcomes.sum(axis=1) == 1).all():  # One class's score follows from the others'.
        to_classes = helmert(outcomes.shape[1])
        return _scores(matrix, outcomes @ to_classes.T, folds) @ to_classes
    # The targets are centred and there is no intercept, which would give each fold's mean target away.
    learns = np.repeat(folds[:, None] != np.arange(FOLDS), outcomes.shape[1], axis=1)
    targets = np.tile(outcomes.astype(np.float32), FOLDS) * learns
    targets -= learns * (targets.sum(axis=0) / np.maximum(learns.sum(axis=0), 1)).astype(np.float32)
    sums = matrix.T @ targets

    def normal_equations(flat: np.ndarray) -> np.ndarray:
        return (matrix.T @ (matrix @ flat.reshape(sums.shape) * learns)).ravel() + _RIDGE * flat

    system = LinearOperator((sums.size, sums.size), normal_equations, dtype=np.float32)
    weights = cg(system, sums.ravel(), maxiter=_STEPS)[0].reshape(-1, FOLDS, outcomes.shape[1]).swapaxes(0, 1)
    return np.concatenate([weights, weights.mean(axis=0, keepdims=True)])


def _topics(matrix: sparse.csr_array) -> np.ndarray:
    """Latent semantic analysis."""
    from sklearn.utils.extmath import randomized_svd

    if not matrix.nnz:
        return np.zeros((1, matrix.shape[1], 1))
    return randomized_svd(matrix, min(_TOPICS, *matrix.shape), n_iter=3, random_state=0)[2].T[None]
