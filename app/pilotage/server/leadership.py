"""Following kube-scheduler's Lease, so that a replica never answers from before a handover.

Only a leading kube-scheduler calls the verbs, so to be called is to lead. Gated pods cause no call,
and nor does a plugin's `while_leading`. For those, a replica also leads if a kube-scheduler on its
own host renews the Lease.
Either way, the cache must have been listed since the holder last changed.
"""

import asyncio
import math
import socket
import time
from contextlib import suppress

import structlog

from pilotage.engine.engine import Engine
from pilotage.framework import ApiError
from pilotage.kube.client import Client, Throttled
from pilotage.kube.informers import Informers
from pilotage.kube.lease import Lease, Term

POLL_SECONDS = 1.0
# A scheduler that loses the Lease exits, so it cannot be back in the lead as soon as this.
TRUSTED_SECONDS = 2.5
# Well within kube-scheduler's time-out for a decision.
PATIENCE_SECONDS = 5.0

log = structlog.get_logger()


class Leadership:
    """`leading` is true once Pilotage knows that it leads, and has caught up, in this term."""

    def __init__(
        self, lease: Lease, client: Client, engine: Engine, informers: Informers, host: str = ""
    ) -> None:
        self._own_prefix, self._called = f"{host or socket.gethostname()}_", False
        self.leading = False
        self.error = ""
        self._lease, self._client, self._engine, self._informers = lease, client, engine, informers
        self._term: Term | None = None
        self._confirmed = -math.inf
        self._reading = asyncio.Lock()
        self._catching_up: asyncio.Task[None] | None = None

    @property
    def confirmed(self) -> bool:
        fresh = self.leading and time.monotonic() - self._confirmed < TRUSTED_SECONDS
        return fresh and (self._called or self._is_renewed_here())

    async def begin(self) -> None:
        """Fill the cache. The Lease is read first, so that this list counts for its term."""
        while self._term is None:
            await self._poll()
        self._catching_up = asyncio.create_task(self._informers.catch_up())
        await self._catching_up

    async def follow(self) -> None:
        while True:
            await self._poll()
            engine = self._engine
            has_work = engine.status.has_queued_units or engine.loop.has_work_for_a_leader
            if not self.leading and has_work and self._is_renewed_here():
                # The Lease must go on being read while the cluster is listed.
                with suppress(TimeoutError, ApiError):
                    await asyncio.wait_for(self._catch_up(), POLL_SECONDS)
            await asyncio.sleep(POLL_SECONDS)

    async def take_lead(self) -> str:
        """A verb was called. Returns why it cannot be answered, or nothing."""
        with suppress(TimeoutError):
            async with asyncio.timeout(PATIENCE_SECONDS):
                try:
                    while not self.confirmed:
                        await self.read_lease()
                        self._called = True
                        await self._catch_up()
                except ApiError:
                    return f"Pilotage cannot read the Lease {self._lease}"
                return ""
        return "Pilotage is catching up with the API server"

    def _is_renewed_here(self) -> bool:
        """The holder shares this host's clock, so the time that it wrote can be trusted."""
        term = self._term
        return bool(term and term.holder.startswith(self._own_prefix) and time.time() < term.lapses)

    async def _catch_up(self) -> None:
        if self._catching_up is None:
            self._catching_up = asyncio.create_task(self._informers.catch_up())
        # Unlike a plain await, this leaves the list running when the caller gives up.
        await asyncio.wait([task := self._catching_up])
        if task is self._catching_up and not self.leading:
            task.result()
            self.leading = True
            self._engine.loop.start_over()
            log.info("leading", lease=str(self._lease))
            if self._term == Term():
                log.warning("nobody holds the Lease, so a handover would be missed")

    async def _poll(self) -> None:
        try:
            await self.read_lease()
        except ApiError as error:
            asked = error.seconds if isinstance(error, Throttled) else 0
            await asyncio.sleep(max(asked, 2 * POLL_SECONDS))

    async def read_lease(self) -> None:
        """Calls that queue up here share the first read that began after them."""
        asked = time.monotonic()
        async with self._reading:
            if self._confirmed >= asked:
                return
            started = time.monotonic()
            try:
                term = await self._lease.term(self._client)
            except ApiError as error:
                if str(error) != self.error:
                    log.warning("cannot read the Lease", lease=str(self._lease), error=str(error))
                self.error = str(error)
                raise
            if self._term not in (None, term):
                self._stand_by(holder=term.holder)
            self._term, self._confirmed, self.error = term, started, ""

    def _stand_by(self, holder: str) -> None:
        log.info("the lead changed", lease=str(self._lease), holder=holder)
        self._engine.stand_down("kube-scheduler's Lease changed hands")
        self.leading, self._called, self._catching_up = False, False, None
