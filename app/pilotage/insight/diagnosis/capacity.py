"""How much room there is, how large its pieces are, and what nodes keep back."""

from collections import defaultdict
from collections.abc import Container, Mapping
from dataclasses import dataclass, field

from pilotage.cluster import Cluster, NodeInfo
from pilotage.insight.diagnosis.entries import Cases, Entry, about, counted
from pilotage.insight.diagnosis.readings import Readings, gpu_resource
from pilotage.insight.reserved import without_reservations
from pilotage.insight.steps import Steps, each_node
from pilotage.model import Json, Node

# Managed clusters keep back up to three tenths of a small node as a matter of course.
LEAST_ALLOCATABLE = 0.7

_FIRST = ("cpu", "memory")
_DOWN = {f"node.kubernetes.io/{each}" for each in ("unreachable", "not-ready", "out-of-service")}


@dataclass
class FreeRoom:
    """One resource. `free` and the largest pods count only nodes that would take another pod.

    `beside` is what else is free on `node`, where the largest pod would go. `untainted` is the
    largest pod that needs no toleration. `used` is summed over the nodes whose use is known.
    `reserved` is idle, and kept for a unit that waits: it is neither `requested` nor `free`.
    """

    allocatable: int = 0
    requested: int = 0
    reserved: int = 0
    used: float | None = None
    free: int = 0
    largest: int = 0
    node: str = ""
    beside: Mapping[str, int] = field(default_factory=dict)
    untainted: int = 0

    def as_json(self) -> Json:
        largest = {"amount": self.largest, "node": self.node, "beside": self.beside}
        return {
            "allocatable": json_amount(self.allocatable),
            "requested": json_amount(self.requested),
            **({"reserved": json_amount(self.reserved)} if self.reserved else {}),
            "used": None if self.used is None else json_amount(round(self.used)),
            "free": json_amount(self.free),
            "largestPod": largest if self.node else None,
            "largestUntainted": self.untainted,
        }


def json_amount(amount: int) -> float:
    """A sum may pass the 64 bits that JSON libraries allow a whole number."""
    return amount if amount < 2**63 else float(amount)


def in_order(resource: str) -> tuple[bool, bool, str]:
    """A sort key: CPU and memory, then devices, then the rest."""
    return resource not in _FIRST, "/" not in resource, resource


def measure_room(
    cluster: Cluster, readings: Readings, reserved_nodes: Container[str]
) -> Steps[dict[str, FreeRoom]]:
    rooms: defaultdict[str, FreeRoom] = defaultdict(FreeRoom)
    for node in each_node(cluster):
        amounts, usage = _amounts(node, readings), readings.node_usage(node)
        free = {name: max(has - taken, 0) for name, (has, taken) in amounts.items()}
        is_down = any(taint.key in _DOWN for taint in node.taints)
        takes_pods = not (node.node.unschedulable or is_down) and node.free("pods") > 0
        if node.name in reserved_nodes:
            with without_reservations(cluster, [node.name]):
                amounts = _amounts(node, readings)
        tainted = any(taint.effect != "PreferNoSchedule" for taint in node.taints)
        for resource, (allocatable, requested) in amounts.items():
            room, left = rooms[resource], free[resource] * takes_pods
            room.allocatable += allocatable
            room.requested += requested
            room.reserved += max(allocatable - requested - free[resource], 0)
            room.free += left
            if resource in usage:
                room.used = (room.used or 0) + usage[resource]
            if not tainted:
                room.untainted = max(room.untainted, left)
            if left > room.largest:
                room.largest, room.node = left, node.name
                room.beside = {name: free.get(name, 0) for name in _FIRST if name != resource}
        yield
    return {resource: rooms[resource] for resource in sorted(rooms, key=in_order)}


def _amounts(node: NodeInfo, readings: Readings) -> dict[str, tuple[int, int]]:
    """What the node has of each resource, and what is taken. GPUs count as whole devices."""
    amounts = {
        resource: (allocatable, node.requested.get(resource, 0))
        for resource, allocatable in node.allocatable.items()
        if allocatable and resource != "pods"
    }
    if gpu := gpu_resource(node):
        healthy = [device for device in readings.devices(node) if device.healthy]
        amounts[gpu] = len(healthy), sum(bool(device.shares) for device in healthy)
    return amounts


def kept_back(cluster: Cluster) -> Steps[list[Entry]]:
    cases = Cases()
    for info in each_node(cluster):
        if shares := _small_shares(node := info.node):
            parts = (
                f"{about(name, node.allocatable.get(name, 0))} of "
                f"{about(name, node.capacity[name])} {name} ({share:.0%})"
                for name, share in shares.items()
            )
            cases.add(-min(shares.values()), f"{node.name} offers {', '.join(parts)}")
        yield
    return list(
        cases.entry(
            "allocatable",
            "warning",
            f"{counted(cases.count, 'node offers', 'nodes offer')} far less than "
            f"{'its' if cases.count == 1 else 'their'} capacity",
            "Check the kubelet's kubeReserved, systemReserved and evictionHard. "
            "A missing device is one that its device plugin reports as unhealthy.",
        )
    )


def _small_shares(node: Node) -> dict[str, float]:
    shares = {}
    for resource, capacity in node.capacity.items():
        offered = node.allocatable.get(resource, 0)
        if resource == "memory":
            # The kubelet takes huge pages out of memory, and offers them under their own names.
            offered += sum(n for name, n in node.allocatable.items() if "hugepages-" in name)
        if offered < capacity * (1 if "/" in resource else LEAST_ALLOCATABLE):
            shares[resource] = node.allocatable.get(resource, 0) / capacity
    return shares
