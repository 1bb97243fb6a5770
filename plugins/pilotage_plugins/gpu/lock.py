"""HAMi's node lock, which tells the device plugin which pod the kubelet is asking about.

A scheduler takes it before the Binding. The device plugin releases it when it has served the pod.
"""

import asyncio
from collections.abc import Callable
from datetime import UTC, datetime
from urllib.parse import quote

from pilotage.framework import Api, ApiError, ClusterView, Pod
from pilotage.model import NODE, POD
from pilotage_plugins.gpu.hami import LOCK, is_served

LOOK_SECONDS = 0.05
LOOKS_PER_READ = 40
RELEASE_ATTEMPTS = 5


class NodeLocks:
    def __init__(
        self, api: Api, cluster: ClusterView, now: Callable[[], float], timeout: float
    ) -> None:
        self._api, self._cluster, self._now, self._timeout = api, cluster, now, timeout
        # The pod of the attempt that last wrote each node's lock.
        self._takers: dict[str, Pod] = {}
        self._busy: dict[str, asyncio.Lock] = {}

    async def take(self, pod: Pod, node: str, patience: float) -> str:
        """Wait for the lock. Returns nothing once it is ours, and else what is in the way."""
        self._forget_departed()
        problem = "the API server did not answer"
        try:
            async with asyncio.timeout(patience):
                while True:
                    seen = self._cached(node)
                    try:
                        async with self._busy.setdefault(node, asyncio.Lock()):
                            problem = await self._try(pod, node) or ""
                    except ApiError as error:
                        if error.definite:
                            return str(error)
                        problem = str(error)
                        await asyncio.sleep(LOOK_SECONDS if error.status == 409 else 1)
                        continue
                    if not problem:
                        return ""
                    await self._changed(node, seen)
        except TimeoutError:
            return problem

    async def release(self, pod: Pod, node: str) -> None:
        """Undo this attempt's `take`. A later attempt of the same pod keeps its lock."""
        for left in reversed(range(RELEASE_ATTEMPTS)):
            if self._takers.get(node) is not pod:
                return
            try:
                async with self._busy[node]:
                    value, version = await self._read(node)
                    if self._takers.get(node) is pod and _parse(value)[1] == pod.key:
                        await self._write(node, None, version)
                return
            except ApiError as error:
                if error.status == 404:
                    return
                if error.definite or not left:
                    raise
                await asyncio.sleep(LOOK_SECONDS * 2 ** (RELEASE_ATTEMPTS - left))

    def _forget_departed(self) -> None:
        if len(self._busy) > 2 * len(self._cluster.nodes):
            for node in self._busy.keys() - self._cluster.nodes.keys():
                if not self._busy[node].locked():
                    del self._busy[node]
                    self._takers.pop(node, None)

    async def _try(self, pod: Pod, node: str) -> str | None:
        value, version = await self._read(node)
        since, owner = _parse(value)
        fresh = self._now() - since <= self._timeout
        if fresh and not owner:
            return "it is held"
        if owner not in ("", pod.key) and (holder := await self._api.read(POD, owner)):
            if fresh and not holder.finished and holder.node_name in ("", node):
                return f"it is held for pod {owner}"
            # The device plugin would serve it from the annotations of the lock's next holder.
            if (holder.node_name, holder.phase) == (node, "Pending") and not is_served(
                holder.annotations
            ):
                return f"it is held for pod {owner}, which still waits for the device plugin"
        self._takers[node] = pod
        moment = datetime.fromtimestamp(self._now(), UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        await self._write(node, f"{moment},{pod.namespace},{pod.name}", version)
        return None

    async def _changed(self, node: str, seen: str | None) -> None:
        """The watch shows a release sooner than asking would, and costs the API server nothing."""
        for _ in range(LOOKS_PER_READ):
            await asyncio.sleep(LOOK_SECONDS)
            if self._cached(node) != seen:
                return

    def _cached(self, node: str) -> str | None:
        info = self._cluster.nodes.get(node)
        return info.annotations.get(LOCK) if info else None

    async def _read(self, node: str) -> tuple[str, str]:
        metadata = (await self._api.get(f"/api/v1/nodes/{quote(node, safe='')}"))["metadata"]
        return (metadata.get("annotations") or {}).get(LOCK, ""), metadata["resourceVersion"]

    async def _write(self, node: str, value: str | None, version: str) -> None:
        metadata = {"annotations": {LOCK: value}, "resourceVersion": version}
        await self._api.patch(NODE, node, {"metadata": metadata})


def _parse(value: str) -> tuple[float, str]:
    """When it was taken and for which pod. One that cannot be read has expired."""
    moment, *owner = value.split(",")
    try:
        since = datetime.fromisoformat(moment).timestamp()
    except (ValueError, OverflowError):
        return 0, ""
    return since, "/".join(owner) if len(owner) == 2 and all(owner) else ""
