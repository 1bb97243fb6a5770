"""One pass over the queue in order. It can pause, and skip what is left of a lane."""

import heapq
import itertools
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field

from pilotage.engine.queue.entries import Entry, Lane, Order
from pilotage.engine.runtime.sort_keys import SortKey
from pilotage.framework import Reject

_numbers = itertools.count()


@dataclass(order=True, slots=True)
class _Cursor:
    key: SortKey
    entry: Entry = field(compare=False)
    rest: Iterator[Entry] = field(compare=False)


class Walk:
    """It merges sorted runs of entries, and comes to each entry once.

    It began at the epoch `eased`. `refusals` has what the filters said of each shape since, and
    `refused_at` the epoch of the first refusal that any change could end.
    """

    def __init__(self, order: Order, eased: int) -> None:
        self.eased = eased
        self.refusals: dict[Hashable, Reject] = {}
        # The lanes for which no victims were found.
        self.searched: set[Lane | None] = set()
        self.refused_at: int | None = None
        # A unit has been admitted since the keys were read.
        self.keys_are_old = False
        self.work = self.looks = self.failed_searches = 0
        self._order, self._number = order, next(_numbers)
        self._heaps: dict[tuple[str, ...], list[_Cursor]] = {}

    def add(self, entries: Sequence[Entry]) -> None:
        self._push(iter(tuple(entries)))

    def has_visited(self, entry: Entry) -> bool:
        return entry.visited == self._number

    def peek(self) -> Entry | None:
        if self.keys_are_old:
            self._read_keys_again()
        while heap := self._first():
            if self._is_due(heap[0].entry):
                return heap[0].entry
            self._push(heapq.heappop(heap).rest)
        return None

    def pop(self) -> Iterator[Entry]:
        """Take the entry that `peek` gave. Pass what this returns to `go_on`, or skip its lane."""
        cursor = heapq.heappop(self._first())
        cursor.entry.visited = self._number
        return cursor.rest

    def go_on(self, rest: Iterator[Entry]) -> None:
        self._push(rest)

    def _read_keys_again(self) -> None:
        self.keys_are_old = False
        for heap in self._heaps.values() if self._order.has_keys else ():
            for cursor in heap:
                cursor.key = self._order.key(cursor.entry)
            heap.sort(key=lambda each: each.key)

    def _first(self) -> list[_Cursor]:
        heaps = [each for each in self._heaps.values() if each]
        return min(heaps, key=lambda heap: heap[0].entry.rank, default=[])

    def _push(self, entries: Iterator[Entry]) -> None:
        if entry := next(filter(self._is_due, entries), None):
            heap = self._heaps.setdefault(self._order.kind_of_key(entry), [])
            heapq.heappush(heap, _Cursor(self._order.key(entry), entry, entries))

    def _is_due(self, entry: Entry) -> bool:
        return entry.lane is not None and entry.visited != self._number
