"""GPUs that are idle, on nodes with too little CPU or memory left to use them."""

from collections import Counter

from pilotage.cluster import Cluster, NodeInfo
from pilotage.insight.diagnosis.entries import Cases, Entry, about, counted
from pilotage.insight.diagnosis.readings import Readings, gpu_resource
from pilotage.insight.steps import Steps, each_node

_NEEDED = ("cpu", "memory")


def stranded_gpus(cluster: Cluster, readings: Readings) -> Steps[list[Entry]]:
    typical = yield from _typical_needs(cluster)
    cases, total = Cases(), 0
    for node in each_node(cluster):
        if gpu_resource(node) and not node.node.unschedulable:
            healthy = [device for device in readings.devices(node) if device.healthy]
            idle = sum(not device.shares for device in healthy)
            if idle and (lacking := _lacking(node, typical, idle, len(healthy))):
                stranded = idle - min(int(_left(node, name) // n) for name, n in lacking.items())
                total += stranded
                free = " and ".join(f"{about(name, _left(node, name))} {name}" for name in lacking)
                needs = " and ".join(about(name, need) for name, need in lacking.items())
                cases.add(
                    stranded,
                    f"{node.name} has {free} free for {counted(idle, 'idle GPU')}, "
                    f"and a GPU needs about {needs}: {stranded} stranded",
                )
        yield
    return list(
        cases.entry(
            "stranded-gpus",
            "warning",
            f"{counted(total, 'GPU is', 'GPUs are')} stranded by lack of CPU or memory",
            "Keep pods without GPUs off these nodes with a taint, "
            "or lower the CPU and memory requests of the pods that are there.",
        )
    )


def _left(node: NodeInfo, resource: str) -> int:
    return max(node.free(resource), 0)


def _lacking(node: NodeInfo, typical: dict[str, int], idle: int, gpus: int) -> dict[str, float]:
    """What a GPU needs, of each resource that would not go round the idle ones."""
    lacking = {}
    for resource in _NEEDED:
        # The pods on a cluster's large machines say little about what its small ones run.
        half_share = node.allocatable.get(resource, 0) / gpus / 2
        need = min(typical.get(resource, half_share), half_share)
        if _left(node, resource) < need * idle:
            lacking[resource] = need
    return lacking


def _typical_needs(cluster: Cluster) -> Steps[dict[str, int]]:
    """The median of what the placed GPU pods ask for, for each GPU."""
    asked = {resource: Counter[int]() for resource in _NEEDED}
    for node in each_node(cluster):
        for pod in node.pods if (gpu := gpu_resource(node)) else ():
            if gpus := pod.requests.get(gpu):
                for resource, amounts in asked.items():
                    amounts[pod.requests.get(resource, 0) // gpus] += 1
        yield
    return {resource: _median(amounts) for resource, amounts in asked.items() if amounts}


def _median(amounts: Counter[int]) -> int:
    below, half = 0, amounts.total() / 2
    for amount in sorted(amounts):
        below += amounts[amount]
        if below >= half:
            break
    return amount
