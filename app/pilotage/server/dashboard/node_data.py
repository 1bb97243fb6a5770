"""The map of the nodes, and one node in full."""

from collections import defaultdict
from itertools import count

import orjson

from pilotage.engine.engine import Engine
from pilotage.insight.diagnosis import Steps
from pilotage.insight.steps import each_node
from pilotage.model import HOSTNAME, Json
from pilotage.server.dashboard.node_reader import NodeReader
from pilotage.server.dashboard.pod_data import marks_of

PODS_SHOWN = 300


def node_map(engine: Engine) -> Steps[bytes]:
    """Each node is encoded as it is read, because encoding all at once would take too long.

    Nodes share most of their labels, so a node has the numbers of its own in one list of all.
    """
    reader, rows = NodeReader(engine), []
    numbers: defaultdict[tuple[str, str], int] = defaultdict(count().__next__)
    for node in each_node(engine.cluster):
        row, _ = reader.read(node)
        row["labels"] = [numbers[each] for each in node.labels.items()]
        rows.append(orjson.dumps(row))
        yield
    rest = {
        "labels": list(numbers),
        "levels": _levels(engine),
        "moves": [
            {"pod": pod, "from": source, "to": destination, "state": state, "unit": unit}
            for pod, source, destination, state, unit in engine.status.moves()
        ],
        "usageSources": sorted(reader.readings.usage_sources),
    }
    encoded = orjson.dumps(rest)
    yield
    return b'{"nodes":[%b],%b' % (b",".join(rows), encoded[1:])


def node_in_full(engine: Engine, name: str) -> Steps[Json | None]:
    if (node := engine.cluster.nodes.get(name)) is None:
        return None
    reader = NodeReader(engine)
    row, devices = reader.read(node)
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
                "used": {} if pod.reserved else reader.readings.pod_usage(pod),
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
