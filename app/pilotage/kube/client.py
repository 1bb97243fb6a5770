"""HTTP calls to the API server. Every failure is an `ApiError`."""

import asyncio
import ipaddress
import urllib.request
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from urllib.parse import quote, urlencode

import httpx
import orjson

from pilotage import __version__
from pilotage.framework import ApiError
from pilotage.kube.credentials import Credentials
from pilotage.kube.kubeconfig import Connection
from pilotage.kube.transport import DirectTransport
from pilotage.model import BadInput, Json, Kind, Object

# httpx's own pool slows down as it grows, so each connection is a transport of its own.
CONNECTIONS = 24
CONNECT_SECONDS = 5.0
CALL_SECONDS = 15.0
# The API server is told to give up first, so that a write cannot land after we stop waiting.
SERVER_TIMEOUT = {"timeout": "10s"}
RETRIES_AFTER_429 = 3
LONGEST_RETRY_AFTER = 30.0

Params = Mapping[str, str]


class Throttled(ApiError):
    """A 429 that says how long to wait."""

    def __init__(self, message: str, seconds: float) -> None:
        super().__init__(429, message)
        self.seconds = seconds


def path_of(kind: Kind[Object], key: str = "", subresource: str = "") -> str:
    """The path of an object, or with no key that of all objects of the kind."""
    namespace, _, name = key.partition("/") if kind.namespaced and key else ("", "", key)
    if {namespace, name} & {".", ".."} or (key and not name):
        raise ApiError(404, f"{key!r} is not a valid name")
    steps = [*(["namespaces", namespace] if namespace else []), kind.plural, name, subresource]
    root = f"/apis/{kind.api_version}" if kind.group else f"/api/{kind.api_version}"
    return "/".join([root, *(quote(step, safe="") for step in steps if step)])


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


class Client:
    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self._credentials = Credentials(connection)
        try:
            self._url = httpx.URL(connection.server)
        except httpx.InvalidURL as error:
            raise BadInput(f"the server {connection.server!r} is not a URL: {error}") from None
        self._prefix = self._url.raw_path.rstrip(b"/")
        local = is_loopback(self._url.host)
        self._proxy = connection.proxy or (None if local else _proxy_for(self._url))
        self._headers = [
            ("Accept", "application/json"),
            ("Accept-Encoding", "identity" if local else "gzip"),
            ("User-Agent", f"pilotage/{__version__}"),
            *connection.headers,
        ]
        self._idle: asyncio.LifoQueue[tuple[int, httpx.AsyncBaseTransport] | None] = (
            asyncio.LifoQueue()
        )
        for _ in range(CONNECTIONS):
            self._idle.put_nowait(None)

    async def call(
        self,
        method: str,
        path: str,
        params: Params | None = None,
        body: Json | None = None,
        seconds: float = CALL_SECONDS,
        retries: int = RETRIES_AFTER_429,
    ) -> Json:
        try:
            return await self._call(method, path, params, body, seconds)
        except ApiError as error:
            if not retries or not (error.status == 401 or isinstance(error, Throttled)):
                raise
            pause = error.seconds if isinstance(error, Throttled) else 0
        await asyncio.sleep(pause)
        return await self.call(method, path, params, body, seconds, retries - 1 if pause else 0)

    @asynccontextmanager
    async def stream(
        self, path: str, params: Params, silence: float
    ) -> AsyncIterator[AsyncIterator[bytes]]:
        """A response's body as it comes, on a connection of its own."""
        try:
            request = await self._request("GET", path, params, None, silence)
            async with self._transport() as transport:
                response = await transport.handle_async_request(request)
                try:
                    if response.status_code != 200:
                        raise self._error(response, await response.aread())
                    yield response.aiter_bytes()
                finally:
                    await response.aclose()
        except httpx.ReadTimeout:
            raise ApiError(0, f"the watch was silent for {silence:g} s") from None
        except (httpx.HTTPError, OSError) as error:
            raise self._no_answer(error) from None

    async def close(self) -> None:
        while not self._idle.empty():
            if slot := self._idle.get_nowait():
                await slot[1].aclose()

    async def _call(
        self, method: str, path: str, params: Params | None, body: Json | None, seconds: float
    ) -> Json:
        slot = await self._idle.get()
        try:
            request = await self._request(method, path, params, body, None)
            if slot is None or slot[0] != self._credentials.generation:
                if slot:
                    await slot[1].aclose()
                slot = self._credentials.generation, self._transport()
            async with asyncio.timeout(seconds):
                response = await slot[1].handle_async_request(request)
                try:
                    content = await response.aread()
                finally:
                    await response.aclose()
        except (httpx.HTTPError, OSError) as error:
            raise self._no_answer(error) from None
        finally:
            self._idle.put_nowait(slot)
        if response.status_code >= 300:
            raise self._error(response, content)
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
    ) -> httpx.Request:
        headers = self._headers.copy()
        if token := await self._credentials.token():
            headers.append(("Authorization", f"Bearer {token}"))
        if body is not None:
            merge = method == "PATCH"
            headers.append(
                ("Content-Type", "application/merge-patch+json" if merge else "application/json")
            )
        target = f"{path}?{urlencode(params)}" if params else path
        extensions: Json = {"timeout": {"connect": CONNECT_SECONDS, "read": silence}}
        if self.connection.server_name:
            extensions["sni_hostname"] = self.connection.server_name
        return httpx.Request(
            method,
            self._url.copy_with(raw_path=self._prefix + target.encode()),
            headers=headers,
            content=None if body is None else orjson.dumps(body),
            extensions=extensions,
        )

    def _transport(self) -> httpx.AsyncBaseTransport:
        if not self._proxy:
            return DirectTransport(self._credentials.tls)
        limits = httpx.Limits(max_connections=1, keepalive_expiry=30)
        return httpx.AsyncHTTPTransport(
            verify=self._credentials.tls, limits=limits, proxy=self._proxy
        )

    def _no_answer(self, error: Exception) -> ApiError:
        cause = (
            "it timed out" if isinstance(error, TimeoutError | httpx.TimeoutException) else error
        )
        return ApiError(
            0, f"no answer from {self.connection.server}: {str(cause) or type(error).__name__}"
        )

    def _error(self, response: httpx.Response, content: bytes) -> ApiError:
        status, retry_after = response.status_code, response.headers.get("Retry-After", "")
        said = (_decoded(content) or {}).get("message") or content[:200].decode(
            errors="replace"
        ).strip()
        message = f"{said} (HTTP {status})"
        if status == 401:
            self._credentials.refused()
        if status == 429 and retry_after.isdecimal():
            return Throttled(message, min(max(float(retry_after), 0.1), LONGEST_RETRY_AFTER))
        return ApiError(status, message)


def _decoded(content: bytes) -> Json | None:
    try:
        decoded = orjson.loads(content)
    except orjson.JSONDecodeError:
        return None
    return decoded if isinstance(decoded, dict) else None


def _proxy_for(url: httpx.URL) -> str | None:
    """HTTPS_PROXY and NO_PROXY, with the address ranges that Go programs accept in the latter."""
    proxies = urllib.request.getproxies_environment()
    for entry in proxies.get("no", "").split(","):
        try:
            if ipaddress.ip_address(url.host) in ipaddress.ip_network(entry.strip(), strict=False):
                return None
        except ValueError:
            continue
    return None if urllib.request.proxy_bypass(url.host) else proxies.get(url.scheme)
