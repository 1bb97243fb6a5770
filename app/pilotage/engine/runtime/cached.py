"""One plugin's answers for one shape of pod, computed again only on the nodes that changed.

Each class is called like the hook that it stands in for. A failure is never stored.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from pilotage.cluster import Cluster, Floats, Ints, Mask, Nodes
from pilotage.cluster.columns import Generations
from pilotage.engine.runtime.hooks import Hook
from pilotage.framework import SKIP, Rejection
from pilotage.model import Pod

# Each reason takes a column, so a filter that words each node differently is not cached.
MAX_REASONS = 16

_NO_ROWS: Ints = np.zeros(0, np.int64)
_UNKNOWN = object()


class Freshness:
    """Knows which rows have changed since their answers were stored.

    A plugin that takes one node at a time is asked only about the nodes in hand. An array form
    costs nearly as much for one node as for many, so once a node in hand has changed, it catches up
    on the whole cluster.
    """

    def __init__(self, cluster: Cluster, generations: Generations, *, per_node: bool) -> None:
        self._cluster, self._generations = cluster, generations
        self._by_row = np.full(len(generations.column), -1) if per_node else None
        self._latest = -1

    def stale(self, nodes: Nodes) -> Ints:
        column = self._generations.column
        if self._by_row is not None:
            rows = nodes.rows
            return rows.compress(self._by_row.take(rows) != column.take(rows))
        if self._latest == self._generations.latest:
            return _NO_ROWS
        if 2 * len(nodes.rows) < len(column):  # A small sample often holds none that changed.
            in_hand = column.take(nodes.rows)
            if in_hand.item(in_hand.argmax()) <= self._latest:
                return _NO_ROWS
        rows = (column > self._latest).nonzero()[0]
        return rows.compress(self._cluster.present.take(rows))

    def stored(self, rows: Ints) -> None:
        if self._by_row is None:
            self._latest = self._generations.latest
        else:
            self._by_row[rows] = self._generations.column.take(rows)


class CachedState:
    """What `pre_filter` or `pre_score` returned. With `onError: skip`, SKIP may be a failure."""

    def __init__(self, hook: Callable[..., Any], *, skips_on_error: bool) -> None:
        self._hook, self._skips_on_error = hook, skips_on_error
        self._state = _UNKNOWN

    def __call__(self, *args: Any) -> Any:
        if (state := self._state) is _UNKNOWN:
            state = self._hook(*args)
            if not (state is SKIP and self._skips_on_error):
                self._state = state
        return state


class CachedFilter:
    """Its rejections have no `detail`, which only an exhaustive run is asked for."""

    def __init__(self, hook: Hook, cluster: Cluster, freshness: Freshness) -> None:
        self.plugin, self.name = hook.plugin, hook.name
        self._hook, self._cluster, self._freshness = hook, cluster, freshness
        # The column of rejected nodes, by text, `unresolvable` and `early`.
        self._rejected: dict[tuple[str, bool, bool], Mask] = {}
        self._too_many_reasons = False

    def __call__(self, pod: Pod, nodes: Nodes, state: object) -> Any:
        if self._too_many_reasons:
            return self._hook(pod, nodes, state)
        if len(rows := self._freshness.stale(nodes)) and not self._update(pod, rows, state):
            return self._hook(pod, nodes, state) if self._too_many_reasons else SKIP
        found = []
        for (text, unresolvable, early), column in self._rejected.items():
            if np.count_nonzero(mask := column.take(nodes.rows)):
                found.append(Rejection(mask, text, unresolvable=unresolvable, early=early))
        return found

    def _update(self, pod: Pod, rows: Ints, state: object) -> bool:
        if (rejections := self._hook(pod, self._cluster.at(rows), state)) is SKIP:
            return False
        reasons = [(each.text, each.unresolvable, each.early) for each in rejections]
        if new := [reason for reason in reasons if reason not in self._rejected]:
            if self.name == "filter_nodes" and self._rejected:
                # A node may have several reasons, and only all nodes together show their order.
                if len(rows) < len(self._cluster.nodes):
                    return self._update(pod, self._cluster.all_nodes().rows, state)
                self._rejected, new = {}, reasons
            if len(self._rejected) + len(new) > MAX_REASONS:
                self._rejected, self._too_many_reasons = {}, True
                return False
            self._rejected |= {reason: np.zeros_like(self._cluster.present) for reason in new}
        for column in self._rejected.values():
            column[rows] = False
        for reason, each in zip(reasons, rejections, strict=True):
            self._rejected[reason][rows.compress(each.mask)] = True
        self._freshness.stored(rows)
        return True


class CachedScore:
    """Only raw scores are stored. Normalising depends on the set of nodes, and runs every time."""

    def __init__(self, hook: Hook, cluster: Cluster, freshness: Freshness) -> None:
        self.plugin, self.name = hook.plugin, hook.name
        self._hook, self._cluster, self._freshness = hook, cluster, freshness
        self._raw: Floats = np.zeros(len(cluster.present))

    def __call__(self, pod: Pod, nodes: Nodes, state: object) -> Any:
        return self._hook(pod, nodes, state, self._raw_scores)

    def _raw_scores(self, compute: Callable[[Nodes], Floats], nodes: Nodes) -> Floats:
        if len(rows := self._freshness.stale(nodes)):
            self._raw[rows] = compute(self._cluster.at(rows))
            self._freshness.stored(rows)
        return self._raw.take(nodes.rows)
