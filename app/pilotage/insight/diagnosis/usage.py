"""Requests that are far from real use."""

from collections import defaultdict
from dataclasses import dataclass

from pilotage.cluster import Cluster
from pilotage.insight.diagnosis.entries import Cases, Entry, about
from pilotage.insight.diagnosis.readings import Readings
from pilotage.insight.diagnosis.workloads import workload_name
from pilotage.insight.steps import Steps, each_node

FAR_BELOW = 0.25
FAR_ABOVE = 1.5
# A smaller difference is not worth anyone's time, whatever the ratio.
_WORTH_TELLING = {"cpu": 1000, "memory": 2 * 2**30}


@dataclass(slots=True)
class _Sum:
    requested: float = 0
    used: float = 0


def misjudged_requests(cluster: Cluster, readings: Readings) -> Steps[list[Entry]]:
    sums = yield from _sums(cluster, readings)
    idle, greedy = Cases(), Cases()
    for (name, resource), each in sums.items():
        gap = abs(each.used - each.requested) / _WORTH_TELLING[resource]
        if gap >= 1 and not each.requested * FAR_BELOW <= each.used <= each.requested * FAR_ABOVE:
            (greedy if each.used > each.requested else idle).add(
                gap,
                f"{name} asks for {about(resource, each.requested)} {resource} "
                f"and uses {about(resource, each.used)}",
            )
        yield
    caveat = f"This is one sample, from {', '.join(sorted(readings.usage_sources))}."
    return [
        *greedy.entry(
            "requests-low",
            "warning",
            "Some requests are far below real use",
            f"Raise them: the scheduler takes these nodes for emptier than they are. {caveat}",
        ),
        *idle.entry(
            "requests-high",
            "info",
            "Some requests are far above real use",
            f"If their peaks allow it, lower them to free the room. {caveat}",
        ),
    ]


def _sums(cluster: Cluster, readings: Readings) -> Steps[dict[tuple[str, str], _Sum]]:
    """By workload and resource. A node stands for its pods where only its own use is known."""
    sums: defaultdict[tuple[str, str], _Sum] = defaultdict(_Sum)
    for node in each_node(cluster):
        measured = [
            (workload_name(pod), pod.spec.demand.held, usage)
            for pod in node.pods
            if not pod.reserved and (usage := readings.pod_usage(pod))
        ]
        whole = [(f"Node {node.name}", node.requested, readings.node_usage(node))]
        for name, requests, usage in measured or whole:
            for resource in _WORTH_TELLING:
                if resource in usage:
                    each = sums[name, resource]
                    each.requested += requests.get(resource, 0)
                    each.used += usage[resource]
        yield
    return sums
