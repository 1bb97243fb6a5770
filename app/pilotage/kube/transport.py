"""Sending requests with aiohttp, straight or through a proxy.

httpx takes three times its processor time for a bind and a watch event.
"""

import asyncio
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import aiohttp
import aiohttp_socks
from yarl import URL

from pilotage.kube.proxy import proxy_tls

CONNECT_SECONDS = 5.0
# Below the time after which load balancers drop an idle connection without a word.
IDLE_SECONDS = 30.0

_closers: set[asyncio.Task[None]] = set()


class Transport:
    """Every failure is an `OSError`. Its connections end with the event loop, at the latest."""

    def __init__(self, server: URL, proxy: URL | None, cluster_tls: ssl.SSLContext) -> None:
        self._origin, self._secure = str(server.origin()), server.scheme == "https"
        self._proxy = proxy
        self._proxy_tls = proxy_tls(cluster_tls) if proxy and proxy.scheme == "https" else None
        self._session: aiohttp.ClientSession | None = None

    @asynccontextmanager
    async def request(
        self,
        method: str,
        target: str,
        headers: list[tuple[str, str]],
        body: bytes | None,
        tls: ssl.SSLContext,
        silence: float | None = None,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """`silence` is the longest wait for more. A connection serves only one `tls` context."""
        if self._session is None or self._session.closed:
            self._session = self._open()
        try:
            response = await self._session.request(
                method,
                URL(self._origin + target, encoded=True),
                headers=headers,
                data=body,
                ssl=tls if self._secure else self._proxy_tls or True,
                timeout=aiohttp.ClientTimeout(sock_connect=CONNECT_SECONDS, sock_read=silence),
                allow_redirects=False,
            )
        except ValueError as error:
            # A certificate's error is one too. Any other is about a header, and may quote it.
            cause = _cause(error) if isinstance(error, OSError) else "a header holds a line break"
            raise ConnectionError(cause) from None
        except _FAILURES as error:
            raise _as_os_error(error) from None
        try:
            yield response
        except _FAILURES as error:
            raise _as_os_error(error) from None
        finally:
            response.release()

    async def close(self) -> None:
        if self._session:
            await self._session.close()

    def _open(self) -> aiohttp.ClientSession:
        pool: dict[str, Any] = {"limit": 0, "keepalive_timeout": IDLE_SECONDS}
        proxy = self._proxy
        connector: type[aiohttp.TCPConnector] = aiohttp.TCPConnector
        if proxy and (self._secure or proxy.scheme.startswith("socks")):
            # aiohttp's own tunnel has no SOCKS, and would greet the proxy with the cluster's TLS.
            socks, types = proxy.scheme.startswith("socks"), aiohttp_socks.ProxyType
            pool |= {
                "proxy_type": types.SOCKS5 if socks else types.HTTP,
                "host": proxy.host,
                "port": proxy.port or 1080,
                "username": proxy.user,
                "password": proxy.password,
                "proxy_ssl": self._proxy_tls,
            }
            proxy, connector = None, aiohttp_socks.ProxyConnector
        session = aiohttp.ClientSession(
            connector=connector(**pool), proxy=proxy, cookie_jar=aiohttp.DummyCookieJar()
        )
        _closers.add(closer := asyncio.create_task(_close_when_cancelled(session)))
        closer.add_done_callback(_closers.discard)
        return session


async def _close_when_cancelled(session: aiohttp.ClientSession) -> None:
    async with session:
        await asyncio.Event().wait()


_FAILURES = (
    aiohttp.ClientError,
    aiohttp.http.HttpProcessingError,
    aiohttp_socks.ProxyError,
    aiohttp_socks.ProxyConnectionError,
    aiohttp_socks.ProxyTimeoutError,
)


def _as_os_error(error: Exception) -> OSError:
    if isinstance(error, aiohttp.ConnectionTimeoutError):
        return ConnectionError("it timed out")
    return TimeoutError() if isinstance(error, TimeoutError) else ConnectionError(_cause(error))


def _cause(error: Exception) -> str:
    """Without aiohttp's URLs, which may hold the proxy's password."""
    if isinstance(error, aiohttp.ClientConnectorError):
        return str(error.__cause__ or error.strerror)
    return " ".join(str(getattr(error, "message", error)).split())[:200] or type(error).__name__
