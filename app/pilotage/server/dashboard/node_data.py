"""The map of the nodes, and one node in full."""

from collections import Counter, defaultdict
from contextlib import nullcontext
from itertools import count, islice

import orjson

from pilotage.cluster import NodeInfo
from pilotage.engine.engine import Engine
from pilotage.framework import Device
from pilotage.insight.diagnosis import Steps
from pilotage.insight.diagnosis.capacity import json_amount
from pilotage.insight.diagnosis.readings import MAX_DEVICES, Readings, gpu_resource
from pilotage.insight.steps import each_node
from pilotage.model import HOSTNAME, ZONE, Json
from pilotage.server.dashboard.pod_data import marks_of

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
PODS_SHOWN = 300


def node_map(engine: Engine) -> Steps[bytes]:
    """Each node is encoded as it is read, because encoding all at once would take too long.

    Nodes share most of their labels, so a node has the numbers of its own in one list of all.
    """
    readings, reserved, rows = Readings(engine), engine.status.reserved_nodes, []
    numbers: defaultdict[tuple[str, str], int] = defaultdict(count().__next__)
    for node in each_node(engine.cluster):
        row, _ = _read(engine, node, readings, reserved.get(node.name, ""))
        row["labels"] = [numbers[each] for each in node.labels.items()]
        rows.append(orjson.dumps(row))
        yield
    rest = {
        "labels": list(numbers),
        "levels": _levels(engine),
        "usageSources": sorted(readings.usage_sources),
    }
    encoded = orjson.dumps(rest)
    yield
    return b'{"nodes":[%b],%b' % (b",".join(rows), encoded[1:])


def node_in_full(engine: Engine, name: str) -> Steps[Json | None]:
    if (node := engine.cluster.nodes.get(name)) is None:
        return None
    readings = Readings(engine)
    row, devices = _read(engine, node, readings, engine.status.reserved_nodes.get(name, ""))
    pods = sorted(node.pods, key=lambda pod: (-pod.requests.get("cpu", 0), pod.key))
    content = {
        **row,
        **marks_of(node.node),
        "taints": [str(taint) for taint in node.taints],
        "devices": [
            {
                "name": str(device.name),
                "healthy": bool(device.healthy),
                "shares": [(str(key), float(part)) for key, part in device.shares],
            }
            for device in devices
        ],
        "podCount": len(pods),
        "pods": [
            {
                "pod": pod.key,
                "requests": pod.spec.demand.held,
                "used": {} if pod.reserved else readings.pod_usage(pod),
                "state": held.state
                if (held := engine.status.place_of(pod))
                else "terminating" * pod.terminating,
            }
            for pod in pods[:PODS_SHOWN]
        ],
    }
    yield
    return content


def _levels(engine: Engine) -> list[list[str]]:
    """Each topology level above the host, as the labels from the widest level down to it."""
    found: dict[str, list[str]] = {}
    for profile in engine.policy.profiles:
        for plugin in profile.plugins.values():
            levels = [*getattr(plugin.args, "topology_levels", ())]
            found |= {each: levels[: i + 1] for i, each in enumerate(levels) if each != HOSTNAME}
    return list(found.values())


def _read(
    engine: Engine, node: NodeInfo, readings: Readings, reserved_for: str
) -> tuple[Json, list[Device]]:
    """A reservation's pods only wait for the node, and are not counted as being on it."""
    with engine.cluster.trial() if reserved_for else nullcontext():
        for pod in [each for each in node.pods if each.reserved] if reserved_for else ():
            engine.cluster.lift(pod.uid)
        gpu = gpu_resource(node) or next(filter(_is_gpu, node.requested), "")
        devices = readings.devices(node)
        devices += _lost_gpus(node, gpu, devices)
        return {**_row(node, readings, gpu, devices), "reservedFor": reserved_for}, devices


def _is_gpu(resource: str) -> bool:
    return resource.endswith("/gpu")


def _lost_gpus(node: NodeInfo, gpu: str, devices: list[Device]) -> list[Device]:
    """Those that pods still hold, although the node offers them no longer."""
    if node.free(gpu) >= 0:
        return []
    held = Counter({pod.key: pod.spec.demand.held.get(gpu, 0) for pod in node.pods})
    held.subtract(key for device in devices for key, _ in device.shares)
    holders = islice(held.elements(), MAX_DEVICES)
    return [Device("not offered", healthy=False, shares=((key, 1),)) for key in holders]


def _row(node: NodeInfo, readings: Readings, gpu: str, devices: list[Device]) -> Json:
    """`amounts` has what is allocatable, requested and used. An unhealthy GPU is `None`."""
    usage, allocatable, requested = readings.node_usage(node), node.allocatable, node.requested
    amounts = {
        name: (allocatable.get(name, 0), json_amount(requested.get(name, 0)), usage.get(name))
        for name in {**allocatable, **requested}
        if allocatable.get(name) or requested.get(name)
    }
    if devices and gpu:
        taken = sum(float(part) for each in devices for _, part in each.shares)
        amounts[gpu] = sum(bool(each.healthy) for each in devices), round(taken, 3), usage.get(gpu)
    tainted = {taint.key for taint in node.taints}
    conditions = (text for key, text in CONDITIONS.items() if key in tainted)
    return {
        "name": node.name,
        "zone": node.labels.get(ZONE, ""),
        "pool": next(filter(None, map(node.labels.get, POOL_LABELS)), ""),
        "cordoned": node.node.unschedulable,
        "tainted": bool(tainted),
        "condition": next(conditions, "") if tainted else "",
        "amounts": amounts,
        "gpus": [
            [round(float(part), 3) for _, part in each.shares] if each.healthy else None
            for each in devices
        ],
    }
