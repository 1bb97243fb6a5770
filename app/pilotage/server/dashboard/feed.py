"""A document that open pages poll, built in slices between decisions and shared by all pages."""

import asyncio
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from time import monotonic

import structlog

from pilotage.insight.diagnosis import Steps

SLICE_SECONDS = 0.001
# The part of the event loop's time that one feed may take: while pods are being scheduled, the
# same for a page that has nothing to show yet, and while no pod is.
BUSY_SHARE = 0.01
FIRST_SHARE = 0.1
IDLE_SHARE = 0.5
# From the start of one build to the next, at least this many times its work passes.
REST_FACTOR = 10
LEAST_REST_SECONDS = 1.0
# How long a request waits for a newer document before it takes the one that there is.
PATIENCE_SECONDS = 0.3
# With no request for so long, the page is closed: the work stops, and the document is dropped.
CLOSED_SECONDS = 15.0

log = structlog.get_logger()


@dataclass(frozen=True)
class Document:
    """`begun` is when the first of it was read, by the monotonic clock."""

    body: bytes
    tag: str
    begun: float


class Feed:
    """`first_share` is for the first document, which a page may be waiting for."""

    def __init__(
        self,
        build: Callable[[], Steps[bytes]],
        busy: Callable[[], bool],
        first_share: float = FIRST_SHARE,
    ) -> None:
        self.failed = False
        self._first_share = first_share
        self._build, self._busy = build, busy
        self._document: Document | None = None
        self._task: asyncio.Task[None] | None = None
        self._asked = self._due = -CLOSED_SECONDS

    @property
    def closed(self) -> bool:
        return monotonic() - self._asked > CLOSED_SECONDS

    async def latest(self) -> Document | None:
        """`None` while the first is being built."""
        now = monotonic()
        if self.closed:
            self._document, self._due = None, now
        self._asked = now
        if now >= self._due and (self._task is None or self._task.done()):
            self._task = asyncio.create_task(self._refresh())
        if self._task and not self._task.done():
            await asyncio.wait([self._task], timeout=PATIENCE_SECONDS)
        return self._document

    async def _refresh(self) -> None:
        begun, worked, steps = monotonic(), 0.0, self._build()
        try:
            while (start := monotonic()) - self._asked < CLOSED_SECONDS:
                while monotonic() - start < SLICE_SECONDS:
                    next(steps)
                spent = monotonic() - start
                worked += spent
                await self._give_way(spent)
        except StopIteration as stop:
            self._document = Document(stop.value, f'"{zlib.crc32(stop.value):x}"', begun)
            self.failed = False
        except Exception:  # The page says so, and the next build may fare better.
            log.exception("the dashboard could not be built")
            self.failed = True
        self._due = begun + max(worked * REST_FACTOR, LEAST_REST_SECONDS)

    async def _give_way(self, spent: float) -> None:
        while_busy = BUSY_SHARE if self._document else self._first_share
        share = while_busy if self._busy() else IDLE_SHARE
        await asyncio.sleep(spent * (1 - share) / share)
