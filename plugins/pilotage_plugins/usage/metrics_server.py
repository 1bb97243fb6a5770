"""Usage from the `metrics.k8s.io` API."""

import asyncio
from contextlib import suppress

from pilotage.framework import Api, ApiError
from pilotage.model import BadInput, Fields
from pilotage_plugins.shared.durations import seconds_in
from pilotage_plugins.usage.sample import RESOURCES, Sample, SourceError, Usage

GROUP = "metrics.k8s.io"
_ITEMS_AT_ONCE = 200


class MetricsServer:
    """An item that cannot be read is left out, as if it had not been measured."""

    name = "metrics-server"

    def __init__(self, api: Api) -> None:
        self._api = api

    async def nodes(self, now: float) -> dict[str, Sample]:
        samples = {}
        for number, raw in enumerate(await self._list("nodes")):
            with suppress(BadInput):
                item = Fields(raw)
                # A node's clock may run ahead, which would hide the pods bound meanwhile.
                end = min(item.time("timestamp") or 0, now)
                window = seconds_in(item.text("window"))
                name = item.child("metadata").required("name")
                samples[name] = Sample(_usage([item]), end - window, end)
            await _give_way(number)
        return samples

    async def pods(self) -> dict[str, Usage]:
        found = {}
        for number, raw in enumerate(await self._list("pods")):
            with suppress(BadInput):
                item = Fields(raw)
                metadata = item.child("metadata")
                key = f"{metadata.text('namespace')}/{metadata.text('name')}"
                found[key] = _usage(item.children("containers"))
            await _give_way(number)
        return found

    async def _list(self, plural: str) -> list[object]:
        try:
            return Fields(await self._api.get(f"/apis/{GROUP}/v1beta1/{plural}")).items("items")
        except (ApiError, ValueError) as error:
            raise SourceError(str(error)) from None


def _usage(parts: list[Fields]) -> Usage:
    used = [part.child("usage") for part in parts]
    return {
        resource: sum(each.amount(resource) for each in used)
        for resource in RESOURCES
        if any(resource in each for each in used)
    }


async def _give_way(number: int) -> None:
    """A long list must not hold up decisions."""
    if number % _ITEMS_AT_ONCE == 0:
        await asyncio.sleep(0)
