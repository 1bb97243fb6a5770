"""A node's state and amounts, as both the map and its panel show them."""

from collections import Counter
from itertools import islice

from pilotage.cluster import NodeInfo
from pilotage.engine.engine import Engine
from pilotage.framework import Device
from pilotage.insight.diagnosis.capacity import json_amount
from pilotage.insight.diagnosis.readings import MAX_DEVICES, Readings, gpu_resource
from pilotage.insight.reserved import without_reservations
from pilotage.model import ZONE, Json

# The first of these that a node has names its pool.
POOL_LABELS = (
    "pool",
    "karpenter.sh/nodepool",
    "cloud.google.com/gke-nodepool",
    "eks.amazonaws.com/nodegroup",
    "kubernetes.azure.com/agentpool",
    "node.kubernetes.io/instance-type",
)
# The taints that Kubernetes gives a node for its conditions, worst first.
CONDITIONS = {
    "node.kubernetes.io/out-of-service": "out of service",
    "node.kubernetes.io/unreachable": "unreachable",
    "node.kubernetes.io/not-ready": "not ready",
    "node.kubernetes.io/network-unavailable": "no network",
    "node.kubernetes.io/disk-pressure": "disk pressure",
    "node.kubernetes.io/memory-pressure": "memory pressure",
    "node.kubernetes.io/pid-pressure": "PID pressure",
}


class NodeReader:
    def __init__(self, engine: Engine) -> None:
        self.readings = Readings(engine)
        self._cluster, self._status = engine.cluster, engine.status
        self._reserved = engine.status.reserved_nodes
        # Such as a shared GPU's memory: pods ask for them, and no node lists them.
        self._counted = {name for each in engine.plugins for name in each.counted_resources}

    def read(self, node: NodeInfo) -> tuple[Json, list[Device]]:
        """A reservation's pods only wait for the node, and are not counted as being on it."""
        if node.name not in self._reserved:
            return self._read(node)
        with without_reservations(self._cluster, [node.name]):
            return self._read(node)

    def _read(self, node: NodeInfo) -> tuple[Json, list[Device]]:
        """An unhealthy GPU is `None`."""
        held = (name for name in node.requested if name.endswith("/gpu"))
        gpu, devices = gpu_resource(node) or next(held, ""), self.readings.devices(node)
        devices += self._lost_gpus(node, gpu, devices)
        taints = {taint.key for taint in node.taints}
        conditions = (text for key, text in CONDITIONS.items() if key in taints)
        row = {
            "name": node.name,
            "zone": node.labels.get(ZONE, ""),
            "pool": next(filter(None, map(node.labels.get, POOL_LABELS)), ""),
            "cordoned": node.node.unschedulable,
            "tainted": bool(taints),
            "condition": next(conditions, ""),
            "reservedFor": self._reserved.get(node.name, ""),
            "amounts": self._amounts(node, gpu, devices),
            "gpus": [
                [round(float(part), 3) for _, part in each.shares] if each.healthy else None
                for each in devices
            ],
        }
        return row, devices

    def _amounts(self, node: NodeInfo, gpu: str, devices: list[Device]) -> Json:
        """What is allocatable, requested and used."""
        usage, has, requested = self.readings.node_usage(node), node.allocatable, node.requested
        amounts = {
            name: (has.get(name, 0), json_amount(requested.get(name, 0)), usage.get(name))
            for name in {**has, **requested}
            if has.get(name) or (requested.get(name) and name not in self._counted)
        }
        if gpu and devices:
            healthy = sum(bool(each.healthy) for each in devices)
            taken = sum(float(part) for each in devices for _, part in each.shares)
            amounts[gpu] = healthy, round(taken, 3), usage.get(gpu)
        return amounts

    def _lost_gpus(self, node: NodeInfo, gpu: str, devices: list[Device]) -> list[Device]:
        """Those that bound pods still hold, although the node offers them no longer."""
        if node.free(gpu) >= 0:
            return []
        bound = (pod for pod in node.pods if not self._status.place_of(pod))
        held = Counter({pod.key: pod.spec.demand.held.get(gpu, 0) for pod in bound})
        lost = held.total() - node.allocatable.get(gpu, 0)
        held.subtract(key for device in devices for key, _ in device.shares)
        holders = islice(held.elements(), min(max(lost, 0), MAX_DEVICES))
        return [Device("not offered", healthy=False, shares=((key, 1),)) for key in holders]
