"""Keeps other accounts on the machine away from our servers, by asking the system who owns each connection."""

import contextlib
import os
import pwd
import socket
import struct
import sys
from collections.abc import Collection
from functools import cache
from typing import Any

import psutil

from mlpipe.errors import InputError

Address = tuple[str, int]

_accept = socket.socket.accept

# From Linux's sock_diag(7).
_NETLINK_SOCK_DIAG, _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST, _ANY = 4, 20, 1, 0xFFFFFFFF


def user_id(name: str) -> int:
    try:
        return int(name) if name.isdecimal() else pwd.getpwnam(name).pw_uid
    except KeyError:
        raise InputError(
            f"--allow {name!r} is not an account on this machine. Give a login name or a user id."
        ) from None


def admit_only(guests: Collection[int]) -> None:
    """Every port of this process hangs up, before it reads a byte, on all accounts but ours and the guests'.

    For our own child processes only. Dask and Prefect open ports that take no hook, and all pass through `accept`.
    """
    allowed = {os.geteuid(), *guests}

    def accept(listener: socket.socket) -> tuple[socket.socket, Any]:
        connection, peer = _accept(listener)
        if listener.family == socket.AF_UNIX:  # The permissions of its file apply.
            return connection, peer
        ours = connection.getsockname()
        account = account_at(peer, ours)
        if account in allowed:
            return connection, peer
        connection.close()
        if account is not None:
            print(f"refused user id {account} on port {ours[1]}; `mlpipe up --allow` admits others", file=sys.stderr)
        raise ConnectionAbortedError  # Servers take this as a client that has given up.

    socket.socket.accept = accept  # type: ignore[method-assign,assignment]


def account_at(peer: Address, ours: Address) -> int | None:
    """The user id at the other end of a loopback connection. None if that end has closed, or cannot be seen."""
    return (ask_kernel if _kernel_answers() else search_processes)(peer, ours)


@cache
def _kernel_answers() -> bool:
    """Not on macOS, nor in some sandboxes."""
    with (
        contextlib.suppress(AttributeError, OSError),
        socket.create_server(("127.0.0.1", 0)) as listener,
        socket.create_connection(listener.getsockname()) as client,
    ):
        return ask_kernel(client.getsockname(), listener.getsockname()) == os.geteuid()
    return False


def ask_kernel(peer: Address, ours: Address) -> int | None:
    ports = struct.pack("!HH", peer[1], ours[1])
    ends = ports + struct.pack("16s16s", socket.inet_aton(peer[0]), socket.inet_aton(ours[0]))
    query = struct.pack("=BBxxI36sIII", socket.AF_INET, socket.IPPROTO_TCP, _ANY, ends, 0, _ANY, _ANY)
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _NETLINK_SOCK_DIAG) as kernel:
        kernel.send(struct.pack("=IHH8x", 16 + len(query), _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST) + query)
        reply = kernel.recv(4096)
    if struct.unpack_from("=4xH", reply) != (_SOCK_DIAG_BY_FAMILY,):
        return None
    found_ports, account, inode = struct.unpack_from("=20x4s56xII", reply)
    # A closed socket has no inode, and passes for root's. For one that is gone, a listener on its port may answer.
    return account if inode and found_ports == ports else None


def search_processes(peer: Address, ours: Address) -> int | None:
    """Much slower, and sees only our own account's processes unless we are root."""
    for pid in reversed(psutil.pids()):
        with contextlib.suppress(psutil.Error):
            process = psutil.Process(pid)
            if any((link.laddr, link.raddr) == (peer, ours) for link in process.net_connections("tcp4")):
                return process.uids().effective
    return None
