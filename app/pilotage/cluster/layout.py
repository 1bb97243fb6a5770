"""Which pods are on which nodes, and the trials that change that for a moment."""

import itertools
from collections.abc import Callable
from functools import partial
from types import TracebackType

from pilotage.cluster.columns import Columns
from pilotage.cluster.node_info import NodeInfo
from pilotage.model import Node, Pod

# Told of every pod that comes to a node (sign 1) or leaves it (sign -1), in trials too.
PodCounter = Callable[[Pod, NodeInfo, int], None]
# Told of every row whose node has changed, or is gone.
RowWatcher = Callable[[int, Node | None], None]


class Layout:
    """`sums` count only what `_count_alike` compares. `counters` may read anything of a pod."""

    def __init__(self, columns: Columns, on_row: RowWatcher) -> None:
        self.nodes: dict[str, NodeInfo] = {}
        self.row_of: dict[str, int] = {}
        self.membership_version = 0
        self.placed: dict[str, Pod] = {}
        self.sums: list[PodCounter] = [columns.count]
        self.counters: list[PodCounter] = []
        self.undo: list[Callable[[], object]] | None = None
        self._columns = columns
        self._on_row = on_row
        self._generations = itertools.count(1)
        # The pod and node watches run apart, so a pod may be here before its node, or after.
        self._unhoused: dict[str, dict[str, Pod]] = {}

    def place(self, pod: Pod) -> None:
        """Put a pod on the node that it names, in place of any earlier form of it."""
        earlier, info = self.placed.get(pod.uid), self.nodes.get(pod.node_name)
        if earlier and info and _count_alike(earlier, pod):
            self._exchange(earlier, pod, info)
            return
        if earlier:
            self.lift(pod.uid)
        self.placed[pod.uid] = pod
        if info:
            self._enter(pod, info)
        else:
            self._unhoused.setdefault(pod.node_name, {})[pod.uid] = pod
        if self.undo is not None:
            self.undo.append(partial(self.lift, pod.uid))

    def lift(self, uid: str) -> None:
        """Take a pod off its node, if it is on one."""
        if (pod := self.placed.pop(uid, None)) is None:
            return
        if info := self.nodes.get(pod.node_name):
            self._leave(pod, info)
        else:
            del self._unhoused[pod.node_name][uid]
            if not self._unhoused[pod.node_name]:
                del self._unhoused[pod.node_name]
        if self.undo is not None:
            self.undo.append(partial(self.place, pod))

    def set_node(self, name: str, node: Node | None) -> None:
        info = self.nodes.get(name)
        if self.undo is not None:
            self.undo.append(partial(self.set_node, name, info.node if info else None))
        if info and node:
            self._columns.change_node(info, node)
            info.generation = next(self._generations)
            self._on_row(info.row, node)
        elif node:
            self._add_node(node)
        elif info:
            self._remove_node(info)

    def _add_node(self, node: Node) -> None:
        info = self.nodes[node.name] = self._columns.add_node(node)
        info.generation = next(self._generations)
        self.row_of[node.name] = info.row
        self.membership_version += 1
        self._on_row(info.row, node)
        for pod in self._unhoused.pop(node.name, {}).values():
            self._enter(pod, info)

    def _remove_node(self, info: NodeInfo) -> None:
        for pod in list(info.pods):
            self._leave(pod, info)
            self._unhoused.setdefault(info.name, {})[pod.uid] = pod
        del self.nodes[info.name], self.row_of[info.name]
        self.membership_version += 1
        self._columns.remove_node(info)
        self._on_row(info.row, None)

    def _enter(self, pod: Pod, info: NodeInfo) -> None:
        info.by_uid[pod.uid] = pod
        info.generation = next(self._generations)
        for count in self.sums + self.counters:
            count(pod, info, 1)

    def _leave(self, pod: Pod, info: NodeInfo) -> None:
        del info.by_uid[pod.uid]
        info.generation = next(self._generations)
        for count in self.sums + self.counters:
            count(pod, info, -1)

    def _exchange(self, old: Pod, new: Pod, info: NodeInfo) -> None:
        """Most events are of this kind: a claimed pod is seen bound, or its status moves on."""
        del self.placed[old.uid], info.by_uid[old.uid]
        for count in self.counters:
            count(old, info, -1)
        self.placed[new.uid] = info.by_uid[new.uid] = new
        info.generation = next(self._generations)
        for count in self.counters:
            count(new, info, 1)
        if self.undo is not None:
            self.undo.append(partial(self.place, old))


def _count_alike(old: Pod, new: Pod) -> bool:
    return (
        old.spec is new.spec
        and old.node_name == new.node_name
        and old.namespace == new.namespace
        and old.labels == new.labels
        and old.terminating == new.terminating
    )


class Trial:
    """Undoes, on leaving, every `place`, `lift` and `set_node` made inside. Trials nest."""

    __slots__ = ("_layout", "_outer")

    def __init__(self, layout: Layout) -> None:
        self._layout = layout

    def __enter__(self) -> None:
        self._outer, self._layout.undo = self._layout.undo, []

    def __exit__(
        self, _type: type[BaseException] | None, _error: object, _trace: TracebackType | None
    ) -> None:
        steps, self._layout.undo = self._layout.undo or [], None
        try:
            for step in reversed(steps):
                step()
        finally:
            self._layout.undo = self._outer
