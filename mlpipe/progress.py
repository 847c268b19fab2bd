"""Progress lines. They go to the `mlpipe` logger, and never hold a value from a row."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

LOGGER = logging.getLogger("mlpipe")
LOGGER.addHandler(logging.NullHandler())


def say(line: str) -> None:
    LOGGER.info(line)


def warn(line: str) -> None:
    LOGGER.warning(line)


@contextmanager
def heard_by(handler: logging.Handler) -> Iterator[None]:
    """Meanwhile the lines stay out of the user's own log."""
    level, propagates = LOGGER.level, LOGGER.propagate
    LOGGER.addHandler(handler)
    LOGGER.setLevel(logging.INFO)
    LOGGER.propagate = False
    try:
        yield
    finally:
        LOGGER.setLevel(level)
        LOGGER.propagate = propagates
        LOGGER.removeHandler(handler)


@contextmanager
def shown() -> Iterator[None]:
    """Print each line to standard error with the seconds so far, above a spinner if that is a terminal."""
    from rich.console import Console
    from rich.text import Text

    console, began = Console(stderr=True, soft_wrap=True, highlight=False), time.monotonic()

    class Printer(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            style = "yellow" if record.levelno >= logging.WARNING else ""
            console.print(Text.assemble((f"{time.monotonic() - began:5.1f} s  ", "dim"), (record.getMessage(), style)))

    with heard_by(Printer()), console.status("") if console.is_terminal else nullcontext():
        yield
