"""The searches for victims that no call is waiting for, and the share of the time that they get."""

import asyncio
from collections.abc import Callable
from typing import NamedTuple

from pilotage.engine.clock import Clock
from pilotage.engine.pacing import rest_until


class Wanted(NamedTuple):
    """A first search goes by its pod's priority. Later ones, which seldom find more, take turns."""

    last_searched: float
    priority: int
    run: Callable[[], None]


class Searches:
    def __init__(self, clock: Clock) -> None:
        self._rests_until = 0.0
        self._clock = clock

    async def run(self, wanted: list[Wanted]) -> None:
        """Run as many as there is time for. The others will be wanted again."""
        started = self._clock.now()
        for each in sorted(wanted, key=lambda each: (each.last_searched, -each.priority)):
            if self._rests_until > started:
                return
            each.run()
            await asyncio.sleep(0)  # If the search started a task, its first step counts too.
            self._rests_until = rest_until(started, self._clock.now())
