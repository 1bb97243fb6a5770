"""Who gets past the door: no other site's web page, and on the probes' port only the probes.

These are plain ASGI, because they stand before every request.
"""

import ipaddress
from collections.abc import Collection
from functools import lru_cache

from starlette.types import ASGIApp, Receive, Scope, Send

from pilotage.server import probes
from pilotage.server.replies import json_reply


class BrowserGuard:
    """A browser reaches a forwarded port as well as kube-scheduler does, for any page that is open.

    It says which page is asking, in `Origin` and `Sec-Fetch-Site`. A page can also point its own
    name at 127.0.0.1, and then only `Host` gives it away. With TLS the certificate does that.
    """

    def __init__(self, app: ASGIApp, names: Collection[str] = ()) -> None:
        self._app, self._names = app, frozenset(name.lower().rstrip(".") for name in names)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http" and (why := self._refusal(scope)):
            await json_reply({"Error": why}, 403)(scope, receive, send)
        else:
            await self._app(scope, receive, send)

    def _refusal(self, scope: Scope) -> str:
        headers: dict[bytes, bytes] = dict(scope["headers"])
        host = headers.get(b"host", b"")
        if scope["scheme"] == "http" and (name := _name_in(host)) and name not in self._names:
            return f"Pilotage does not go by the name {name[:253]!r}: see --allow-host"
        origin, site = headers.get(b"origin"), headers.get(b"sec-fetch-site")
        if origin is not None and origin.partition(b"://")[2].lower() != host.lower():
            return "requests from another site's page are refused"
        if site not in (None, b"same-origin", b"none"):
            # The page that holds a link learns nothing from the tab that it opens.
            is_link = scope["method"] == "GET" and headers.get(b"sec-fetch-dest") == b"document"
            return "" if is_link else "requests from another site's page are refused"
        return ""


@lru_cache(maxsize=16)
def _name_in(host: bytes) -> str:
    """The name in a Host header, unless it is one that no DNS server has a say in."""
    text = host.decode("latin-1").lower()
    name = text[1:].partition("]")[0] if text.startswith("[") else text.partition(":")[0]
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return "" if name.rstrip(".") == "localhost" else name.rstrip(".")
    return ""


class ProbesOnly:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["path"] in probes.PATHS:
            await self._app(scope, receive, send)
        else:
            error = f"this port offers only {', '.join(sorted(probes.PATHS))}"
            await json_reply({"Error": error}, 404)(scope, receive, send)
