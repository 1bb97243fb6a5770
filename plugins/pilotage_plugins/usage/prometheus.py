"""Usage from Prometheus's query API."""

import asyncio
import ssl
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path

import httpx
import orjson

from pilotage.model import Json
from pilotage_plugins.usage.cadvisor import POD_LABELS
from pilotage_plugins.usage.sample import Resource, Sample, SourceError, Usage
from pilotage_plugins.usage.settings import Source

# Queries give cores and bytes.
_SCALE = {"cpu": 1000, "memory": 1}
_LARGEST = 2**50
_ITEMS_AT_ONCE = 1000


class Prometheus:
    name = "Prometheus"

    def __init__(self, source: Source) -> None:
        self._source = source

    async def nodes(self, now: float) -> dict[str, Sample]:
        source = self._source
        found = await self._ask(source.node_queries, (source.node_label,))
        return {
            name: Sample(used, now - source.window_seconds, now) for name, used in found.items()
        }

    async def pods(self) -> dict[str, Usage]:
        return await self._ask(self._source.pod_queries, POD_LABELS)

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        tls = ssl.create_default_context(cafile=self._source.ca_file)
        tls.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # The authority need not be a root.
        return tls

    async def _ask(
        self, queries: Mapping[Resource, str], labels: tuple[str, ...]
    ) -> dict[str, Usage]:
        found: dict[str, dict[str, int]] = {}
        try:
            async with self._client() as client:
                for resource, query in queries.items():
                    response = await client.get("api/v1/query", params={"query": query})
                    for number, (key, value) in enumerate(_series(response, resource, labels)):
                        if 0 <= value < _LARGEST:  # Not so for NaN.
                            used = found.setdefault(key, {})
                            amount = round(value * _SCALE[resource])
                            used[resource] = max(used.get(resource, 0), amount)
                        if number % _ITEMS_AT_ONCE == 0:
                            await asyncio.sleep(0)
        except httpx.LocalProtocolError:  # Its text would quote the token.
            raise SourceError("bearerTokenFile does not hold a token") from None
        except (httpx.HTTPError, OSError, UnicodeError) as error:
            raise SourceError(f"{type(error).__name__}: {error}".removesuffix(": ")) from None
        return dict(found)

    def _client(self) -> httpx.AsyncClient:
        headers, source = httpx.Headers(self._source.headers), self._source
        if source.bearer_token_file:
            token = Path(source.bearer_token_file).read_text("utf-8-sig").strip()
            headers["Authorization"] = f"Bearer {token}"
        return httpx.AsyncClient(
            base_url=source.url, headers=headers, verify=self._tls, timeout=None, trust_env=False
        )


def _series(
    response: httpx.Response, resource: str, labels: tuple[str, ...]
) -> list[tuple[str, float]]:
    """Each series' value, under its `labels` joined by slashes."""
    try:
        body = orjson.loads(response.content)
        if body["status"] != "success":
            raise SourceError(f"the {resource} query failed: {body['error']}")
        if gap := _gap(body):
            raise SourceError(f"the answer to the {resource} query is partial: {gap}")
        if (form := body["data"]["resultType"]) != "vector":
            raise SourceError(f"the {resource} query gives a {form}, not an instant vector")
        result = body["data"]["result"]
        named = [
            ("/".join(each["metric"][label] for label in labels), float(each["value"][1]))
            for each in result
            if all(label in each["metric"] for label in labels)
        ]
    except (ValueError, LookupError, TypeError):
        status = response.status_code
        raise SourceError(f"its answer (HTTP {status}) is not the result of a query") from None
    if result and not named:
        raise SourceError(f"the {resource} query gives no label {' and '.join(labels)}")
    return named


def _gap(body: Json) -> str:
    """Why series may be missing. A sum without them would make a busy node look idle."""
    # Remarks on the query itself come as warnings too. VictoriaMetrics has a flag of its own.
    warnings = [each for each in body.get("warnings") or () if not str(each).startswith("PromQL ")]
    return str(warnings[0]) if warnings else "isPartial is set" if body.get("isPartial") else ""
