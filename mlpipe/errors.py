"""The errors that users are meant to see. Each message names the cause and the remedy."""

import errno
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from pathlib import Path

UPGRADE = "Upgrade it with `pip install -U mlpipe-audit`."
DISK_FULL = "the disk is full. Free some space (`mlpipe clean` helps) and try again; nothing is lost."
_BYTES_LEFT_WHEN_FULL = 1_000_000


class MlpipeError(Exception):
    exit_status = 1


class InputError(MlpipeError):
    """The call, the contract or a file is wrong."""

    exit_status = 2


class FileError(InputError):
    """One file cannot be used. A run sets it aside and goes on with the others."""


class DamagedModel(InputError):
    """A stored model's file is missing or cut short. The argument names the model."""

    def __str__(self) -> str:
        model = self.args[0] if self.args else "the model"
        return f"the file of {model} is missing or damaged. Restore it from a backup, or train again with `mlpipe run`."


class UserCodeError(Exception):
    """Code that the contract names has failed. The text has its traceback. Each caller decides what else fails."""


class Blocked(MlpipeError):
    """The data fails validation as a whole, so nothing is trained."""

    exit_status = 3


class ServiceError(MlpipeError):
    """A server or the storage cannot be reached, started or written to."""


class SchedulerLost(ServiceError):
    """All work on the cluster is gone."""


def may_pass(error: object) -> bool:
    """Whether the same step is worth another try: storage or a server failed, but not for want of room or rights."""
    if isinstance(error, OSError):
        is_final = error.errno in (errno.ENOSPC, errno.EDQUOT) or type(error).__module__.startswith("distributed")
        return not is_final and isinstance(explain_os_error(error), ServiceError)
    return isinstance(error, ServiceError)


def explain_os_error(error: OSError) -> MlpipeError:
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return ServiceError(DISK_FULL)
    if isinstance(error, FileNotFoundError | PermissionError | IsADirectoryError | NotADirectoryError):
        return InputError(f"{error}. Check the path and its permissions.")
    return ServiceError(f"{error}. Check the storage and the servers named in the environment, then try again.")


@contextmanager
def naming_a_full_disk(folder: Path) -> Iterator[None]:
    """A server that keeps its files in this folder reports a full disk as an error of its own, such as a 500."""
    try:
        yield
    except (InputError, Blocked):
        raise
    except Exception as error:
        causes: list[BaseException] = [error]
        while cause := causes[-1].__context__:
            causes.append(cause)
        was_full = any(isinstance(cause, OSError) and cause.errno in (errno.ENOSPC, errno.EDQUOT) for cause in causes)
        if was_full or (folder.exists() and shutil.disk_usage(folder).free < _BYTES_LEFT_WHEN_FULL):
            raise ServiceError(DISK_FULL) from None
        raise


def nearest(name: str, known: Iterable[str]) -> str:
    """A sentence to end an error about an unknown name with.

    >>> nearest("targte", ["target", "task"])
    "Did you mean 'target'?"
    """
    names = list(known)
    close = get_close_matches(name, names, n=1)
    return f"Did you mean {close[0]!r}?" if close else f"Choose from: {listed(names, 30)}."


def listed(items: Iterable[object], most: int = 5, mark: str = ",") -> str:
    """Items for a sentence. Semicolons set apart items that hold an "and" themselves.

    >>> listed("abcd", most=2), listed("abcd", most=2, mark=";")
    ('a, b and 2 more', 'a; b; and 2 more')
    """
    texts = [str(item) for item in items]
    more = f"{mark.strip(',')} and {len(texts) - most:,} more" if len(texts) > most else ""
    return f"{mark} ".join(texts[:most]) + more
