"""Imported by the local cluster's fork server, so that the scheduler and the workers start with all this loaded."""

import gc
from importlib import import_module

MODULES = (
    "pandas",
    "pyarrow.parquet",
    "mlpipe.services.dask_servers",
    "great_expectations",
    "lightgbm",
    "faiss",
    "sklearn.cluster",
    "sklearn.linear_model",
    "sklearn.naive_bayes",
    "sklearn.neural_network",
    "sklearn.tree",
    "mlpipe.data.expectations",
    "mlpipe.data.validation",
    "mlpipe.training.decision",
    "mlpipe.training.updates",
    "mlpipe.training.diagnostics",
)


gc.disable()
try:
    for name in MODULES:
        import_module(name)
    import_module("mlpipe.estimators.tree_kernel").load_kernel()
finally:
    # The collector would otherwise walk these objects again and again, and copy their pages in every fork.
    gc.freeze()
    gc.enable()
