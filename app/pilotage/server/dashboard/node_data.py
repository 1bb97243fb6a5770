"""The map of the nodes, and one node in full."""

import orjson

from pilotage.cluster import NodeInfo
from pilotage.engine.engine import Engine
from pilotage.framework import Device
from pilotage.insight.diagnosis import Steps
from pilotage.insight.diagnosis.capacity import json_amount
from pilotage.insight.diagnosis.readings import Readings, gpu_resource
from pilotage.insight.steps import each_node
from pilotage.model import ZONE, Json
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
PODS_SHOWN = 300


def node_map(engine: Engine) -> Steps[bytes]:
    """Each node is encoded as it is read, because encoding all at once would take too long."""
    readings, parts, comma = Readings(engine), [b'{"nodes":['], b""
    for node in each_node(engine.cluster):
        parts.append(comma + orjson.dumps(_row(node, readings, readings.devices(node))))
        comma = b","
        yield
    parts.append(b'],"usageSources":%b}' % orjson.dumps(sorted(readings.usage_sources)))
    return b"".join(parts)


def node_in_full(engine: Engine, node: NodeInfo) -> Json:
    readings = Readings(engine)
    devices = readings.devices(node)
    pods = sorted(node.pods, key=lambda pod: (-pod.requests.get("cpu", 0), pod.key))
    return {
        **_row(node, readings, devices),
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
                "used": readings.pod_usage(pod),
                "state": held.state
                if (held := engine.status.place_of(pod))
                else "terminating" * pod.terminating,
            }
            for pod in pods[:PODS_SHOWN]
        ],
    }


def _row(node: NodeInfo, readings: Readings, devices: list[Device]) -> Json:
    """`amounts` has what is allocatable, requested and used. An unhealthy GPU is `None`."""
    usage = readings.node_usage(node)
    amounts = {
        resource: (allocatable, json_amount(node.requested.get(resource, 0)), usage.get(resource))
        for resource, allocatable in node.allocatable.items()
        if allocatable
    }
    gpus = [
        [round(float(part), 3) for _, part in each.shares] if each.healthy else None
        for each in devices
    ]
    if gpu := gpu_resource(node):
        healthy = [shares for shares in gpus if shares is not None]
        amounts[gpu] = len(healthy), round(sum(map(sum, healthy)), 3), usage.get(gpu)
    return {
        "name": node.name,
        "zone": node.labels.get(ZONE, ""),
        "pool": next(filter(None, map(node.labels.get, POOL_LABELS)), ""),
        "cordoned": node.node.unschedulable,
        "tainted": bool(node.taints),
        "amounts": amounts,
        "gpus": gpus,
    }
