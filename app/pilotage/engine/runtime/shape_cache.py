"""What is kept for each shape of pod that keeps coming, within a limit on memory."""

from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

from pilotage.cluster import Cluster
from pilotage.model import Pod

T = TypeVar("T")

# A shape gets its entry at this call, so a pod that is unlike all others costs only a count.
CALLS_BEFORE_CACHING = 3
MAX_SHAPES = 512
# An entry holds columns, so the limit falls as the cluster grows: 100 shapes at 5,000 nodes.
MAX_SHAPES_TIMES_NODES = 500_000


class ShapeCache(Generic[T]):
    """The shape that was used least recently leaves first."""

    def __init__(self, cluster: Cluster, build: Callable[[], T]) -> None:
        self._cluster, self._build = cluster, build
        # Each entry holds its pod's spec, so that the `id` in its key is not used again.
        self._entries: OrderedDict[Hashable, tuple[T, object]] = OrderedDict()
        self._calls: dict[int, int] = {}
        self._rows = 0

    def clear(self) -> None:
        """Any thread may call this, so it leaves alone what a running decision holds."""
        self._entries = OrderedDict()

    def get(self, pod: Pod) -> T | None:
        if self._rows != (rows := len(self._cluster.present)):
            self._rows = rows
            self.clear()
        entries, key = self._entries, _key(pod)
        if entry := entries.get(key):
            entries.move_to_end(key)
            return entry[0]
        limit = max(min(MAX_SHAPES, MAX_SHAPES_TIMES_NODES // (rows or 1)), 1)
        if (calls := self._calls.pop(digest := hash(key), 0) + 1) < CALLS_BEFORE_CACHING:
            if len(self._calls) >= 2 * limit:
                self._calls.clear()
            self._calls[digest] = calls
            return None
        if len(entries) >= limit:
            entries.popitem(last=False)
        entry = entries[key] = self._build(), pod.spec
        return entry[0]


def _key(pod: Pod) -> Hashable:
    """All of a pod that a cached plugin may read. Replicas share one spec, which hashes slowly."""
    metadata = pod.namespace, pod.labels, pod.annotations, pod.owner
    return id(pod.spec), pod.node_name, pod.claims, pod.disks, metadata
