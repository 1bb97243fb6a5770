"""NodeUnschedulable."""

from collections.abc import Iterator
from dataclasses import replace

from pilotage.framework import Fix, Node, Nodes, Plugin, Pod, Rejection
from pilotage.model import Taint
from pilotage.model.taints import untolerated

CORDON = (Taint("node.kubernetes.io/unschedulable", "", "NoSchedule"),)
MAX_SUGGESTIONS = 5


def _cordoned(node: Node) -> bool | None:
    return node.unschedulable or None


class NodeUnschedulable(Plugin):
    """Keeps pods off cordoned nodes."""

    reads_only = "node object"

    def filter_nodes(self, pod: Pod, nodes: Nodes) -> Iterator[Rejection]:
        groups = self.cluster.groups("cordoned", _cordoned)
        if len(groups.values) > 1 and untolerated(CORDON, pod.spec.tolerations):
            yield Rejection(
                nodes.pick(groups.codes) > 0,
                "node(s) were unschedulable",
                detail=lambda _: "the node is cordoned",
                unresolvable=True,
            )

    def fixes(self, _pod: Pod, nodes: Nodes) -> Iterator[Fix]:
        for info in list(nodes)[:MAX_SUGGESTIONS]:
            # The node controller removes the matching taint along with the cordon.
            taints = tuple(taint for taint in info.taints if taint not in CORDON)
            node = replace(info.node, unschedulable=False, taints=taints)
            yield Fix(f"uncordon {info.name}", nodes=(node,))
