"""A node together with the pods on it."""

from collections.abc import Collection, Mapping
from typing import Any

from pilotage.model import Node, Pod, Taint


class NodeInfo:
    """The pods include those that have a claim on the node, and none that have finished.

    `requested` adds up what they hold, and counts them under `pods`. `row` is the node's place
    in every column. `generation` changes whenever the node or its pods do. `allocatable`
    includes what the node offers through its devices (DRA), which `node.allocatable` does not.

    A node whose Node object is missing is not `present`, and is as it was last seen. If it never
    was, it is not `known`, and has only a name. `counted` is the node as limits see it.
    """

    __slots__ = (
        *("allocatable", "annotations", "by_uid", "generation", "labels", "name", "node"),
        *("counted", "known", "pods", "present", "requested", "row", "taints"),
    )
    node: Node
    labels: Mapping[str, str]
    annotations: Mapping[str, str]
    taints: tuple[Taint, ...]
    allocatable: Mapping[str, int]

    def __init__(self, node: Node, row: int) -> None:
        self.name = node.name
        self.row = row
        self.generation = 0
        self.present = self.known = False
        self.counted: NodeInfo = self
        self.by_uid: dict[str, Pod] = {}
        self.pods: Collection[Pod] = self.by_uid.values()
        self.requested: dict[str, int] = {}
        self.describe(node)

    def describe(self, node: Node) -> None:
        self.node = node
        self.labels = node.labels
        self.annotations = node.annotations
        self.taints = node.taints
        self.allocatable = node.allocatable

    def free(self, resource: str) -> int:
        return self.allocatable.get(resource, 0) - self.requested.get(resource, 0)

    def __repr__(self) -> str:
        return f"NodeInfo({self.name!r})"


class Remembered(NodeInfo):
    """A node, with the labels that it had before it was registered again and has not got back."""

    __slots__ = ("_info", "earlier")

    def __init__(self, info: NodeInfo, earlier: Mapping[str, str]) -> None:
        self._info, self.earlier = info, earlier
        self.labels = {**earlier, **info.labels}

    def __getattr__(self, name: str) -> Any:
        return getattr(self._info, name)
