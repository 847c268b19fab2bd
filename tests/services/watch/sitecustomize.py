"""On PYTHONPATH, this makes every Python process record the hosts that it looks up or connects to.

Anything but loopback is refused before a packet leaves.
"""

import os
import sys

LOOPBACK = {"127.0.0.1", "::1", "localhost"}


def watch(event, arguments):
    if event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    elif event in ("socket.getaddrinfo", "socket.gethostbyname", "socket.gethostbyaddr") and arguments[0]:
        host = arguments[0]
    else:
        return
    host = host.decode() if isinstance(host, bytes) else host
    with open(os.environ["WATCHED_HOSTS"], "a") as record:
        record.write(f"{host}\t{' '.join(sys.orig_argv[1:4])!r}\n")
    if host not in LOOPBACK:
        raise OSError(f"a test process reached for {host}")


if "WATCHED_HOSTS" in os.environ:
    sys.addaudithook(watch)
