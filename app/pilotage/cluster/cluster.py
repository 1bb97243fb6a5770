"""The one way in: objects are added, changed and deleted here, whatever their source."""

import struct
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from operator import itemgetter
from typing import Any, TypeVar, cast

import numpy as np

from pilotage.cluster.arrays import Ints
from pilotage.cluster.node_info import NodeInfo
from pilotage.cluster.nodes import Nodes
from pilotage.cluster.placements import PodCounter, Trial
from pilotage.cluster.queries import ClusterView
from pilotage.model import NODE, POD, Kind, Node, Object, Pod
from pilotage.model.resource_claims import DEVICE_KINDS
from pilotage.model.version import VERSION

T = TypeVar("T", bound=Object)
# Told of each real change: the kind, the old object and the new one. Either may be `None`.
Observer = Callable[[Kind[Any], Any, Any], None]


class Cluster(ClusterView):
    """`pods` is what the API server has shown. `placed`, by UID, adds claims and trials.

    A pod also changes when its resource claims do. `observers` are told of that too, and
    `recorders`, who come first, only of the changes that were put in.
    """

    def __init__(self) -> None:
        super().__init__()
        self.observers: list[Observer] = []
        self.recorders: list[Observer] = []
        self.kept_by_victims = self._devices.kept_by_victims
        self.placed: Mapping[str, Pod] = self._placements.placed
        self.place = self._placements.place
        self.lift = self._placements.lift
        self.set_node = self._placements.set_node
        self.checkpoint = self._placements.checkpoint
        self.generations = self._columns.generations
        self.node_generations = self._columns.node_generations

    @property
    def membership_version(self) -> int:
        """Grows whenever a node is added or removed, and so whenever a name's row may change."""
        return self._placements.membership_version

    def resolved(self, found: T) -> T:
        """An object as it would be stored.

        A pod has the GPUs of its resource claims added, and its resize counted as by this release.
        """
        if not isinstance(found, Pod):
            return found
        pod: Pod = found
        if pod.spec.resizing and (spec := pod.spec.counted_by(self.version)) is not pod.spec:
            pod = replace(pod, spec=spec)
        return cast(T, self._devices.resolved(pod))

    def put(self, kind: Kind[T], new: T) -> None:
        old = self.objects(kind).get(new.key)
        new = self.resolved(new) if kind is POD else new
        if old is not None and old.uid != new.uid:
            self._change(kind, new.key, old, None)
            old = None
        if old is None or old != new:
            self._change(kind, new.key, old, new)

    def delete(self, kind: Kind[T], key: str) -> None:
        if (old := self.objects(kind).get(key)) is not None:
            self._change(kind, key, old, None)

    def replace(self, kind: Kind[T], listed: Mapping[str, T]) -> None:
        """Make a kind's objects exactly these, in one step."""
        store = self.objects(kind)
        for key in [key for key in store if key not in listed]:
            self.delete(kind, key)
        for key, new in listed.items():
            if store.get(key) is not new:
                self.put(kind, new)

    def set_access(
        self, kind: Kind[Any], *, forbidden: bool = False, undefined: bool = False
    ) -> None:
        """Say why a kind cannot be listed, if it cannot. An empty store then proves nothing."""
        store = self.objects(kind)
        before, store.forbidden, store.undefined = store.readable, forbidden, undefined
        if store.readable != before and kind in DEVICE_KINDS:
            self._resolve_again(self._devices.pods_with_devices())

    def trial(self) -> Trial:
        return Trial(self._placements)

    @contextmanager
    def visited_by(self, nodes: Collection[Node]) -> Iterator[None]:
        """Know some more nodes for a moment. Unlike in a trial, claims made meanwhile stay."""
        for node in nodes:
            self.set_node(node.name, node)
        try:
            yield
        finally:
            for node in nodes:
                self.set_node(node.name, self.objects(NODE).get(node.name))

    @contextmanager
    def without(self, bound: Pod) -> Iterator[Pod]:
        """For a moment the pod is pending, in each store of pods too. No observer is told."""
        key, pending = bound.key, bound.unbound()
        stores = (each for kind, each in self._stores.items() if kind.plural == POD.plural)
        copies = [(store, copy) for store in stores if isinstance(copy := store.get(key), Pod)]
        self.lift(bound.uid)
        for store, _ in copies:
            store.set(key, pending)
        try:
            yield pending
        finally:
            for store, copy in copies:
                store.set(key, copy)
            self.place(bound)

    def rows_of(self, names: Sequence[str]) -> Ints:
        """The row of each name, or -1 for a node that is not known."""
        row_of = self._placements.row_of
        if len(names) > 1:
            try:
                # Three times as fast as handing numpy a list, and every request starts here.
                packed = struct.pack(f"{len(names)}q", *itemgetter(*names)(row_of))
                return np.frombuffer(packed, np.int64)
            except KeyError:
                pass
        return np.array([row_of.get(name, -1) for name in names], np.int64)

    def known(self, names: Sequence[str]) -> Nodes:
        """Those of these nodes that are in the cache."""
        rows = self.rows_of(names)
        return self.at(rows[rows >= 0])

    def at(self, rows: Ints) -> Nodes:
        return Nodes(self._columns, rows)

    def only(self, node: NodeInfo) -> Nodes:
        return Nodes(self._columns, np.array([node.row], np.int64))

    def add_counter(self, count: PodCounter) -> None:
        self._add_counter(count, absent_nodes=True)

    def sweep(self) -> None:
        """Drop the indexes that nobody has asked for since the last sweep."""
        for name in list(self._placements.absent):
            self._placements.forget_if_empty(name)
        self._returns.expire()
        self._devices.sweep()
        for cache in self._caches():
            cache.sweep()
        self._columns.allocatable.sweep()
        self._columns.requested.sweep()

    def index_count(self) -> int:
        return sum(len(cache.entries) for cache in self._caches())

    def _change(self, kind: Kind[T], key: str, old: T | None, new: T | None) -> None:
        for recorder in self.recorders:
            recorder(kind, old, new)
        self._apply(kind, key, old, new)

    def _apply(self, kind: Kind[T], key: str, old: T | None, new: T | None) -> None:
        self.objects(kind).set(key, new)
        if kind is POD or kind is NODE:  # Not those of a narrowed kind, which are second copies.
            self._follow(kind, key, old, new)
        concerned = self._devices.follow(kind, old, new)
        if kind is VERSION:
            concerned = [key for key, pod in self.pods.items() if pod.spec.resizing]
        for observer in self.observers:
            observer(kind, old, new)
        if concerned:
            self._resolve_again(concerned)

    def _resolve_again(self, pod_keys: Iterable[str]) -> None:
        for pod in filter(None, map(self.pods.get, pod_keys)):
            if (resolved := self.resolved(pod)) is not pod:
                self._apply(POD, pod.key, pod, resolved)

    def _follow(self, kind: Kind[Any], key: str, old: object, new: object) -> None:
        if isinstance(new, Pod) and new.node_name and not new.finished:
            self.place(new)
            self._returns.note_pod(new)
        elif isinstance(old, Pod) and old.node_name:
            self.lift(old.uid)
            self._placements.forget_if_empty(old.node_name)
        elif isinstance(new, Node) and old is None:
            self._returns.register(new)
        elif kind is NODE:
            self.set_node(key, new if isinstance(new, Node) else None)
