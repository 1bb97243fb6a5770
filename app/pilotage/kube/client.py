"""HTTP calls to the API server. Every failure is an `ApiError`."""

import asyncio
import ipaddress
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from functools import lru_cache
from typing import TYPE_CHECKING
from urllib.parse import quote, urlencode

import orjson
from yarl import URL

from pilotage import __version__
from pilotage.framework import ApiError
from pilotage.kube.credentials import Credentials
from pilotage.kube.kubeconfig import Connection
from pilotage.kube.proxy import parse_proxy, proxy_in_environment
from pilotage.model import BadInput, Json, Kind, Object

if TYPE_CHECKING:
    from aiohttp import ClientResponse

CONNECTIONS = 24
CALL_SECONDS = 15.0
# The API server is told to give up first, so that a write cannot land after we stop waiting.
SERVER_TIMEOUT = {"timeout": "10s"}
RETRIES_AFTER_429 = 3
LONGEST_RETRY_AFTER = 30.0

Params = Mapping[str, str]

_PLAIN_NAME = re.compile(r"[\w.-]*", re.ASCII)
_URL_SAFE = re.compile(r"[\w/%.~-]*", re.ASCII)


class Throttled(ApiError):
    """A 429 that says how long to wait."""

    def __init__(self, message: str, seconds: float) -> None:
        super().__init__(429, message)
        self.seconds = seconds


def path_of(kind: Kind[Object], key: str = "", subresource: str = "") -> str:
    """The path of an object, or with no key that of the kind in its namespace, if it has one."""
    whole = kind.scope.namespace, "", key
    namespace, _, name = key.partition("/") if kind.namespaced and key else whole
    if {namespace, name} & {".", ".."} or (key and not name):
        raise ApiError(404, f"{key!r} is not a valid name")
    steps = [*(["namespaces", namespace] if namespace else []), kind.plural, name, subresource]
    root = f"/apis/{kind.api_version}" if kind.group else f"/api/{kind.api_version}"
    if not _PLAIN_NAME.fullmatch(namespace + name + subresource):
        steps = [quote(step, safe="") for step in steps]
    return "/".join([root, *filter(None, steps)])


def selectors_of(kind: Kind[Object]) -> dict[str, str]:
    """The parameters that narrow a list or a watch. RBAC takes the name for a `resourceName`."""
    name = kind.scope.name and f"metadata.name={kind.scope.name}"
    params = {"fieldSelector": name, "labelSelector": kind.scope.label_selector}
    return {key: value for key, value in params.items() if value}


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


class Client:
    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self._credentials = Credentials(connection)
        server = _parse_server(connection.server)
        self._prefix = server.raw_path.rstrip("/")
        self._local = is_loopback(server.host or "")
        proxy = connection.proxy or ("" if self._local else proxy_in_environment(server))
        # Commands that read only files are spared the time that importing aiohttp takes.
        from pilotage.kube.transport import Transport  # noqa: PLC0415

        self._transport = Transport(
            server, parse_proxy(proxy) if proxy else None, self._credentials.tls
        )
        self._headers = [
            ("Accept", "application/json"),
            ("User-Agent", f"pilotage/{__version__}"),
            *connection.headers,
        ]
        # The wait for a turn is no part of a call's time, as the API server's has not begun.
        self._turns = asyncio.Semaphore(CONNECTIONS)

    async def call(
        self,
        method: str,
        path: str,
        params: Params | None = None,
        body: Json | None = None,
        seconds: float = CALL_SECONDS,
        retries: int = RETRIES_AFTER_429,
        longest_pause: float = LONGEST_RETRY_AFTER,
    ) -> Json:
        """It tries again once after a 401, and after a 429 that asks for a short enough pause."""
        try:
            return await self._call(method, path, params, body, seconds)
        except ApiError as error:
            pause = error.seconds if isinstance(error, Throttled) else 0
            if not (retries and (error.status == 401 or 0 < pause <= longest_pause)):
                raise
        await asyncio.sleep(pause)
        retries = retries - 1 if pause else 0
        return await self.call(method, path, params, body, seconds, retries, longest_pause)

    @asynccontextmanager
    async def stream(
        self, path: str, params: Params, silence: float
    ) -> AsyncIterator[Callable[[], Awaitable[bytes]]]:
        """A function that gives the next piece of the answer, or nothing at its end."""
        try:
            async with await self._request("GET", path, params, None, silence) as response:
                if response.status != 200:
                    raise self._error(response.status, response.headers, await response.read())
                yield response.content.readany
        except TimeoutError:
            raise ApiError(0, f"the watch was silent for {silence:g} s") from None
        except OSError as error:
            raise self._no_answer(error) from None

    async def close(self) -> None:
        await self._transport.close()

    async def _call(
        self, method: str, path: str, params: Params | None, body: Json | None, seconds: float
    ) -> Json:
        try:
            async with self._turns:
                request = await self._request(method, path, params, body, None)
                async with asyncio.timeout(seconds), request as response:
                    content = await response.read()
        except OSError as error:
            raise self._no_answer(error) from None
        if response.status >= 300:
            raise self._error(response.status, response.headers, content)
        if (decoded := _decoded(content)) is None:
            raise ApiError(502, f"{self.connection.server} did not answer with a JSON object")
        return decoded

    async def _request(
        self,
        method: str,
        path: str,
        params: Params | None,
        body: Json | None,
        silence: float | None,
    ) -> AbstractAsyncContextManager["ClientResponse"]:
        """With fresh credentials. It is sent on entering."""
        # A watch is read in pieces, and on loopback compressing costs more than it saves.
        encoding = "identity" if silence or self._local else "gzip"
        headers = [*self._headers, ("Accept-Encoding", encoding)]
        if token := await self._credentials.token():
            headers.append(("Authorization", f"Bearer {token}"))
        if body is not None:
            kind = "merge-patch+json" if method == "PATCH" else "json"
            headers.append(("Content-Type", f"application/{kind}"))
        target, tls = self._prefix + _target(path, params), self._credentials.tls
        content = None if body is None else orjson.dumps(body)
        return self._transport.request(method, target, headers, content, tls, silence)

    def _no_answer(self, error: OSError) -> ApiError:
        cause = "it timed out" if isinstance(error, TimeoutError) else str(error)
        return ApiError(
            0, f"no answer from {self.connection.server}: {cause or type(error).__name__}"
        )

    def _error(self, status: int, headers: Mapping[str, str], content: bytes) -> ApiError:
        retry_after = headers.get("Retry-After", "")
        said = _reason(_decoded(content) or {})
        message = f"{said or content[:200].decode(errors='replace').strip()} (HTTP {status})"
        if status == 401:
            self._credentials.refused()
        if status == 429 and retry_after.isdecimal():
            return Throttled(message, min(max(float(retry_after), 0.1), LONGEST_RETRY_AFTER))
        return ApiError(status, message)


def _parse_server(text: str) -> URL:
    try:
        if not (url := URL(text)).host or url.scheme not in ("http", "https"):
            raise ValueError("it needs https:// or http://, and a host")
    except ValueError as error:
        raise BadInput(f"the server {text!r} is not a URL: {error}") from None
    return url


def _reason(status: Json) -> str:
    """A Status's message, and the causes that it leaves out, such as the budget that refused."""
    message, details = str(status.get("message") or ""), status.get("details")
    causes = details.get("causes") if isinstance(details, dict) else None
    texts = (
        str(each.get("message") or "")
        for each in (causes if isinstance(causes, list) else ())
        if isinstance(each, dict)
    )
    return " ".join([message, *[text for text in texts if text not in message][:3]]).strip()


def _target(path: str, params: Params | None) -> str:
    """A plugin's path may hold anything. What is escaped already stays as it is."""
    if not _URL_SAFE.fullmatch(path):
        path = quote(path, safe="/%?&=:@+,")
    return f"{path}?{_query(*params.items())}" if params else path


@lru_cache(maxsize=8)
def _query(*params: tuple[str, str]) -> str:
    return urlencode(params)


def _decoded(content: bytes) -> Json | None:
    try:
        decoded = orjson.loads(content)
    except orjson.JSONDecodeError:
        return None
    return decoded if isinstance(decoded, dict) else None
