"""Telling from resources, selectors and taints alone that pods cannot fit.

It is far cheaper than the filters, and holds for all pods that ask for the same. Whatever it lets
through still has to pass the filters.
"""

from collections import Counter
from collections.abc import Collection, Hashable, Iterable
from typing import NamedTuple

import numpy as np

from pilotage.cluster import Cluster, Ints, Mask, Nodes
from pilotage.engine.clock import Clock
from pilotage.engine.ledger import Ledger, UpTo
from pilotage.engine.runtime.pipeline import Pipeline
from pilotage.engine.runtime.profiles import Profiles
from pilotage.framework.upstream import RESOURCE_FIT
from pilotage.model import Pod, Selector, Taint
from pilotage.model.devices import CLASS_RESOURCE
from pilotage.model.frozen import FrozenMap
from pilotage.model.selectors import NodeTerms
from pilotage.model.taints import Toleration, untolerated

MAX_CACHED_MASKS = 1024
_CORDON = (Taint("node.kubernetes.io/unschedulable", "", "NoSchedule"),)


class Need(NamedTuple):
    """What a pod asks of a node."""

    pipeline: Pipeline
    selector: Selector
    affinity: NodeTerms | None
    tolerations: tuple[Toleration, ...]
    requests: FrozenMap[int]
    priority: int


class Size(NamedTuple):
    """How many pods have each need, and how many of them all must start together."""

    counts: tuple[tuple[Need, int], ...]
    needed: int

    def least(self, count: int) -> int:
        """How many of `count` like members must start, if all the others do."""
        return self.needed - (sum(each for _, each in self.counts) - count)


class RoomEstimates:
    """Use it outside trials. Arrays follow `nodes`. With `lent`, reserved room counts as free."""

    def __init__(self, cluster: Cluster, profiles: Profiles, clock: Clock, ledger: Ledger) -> None:
        self._cluster, self._profiles, self._clock, self._ledger = cluster, profiles, clock, ledger
        self._nodes, self._nodes_version = cluster.all_nodes(), -1
        self._allowed: dict[Hashable, Mask] = {}
        self._epoch = -1
        self._free: dict[tuple[str, int, bool], Ints] = {}
        self._totals: dict[tuple[Need, bool], int] = {}

    @property
    def nodes(self) -> Nodes:
        self._refresh()
        return self._nodes

    def need_of(self, pod: Pod) -> Need:
        spec = pod.spec
        where = spec.node_selector, spec.node_affinity.required, spec.tolerations
        return Need(self._profiles.of(pod), *where, spec.demand.requests, spec.priority)

    def size_of(self, pods: Collection[Pod], needed: int) -> Size:
        examples = {id(each.spec): each for each in pods}
        counts: Counter[Need] = Counter()
        for spec, count in Counter(id(each.spec) for each in pods).items():
            counts[self.need_of(examples[spec])] += count
        return Size(tuple(counts.items()), needed)

    def may_fit(self, size: Size, *, lent: bool = False) -> bool:
        self._refresh()
        fitting = 0
        for need, count in size.counts:
            if (total := self._totals.get((need, lent))) is None:
                total = self._totals[need, lent] = int(self.slots(need, lent=lent).sum())
            fitting += min(total, count)
        return fitting >= size.needed

    def slots(self, need: Need, *, lent: bool = False) -> Ints:
        """How many such pods each node has room for."""
        slots = self.allowed(need) * np.int64(2**20)
        for resource, amount in checked(need):
            slots = np.minimum(slots, self._free_for(resource, need.priority, lent) // amount)
        return np.maximum(slots, 0)

    def capacity(self, need: Need) -> Ints:
        """How many such pods each node would have room for, if it were empty."""
        slots = self.allowed(need) * np.int64(2**20)
        for resource, amount in checked(need):
            slots = np.minimum(slots, self._nodes.allocatable(resource) // amount)
        return slots

    def lacking(self, need: Need, count: int) -> list[str]:
        """The resources that are too scarce for that many, on the nodes that could take one."""
        possible, scarce = self.capacity(need) > 0, []
        for resource, amount in checked(need):
            free = self._free_for(resource, need.priority, lent=True)[possible]
            if np.clip(free // amount, 0, count).sum() < count:
                scarce.append(resource)
        return scarce

    def allowed(self, need: Need) -> Mask:
        """The nodes that its selectors and tolerations allow."""
        self._refresh()
        if (mask := self._allowed.get(need[:4])) is None:
            if len(self._allowed) >= MAX_CACHED_MASKS:
                self._allowed.clear()
            mask = self._allowed[need[:4]] = self._nodes.pick(self._allowed_column(need))
        return mask

    def _allowed_column(self, need: Need) -> Mask:
        cluster, filters = self._cluster, need.pipeline.profile.points["filter"]
        column = cluster.present.copy()
        if "NodeAffinity" in filters:
            column &= cluster.matching(need.selector)
            if need.affinity is not None:
                column &= cluster.matching_any(need.affinity)
        if "TaintToleration" in filters:
            groups = cluster.taints()
            repelled = groups.table(lambda taints: len(untolerated(taints, need.tolerations)))
            column &= repelled.take(groups.codes) == 0
        if "NodeUnschedulable" in filters and untolerated(_CORDON, need.tolerations):
            column &= cluster.groups("cordoned", lambda node: node.unschedulable or None).codes == 0
        return column

    def _free_for(self, resource: str, priority: int, lent: bool) -> Ints:
        if (free := self._free.get((resource, priority, lent))) is None:
            free = self._free[resource, priority, lent] = self._nodes.free(resource)
            for pod in self._giving_way(priority, lent):
                if node := self._cluster.nodes.get(pod.node_name):
                    held = 1 if resource == "pods" else pod.spec.demand.held.get(resource, 0)
                    free[self._nodes.rows.searchsorted(node.row)] += held
        return free

    def _giving_way(self, priority: int, lent: bool) -> Iterable[Pod]:
        for hold, claims in self._ledger.by_hold.items():
            if hold.priority < priority if isinstance(hold, UpTo) else lent:
                yield from (claim.pod for claim in claims.values())

    def _refresh(self) -> None:
        if self._nodes_version != self._cluster.nodes_version:
            self._nodes, self._nodes_version = (
                self._cluster.all_nodes(),
                self._cluster.nodes_version,
            )
            self._allowed.clear()
            self._epoch = -1
        if self._epoch != self._clock.epoch:
            self._epoch = self._clock.epoch
            self._free.clear()
            self._totals.clear()


def checked(need: Need) -> list[tuple[str, int]]:
    """The requests that NodeResourcesFit is sure to hold against a node."""
    profile = need.pipeline.profile
    if RESOURCE_FIT not in profile.points["filter"]:
        return []
    args = vars(profile.plugins[RESOURCE_FIT].args)
    ignored = {*args.get("ignored_resources", ()), *need.pipeline.counted}
    groups = args.get("ignored_resource_groups", ())
    return [("pods", 1)] + [
        (name, min(amount, 2**62))
        for name, amount in need.requests.items()
        if amount > 0
        and (name in ("cpu", "memory", "ephemeral-storage") or "/" in name)
        and name not in ignored
        and not name.startswith(CLASS_RESOURCE)
        and name.partition("/")[0] not in groups
    ]
