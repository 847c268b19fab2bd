"""A server as a child process that logs to a file and cannot outlive us."""

import contextlib
import json
import os
import select
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, BinaryIO

import psutil

from mlpipe.errors import InputError, MlpipeError, ServiceError
from mlpipe.offline import offline_environment
from mlpipe.services.accounts import admit_only

LOOPBACK = "127.0.0.1"
START_SECONDS = 180
MAX_LOG_BYTES = 10_000_000

# Leads the child's process group. Its input ends when we do, even by kill -9, and it then ends the whole group.
# Being a process of its own, it does so even while the child is stuck or holds the GIL.
_WATCHDOG = "trap '' TERM; read _; kill -TERM 0; sleep 2; kill -KILL 0"


class Child:
    """Runs `module`, which calls `begin` first and `announce` when it is ready. `guests` may use its ports too."""

    def __init__(
        self,
        title: str,
        module: str,
        options: Mapping[str, Any],
        *,
        log: Path,
        env: Mapping[str, str],
        guests: Collection[int] = (),
        listener: socket.socket | None = None,
        cwd: Path | None = None,
        umask: int = -1,
    ) -> None:
        self.title, self.log = title, log
        self._announced: dict[str, Any] | None = None
        self._watchdog = subprocess.Popen(
            ["/bin/sh", "-c", _WATCHDOG],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            process_group=0,
        )
        self._replies, reply_to = os.pipe()
        handles = {"reply_to": reply_to} | ({"listener": listener.fileno()} if listener else {})
        with _open_log(log) as output:
            self.process = subprocess.Popen(
                # -P keeps a user's own random.py or dask.py in the current folder from being imported.
                [sys.executable, "-P", "-m", module, json.dumps({**options, **handles, "guests": list(guests)})],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env={**offline_environment(env), "PYTHONPATH": _import_path(), "PYTHONUNBUFFERED": "1"},
                cwd=cwd,
                umask=umask,
                pass_fds=list(handles.values()),
                process_group=self._watchdog.pid,
            )
        os.close(reply_to)

    def ready(self) -> dict[str, Any]:
        """Wait for the child, and give what it announced."""
        deadline = time.monotonic() + START_SECONDS
        while self._announced is None:
            if time.monotonic() > deadline:
                raise ServiceError(f"{self.title} did not start in {START_SECONDS} seconds. See {self.log} for why.")
            if select.select([self._replies], [], [], 0.2)[0]:
                if reply := os.read(self._replies, select.PIPE_BUF):
                    self._announced = json.loads(reply)
                else:
                    self.process.wait()
            if self._announced is None:
                self.check()
        if "error" in self._announced:
            kind = InputError if self._announced["status"] == InputError.exit_status else ServiceError
            raise kind(self._announced["error"])
        return self._announced

    def check(self) -> None:
        status = self.process.poll()
        if status is None:
            return
        last = self.log.read_text(errors="replace").strip().rpartition("\n")[2][:300]
        cause = f"was killed by signal {-status}, perhaps for lack of memory" if status < 0 else f"stopped: {last}"
        raise ServiceError(f"{self.title} {cause}. See {self.log}, then try again.")

    def stop(self, grace: float = 0) -> None:
        """End the child and all its descendants, after at most `grace` seconds for it to finish its writing."""
        try:
            if grace:
                self.process.terminate()
                with contextlib.suppress(subprocess.TimeoutExpired):
                    self.process.wait(grace)
            # Python's resource tracker outlasts this signal, to remove the others' semaphores. It then ends too.
            family = psutil.Process(self.process.pid).children() if self.process.poll() is None else []
            self._signal_all(signal.SIGTERM)
            deadline = time.monotonic() + 2
            while any(map(_runs, family)) and time.monotonic() < deadline:
                time.sleep(0.005)
        finally:
            self._signal_all(signal.SIGKILL)
            self._watchdog.communicate()
            self.process.wait()
            os.close(self._replies)

    def _signal_all(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):  # Linux's and macOS's "all gone".
            os.killpg(self._watchdog.pid, number)


def begin() -> dict[str, Any]:
    """Close this process to other accounts, and give its options."""
    options = json.loads(sys.argv[1])
    admit_only(options["guests"])
    return options


def announce(options: Mapping[str, Any], **facts: Any) -> None:
    # A parent that has already gone is no fault: the watchdog is about to end us.
    with contextlib.suppress(BrokenPipeError):
        os.write(options["reply_to"], json.dumps(facts).encode())


def announce_failure(options: Mapping[str, Any], error: MlpipeError) -> None:
    """Have the parent raise this error as its own."""
    announce(options, error=str(error)[:600], status=error.exit_status)


def listen(port: int = 0, option: str = "") -> socket.socket:
    """A loopback socket to hand to a child, so that nothing can take the port while the child starts."""
    if not 0 <= port <= 65535:
        raise InputError(f"{option} {port} is not a port. Give a number from 1 to 65535, or 0 for any free port.")
    try:
        return socket.create_server((LOOPBACK, port), backlog=512)
    except OSError as error:
        if not port:
            raise
        raise InputError(
            f"port {port} cannot be used: {os.strerror(error.errno or 0).lower()}. "
            f"Stop the program that holds it, or choose another with {option} (0 takes any free port)."
        ) from None


def url_of(listener: socket.socket) -> str:
    return f"http://{LOOPBACK}:{listener.getsockname()[1]}"


def private_folder(folder: Path) -> Path:
    """A folder in `.mlpipe/` for the owner alone, even if an earlier release made it wider."""
    folder.parent.mkdir(0o700, parents=True, exist_ok=True)
    folder.mkdir(0o700, exist_ok=True)
    folder.chmod(0o700)
    return folder


def _runs(process: psutil.Process) -> bool:
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def _open_log(path: Path) -> BinaryIO:
    private_folder(path.parent)
    with contextlib.suppress(FileNotFoundError):
        if path.stat().st_size > MAX_LOG_BYTES:
            path.replace(path.with_suffix(".old.log"))
    path.touch(0o600)
    return path.open("ab")


def _import_path() -> str:
    """Ours, less the folder of the user's script, so that a notebook's additions reach the child."""
    return os.pathsep.join(folder for folder in sys.path[0 if sys.flags.safe_path else 1 :] if os.path.isabs(folder))
