"""What each queue holds and waits for, kept up to date as pods come and go."""

from collections import Counter
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from pilotage.framework import ClusterView, NodeInfo, Pod
from pilotage.model import Selector
from pilotage_plugins.shares.amounts import Amounts, Measure
from pilotage_plugins.shares.catalogue import ALL_NODES, Catalogue
from pilotage_plugins.shares.objects import mark_of
from pilotage_plugins.shares.tree import Held, Origin, Queue, Tree

PREEMPTIBLE = "pilotage/preemptible"
MAX_CACHED = 20_000


class _Counted(NamedTuple):
    amounts: Amounts
    claimed: bool


def origin_of(pod: Pod) -> Origin:
    return pod.namespace, mark_of(pod)


def is_preemptible(pod: Pod) -> bool:
    given = pod.annotations.get(PREEMPTIBLE) or pod.labels.get(PREEMPTIBLE)
    return not given or given.strip().lower() != "false"


class Usage:
    """Sums are kept by where pods come from too, so that a new queue needs no recount."""

    def __init__(self, cluster: ClusterView, catalogue: Catalogue, measure: Measure) -> None:
        self._cluster, self._catalogue, self._measure = cluster, catalogue, measure
        self._by_origin: dict[tuple[Origin, Selector], Held] = {}
        # The pods that could not be told later as they were counted, by UID.
        self._remembered: dict[str, _Counted] = {}
        self._tree, self._version = catalogue.tree(), catalogue.version
        self._usable: tuple[int, dict[Hashable, list[Queue]]] = -1, {}

    @property
    def tree(self) -> Tree:
        if self._version != self._catalogue.version:
            self._tree, self._version = self._catalogue.tree(), self._catalogue.version
            self._usable = -1, {}
            for (origin, selector), held in self._by_origin.items():
                for each in self._above(origin, selector):
                    each.add(held)
        return self._tree

    def count(self, pod: Pod, node: NodeInfo, sign: int) -> None:
        """Reserved room is not usage. A node that is not known may be in any pool."""
        if pod.reserved:
            return
        counted = self._remembered.pop(pod.uid, None) if sign < 0 else None
        if counted is None:
            known = self._cluster.pods.get(pod.key) if sign > 0 else pod
            counted = _Counted(self._measure.of(pod, node), not (known and known.node_name))
            if sign > 0 and (counted.claimed or self._measure.share_of(pod)):
                self._remembered[pod.uid] = counted
        origin, fixed = origin_of(pod), not is_preemptible(pod)
        for selector in self._catalogue.selectors:
            if node.known and not selector.matches(node.labels):
                continue
            if (own := self._by_origin.get((origin, selector))) is None:
                own = self._by_origin[origin, selector] = Held()
            for held in (own, *self._above(origin, selector)):
                parts = [held.total]
                parts += [held.leaving] if pod.terminating else ()
                parts += [held.claimed] if counted.claimed else ()
                parts += [held.not_preemptible] if fixed else ()
                for part in parts:
                    for resource, amount in counted.amounts.items():
                        part[resource] += sign * amount
                held.priorities[pod.priority] += sign
            if not own.total["pods"]:
                del self._by_origin[origin, selector]

    def queues_for(self, pod: Pod) -> list[Queue]:
        """The leaves of a pending pod, in the pools where it could run."""
        leaves = self.tree.leaves_of(origin_of(pod))
        if not leaves or (len(leaves) == 1 and leaves[0].pool.selector == ALL_NODES):
            return leaves
        if self._usable[0] != self._cluster.nodes_version or len(self._usable[1]) > MAX_CACHED:
            self._usable = self._cluster.nodes_version, {}
        key, cluster = _where(pod), self._cluster
        if (usable := self._usable[1].get(key)) is None:
            allowed = cluster.selected_by(pod) & ~cluster.repelling(pod)
            usable = self._usable[1][key] = [
                each for each in leaves if (allowed & cluster.matching(each.pool.selector)).any()
            ]
        return usable

    def queues_on(self, pod: Pod) -> list[Queue]:
        """The leaves of a pod that has a node."""
        leaves, node = self.tree.leaves_of(origin_of(pod)), self._cluster.nodes.get(pod.node_name)
        return [each for each in leaves if node and each.pool.selector.matches(node.labels)]

    def waiting(self) -> dict[Queue, Counter[str]]:
        """What the pending pods of each leaf ask for."""
        asked: dict[Queue, Counter[str]] = {}
        for kind, pods in self._cluster.pods.grouped(_kind_of_pending).items():
            example = next(iter(pods.values()))
            if kind and (queues := self.queues_for(example)):
                amounts = self._measure.of(example)
                for queue in queues:
                    total = asked.setdefault(queue, Counter())
                    for resource in queue.pool.shared:
                        total[resource] += amounts.get(resource, 0) * len(pods)
        return asked

    def asked_by(self, pods: Sequence[Pod]) -> Amounts:
        if len(pods) == 1:
            return self._measure.of(pods[0])
        total: Counter[str] = Counter()
        for pod in pods:
            total.update(self._measure.of(pod))
        return total

    def held_by(self, pod: Pod) -> Amounts:
        return self._measure.of(pod, self._cluster.nodes.get(pod.node_name))

    def is_counted(self, pod: Pod) -> bool:
        """A search for victims takes pods off their nodes, and they then count no longer."""
        node = self._cluster.nodes.get(pod.node_name)
        return node is not None and any(each.uid == pod.uid for each in node.pods)

    def _above(self, origin: Origin, selector: Selector) -> list[Held]:
        if (pool := self._tree.pools.get(selector)) is None:
            return []
        leaf = next((each for each in self._tree.leaves_of(origin) if each.pool is pool), None)
        return [each.held for each in leaf.path] if leaf else [pool.outside]


def _where(pod: Pod) -> Hashable:
    spec = pod.spec
    return origin_of(pod), spec.node_selector, spec.node_affinity.required, spec.tolerations


def _kind_of_pending(pod: Pod) -> Hashable:
    """Equal for the pending pods that add the same to the same queues."""
    if not pod.pending or pod.spec.foreign_gates:
        return None
    return _where(pod), pod.spec.demand.requests, len(pod.spec.containers)
