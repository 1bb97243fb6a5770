"""One pass over the queue in order. It can pause, and skip what is left of a lane."""

import heapq
import itertools
import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field

from pilotage.engine.queue.entries import Entry, Lane, Order
from pilotage.engine.runtime.sort_keys import SortKey
from pilotage.framework import Reject
from pilotage.model.pod_spec import PodSpec

# Work is counted in visits. Running the filters for a unit costs that many of them.
FILTER_WORK = 25

_numbers = itertools.count()


@dataclass(order=True, slots=True)
class _Cursor:
    key: SortKey
    entry: Entry = field(compare=False)
    rest: Iterator[Entry] = field(compare=False)


class Walk:
    """It merges sorted runs of entries, and comes to each entry once.

    It began at the epoch `eased`, and is a `repeat` if the one before did too. `refusals` has what
    the filters said of each shape since, and `refused_at` the epoch of the first refusal. At `due`,
    time alone outdates it. It leaves out the lanes that `is_worth` turns down.
    """

    def __init__(self, order: Order, eased: int, *, repeat: bool) -> None:
        self.eased, self.repeat, self.due = eased, repeat, math.inf
        self.refusals: dict[Hashable, Reject] = {}
        # By lane, the specs of the pods for which no victims were found.
        self.searched: dict[Lane, list[PodSpec]] = {}
        self.refused_at: int | None = None
        self.is_worth: Callable[[Lane], bool] = lambda _: True
        # A unit has been admitted since the keys were read.
        self.keys_are_old = False
        self.work = self.looks = self.failed_searches = self.passed_over = 0
        self._order, self._number = order, next(_numbers)
        self._heaps: dict[tuple[str, ...], list[_Cursor]] = {}

    def add(self, entries: Sequence[Entry]) -> None:
        self._push(iter(tuple(entries)))

    def peek(self) -> Entry | None:
        if self.keys_are_old:
            self._read_keys_again()
        while heap := self._first():
            if self._is_due(heap[0].entry):
                return heap[0].entry
            self._push(heapq.heappop(heap).rest)
        return None

    def pop(self) -> tuple[Entry, Lane, Iterator[Entry]]:
        """Take the entry that `peek` gave. Pass the rest of its run to `go_on`, or skip it."""
        cursor = heapq.heappop(self._first())
        assert cursor.entry.lane is not None
        cursor.entry.visited, self.work = self._number, self.work + 1
        return cursor.entry, cursor.entry.lane, cursor.rest

    def again_at(self, moment: float) -> None:
        self.due = min(self.due, moment)

    def note_refusal(self, epoch: int) -> None:
        if self.refused_at is None:
            self.refused_at = epoch

    def go_on(self, rest: Iterator[Entry]) -> None:
        self._push(rest)

    def _read_keys_again(self) -> None:
        self.keys_are_old = False
        for heap in self._heaps.values() if self._order.has_keys else ():
            heap[:] = [each for each in heap if self._is_worth(each.entry)]
            for cursor in heap:
                cursor.key = self._order.key(cursor.entry)
            heap.sort(key=lambda each: each.key)

    def _is_worth(self, entry: Entry) -> bool:
        return entry.lane is None or self.is_worth(entry.lane)

    def _first(self) -> list[_Cursor]:
        heaps = [each for each in self._heaps.values() if each]
        return min(heaps, key=lambda heap: heap[0].entry.rank, default=[])

    def _push(self, entries: Iterator[Entry]) -> None:
        if entry := next(filter(self._is_due, entries), None):
            heap = self._heaps.setdefault(self._order.kind_of_key(entry), [])
            heapq.heappush(heap, _Cursor(self._order.key(entry), entry, entries))

    def _is_due(self, entry: Entry) -> bool:
        return entry.lane is not None and entry.visited != self._number
