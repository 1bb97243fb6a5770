"""The rows that nodes occupy, and the columns of their resources."""

import heapq
from collections.abc import Callable, Iterable, Mapping

import numpy as np

from pilotage.cluster.arrays import Ints, Mask
from pilotage.cluster.node_info import NodeInfo
from pilotage.model import Node, Pod
from pilotage.model.devices import GPU
from pilotage.model.frozen import EMPTY, FrozenMap
from pilotage.model.quantity import MAX_AMOUNT

# The names under which the padded requests, which only scoring reads, are kept.
PADDED = {"cpu": "cpu (padded)", "memory": "memory (padded)"}
# After a resource's name: the part of its column that comes from devices, or from resource claims.
DEVICES = " (devices)"


class ResourceTable(dict[str, Ints]):
    """A column for each resource. One that no node has takes no room, and reads as zeros."""

    def __init__(self) -> None:
        self._zeros: Ints = np.zeros(0, np.int64)

    def __missing__(self, resource: str) -> Ints:
        return self._zeros

    def writable(self, resource: str) -> Ints:
        if resource not in self:
            self[resource] = self._zeros.copy()
        return self[resource]

    def grow(self, size: int) -> None:
        self._zeros = np.zeros(size, np.int64)
        self.update({name: _padded(old, size) for name, old in self.items()})

    def sweep(self) -> None:
        for name in [name for name, column in self.items() if not column.any()]:
            del self[name]


class Generations:
    """`column` tells when each row last changed, by a count that never falls. `latest` is its top.

    Undoing a trial is a change like any other, so a number never stands for two states of a row.
    """

    def __init__(self) -> None:
        self.column: Ints = np.zeros(0, np.int64)
        self.latest = 0

    def advance(self, row: int) -> int:
        self.column[row] = self.latest = self.latest + 1
        return self.latest


class Columns:
    """Every column is `size` long. Rows that hold no node are zero, and are used again.

    A row is `occupied` by a node that is `present`, or by an absent one that still has pods.
    """

    def __init__(self) -> None:
        self.size = 0
        self.infos: list[NodeInfo | None] = []
        self.present: Mask = np.zeros(0, np.bool_)
        self.occupied: Mask = np.zeros(0, np.bool_)
        self.known: Mask = np.zeros(0, np.bool_)
        self.allocatable = ResourceTable()
        self.requested = ResourceTable()
        # Of the Node objects alone, and of the nodes with their pods.
        self.node_generations = Generations()
        self.generations = Generations()
        self.offered_by_devices: Callable[[Node], Mapping[str, int]] = lambda _: EMPTY
        self._vacant: list[int] = []

    def add_row(self, node: Node) -> NodeInfo:
        if not self._vacant:
            self._grow()
        info = NodeInfo(node, heapq.heappop(self._vacant))
        self.infos[info.row] = info
        self.occupied[info.row] = True
        return info

    def set_node(self, info: NodeInfo, node: Node | None) -> None:
        """With `None`, the row stays taken but offers nothing."""
        offered = node.allocatable if node else EMPTY
        if devices := self.offered_by_devices(node) if node else EMPTY:
            offered = FrozenMap(offered | {r: offered.get(r, 0) + n for r, n in devices.items()})
        self._offer(info.row, info.allocatable, offered)
        if devices or info.allocatable is not info.node.allocatable:
            before = [name for name in self.allocatable if name.endswith(DEVICES)]
            self._offer(info.row, before, {name + DEVICES: n for name, n in devices.items()})
        self.present[info.row] = info.present = node is not None
        if node:
            info.describe(node)
            info.allocatable = offered
            self.known[info.row] = info.known = True

    def remove_row(self, info: NodeInfo) -> None:
        self.infos[info.row] = None
        self.occupied[info.row] = self.known[info.row] = False
        heapq.heappush(self._vacant, info.row)

    def count(self, pod: Pod, info: NodeInfo, sign: int) -> None:
        demand, row = pod.spec.demand, info.row
        requested, column = info.requested, self.requested.writable
        for resource, amount in demand.held.items():
            if amount and resource != "pods":
                total = requested[resource] = requested.get(resource, 0) + sign * amount
                column(resource)[row] = total if total < MAX_AMOUNT else MAX_AMOUNT
                if not total:
                    del requested[resource]
        if demand.claimed_gpus:
            column(GPU + DEVICES)[row] += sign * min(demand.claimed_gpus, 2**40)
        column("pods")[row] = requested["pods"] = len(info.by_uid)
        for resource, name in PADDED.items():
            # The cap keeps the sum exact and reversible, far above any real node.
            amount = demand.padded_held.get(resource, 0)
            column(name)[row] += sign * (amount if amount < 2**50 else 2**50)

    def _offer(self, row: int, old: Iterable[str], new: Mapping[str, int]) -> None:
        for resource in old:
            self.allocatable.writable(resource)[row] = 0
        for resource, amount in new.items():
            # Just under the limit, so that a request which saturated fits nowhere.
            self.allocatable.writable(resource)[row] = min(amount, MAX_AMOUNT - 1)

    def _grow(self) -> None:
        size = self.size + max(16, self.size // 8)
        self._vacant = list(range(self.size, size))
        self.infos += [None] * (size - self.size)
        self.present = np.pad(self.present, (0, size - self.size))
        self.occupied = np.pad(self.occupied, (0, size - self.size))
        self.known = np.pad(self.known, (0, size - self.size))
        self.allocatable.grow(size)
        self.requested.grow(size)
        for each in (self.node_generations, self.generations):
            each.column = _padded(each.column, size)
        self.size = size


def _padded(column: Ints, size: int) -> Ints:
    return np.pad(column, (0, size - len(column)))
