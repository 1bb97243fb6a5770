"""How many pods match a selector on each node, without ever walking the pods.

Pods with the same namespace and labels form a cohort. A cohort knows the counts that it feeds,
so an event touches only those. A count looks for new cohorts when it is asked for, so that a
selector is paid for by the pod that has it, and not by those that it might select.
"""

from collections.abc import Collection, Iterable
from itertools import takewhile
from typing import NamedTuple, TypeVar

import numpy as np

from pilotage.cluster.arrays import Ints
from pilotage.cluster.columns import Columns
from pilotage.cluster.idle import IdleCache
from pilotage.cluster.node_info import NodeInfo
from pilotage.model import Pod, Selector
from pilotage.model.frozen import FrozenMap

K = TypeVar("K")
V = TypeVar("V")

MAX_COUNTS = 1024
MAX_LABEL_KEYS = 64
# Up to this many new cohorts are simply gone through.
FEW_COHORTS = 16


class PodQuery(NamedTuple):
    """`namespaces` is `None` for all of them."""

    selector: Selector
    namespaces: frozenset[str] | None
    with_terminating: bool = True

    def matches(self, pod: "Pod | _Cohort") -> bool:
        return (
            (self.namespaces is None or pod.namespace in self.namespaces)
            and (self.with_terminating or not pod.terminating)
            and self.selector.matches(pod.labels)
        )


class _Cohort:
    __slots__ = ("counts", "labels", "namespace", "number", "rows", "terminating")

    def __init__(self, pod: Pod, number: int) -> None:
        self.number = number
        self.namespace, self.labels, self.terminating = pod.namespace, pod.labels, pod.terminating
        self.rows: dict[int, int] = {}
        self.counts: set[_Count] = set()


class _Count:
    """It has `seen` the cohorts up to that number."""

    __slots__ = ("cohorts", "column", "query", "seen")

    def __init__(self, query: PodQuery, column: Ints) -> None:
        self.query, self.column, self.seen = query, column, 0
        self.cohorts: set[_Cohort] = set()


class SelectorIndex:
    def __init__(self, columns: Columns) -> None:
        self._columns = columns
        self._cohorts: dict[tuple[str, FrozenMap[str], bool], _Cohort] = {}
        self._by_namespace: dict[str, set[_Cohort]] = {}
        self._founded = 0
        self.by_label: IdleCache[str, dict[str, set[_Cohort]]] = IdleCache(MAX_LABEL_KEYS)
        self.counts: IdleCache[PodQuery, _Count] = IdleCache(MAX_COUNTS, self._forget)

    @property
    def namespaces(self) -> Collection[str]:
        """The namespaces that have a pod on a node."""
        return self._by_namespace.keys()

    def column(self, query: PodQuery) -> Ints:
        count = self.counts.get(
            query, lambda: _Count(query, np.zeros(self._columns.size, np.int64))
        )
        if count.seen < self._founded:
            self._catch_up(count)
        return count.column

    def count(self, pod: Pod, node: NodeInfo, sign: int) -> None:
        key, row = (pod.namespace, pod.labels, pod.terminating), node.row
        cohort = self._cohorts.get(key)
        if cohort is None:
            cohort = self._cohorts[key] = self._found(pod)
        for count in cohort.counts:
            count.column[row] += sign
        if total := cohort.rows.get(row, 0) + sign:
            cohort.rows[row] = total
            return
        del cohort.rows[row]
        if not cohort.rows:
            self._disband(self._cohorts.pop(key))

    def _found(self, pod: Pod) -> _Cohort:
        self._founded += 1
        cohort = _Cohort(pod, self._founded)
        self._by_namespace.setdefault(pod.namespace, set()).add(cohort)
        for key, value in pod.labels.items():
            if (by_value := self.by_label.entries.get(key)) is not None:
                by_value.setdefault(value, set()).add(cohort)
        return cohort

    def _disband(self, cohort: _Cohort) -> None:
        _discard(self._by_namespace, cohort.namespace, cohort)
        for key, value in cohort.labels.items():
            if (by_value := self.by_label.entries.get(key)) is not None:
                _discard(by_value, value, cohort)
        for count in cohort.counts:
            count.cohorts.remove(cohort)

    def _catch_up(self, count: _Count) -> None:
        if self._founded - count.seen > FEW_COHORTS:
            new: Iterable[_Cohort] = self._candidates(count.query)
        else:
            new = takewhile(lambda each: each.number > count.seen, reversed(self._cohorts.values()))
        found = [each for each in new if each.number > count.seen and count.query.matches(each)]
        if not found:
            count.seen = self._founded
            return
        rows = [row for cohort in found for row in cohort.rows]
        pods = [each for cohort in found for each in cohort.rows.values()]
        # It leaves the cache meanwhile, so that a plugin's deadline cannot leave it half changed.
        del self.counts.entries[count.query]
        np.add.at(count.column, rows, pods)
        count.cohorts.update(found)
        for cohort in found:
            cohort.counts.add(count)
        count.seen, self.counts.entries[count.query] = self._founded, count

    def _forget(self, count: _Count) -> None:
        for cohort in count.cohorts:
            cohort.counts.discard(count)

    def _candidates(self, query: PodQuery) -> Iterable[_Cohort]:
        """The smallest collection at hand that has every matching cohort."""
        namespaces = self._by_namespace if query.namespaces is None else query.namespaces
        options = [[self._by_namespace.get(name, set()) for name in namespaces]]
        for requirement in query.selector.requirements:
            if requirement.operator == "In":
                by_value = self._by_value(requirement.key)
                options.append([by_value.get(value, set()) for value in requirement.values])
        smallest = min(options, key=lambda sets: sum(map(len, sets)))
        return (cohort for cohorts in smallest for cohort in cohorts)

    def _by_value(self, key: str) -> dict[str, set[_Cohort]]:
        def build() -> dict[str, set[_Cohort]]:
            by_value: dict[str, set[_Cohort]] = {}
            for cohort in self._cohorts.values():
                if (value := cohort.labels.get(key)) is not None:
                    by_value.setdefault(value, set()).add(cohort)
            return by_value

        return self.by_label.get(key, build)


def _discard(index: dict[K, set[V]], key: K, member: V) -> None:
    index[key].remove(member)
    if not index[key]:
        del index[key]
