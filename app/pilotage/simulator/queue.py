"""kube-scheduler's three queues: active, back-off and unschedulable."""

import heapq
import itertools
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from pilotage.model import Pod
from pilotage.model.pod_spec import QUEUE_GATE


@dataclass(eq=False, slots=True)
class Entry:
    """`judged` is how many changes the cluster had seen when the pod was last rejected."""

    pod: Pod
    rank: tuple[Any, int]
    arrived: float
    attempts: int = 0
    ready: float = 0
    judged: int = -1
    setbacks: int = 0
    message: str = ""

    @property
    def is_gated(self) -> bool:
        """Whether it waits in Pilotage's queue, and is not tried until that lets it go."""
        return QUEUE_GATE in self.pod.spec.gates


class Queue:
    """`entries`, by UID, has every pod that waits, also while it is being tried or bound."""

    def __init__(
        self, key: Callable[[Pod], Any], first_backoff: float, longest_backoff: float
    ) -> None:
        self.entries: dict[str, Entry] = {}
        self.unschedulable: dict[str, Entry] = {}
        self._key, self._first, self._longest = key, first_backoff, longest_backoff
        self._arrivals = itertools.count()
        self._active: list[tuple[tuple[Any, int], Entry]] = []
        self._backoff: list[tuple[float, int, Entry]] = []

    @property
    def next_time(self) -> float:
        """When the next pod leaves back-off."""
        return self._backoff[0][0] if self._backoff else math.inf

    def add(self, pod: Pod, now: float) -> None:
        entry = self.entries[pod.uid] = Entry(pod, (self._key(pod), next(self._arrivals)), now)
        if not entry.is_gated:
            heapq.heappush(self._active, (entry.rank, entry))

    def ungate(self, pod: Pod) -> None:
        if (entry := self.entries.get(pod.uid)) and entry.is_gated:
            entry.pod = pod
            heapq.heappush(self._active, (entry.rank, entry))

    def remove(self, uid: str) -> None:
        self.entries.pop(uid, None)
        self.unschedulable.pop(uid, None)

    def pop(self, now: float) -> Entry | None:
        while self._backoff and self._backoff[0][0] <= now:
            entry = heapq.heappop(self._backoff)[2]
            heapq.heappush(self._active, (entry.rank, entry))
        while self._active:
            entry = heapq.heappop(self._active)[1]
            if self.entries.get(entry.pod.uid) is entry:
                return entry
        return None

    def reject(self, entry: Entry, now: float) -> None:
        entry.ready = now + min(self._first * 2 ** min(entry.attempts, 32), self._longest)
        entry.attempts += 1
        self.unschedulable[entry.pod.uid] = entry

    def wake(self, entries: Iterable[Entry], now: float) -> None:
        """Give unschedulable pods another attempt, once their back-off is over at `now`."""
        for entry in list(entries):
            del self.unschedulable[entry.pod.uid]
            if entry.ready <= now:
                heapq.heappush(self._active, (entry.rank, entry))
            else:
                heapq.heappush(self._backoff, (entry.ready, entry.rank[1], entry))
