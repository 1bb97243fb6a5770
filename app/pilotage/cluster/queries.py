"""The questions that plugins ask of the cluster."""

from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from operator import attrgetter
from typing import Any, TypeVar

import numpy as np

from pilotage.cluster.arrays import Ints, Mask
from pilotage.cluster.columns import Columns
from pilotage.cluster.devices.upkeep import LiveDevices
from pilotage.cluster.devices.view import Devices
from pilotage.cluster.groups import Groups, satisfying
from pilotage.cluster.idle import IdleCache
from pilotage.cluster.node_info import NodeInfo
from pilotage.cluster.nodes import Nodes
from pilotage.cluster.placements import Placements, PodCounter
from pilotage.cluster.returns import Returns
from pilotage.cluster.selector_index import PodQuery, SelectorIndex
from pilotage.cluster.store import Store
from pilotage.cluster.tally import Holdings, Shelves, Tally
from pilotage.model import POD, Kind, Node, Object, Pod, Selector, Taint
from pilotage.model.selectors import NodeTerm, NodeTerms
from pilotage.model.taints import untolerated
from pilotage.model.version import ASSUMED, VERSION, Version
from pilotage.model.workloads import BUDGET, NAMESPACE, Budget

T = TypeVar("T", bound=Object)
K = TypeVar("K", bound=Hashable)

MAX_GROUPINGS = 512

_namespace_of = attrgetter("namespace")


class ClusterView:
    """The cluster, read only. A *column* has one value for each row: see `Nodes.pick`.

    A column may be the live one, so use it at once and never write to it.
    """

    def __init__(self) -> None:
        self._columns = Columns()
        self._placements = Placements(self._columns, self._on_row)
        self._returns = Returns(self._placements)
        self._selectors = SelectorIndex(self._columns)
        self._placements.sums.append(self._selectors.count)
        self._groups: IdleCache[Hashable, Groups[Any]] = IdleCache(MAX_GROUPINGS)
        self._labels: IdleCache[Hashable, Groups[Any]] = IdleCache(MAX_GROUPINGS)
        self._tallies: dict[Hashable, Tally[Any]] = {}
        self._stores: dict[Kind[Any], Store[Any]] = {}
        self._size = 0
        self.nodes: Mapping[str, NodeInfo] = self._placements.nodes
        self.pods: Store[Pod] = self.objects(POD)
        self._devices = LiveDevices(self.objects, self._columns, self._placements)
        self.devices: Devices = self._devices
        # Grows whenever a node is added, changed or removed, in a trial too.
        self.nodes_version = 0
        # The keys of the labels that nodes have, absent ones included.
        self.label_keys: frozenset[str] = frozenset()
        self._labels_by_row: dict[int, Mapping[str, str]] = {}
        self._nodes_with_key: Counter[str] = Counter()

    def objects(self, kind: Kind[T]) -> Store[T]:
        """The objects of a kind, by key. Only kinds that a plugin declares are filled."""
        if (store := self._stores.get(kind)) is None:
            store = self._stores[kind] = Store()
        return store

    def is_placed(self, pod: Pod) -> bool:
        """Whether the pod counts on a node: it is bound, has a claim, or is there in a trial."""
        return pod.uid in self._placements.placed

    @property
    def version(self) -> Version:
        """That of Kubernetes, as (1, 34)."""
        known = next(iter(self.objects(VERSION).values()), None)
        return known.version if known else ASSUMED

    def all_nodes(self) -> Nodes:
        return Nodes(self._columns, np.flatnonzero(self._columns.present))

    @property
    def present(self) -> Mask:
        """The column of the nodes that have a Node object."""
        return self._columns.present

    def groups(self, name: Hashable, read: Callable[[Node], K | None]) -> Groups[K]:
        """The nodes grouped by what `read` returns. One name must always mean one function."""
        return self._groups.get(name, lambda: Groups(read, self.nodes.values(), self._size))

    def label(self, key: str) -> Groups[str]:
        """The nodes grouped by a label. Absent ones keep the value that they last had."""
        if key not in self.label_keys:
            # Pods may name any number of such keys, which must not push the real ones out.
            return self._labels.get(None, lambda: Groups(lambda _: None, (), self._size))

        def build() -> Groups[str]:
            infos = (*self.nodes.values(), *self._placements.absent.values())
            return Groups(lambda node: node.labels.get(key), infos, self._size)

        return self._labels.get(key, build)

    def taints(self) -> Groups[tuple[Taint, ...]]:
        return self.groups("taints", lambda node: node.taints or None)

    def matching(self, selector: Selector) -> Mask:
        """The column of the nodes whose labels match, and of the absent ones whose labels may."""
        columns = self._columns
        if not self._placements.absent:
            return self._matching(selector, columns.present)
        return self._matching(selector, columns.known) | (columns.occupied & ~columns.known)

    def pool(self, selector: Selector) -> Mask:
        """For limits: `matching`, and the nodes registered again that have yet to be labelled."""
        mask = self.matching(selector)
        if self._returns.by_name:
            mask[list(self._returns.rows_in(selector))] = True
        return mask

    def matching_any(self, terms: Iterable[NodeTerm]) -> Mask:
        """The column of the nodes that match one of the terms."""
        found = np.zeros(self._size, np.bool_)
        for term in terms:
            if not term.empty:
                mask = self._matching(term.labels, self.present)
                for requirement in term.names:
                    mask &= self.named(requirement.values) ^ (requirement.operator == "NotIn")
                found |= mask
        return found

    def named(self, names: Iterable[str]) -> Mask:
        mask = np.zeros(self._size, np.bool_)
        mask[[self.nodes[name].row for name in names if name in self.nodes]] = True
        return mask

    def selected_by(self, pod: Pod) -> Mask:
        """The column of the nodes that the pod's node selector and required affinity allow."""
        mask = self._matching(pod.spec.node_selector, self.present)
        terms: NodeTerms | None = pod.spec.node_affinity.required
        return mask if terms is None else mask & self.matching_any(terms)

    def repelling(self, pod: Pod) -> Mask:
        """The column of the nodes that have a taint which keeps the pod away."""
        groups, tolerations = self.taints(), pod.spec.tolerations
        table = groups.table(lambda taints: len(untolerated(taints, tolerations))) > 0
        return table.take(groups.codes)

    def count_pods(self, query: PodQuery) -> Ints:
        """The column of how many pods match on each node."""
        return self._selectors.column(query)

    def tally(
        self, holdings: Holdings[K], shelves: Shelves[K] | None = None, *, absent_nodes: bool = True
    ) -> Tally[K]:
        """Start keeping sums of what pods hold. Call it once, when the plugin is made.

        Without `absent_nodes`, pods whose Node is missing are left out, as kube-scheduler does.
        """
        if (known := self._tallies.get(holdings)) is not None:
            return known
        tally = self._tallies[holdings] = Tally(self._columns, holdings, shelves)
        self._add_counter(tally.count, absent_nodes=absent_nodes)
        return tally

    def namespace_labels(self, name: str) -> Mapping[str, str]:
        namespace = self.objects(NAMESPACE).get(name)
        return {"kubernetes.io/metadata.name": name, **(namespace.labels if namespace else {})}

    def namespaces(self, selector: Selector) -> Collection[str]:
        """The namespaces that match, among those with a pod on a node."""
        names = self._selectors.namespaces
        return [name for name in names if selector.matches(self.namespace_labels(name))]

    def budgets(self, pod: Pod) -> list[Budget]:
        """The disruption budgets that this pod's removal would count against."""
        budgets = self.objects(BUDGET).having(_namespace_of, pod.namespace)
        return [budget for budget in budgets if budget.covers(pod)]

    def _matching(self, selector: Selector, among: Mask) -> Mask:
        mask = among.copy()
        for requirement in selector.requirements:
            mask &= satisfying(self.label(requirement.key), requirement)
        return mask

    def _add_counter(self, count: PodCounter, *, absent_nodes: bool) -> None:
        placements = self._placements
        (placements.limits if absent_nodes else placements.counters).append(count)
        for node in (*self.nodes.values(), *(placements.absent.values() if absent_nodes else ())):
            for pod in node.pods:
                count(placements.sharing.as_counted(pod), node.counted, 1)

    def _on_row(self, row: int, node: Node | None) -> None:
        self.nodes_version += 1
        if self._size != self._columns.size:
            self._size = self._columns.size
            for cache in self._caches():
                cache.clear()
        self._count_label_keys(row, node.labels if node else {})
        self._regroup(self._labels, row, node)
        self._regroup(self._groups, row, node if self._columns.present[row] else None)

    def _count_label_keys(self, row: int, labels: Mapping[str, str]) -> None:
        before, self._labels_by_row[row] = self._labels_by_row.get(row, {}), labels
        if before.keys() != labels.keys():
            counts = self._nodes_with_key
            counts.update(labels.keys())
            counts.subtract(before.keys())
            gone = [key for key in before if not counts[key]]
            for key in gone:
                del counts[key]
            if gone or not self.label_keys.issuperset(labels):
                self.label_keys = frozenset(counts)

    def _regroup(
        self, cache: IdleCache[Hashable, Groups[Any]], row: int, node: Node | None
    ) -> None:
        for name, groups in list(cache.entries.items()):
            try:
                groups.update(row, node)
            except Exception:  # The plugin meets its own mistake when it next asks for the groups.
                cache.drop(name)
            if len(groups.values) > 2 * self._size:
                cache.drop(name)

    def _caches(self) -> list[IdleCache[Any, Any]]:
        tallies = (each for tally in self._tallies.values() for each in (tally.cache, tally.memos))
        return [
            self._groups,
            self._labels,
            self._selectors.counts,
            self._selectors.by_label,
            *tallies,
        ]
