"""Listing all objects of a kind, a page at a time."""

import asyncio
from collections.abc import AsyncIterator
from typing import Any, NamedTuple

from pilotage.kube.client import Client, path_of, selectors_of
from pilotage.model import Json, Kind
from pilotage.model.version import VERSION, version_object

PAGE_SIZE = 500
PAGE_SECONDS = 60.0


class Page(NamedTuple):
    items: list[Json]
    version: str
    remaining: int


async def pages(client: Client, kind: Kind[Any], **selectors: str) -> AsyncIterator[Page]:
    """A consistent list. The next page is on its way while the caller works on this one."""
    if kind is VERSION:  # It cannot be watched, and so has no resourceVersion.
        yield Page([version_object(await client.call("GET", "/version"))], "", 0)
        return

    def fetch(token: str) -> asyncio.Task[Json]:
        params = {"limit": str(PAGE_SIZE)} | ({"continue": token} if token else {})
        params |= selectors_of(kind) | selectors
        return asyncio.create_task(client.call("GET", path_of(kind), params, seconds=PAGE_SECONDS))

    coming: asyncio.Task[Json] | None = fetch("")
    try:
        while coming:
            page = await coming
            metadata = page.get("metadata") or {}
            coming = fetch(metadata["continue"]) if metadata.get("continue") else None
            for _ in range(8 if coming else 0):
                await asyncio.sleep(0)  # Enough turns of the loop for the request to go out.
            version, remaining = metadata.get("resourceVersion"), metadata.get("remainingItemCount")
            yield Page(page.get("items") or [], str(version or ""), int(remaining or 0))
    finally:
        if coming and not coming.cancel() and not coming.cancelled():
            coming.exception()


async def is_from_the_future(client: Client, kind: Kind[Any], version: str) -> bool:
    """Whether the API server has yet to reach a resourceVersion, as after etcd was restored."""
    params = {"limit": "1", **selectors_of(kind)}
    page = await client.call("GET", path_of(kind), params, seconds=PAGE_SECONDS)
    current = str((page.get("metadata") or {}).get("resourceVersion"))
    return current.isdecimal() and version.isdecimal() and int(current) < int(version)
