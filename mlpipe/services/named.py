"""Servers that the user names: a quick check that each is there, in words that hold no credentials."""

import socket
from urllib.parse import urlsplit

from mlpipe.errors import ServiceError
from mlpipe.io.files import without_secrets

CONNECT_SECONDS = 5
_DEFAULT_PORTS = {"http": 80, "https": 443, "tcp": 8786, "tls": 8786}


def check_reachable(title: str, address: str, source: str, example: str) -> None:
    shown = without_secrets(address if "://" in address else f"tcp://{address}")
    try:
        parts = urlsplit(shown)
        host, port = parts.hostname, parts.port or _DEFAULT_PORTS.get(parts.scheme)
    except ValueError:
        host = port = None
    if not host or not port:
        raise ServiceError(f"{source} is {shown!r}, which is not an address. Write it like {example}.")
    try:
        socket.create_connection((host, port), CONNECT_SECONDS).close()
    except OSError as error:
        raise ServiceError(
            f"{title} at {shown} cannot be reached: {error.strerror or error}. "
            f"Start it, or correct {source}; without {source}, mlpipe starts its own."
        ) from None
