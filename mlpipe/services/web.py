"""Keeps web pages away from our servers. A page in the owner's browser connects as the owner."""

import re
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import uvicorn


def is_local(host: str, origin: str | None) -> bool:
    """A page may point its own name at loopback, or call across sites. Any port will do, for the sake of tunnels."""
    return bool(re.fullmatch(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?", host)) and origin in (None, f"http://{host}")


def local_server(app: Any, **settings: Any) -> "uvicorn.Server":
    import uvicorn
    from starlette.datastructures import Headers
    from starlette.responses import Response

    async def guarded(scope: Any, receive: Any, send: Any) -> None:
        headers = Headers(raw=scope.get("headers", []))
        admitted = scope["type"] == "lifespan" or is_local(headers.get("host", ""), headers.get("origin"))
        await (app if admitted else Response(status_code=403))(scope, receive, send)

    # uvloop, if it is installed, would accept connections without the check of their account.
    return uvicorn.Server(uvicorn.Config(guarded, loop="asyncio", **settings))
