"""Which proxy stands before the API server."""

import ipaddress
import ssl
import urllib.request
from contextlib import suppress

from yarl import URL

from pilotage.model import BadInput


def parse_proxy(text: str) -> URL:
    """The URL may hold a password, so no message quotes it."""
    with suppress(ValueError):
        url = URL(text if "://" in text else f"http://{text}")
        if url.host and url.scheme in ("http", "https", "socks5", "socks5h"):
            return url
    raise BadInput("proxy-url or HTTPS_PROXY: must be an http, https or socks5 URL")


def proxy_tls(cluster_tls: ssl.SSLContext) -> ssl.SSLContext:
    """kubectl trusts the cluster's authority for the proxy too."""
    tls = ssl.create_default_context()
    for authority in cluster_tls.get_ca_certs(binary_form=True):
        tls.load_verify_locations(cadata=authority)
    tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return tls


def proxy_in_environment(server: URL) -> str:
    """HTTPS_PROXY and NO_PROXY, with the address ranges that Go programs accept in the latter."""
    proxies, host = urllib.request.getproxies_environment(), server.host or ""
    for entry in proxies.get("no", "").split(","):
        with suppress(ValueError):
            if ipaddress.ip_address(host) in ipaddress.ip_network(entry.strip(), False):
                return ""
    return "" if urllib.request.proxy_bypass(host) else proxies.get(server.scheme, "")
