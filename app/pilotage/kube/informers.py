"""The watchers of all kinds, and how far the cache that they keep can be trusted."""

import asyncio
import time
from collections.abc import Callable, Iterable
from operator import attrgetter
from typing import Any

from pilotage.cluster import Cluster
from pilotage.engine.tasks import Tasks
from pilotage.kube.client import Client
from pilotage.kube.watcher import Watcher
from pilotage.model import NODE, POD, Json, Kind

WATCH_SECONDS = 20
MAX_STALENESS_SECONDS = 90.0

_heard = attrgetter("heard")


class Informers:
    def __init__(
        self,
        client: Client,
        cluster: Cluster,
        kinds: Iterable[Kind[Any]],
        watch_seconds: int = WATCH_SECONDS,
    ) -> None:
        self.watchers = [Watcher(client, cluster, kind, watch_seconds) for kind in kinds]
        by_kind = {each.kind: each for each in self.watchers}
        if POD in by_kind:  # Otherwise plugins would be told of pods on nodes that seem missing.
            by_kind[POD].after = by_kind.get(NODE)
        for each in self.watchers:
            each.on_restored = self._outdate_all
        self._required = [each for each in self.watchers if not each.kind.optional]
        self._tasks = Tasks()
        self._restarting = asyncio.Lock()

    @property
    def staleness(self) -> float:
        """In seconds. An optional kind that fails keeps its last objects, and holds up nobody."""
        return time.monotonic() - min(self._required, key=_heard).heard

    @property
    def errors(self) -> dict[str, str]:
        return {each.kind.plural: each.error for each in self.watchers if each.error}

    def on_read(self, observer: Callable[[Kind[Any], Json], None]) -> None:
        """Be shown each new form of an object as the API server gave it, before the cache is."""
        for watcher in self.watchers:
            watcher.on_read = observer

    def start(self) -> None:
        for watcher in self.watchers:
            self._tasks.start(watcher.run())

    async def stop(self) -> None:
        await self._tasks.finish(0)

    async def warmed(self) -> None:
        await asyncio.gather(*(each.listed.wait() for each in self.watchers))

    async def catch_up(self) -> None:
        """Return once the cache holds all that the API server held when this was called."""
        async with self._restarting:
            await self.stop()
            for watcher in self.watchers:
                watcher.start_over()
            self.start()
        await self.warmed()

    def _outdate_all(self) -> None:
        """The API server may have passed another kind's version again, which would hide it."""
        for each in self.watchers:
            each.outdate()
