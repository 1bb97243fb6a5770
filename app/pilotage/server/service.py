"""A running engine: where its cluster comes from, and whether it may answer now."""

import asyncio
import gc
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import structlog

from pilotage.engine.engine import Engine
from pilotage.engine.errors import AttemptError
from pilotage.engine.tasks import Tasks
from pilotage.kube.informers import MAX_STALENESS_SECONDS, Informers
from pilotage.recording.journal import Journal
from pilotage.server.leadership import Leadership
from pilotage.server.policy_watch import PolicyWatch

# How long the exit waits for binds that have arrived and are not yet sent.
DRAIN_SECONDS = 5.0
SHUTTING_DOWN = "Pilotage is shutting down"

log = structlog.get_logger()


class NotReady(AttemptError):
    pass


class Service:
    """Without `informers`, the cluster was filled from files and is ready as it is."""

    def __init__(
        self,
        engine: Engine,
        informers: Informers | None,
        max_staleness: float = MAX_STALENESS_SECONDS,
        leadership: Leadership | None = None,
    ) -> None:
        self.engine, self.informers, self.leadership = engine, informers, leadership
        self.policy_watch = PolicyWatch(engine.policy)
        self.journal: Journal | None = None
        engine.lead.held = self._may_act
        if leadership:
            engine.lead.refresh = leadership.read_lease
        self._max_staleness = max_staleness
        self._closed = "Pilotage is still loading the cluster"
        self._tasks = Tasks()

    @property
    def staleness(self) -> float:
        return self.informers.staleness if self.informers else 0

    @property
    def trouble(self) -> str:
        """What the API server last failed at, in words that may change from call to call."""
        errors = self.informers.errors if self.informers else {}
        if self.leadership and self.leadership.error:
            errors["leases"] = self.leadership.error
        return next((f"{resource}: {error}" for resource, error in errors.items()), "")

    def why_not_ready(self) -> str:
        """A standby is ready too."""
        if not self._closed and self.staleness > self._max_staleness:
            return f"Pilotage has not heard from the API server for over {self._max_staleness:g} s"
        return self._closed

    async def admit(self) -> None:
        """Raise rather than guess."""
        why = self.why_not_ready()
        if not why and self.leadership and not self.leadership.confirmed:
            why = await self.leadership.take_lead() or self.why_not_ready()
        if why:
            raise NotReady(why)

    async def drain(self) -> None:
        """Admit nothing more, release the gangs that are held, and let other binds go out."""
        self._closed, engine = SHUTTING_DOWN, self.engine
        engine.cancel_plans(SHUTTING_DOWN)
        deadline = time.monotonic() + DRAIN_SECONDS
        while engine.status.unsent_binds and time.monotonic() < deadline:  # noqa: ASYNC110
            await asyncio.sleep(0.02)
        engine.stand_down(SHUTTING_DOWN)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        try:
            self._tasks.start(self.policy_watch.follow())
            if self.informers:
                self._tasks.start(self._start())
            else:
                await self._start()
            yield
        finally:
            await self._tasks.finish(0)
            await self.drain()
            await self.engine.loop.stop()
            await self.engine.finish(5)
            if self.informers:
                await self.informers.stop()

    def _may_act(self) -> bool:
        return not self.why_not_ready() and (not self.leadership or self.leadership.confirmed)

    async def _start(self) -> None:
        if self.leadership:
            await self.leadership.begin()
            self._tasks.start(self.leadership.follow())
        elif self.informers:
            await self.informers.catch_up()
        if self._closed != SHUTTING_DOWN:
            self._closed = "Pilotage is waiting for its plugins' first data"
        loop = self.engine.loop
        await loop.refresh(audited=False)
        if self.engine.api.live and self.engine.policy.mode != "shadow":
            loop.inherit()
        loop.run()
        # The cache has no cycles worth finding, and a full collection would walk all of it.
        gc.collect()
        gc.freeze()
        # From here on, small and frequent collections keep both pauses and garbage low.
        gc.set_threshold(2000, 10, 10)
        if self._closed != SHUTTING_DOWN:
            self._closed = ""
        cluster, policy = self.engine.cluster, self.engine.policy
        nodes, pods = len(cluster.nodes), len(cluster.pods)
        log.info("ready", mode=policy.mode, policy=policy.id, nodes=nodes, pods=pods)
