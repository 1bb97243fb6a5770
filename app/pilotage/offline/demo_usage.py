"""Made-up use for the demo cluster, which has no metrics-server to ask."""

from pilotage.framework import NodeInfo, Plugin, Pod

_RESOURCES = ("cpu", "memory")
# By the label `app`: the parts of its CPU and memory requests that a pod uses.
_PARTS = {"api": (2.4, 0.9), "etl": (0.1, 0.2), "notebook": (0.05, 0.4), "spark": (0.95, 0.8)}
_USUAL = 0.55, 0.7


class MadeUpUsage(Plugin):
    """Reports a fixed part of each pod's requests as its use. It measures nothing."""

    def pod_usage(self, pod: Pod) -> dict[str, float]:
        parts = _PARTS.get(pod.labels.get("app", ""), _USUAL)
        return {
            resource: pod.requests.get(resource, 0) * part
            for resource, part in zip(_RESOURCES, parts, strict=True)
        }

    def node_usage(self, node: NodeInfo) -> dict[str, float]:
        usages = [self.pod_usage(pod) for pod in node.pods]
        return {resource: sum(each[resource] for each in usages) for resource in _RESOURCES}
