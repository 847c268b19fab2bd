"""MLflow takes its settings from the process, so they are set while mlpipe calls it, and then put back."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from mlpipe.offline import offline

_lock = threading.Lock()
_levels: list[int] = []
"""The logger's level as each open call found it."""


@contextmanager
def quiet_mlflow() -> Iterator[None]:
    """Calls may nest, or overlap in threads: the last to end puts back what the first found."""
    with offline():
        import mlflow  # noqa: F401  (sets up its logger)

        logger = logging.getLogger("mlflow")
        with _lock:
            _levels.append(logger.level)
            logger.setLevel(logging.CRITICAL)  # It also raises every error that it logs.
        try:
            yield
        finally:
            with _lock:
                logger.setLevel(_levels.pop())
