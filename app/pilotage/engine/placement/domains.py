"""The topology domains that a gang could go to, in the order in which to try them."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from pilotage.cluster import Cluster, Floats, Nodes
from pilotage.engine.placement.shapes import shape_of
from pilotage.engine.runtime.profiles import Profiles
from pilotage.model import Pod


def lack(nodes: Nodes, amounts: Mapping[str, int]) -> bool:
    """Whether the nodes together have less free."""
    return any(
        amount > np.maximum(nodes.free(resource), 0).sum(dtype=float)
        for resource, amount in amounts.items()
    )


class Domains:
    """Estimates from resources alone, which spare most domains a layout. Use it in a trial."""

    def __init__(self, cluster: Cluster, profiles: Profiles) -> None:
        self._cluster, self._profiles = cluster, profiles
        self._totals: dict[str, float] = {}

    def split(self, key: str, nodes: Nodes) -> Iterator[tuple[str, Nodes]]:
        """The nodes by their value of a label. Those without it are left out."""
        groups = self._cluster.label(key)
        codes = nodes.pick(groups.codes)
        order = np.argsort(codes, kind="stable")
        found, starts = np.unique(codes[order], return_index=True)
        parts = zip(found.tolist(), np.split(order, starts[1:]), strict=False)
        positions = {str(groups.values[code]): part for code, part in parts if code}
        return ((value, nodes.at(positions[value])) for value in sorted(positions))

    def tightest_first(
        self, domains: list[tuple[str, Nodes]], members: Sequence[Pod], needed: int
    ) -> list[tuple[str, Nodes]]:
        """Those that might take `needed` of the members, or else the one with the most room."""
        if len(domains) < 2:
            return domains
        # Tightness is counted in the largest member, and only the smallest can rule a domain out.
        room, bound = (self._room(pick(members, key=self.size), domains) for pick in (max, min))
        alike = len({shape_of(each) for each in members}) == 1
        order = sorted(range(len(domains)), key=lambda i: (room[i], bound[i]))
        least = self.least(members, needed)
        possible = [
            i for i in order if bound[i] >= needed * alike and not lack(domains[i][1], least)
        ]
        return [domains[i] for i in possible or order[-1:]]

    def least(self, members: Sequence[Pod], needed: int) -> dict[str, int]:
        """What any `needed` of the members ask for together."""
        largest = max({id(each.spec): each for each in members}.values(), key=self.size)
        return {
            resource: sum(sorted(each.requests.get(resource, 0) for each in members)[:needed])
            for resource in self._resources(largest)
        }

    def slots(self, pod: Pod, nodes: Nodes) -> Floats:
        """How many such pods each node has the resources for."""
        slots = nodes.free("pods").astype(np.float64)
        for resource in self._resources(pod):
            slots = np.minimum(slots, nodes.free(resource) / pod.requests[resource])
        return np.maximum(slots, 0)

    def room(self, pod: Pod, nodes: Nodes, *, victims: bool = False) -> Floats:
        """The most such pods that each node takes, if their affinity and spread are met.

        With `victims`, only what no preemption could mend counts.
        """
        alone = pod
        if pod.spec.pod_affinity.near or pod.spec.spread:
            alone = pod.with_spec(pod_affinity=pod.spec.pod_affinity._replace(near=()), spread=())
        verdicts = self._profiles.of(pod).filter(alone, nodes)
        if victims:
            room = np.where(verdicts.unresolvable, 0, np.inf)
        else:
            room = np.maximum(np.floor(self.slots(pod, nodes)), 1) * verdicts.fits
        return np.minimum(room, 1) if pod.spec.host_ports else room

    def size(self, pod: Pod) -> float:
        """The largest share of any one resource of the cluster that the pod asks for."""
        shares = (
            amount / total for name, amount in pod.requests.items() if (total := self._total(name))
        )
        return max(shares, default=0)

    def _room(self, pod: Pod, domains: list[tuple[str, Nodes]]) -> list[float]:
        everywhere = self._cluster.all_nodes()
        slots = np.zeros(everywhere.rows.max() + 1)
        verdicts = self._profiles.of(pod).filter(pod, everywhere)
        # Affinity to a fellow member is not met yet, and must not count against a node.
        usable = verdicts.fits | bool(pod.spec.pod_affinity.near)
        fitting = np.maximum(np.floor(self.slots(pod, everywhere)), verdicts.fits)
        slots[everywhere.rows] = fitting * usable
        return [float(nodes.pick(slots).sum()) for _, nodes in domains]

    def _resources(self, pod: Pod) -> list[str]:
        """Those that nodes report, as opposed to those that a plugin counts."""
        counted = self._profiles.of(pod).counted
        asked = (name for name, amount in pod.requests.items() if amount)
        return [name for name in asked if name not in counted and self._total(name)]

    def _total(self, resource: str) -> float:
        if resource not in self._totals:
            allocatable = self._cluster.all_nodes().allocatable(resource)
            self._totals[resource] = allocatable.sum(dtype=float)
        return self._totals[resource]
