"""What the local cluster imports once, before it forks its scheduler and workers."""

import gc
from importlib import import_module

MODULES = (
    "pandas",
    "pyarrow.parquet",
    "distributed",
    "great_expectations",
    "lightgbm",
    "faiss",
    "sklearn.cluster",
    "sklearn.linear_model",
    "sklearn.naive_bayes",
    "sklearn.neural_network",
    "sklearn.tree",
    "mlpipe.data.expectations",
    "mlpipe.data.intake",
    "mlpipe.training.decision",
    "mlpipe.training.memory",
    "mlpipe.training.study",
)


def preload() -> None:
    gc.disable()
    for name in MODULES:
        import_module(name)
    # The collector would otherwise walk these objects again and again, and copy their pages in every fork.
    gc.freeze()
    gc.enable()
