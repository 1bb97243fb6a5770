"""The disruption controller's part: keeping budgets' statuses true as pods come and go."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from operator import attrgetter
from typing import NamedTuple

from pilotage.cluster import Cluster
from pilotage.model.workloads import BUDGET, Budget
from pilotage.simulator.owners import is_healthy, workload_of

_namespace_of = attrgetter("namespace")
# These have no scale, which a percentage or `maxUnavailable` is counted from.
_UNSCALED = ("Job", "DaemonSet", "Node")


class Health(NamedTuple):
    healthy: int
    desired: int


class Budgets:
    """A status that the cluster gave is the truth, and only the changes since are counted here.

    `before` and `after` are the workloads' sizes without and with the files.
    """

    def __init__(
        self, cluster: Cluster, before: Mapping[str, int], after: Mapping[str, int]
    ) -> None:
        self._cluster, self._before, self._after = cluster, before, after
        self._offsets: dict[str, Health] = {}
        # The controller can count these, or their status would allow nothing.
        self._proven = {key for key, each in cluster.objects(BUDGET).items() if each.allowed > 0}

    def follow(self, keys: Iterable[str]) -> None:
        """Call it before any of their pods changes."""
        for key in keys:
            budget = self._cluster.objects(BUDGET)[key]
            counted = self._count(budget, self._before) or Health(0, 0)
            given = _given(budget, counted) if budget.has_status else counted
            self._offsets[key] = Health(
                given.healthy - counted.healthy, given.desired - counted.desired
            )

    def update(self, keys: Iterable[str]) -> None:
        for key in keys:
            budget, offset = self._cluster.objects(BUDGET)[key], self._offsets[key]
            counted = self._count(budget, self._after) or Health(0, 0)
            healthy, desired = counted.healthy + offset.healthy, counted.desired + offset.desired
            allowed = max(healthy - desired, 0)
            self._cluster.put(
                BUDGET, replace(budget, allowed=allowed, healthy=healthy, desired=desired)
            )

    def _count(self, budget: Budget, sizes: Mapping[str, int]) -> Health | None:
        """`None` where the controller cannot tell how many pods to expect. It then allows none."""
        neighbours = self._cluster.pods.having(_namespace_of, budget.namespace)
        pods = [pod for pod in neighbours if budget.selector.matches(pod.labels)]
        healthy, least, most = (
            sum(map(is_healthy, pods)),
            budget.min_available,
            budget.max_unavailable,
        )
        if least and not least.percent:
            return Health(healthy, least.number)
        owned = {pod.owner: pod for pod in pods if pod.owner}
        workloads = {workload_of(self._cluster, pod) for pod in owned.values()}
        expected = sum(sizes.get(each, 0) for each in workloads)
        countable = expected and not any(each.kind in _UNSCALED for each in owned)
        if not (countable or budget.key in self._proven):
            return None
        if most:
            return Health(healthy, max(expected - most.of(expected), 0))
        if least:
            return Health(healthy, least.of(expected))
        return Health(healthy, 0) if budget.key in self._proven else None


def _given(budget: Budget, counted: Health) -> Health:
    """`allowed` has the last word: an eviction lowers it before the controller counts again."""
    desired = counted.desired if budget.desired is None else budget.desired
    healthy = counted.healthy if budget.healthy is None else budget.healthy
    return Health(
        desired + budget.allowed if budget.allowed > 0 else min(healthy, desired), desired
    )
