"""Each node's sample, plus an estimate for the pods that came too late to be in it."""

from collections.abc import Mapping
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from pilotage.framework import ClusterView, Floats, Nodes
from pilotage_plugins.usage.sample import RESOURCES, Sample, Usage

_name_of = attrgetter("name")


class Arrival(NamedTuple):
    """A pod on a node. `since` lies ahead while it has only a claim, or is still starting."""

    since: float
    estimate: Usage


class Forecast:
    """A table with a line for each node: the end of its sample, then each resource's use.

    Only the lines of nodes whose pods have changed are worked out again.
    """

    def __init__(self, cluster: ClusterView) -> None:
        self.samples: Mapping[str, Sample] = {}
        self._cluster = cluster
        self._arrivals: dict[str, dict[str, Arrival]] = {}
        self._outdated: set[str] = set()
        self._names: object = None
        self._table: Floats = np.zeros((0, 1 + len(RESOURCES)))

    def add(self, node_name: str, uid: str, arrival: Arrival) -> None:
        self._arrivals.setdefault(node_name, {})[uid] = arrival
        self._outdated.add(node_name)

    def remove(self, node_name: str, uid: str) -> None:
        if self._arrivals.get(node_name, {}).pop(uid, None):
            self._outdated.add(node_name)

    def replace(self, samples: Mapping[str, Sample], horizon: float) -> None:
        """Take new samples, and forget the pods from before `horizon`, which all samples hold."""
        self.samples, self._names = samples, None
        self._arrivals = {
            node_name: recent
            for node_name, pods in self._arrivals.items()
            if (recent := {uid: each for uid, each in pods.items() if each.since > horizon})
        }
        self.use(self._cluster.all_nodes(), horizon)  # Now, rather than in the next request.

    def use(self, nodes: Nodes, not_before: float) -> dict[str, Floats]:
        """By resource. It is NaN where there is no sample, or one that ended too early."""
        names = self._cluster.groups("usage: name", _name_of)
        if names is not self._names or len(names.values) != len(self._table):
            self._names, self._table = names, np.array([self._line(n) for n in names.values])
        else:
            for name in self._outdated:
                if code := names.code_of(name):
                    self._table[code] = self._line(name)
        self._outdated.clear()
        ends, *columns = self._table.take(nodes.pick(names.codes), axis=0).T
        return {
            resource: np.where(ends >= not_before, column, np.nan)
            for resource, column in zip(RESOURCES, columns, strict=True)
        }

    def unsampled(self, node_name: str) -> list[Usage]:
        start, arrivals = self.samples[node_name].start, self._arrivals.get(node_name, {})
        return [each.estimate for each in arrivals.values() if each.since > start]

    def _line(self, node_name: str | None) -> list[float]:
        if node_name is None or (sample := self.samples.get(node_name)) is None:
            return [np.nan] * (1 + len(RESOURCES))
        late = self.unsampled(node_name)
        totals = (
            sample.usage.get(resource, np.nan) + sum(each.get(resource, 0) for each in late)
            for resource in RESOURCES
        )
        return [sample.end, *totals]
