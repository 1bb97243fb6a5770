"""Reaching the API server through a proxy, with httpx."""

import ipaddress
import ssl
import urllib.request
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import cast

import httpx

from pilotage.kube.transport import CONNECT_SECONDS, IDLE_SECONDS, Head, Request, Silence
from pilotage.model import BadInput


class _Renaming:
    """A TLS context for one name, as httpx's tunnels take no notice of `sni_hostname`."""

    def __init__(self, tls: ssl.SSLContext, server_name: str) -> None:
        self._tls, self._server_name = tls, server_name

    def wrap_bio(self, incoming: ssl.MemoryBIO, outgoing: ssl.MemoryBIO, *_: object) -> object:
        return self._tls.wrap_bio(incoming, outgoing, server_hostname=self._server_name)

    def __getattr__(self, name: str) -> object:
        return getattr(self._tls, name)


class Proxied:
    """Implements `Transport`."""

    _pieces: AsyncIterator[bytes]

    def __init__(
        self, server: httpx.URL, tls: ssl.SSLContext, server_name: str, proxy: httpx.Proxy
    ) -> None:
        self._server = server
        if server_name:
            tls = cast(ssl.SSLContext, _Renaming(tls, server_name))
        limits = httpx.Limits(max_connections=1, keepalive_expiry=IDLE_SECONDS)
        self._httpx = httpx.AsyncHTTPTransport(verify=tls, limits=limits, proxy=proxy)

    async def send(self, request: Request) -> Head:
        timeout = {"connect": CONNECT_SECONDS, "read": request.silence}
        sent = httpx.Request(
            request.method,
            self._server.copy_with(raw_path=request.target.encode()),
            headers=[(name.encode(), value.encode()) for name, value in request.headers],
            content=request.body,
            extensions={"timeout": timeout},
        )
        with _as_os_errors():
            response = await self._httpx.handle_async_request(sent)
        self._pieces = response.aiter_raw()
        return Head(response.status_code, {k.lower(): v for k, v in response.headers.raw})

    async def receive(self) -> bytes:
        with _as_os_errors():
            return await anext(self._pieces, b"")

    async def close(self) -> None:
        await self._httpx.aclose()


@contextmanager
def _as_os_errors() -> Iterator[None]:
    try:
        yield
    except httpx.ReadTimeout:
        raise Silence from None
    except httpx.TimeoutException:
        raise TimeoutError from None
    except httpx.HTTPError as error:
        raise ConnectionError(f"through the proxy: {str(error) or type(error).__name__}") from None


def parse_proxy(text: str, cluster_tls: ssl.SSLContext) -> httpx.Proxy:
    """The URL may hold a password, so no message quotes it."""
    try:
        proxy = httpx.Proxy(text if "://" in text else f"http://{text}")
    except (ValueError, httpx.InvalidURL):
        raise BadInput("proxy-url or HTTPS_PROXY: must be an http, https or socks5 URL") from None
    if proxy.url.scheme.startswith("socks") and not find_spec("socksio"):
        raise BadInput("proxy-url or HTTPS_PROXY: a SOCKS proxy needs `pip install socksio`")
    if proxy.url.scheme == "https":
        proxy.ssl_context = httpx.create_ssl_context()
        # kubectl trusts the cluster's authority for the proxy too.
        for authority in cluster_tls.get_ca_certs(binary_form=True):
            proxy.ssl_context.load_verify_locations(cadata=authority)
        proxy.ssl_context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return proxy


def proxy_in_environment(server: httpx.URL) -> str:
    """HTTPS_PROXY and NO_PROXY, with the address ranges that Go programs accept in the latter."""
    proxies = urllib.request.getproxies_environment()
    for entry in proxies.get("no", "").split(","):
        try:
            if ipaddress.ip_address(server.host) in ipaddress.ip_network(entry.strip(), False):
                return ""
        except ValueError:
            continue
    return "" if urllib.request.proxy_bypass(server.host) else proxies.get(server.scheme, "")
