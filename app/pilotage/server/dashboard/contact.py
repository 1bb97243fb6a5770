"""Whether the API server answers, for as long as a page wants to know.

The watches cannot tell soon enough: a quiet one looks like a dead one until it is due to end.
"""

import asyncio
from time import monotonic

from pilotage.framework import ApiError
from pilotage.model import Json
from pilotage.server.dashboard.feed import PATIENCE_SECONDS
from pilotage.server.service import Service

REST_SECONDS = 1.0
TIMEOUT_SECONDS = 3.0


class Contact:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._error = ""
        self._task: asyncio.Task[None] | None = None
        self._due = 0.0

    async def check(self) -> Json:
        """`trouble` says why the cache may be behind, and `staleness` by how many seconds."""
        if (informers := self._service.informers) is None:
            return {"trouble": "", "staleness": 0}
        if monotonic() >= self._due and (self._task is None or self._task.done()):
            self._task = asyncio.create_task(self._probe())
            await asyncio.wait([self._task], timeout=PATIENCE_SECONDS)
        failing = (each for each in informers.watchers if each.error and not each.kind.optional)
        watches = (f"Pilotage cannot watch {each.kind.plural}: {each.error}" for each in failing)
        trouble = self._error or next(watches, "")
        return {"trouble": trouble, "staleness": informers.staleness if trouble else 0}

    async def _probe(self) -> None:
        try:
            async with asyncio.timeout(TIMEOUT_SECONDS):
                await self._service.engine.api.get("/version")
            self._error = ""
        except TimeoutError:
            self._error = f"The API server does not answer within {TIMEOUT_SECONDS:g} s"
        except ApiError as error:
            # A refusal is an answer too.
            down = not 400 <= error.status < 500
            self._error = f"The API server does not answer: {error}" if down else ""
        self._due = monotonic() + REST_SECONDS
