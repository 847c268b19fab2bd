"""Encode and fit directly, without the pipeline."""

import numpy as np
import pyarrow as pa

from mlpipe.estimators.base import Batch
from mlpipe.estimators.catalogue import ALGORITHMS
from mlpipe.features.categories import FOLDS
from mlpipe.features.encoder import fit_encoder


def vectors(matrix, missing=None):
    mask = None if missing is None else pa.array(missing)
    return pa.FixedSizeListArray.from_arrays(pa.array(matrix.ravel(), pa.float32()), matrix.shape[1], mask=mask)


def learn_encoding(table, types, y, classes):
    """The encoder, and the rows as training sees them."""
    folds = np.arange(len(table)) % FOLDS
    encoder = fit_encoder(table, types, y, classes, folds)
    return encoder, Batch(encoder.encode(table, folds), y, np.ones(len(table)))


def fit(name, classes, rows, check=None, **options):
    """The fitted estimator."""
    return ALGORITHMS[name](classes, **options).fit(rows.x, rows.y, rows.weight, check)
