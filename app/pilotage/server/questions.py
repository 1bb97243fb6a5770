"""Answering questions one at a time, in slices, with what time the verbs leave."""

import asyncio
from collections.abc import Callable
from contextlib import closing
from time import monotonic

from fastapi import Response

from pilotage.engine.engine import Engine
from pilotage.insight.steps import Steps
from pilotage.server.replies import json_reply

SLICE_SECONDS = 0.001
# The part of the thread that all questions get: while pods are being scheduled, and while none is.
BUSY_SHARE = 0.1
IDLE_SHARE = 0.5
# Scheduling counts as under way for so long after a decision.
BUSY_SECONDS = 0.5
# A refusal comes only after this wait, which also slows a client that ignores `Retry-After`.
PATIENCE_SECONDS = 2.0
RETRY_AFTER_SECONDS = 2


def is_scheduling(engine: Engine) -> bool:
    recent = engine.history.recent
    return bool(recent) and engine.now() - recent[-1].time < BUSY_SECONDS


class Questions:
    def __init__(self, busy: Callable[[], bool]) -> None:
        self._busy = busy
        self._turn = asyncio.Lock()
        # The last slice, which the next one rests for even if it is another question's.
        self._ended = self._spent = 0.0

    async def answer(self, steps: Steps[Response]) -> Response:
        """429 if its turn does not come soon. A question that has begun is answered in full."""
        try:
            async with asyncio.timeout(PATIENCE_SECONDS):
                await self._turn.acquire()
        except TimeoutError:
            reply = json_reply({"Error": "Pilotage is busy with other questions: ask again"}, 429)
            reply.headers["Retry-After"] = str(RETRY_AFTER_SECONDS)
            return reply
        try:
            with closing(steps):
                while True:
                    await self._give_way()
                    if answer := self._slice(steps):
                        return answer
        finally:
            self._turn.release()

    def _slice(self, steps: Steps[Response]) -> Response | None:
        start = monotonic()
        try:
            while monotonic() - start < SLICE_SECONDS:
                next(steps)
        except StopIteration as stop:
            reply: Response = stop.value
            return reply
        finally:
            self._ended = monotonic()
            self._spent = self._ended - start
        return None

    async def _give_way(self) -> None:
        """The short rest comes first, so that calls which the slice has held up count as busy."""
        await self._rest(IDLE_SHARE)
        if self._busy():
            await self._rest(BUSY_SHARE)

    async def _rest(self, share: float) -> None:
        await asyncio.sleep(self._ended + self._spent * (1 - share) / share - monotonic())
