"""Sums over each node's pods of anything that a pod can be said to hold."""

from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from typing import Any, Generic, TypeVar

import numpy as np
import structlog

from pilotage.cluster.arrays import Ints
from pilotage.cluster.columns import Columns
from pilotage.cluster.idle import IdleCache
from pilotage.cluster.node_info import NodeInfo
from pilotage.model import Pod

K = TypeVar("K", bound=Hashable)
Holdings = Callable[[Pod], Iterable[tuple[K, int]]]
Shelves = Callable[[K], Iterable[Hashable]]

MAX_COLUMNS = 256

log = structlog.get_logger()


class Tally(Generic[K]):
    """`holdings` gives a pod's keys and amounts, and must give the same each time it is asked.

    Sums are kept sparse, and as a column only for the keys in use. `shelves` files each key
    under some labels, so that related keys are found without looking at all of them.
    """

    def __init__(self, columns: Columns, holdings: Holdings[K], shelves: Shelves[K] | None) -> None:
        self._columns = columns
        self._holdings = holdings
        self._shelves = shelves
        self._shelved: dict[Hashable, dict[K, None]] = {}
        self._sums: dict[K, dict[int, int]] = {}
        self.cache: IdleCache[K, Ints] = IdleCache(MAX_COLUMNS)
        self.memos: IdleCache[Hashable, dict[Hashable, Any]] = IdleCache(MAX_COLUMNS)

    @property
    def keys(self) -> Collection[K]:
        return self._sums.keys()

    def shelf(self, label: Hashable) -> Collection[K]:
        return self._shelved.get(label, ())

    def memo(self, label: Hashable) -> dict[Hashable, Any]:
        """A place for what was worked out from a shelf. It is lost when a sum there changes."""
        return self.memos.get(label, dict)

    def rows(self, key: K) -> Mapping[int, int]:
        """The sums that are not zero, by row."""
        return self._sums.get(key, {})

    def column(self, key: K) -> Ints:
        def build() -> Ints:
            column, sums = np.zeros(self._columns.size, np.int64), self.rows(key)
            column[list(sums)] = list(sums.values())
            return column

        return self.cache.get(key, build)

    def count(self, pod: Pod, node: NodeInfo, sign: int) -> None:
        try:
            for key, amount in self._holdings(pod):
                self._add(key, node.row, sign * amount)
        except Exception as error:  # A plugin's mistake must not leave the cache half changed.
            log.error("tally failed", tally=repr(self._holdings), pod=pod.key, error=repr(error))

    def _add(self, key: K, row: int, amount: int) -> None:
        sums = self._sums.get(key)
        if sums is None:
            sums = self._open(key)
        total = sums[row] = sums.get(row, 0) + amount
        if (column := self.cache.entries.get(key)) is not None:
            column[row] = total
        for label in self._shelves(key) if self.memos.entries and self._shelves else ():
            self.memos.drop(label)
        if not total:
            del sums[row]
            if not sums:
                self._close(key)

    def _open(self, key: K) -> dict[int, int]:
        for label in self._shelves(key) if self._shelves else ():
            self._shelved.setdefault(label, {})[key] = None
        return self._sums.setdefault(key, {})

    def _close(self, key: K) -> None:
        del self._sums[key]
        for label in set(self._shelves(key)) if self._shelves else ():
            del self._shelved[label][key]
            if not self._shelved[label]:
                del self._shelved[label]
