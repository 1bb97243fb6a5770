"""The tails of the lanes that a walk has cut short."""

from collections.abc import Iterator
from itertools import chain

from pilotage.engine.queue.entries import Entry, Lane


class Leftovers:
    """A tail outlasts the walk that left it, so that its last unit too is looked at in the end."""

    def __init__(self) -> None:
        self._tails: dict[Lane, Iterator[Entry]] = {}

    def keep(self, lane: Lane, tail: Iterator[Entry]) -> None:
        if lane not in self._tails and (first := next(tail, None)):
            self._tails[lane] = chain([first], tail)

    def take(self) -> Entry | None:
        """From each lane in turn, so that a short one does not wait for a long one."""
        while self._tails:
            lane = next(iter(self._tails))
            tail = self._tails.pop(lane)
            if entry := next((each for each in tail if each.lane is not None), None):
                self._tails[lane] = tail
                return entry
        return None
