"""Which workload each of the cluster's pods belongs to, and how its controller sees it."""

from pilotage.cluster import ClusterView
from pilotage.insight.diagnosis.workloads import workload_name
from pilotage.model import Pod, Selector
from pilotage.model.selectors import NodeTerm, Requirement
from pilotage.model.workloads import CONTROLLERS, Controller


def controller_of(cluster: ClusterView, pod: Pod) -> Controller | None:
    if pod.owner and (kind := CONTROLLERS.get((pod.owner.api_version, pod.owner.kind))):
        return cluster.objects(kind).get(f"{pod.namespace}/{pod.owner.name}")
    return None


def workload_of(cluster: ClusterView, pod: Pod) -> str:
    """Such as `Deployment shop/web`. It is empty for a pod with no controller."""
    if pod.owner is None:
        return ""
    controller = controller_of(cluster, pod) if pod.owner.kind == "ReplicaSet" else None
    if controller and (parent := controller.owner):
        return f"{parent.kind} {pod.namespace}/{parent.name}"
    return workload_name(pod)


def pods_by_workload(cluster: ClusterView) -> dict[str, list[Pod]]:
    found: dict[str, list[Pod]] = {}
    for pod in cluster.pods.values():
        if pod.owner:
            found.setdefault(workload_of(cluster, pod), []).append(pod)
    return found


def size_of(cluster: ClusterView, pods: list[Pod]) -> int:
    """How many replicas the workload of these pods wants, or has if its controller is not known."""
    known = {each.key: each.replicas for pod in pods if (each := controller_of(cluster, pod))}
    return sum(known.values()) if known else sum(map(is_active, pods))


def is_active(pod: Pod) -> bool:
    return not (pod.terminating or pod.finished)


def is_healthy(pod: Pod | None) -> bool:
    return bool(pod and pod.ready and pod.node_name and is_active(pod))


def belongs_to_node(pod: Pod) -> bool:
    mirror = "kubernetes.io/config.mirror" in pod.annotations
    return mirror or bool(pod.owner and pod.owner.kind in ("DaemonSet", "Node"))


def ordinal_of(pod: Pod) -> int:
    """The number that ends the name of a StatefulSet's pod."""
    last = pod.name.rpartition("-")[2]
    return int(last) if last.isdecimal() and len(last) < 11 else -1


def node_of(pod: Pod) -> str:
    """The node that a DaemonSet's pod is on, or waits for."""
    named = (each for term in pod.spec.node_affinity.required or () for each in term.names)
    return pod.node_name or next((name for each in named for name in each.values), "")


def pinned(pod: Pod, node_name: str) -> Pod:
    name = Requirement("metadata.name", "In", frozenset({node_name}))
    rules = pod.spec.node_affinity
    terms = (term._replace(names=(name,)) for term in rules.required or (NodeTerm(Selector()),))
    return pod.with_spec(node_affinity=rules._replace(required=tuple(terms)))
