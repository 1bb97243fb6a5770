"""A running engine: where its cluster comes from, and whether it may answer now."""

import asyncio
import gc
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import structlog

from pilotage.engine.background import Background
from pilotage.engine.engine import Engine
from pilotage.engine.errors import AttemptError
from pilotage.kube.mirror import Mirror

MAX_STALENESS_SECONDS = 90.0
# How long the start waits for the plugins' first outside data.
FIRST_DATA_SECONDS = 2.0

log = structlog.get_logger()


class NotReady(AttemptError):
    pass


class Service:
    """Without a `mirror`, the cluster was filled from files and is ready as it is."""

    def __init__(
        self, engine: Engine, mirror: Mirror | None, max_staleness: float = MAX_STALENESS_SECONDS
    ) -> None:
        self.engine, self.mirror = engine, mirror
        self.background = Background(engine, may_act=lambda: not self.why_not_ready())
        self._max_staleness = max_staleness
        self._started = False

    @property
    def staleness(self) -> float:
        return self.mirror.staleness if self.mirror else 0

    def why_not_ready(self) -> str:
        mirror = self.mirror
        if not self._started or (mirror and not mirror.warm):
            return "Pilotage is still loading the cluster"
        if self.staleness > self._max_staleness:
            return f"Pilotage has not heard from the API server for over {self._max_staleness:g} s"
        return ""

    async def admit(self) -> None:
        """Raise rather than guess."""
        if why := self.why_not_ready():
            raise NotReady(why)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        starting = asyncio.create_task(self._start())
        try:
            if not self.mirror:
                await starting
            yield
        finally:
            starting.cancel()
            self.engine.stand_down("Pilotage is shutting down")
            await self.background.stop()
            await self.engine.tasks.finish(5)
            if self.mirror:
                await self.mirror.stop()

    async def _start(self) -> None:
        if self.mirror:
            self.mirror.start()
            await self.mirror.warmed()
        await self.background.start(FIRST_DATA_SECONDS)
        # The cache has no cycles worth finding, and a full collection would walk all of it.
        gc.collect()
        gc.freeze()
        self._started = True
        cluster = self.engine.cluster
        log.info(
            "ready", mode=self.engine.policy.mode, nodes=len(cluster.nodes), pods=len(cluster.pods)
        )
