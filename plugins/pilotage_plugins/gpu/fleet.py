"""The index of every node's GPUs, which GPUShare and GPUPacking keep together."""

from collections.abc import Callable, Iterable, Mapping
from typing import Protocol
from weakref import WeakValueDictionary

import numpy as np

from pilotage.framework import ClusterView, Ints, Node, NodeInfo, Pod
from pilotage_plugins.gpu.devices import Choice, Gpu, after
from pilotage_plugins.gpu.inventory import Inventory, inventory_of
from pilotage_plugins.gpu.needs import Need
from pilotage_plugins.gpu.search import choices

MAX_STATES = 30_000
MAX_NEEDS = 256

_fleets: WeakValueDictionary[int, "Fleet"] = WeakValueDictionary()


class Chooser(Protocol):
    def choose(self, pod: Pod, node: NodeInfo, need: Need, ways: list[Choice]) -> Choice: ...


class DeviceState:
    """The devices of a node, in a fixed order. Nodes whose devices are alike share one."""

    __slots__ = ("code", "free", "gpus", "old_plugin", "unreadable")

    def __init__(self, code: int, gpus: tuple[Gpu, ...], old_plugin: bool, unreadable: bool):
        self.code, self.gpus, self.old_plugin, self.unreadable = code, gpus, old_plugin, unreadable
        self.free = sum(gpu.free for gpu in gpus)


class Outcomes(dict[DeviceState, list[DeviceState]]):
    """What each device state may become by serving one need. If it cannot, it stays as it is."""

    def __init__(self, need: Need, state_of: Callable[[Iterable[Gpu]], DeviceState]) -> None:
        self._need, self._state_of = need, state_of

    def __missing__(self, devices: DeviceState) -> list[DeviceState]:
        gpus, need = devices.gpus, self._need
        found = [self._state_of(after(gpus, need, way)) for way in choices(gpus, need)]
        return self.setdefault(devices, found or [devices])


class Fleet:
    """Call `sync` before reading. `codes` is a column of indexes into `device_states`.

    `epoch` grows when those are numbered afresh, and `layout` when a node itself changes.
    `moved` collects the nodes that were read again, for the packer to take.
    """

    def __init__(self, cluster: ClusterView) -> None:
        self.cluster = cluster
        self.codes: Ints = np.zeros(0, np.int64)
        self.device_states: list[DeviceState] = []
        self.epoch = self.layout = 0
        self.moved: dict[int, NodeInfo] = {}
        self.chooser: Chooser | None = None
        # HAMi's `defaultMemory`, which is one setting for the whole cluster.
        self.default_mib = 0
        self._known: dict[tuple[tuple[Gpu, ...], bool, bool], DeviceState] = {}
        self._outcomes: dict[Need, Outcomes] = {}
        # Each with what it offers, which its devices may change.
        self._nodes: dict[int, tuple[Node, Mapping[str, int]]] = {}
        self._inventories: dict[int, Inventory] = {}
        self._touched: dict[int, NodeInfo] = {}
        self._version = -1

    @classmethod
    def of(cls, cluster: ClusterView) -> "Fleet":
        if (fleet := _fleets.get(id(cluster))) is None:
            fleet = _fleets[id(cluster)] = cls(cluster)
        return fleet

    def touch(self, node: NodeInfo) -> None:
        if node.present:
            self._touched[node.row] = node

    def inventory(self, node: NodeInfo) -> Inventory:
        self.sync()
        return self._inventories[node.row]

    def troubled(self) -> dict[str, Inventory]:
        """By node name, the inventories that have a problem or unaccounted pods."""
        self.sync()
        found = ((node.name, self._inventories[row]) for row, (node, _) in self._nodes.items())
        return {name: each for name, each in found if each.problem or each.unaccounted}

    def sync(self) -> None:
        if not self.device_states or len(self.device_states) > MAX_STATES + len(self.codes):
            self.device_states, self._known, self._nodes, self._version = [], {}, {}, -1
            self._outcomes = {}
            self.state_of(())
            self.epoch += 1
        if self._version != self.cluster.nodes_version:
            self._find_changed_nodes()
        while self._touched:
            row, node = self._touched.popitem()
            found = self._inventories[row] = inventory_of(node, self.default_mib)
            self.codes[row] = self.state_of(found.gpus, found.old_plugin, bool(found.problem)).code
            self.moved[row] = node

    def state_of(
        self, gpus: Iterable[Gpu], old_plugin: bool = False, unreadable: bool = False
    ) -> DeviceState:
        key = tuple(sorted(gpus)), old_plugin, unreadable
        if (devices := self._known.get(key)) is None:
            devices = self._known[key] = DeviceState(len(self.device_states), *key)
            self.device_states.append(devices)
        return devices

    def outcomes(self, need: Need) -> Outcomes:
        if (found := self._outcomes.get(need)) is None:
            if len(self._outcomes) >= MAX_NEEDS:
                self._outcomes.clear()
            found = self._outcomes[need] = Outcomes(need, self.state_of)
        return found

    def _find_changed_nodes(self) -> None:
        self._version, present = self.cluster.nodes_version, self.cluster.present
        self.layout += len(present) != len(self.codes)
        self.codes = np.pad(self.codes, (0, len(present) - len(self.codes))) * present
        before, self._nodes, touched = self._nodes, {}, {}
        for node in self.cluster.nodes.values():
            old = before.get(node.row)
            new = self._nodes[node.row] = node.node, node.allocatable
            if not old or old[0] is not new[0] or old[1] is not new[1] or node.row in self._touched:
                touched[node.row] = node
                self.layout += old is None or _essence(*old) != _essence(*new)
        self.layout += len(before) != len(self._nodes)
        self._touched = touched


def _essence(node: Node, allocatable: Mapping[str, int]) -> object:
    """Without annotations, as the lock and the device plugin's handshake change all the time."""
    return node.labels, node.taints, allocatable, node.unschedulable
