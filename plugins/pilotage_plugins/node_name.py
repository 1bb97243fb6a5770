"""NodeName."""

from collections.abc import Iterator

from pilotage.framework import Fix, Nodes, Plugin, Pod, Rejection


class NodeName(Plugin):
    """Keeps a pod that names its node off all others."""

    reads_only = "node object"

    def filter_nodes(self, pod: Pod, nodes: Nodes) -> Iterator[Rejection]:
        if pod.node_name:
            yield Rejection(
                ~nodes.pick(self.cluster.named([pod.node_name])),
                "node(s) didn't match the requested node name",
                detail=lambda _: f"spec.nodeName is {pod.node_name}",
                unresolvable=True,
            )

    def fixes(self, pod: Pod, _nodes: Nodes) -> Iterator[Fix]:
        yield Fix(f"drop nodeName {pod.node_name}", pod=pod.on(""))
