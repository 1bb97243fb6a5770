"""Which pods are on which nodes, and the trials that change that for a moment."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from types import TracebackType

from pilotage.cluster.columns import Columns
from pilotage.cluster.node_info import NodeInfo, Remembered
from pilotage.cluster.sharing import Sharing
from pilotage.model import NODE, Node, Pod

# Told of every pod that comes to a node (sign 1) or leaves it (sign -1), in trials too.
PodCounter = Callable[[Pod, NodeInfo, int], None]
# Told of every row whose node has changed, or is gone.
RowWatcher = Callable[[int, Node | None], None]


class Placements:
    """`sums` count only what `_count_alike` compares. The others may read anything of a pod.

    Pods may run on a node that has no Node object, which is then `absent`. `sums` and `counters`
    leave those pods out, as kube-scheduler does. `limits` go on counting them.
    """

    def __init__(self, columns: Columns, on_row: RowWatcher) -> None:
        self.nodes: dict[str, NodeInfo] = {}
        self.absent: dict[str, NodeInfo] = {}
        self.row_of: dict[str, int] = {}
        self.membership_version = 0
        self.placed: dict[str, Pod] = {}
        self.sums: list[PodCounter] = [columns.count]
        self.counters: list[PodCounter] = []
        self.limits: list[PodCounter] = []
        self.undo: list[Callable[[], object]] | None = None
        self.sharing = Sharing()
        self._columns = columns
        self._on_row = on_row
        self._advance = columns.generations.advance

    def place(self, pod: Pod) -> None:
        """Put a pod on the node that it names, in place of any earlier form of it."""
        earlier, info = self.placed.get(pod.uid), self.nodes.get(pod.node_name)
        if earlier and info and _count_alike(earlier, pod):
            self._exchange(earlier, pod, info)
            return
        if earlier:
            self.lift(pod.uid)
        info = info or self.absent.get(pod.node_name) or self._add_unknown(pod.node_name)
        self.placed[pod.uid] = info.by_uid[pod.uid] = pod
        self._count(pod, info, 1)
        if self.undo is not None:
            self.undo.append(partial(self.lift, pod.uid))

    def lift(self, uid: str) -> None:
        """Take a pod off its node, if it is on one."""
        if (pod := self.placed.pop(uid, None)) is None:
            return
        info = self.nodes.get(pod.node_name) or self.absent[pod.node_name]
        del info.by_uid[uid]
        self._count(pod, info, -1)
        if self.undo is not None:
            self.undo.append(partial(self.place, pod))

    def set_node(self, name: str, node: Node | None) -> None:
        info = self.nodes.get(name)
        if self.undo is not None:
            self.undo.append(partial(self.set_node, name, info.node if info else None))
        if info and node and node.labels == info.labels:
            self._describe(info, node)
        elif node:
            info = info or self.absent.pop(name, None) or self._columns.add_row(node)
            with self._recounting(info):
                self._describe(info, node)
        elif info:
            with self._recounting(info):
                self._describe(info, None)
            self.forget_if_empty(name)

    def touch(self, name: str) -> None:
        """Something else that filters read of the node has changed."""
        if info := self.nodes.get(name):
            info.generation = self._advance(info.row)

    def checkpoint(self) -> Callable[[], None]:
        """In a trial: a function that undoes what has been done since, as often as it is called."""
        steps = self.undo
        assert steps is not None
        return partial(self.rewind, steps, len(steps))

    def rewind(self, steps: list[Callable[[], object]], keep: int) -> None:
        current, self.undo = self.undo, None
        try:
            while len(steps) > keep:
                steps.pop()()
        finally:
            self.undo = current

    def remember_labels(self, info: NodeInfo, labels: Mapping[str, str]) -> None:
        """Have limits see these labels too, wherever the node lacks their key."""
        with self._recounting(info):
            info.counted = Remembered(info, labels) if labels else info
            self._node_changed(info)

    def forget_if_empty(self, name: str) -> None:
        """`lift` leaves this to its caller, since the pod may be about to be put back."""
        if (info := self.absent.get(name)) and not info.pods:
            del self.absent[name]
            self._columns.remove_row(info)
            self._on_row(info.row, None)

    def _add_unknown(self, name: str) -> NodeInfo:
        info = self.absent[name] = self._columns.add_row(NODE.parse({"metadata": {"name": name}}))
        self._on_row(info.row, None)
        return info

    def _describe(self, info: NodeInfo, node: Node | None) -> None:
        self.membership_version += info.present != (node is not None)
        self._columns.set_node(info, node)
        if node:
            self.nodes[info.name], self.row_of[info.name] = info, info.row
        else:
            self.absent[info.name] = self.nodes.pop(info.name)
            del self.row_of[info.name]
        if isinstance(info.counted, Remembered):
            info.counted = Remembered(info, info.counted.earlier)
        self._node_changed(info)
        self._on_row(info.row, info.node)

    def _node_changed(self, info: NodeInfo) -> None:
        self._columns.node_generations.advance(info.row)
        info.generation = self._advance(info.row)

    @contextmanager
    def _recounting(self, info: NodeInfo) -> Iterator[None]:
        """So that each pod is taken off the node as the node was when the pod was counted."""
        pods = list(info.pods)
        for pod in pods:
            del info.by_uid[pod.uid]
            self._count(pod, info, -1)
        yield
        for pod in pods:
            info.by_uid[pod.uid] = pod
            self._count(pod, info, 1)

    def _count(self, pod: Pod, info: NodeInfo, sign: int) -> None:
        if pod.spec.shared_claims:
            for each in self.sharing.counts(pod, info, sign):
                self._count_as(*each)
        else:
            self._count_as(pod, info, sign)

    def _count_as(self, pod: Pod, info: NodeInfo, sign: int) -> None:
        info.generation = self._advance(info.row)
        if info.present:
            for count in self.sums + self.counters:
                count(pod, info, sign)
        for count in self.limits:
            count(pod, info.counted, sign)

    def _exchange(self, old: Pod, new: Pod, info: NodeInfo) -> None:
        """Most events are of this kind: a claimed pod is seen bound, or its status moves on."""
        counters = self.counters + self.limits
        del self.placed[old.uid], info.by_uid[old.uid]
        for count in counters:
            count(old, info.counted, -1)
        self.placed[new.uid] = info.by_uid[new.uid] = new
        info.generation = self._advance(info.row)
        for count in counters:
            count(new, info.counted, 1)
        if self.undo is not None:
            self.undo.append(partial(self.place, old))


def _count_alike(old: Pod, new: Pod) -> bool:
    return (
        old.spec is new.spec
        and not old.spec.shared_claims
        and old.node_name == new.node_name
        and old.namespace == new.namespace
        and old.labels == new.labels
        and old.terminating == new.terminating
    )


class Trial:
    """Undoes, on leaving, every `place`, `lift` and `set_node` made inside. Trials nest."""

    __slots__ = ("_outer", "_placements")

    def __init__(self, placements: Placements) -> None:
        self._placements = placements

    def __enter__(self) -> None:
        self._outer, self._placements.undo = self._placements.undo, []

    def __exit__(
        self, _type: type[BaseException] | None, _error: object, _trace: TracebackType | None
    ) -> None:
        steps, self._placements.undo = self._placements.undo or [], self._outer
        self._placements.rewind(steps, 0)
