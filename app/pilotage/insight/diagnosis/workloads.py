"""Workloads whose replicas would all be lost together."""

from dataclasses import dataclass

from pilotage.cluster import Cluster
from pilotage.engine.engine import Engine
from pilotage.insight.diagnosis.entries import Cases, Entry, counted
from pilotage.insight.steps import Steps, each_node
from pilotage.model import ZONE, Pod
from pilotage.model.workloads import CONTROLLERS


def workload_name(pod: Pod) -> str:
    """The pod's controller, as people know it, or else the pod itself."""
    if (owner := pod.owner) is None or owner.kind == "Node":
        return f"Pod {pod.key}"
    suffix = f"-{pod.labels.get('pod-template-hash')}"
    if owner.kind == "ReplicaSet" and owner.name.endswith(suffix):
        return f"Deployment {pod.namespace}/{owner.name.removesuffix(suffix)}"
    return f"{owner.kind} {pod.namespace}/{owner.name}"


@dataclass(slots=True)
class _Spread:
    """`node` and `zone` are the ones that all replicas share, or else empty."""

    node: str
    zone: str
    replicas: int = 0


def concentrated(engine: Engine) -> Steps[list[Entry]]:
    cluster = engine.cluster
    spreads = yield from _spreads(engine)
    zones = yield from _zones(cluster)
    on_node, in_zone = Cases(), Cases()
    for name, spread in spreads.items():
        if (replicas := spread.replicas) > 1:
            if spread.node and len(cluster.nodes) > 1:
                on_node.add(replicas, f"{name}: {replicas:,} replicas on {spread.node}")
            elif spread.zone and len(zones) > 1:
                in_zone.add(replicas, f"{name}: {replicas:,} replicas in {spread.zone}")
        yield
    have = "workload has", "workloads have"
    advice = "Add a topologySpreadConstraint on {}, and restart the workload to move its pods."
    return [
        *on_node.entry(
            "one-node",
            "warning",
            f"{counted(on_node.count, *have)} every replica on one node",
            advice.format("kubernetes.io/hostname"),
        ),
        *in_zone.entry(
            "one-zone",
            "info",
            f"{counted(in_zone.count, *have)} every replica in one zone",
            advice.format(ZONE),
        ),
    ]


def _spreads(engine: Engine) -> Steps[dict[str, _Spread]]:
    """Jobs and gangs are left out: their pods are no spares for each other."""
    spreads: dict[str, _Spread] = {}
    for node in each_node(engine.cluster):
        zone = node.labels.get(ZONE, "")
        for pod in node.pods:
            replicated = pod.owner and pod.owner[:2] in CONTROLLERS
            if replicated and not (pod.terminating or pod.reserved or engine.status.gang_of(pod)):
                if (spread := spreads.get(name := workload_name(pod))) is None:
                    spread = spreads[name] = _Spread(node.name, zone)
                spread.replicas += 1
                if spread.node != node.name:
                    spread.node = ""
                if spread.zone != zone:
                    spread.zone = ""
        yield
    return spreads


def _zones(cluster: Cluster) -> Steps[set[str]]:
    zones = set()
    for node in each_node(cluster):
        zones.add(node.labels.get(ZONE, ""))
        yield
    return zones - {""}
