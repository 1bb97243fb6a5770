"""The API server of a simulation."""

from collections.abc import Callable, Mapping
from typing import Any

from pilotage.cluster import Cluster
from pilotage.engine.placement.shapes import WOKEN_AT
from pilotage.framework import Api
from pilotage.model import POD, Json, Kind
from pilotage.offline.memory import MemoryApi


class SimulatedApi(MemoryApi):
    """Writes stay in memory. Plugins may still fetch their data from the real cluster `outside`.

    A patch that would make kube-scheduler try a pod again calls `on_woken` with the pod's key.
    """

    def __init__(
        self,
        cluster: Cluster,
        now: Callable[[], float],
        outside: Api | None,
        on_woken: Callable[[str], None],
    ) -> None:
        super().__init__(cluster, now)
        self._outside, self._on_woken = outside, on_woken

    async def get(self, path: str, params: Mapping[str, str] | None = None) -> Json:
        if self._outside:
            return await self._outside.get(path, params)
        return await super().get(path, params)

    async def patch(self, kind: Kind[Any], key: str, patch: Json, subresource: str = "") -> None:
        if kind is not POD or not _is_for_the_scheduler(patch):
            await super().patch(kind, key, patch, subresource)
        elif "spec" in patch:
            await super().patch(kind, key, patch, subresource)
            self._on_woken(key)
        elif WOKEN_AT in patch.get("metadata", {}).get("annotations", {}):
            self._on_woken(key)


def _is_for_the_scheduler(patch: Json) -> bool:
    return (
        WOKEN_AT in patch.get("metadata", {}).get("annotations", {})
        or "schedulingGates" in patch.get("spec", {})
        or "nominatedNodeName" in patch.get("status", {})
    )
