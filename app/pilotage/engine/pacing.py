"""Keeping slow work that finds nothing from crowding out decisions.

In a busy cluster something has always changed, so what is known not to work is never quite current.
"""

import asyncio
import math
from collections.abc import Callable, Hashable
from typing import NamedTuple

from pilotage.engine.judge import Judge
from pilotage.framework import Reject

# Work that takes less than this is simply done again.
QUICK_SECONDS = 0.02
# Slower work gets a tenth of the time.
REST_FOR_EACH_SECOND = 9


def _rested(started: float, now: float) -> float:
    spent = now - started
    return now + REST_FOR_EACH_SECOND * spent if spent > QUICK_SECONDS else 0


class Refusal(NamedTuple):
    """`author` is the UID of the member that the answer was worked out for."""

    reject: Reject
    author: str
    epoch: int
    until: float


class Refusals:
    """The last no for each gang. Without it, every member would pay for a plan of the whole.

    One that was slow to find is given to the other members for a while, whatever has changed. Its
    author is judged again after any change, and is always told the truth.
    """

    def __init__(self, judge: Judge) -> None:
        self._judge = judge
        self._by_gang: dict[Hashable, Refusal] = {}

    def find(self, gang: Hashable, asker: str = "") -> Reject | None:
        refusal = self._by_gang.get(gang)
        return refusal.reject if refusal and self._stands(refusal, asker) else None

    def note(self, gang: Hashable, reject: Reject, author: str, started: float) -> None:
        until = _rested(started, self._judge.now())
        self._by_gang[gang] = Refusal(reject, author, self._judge.epoch, until)

    def drop(self, gang: Hashable) -> None:
        self._by_gang.pop(gang, None)

    def expire(self) -> None:
        self._by_gang = {gang: each for gang, each in self._by_gang.items() if self._stands(each)}

    def _stands(self, refusal: Refusal, asker: str = "") -> bool:
        if refusal.epoch == self._judge.epoch:
            return True
        return asker != refusal.author and self._judge.now() < refusal.until


class Searches:
    """Searches for victims that no call is waiting for, one for each key.

    A pod's first search goes by its priority. Later ones, which seldom find more, take turns.
    """

    def __init__(self, now: Callable[[], float]) -> None:
        self._now = now
        self._queue: dict[str, tuple[float, Callable[[], None]]] = {}
        self._rests_until = 0.0

    def add(self, key: str, search: Callable[[], None], priority: int, *, again: bool) -> None:
        self._queue[key] = math.inf if again else -priority, search

    async def work(self) -> None:
        started = self._now()
        for key in sorted(self._queue, key=lambda key: self._queue[key][0]):
            if self._rests_until > started:
                return
            _, search = self._queue.pop(key)
            search()
            await asyncio.sleep(0)  # If the search started a task, its first step counts too.
            self._rests_until = _rested(started, self._now())
