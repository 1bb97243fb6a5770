"""NodePorts."""

from collections.abc import Iterator

import numpy as np

from pilotage.framework import SKIP, Fix, NodeInfo, Nodes, Plugin, Pod, Rejection, Skip
from pilotage.model.pod_spec import ANY_ADDRESS, HostPort

# A host port, or its number and protocol alone, which stand for it on whichever address.
_Key = HostPort | tuple[int, str]


def _ports(pod: Pod) -> list[tuple[_Key, int]]:
    return [(key, 1) for port in pod.spec.host_ports for key in (port, port[:2])]


def _rivals(wanted: HostPort) -> tuple[_Key, ...]:
    if wanted.address == ANY_ADDRESS:
        return (wanted[:2],)
    return wanted, wanted._replace(address=ANY_ADDRESS)


class NodePorts(Plugin):
    """Keeps a pod off nodes where one of its host ports is taken."""

    recheck = "node"
    reads_only = "node and pods"

    def __init__(self) -> None:
        self._taken = self.cluster.tally(_ports)

    def pre_filter(self, pod: Pod) -> Skip | None:
        return None if pod.spec.host_ports else SKIP

    def filter_nodes(self, pod: Pod, nodes: Nodes) -> Iterator[Rejection]:
        clashing = np.zeros(len(nodes), np.bool_)
        for rival in {key for wanted in pod.spec.host_ports for key in _rivals(wanted)}:
            if rival in self._taken.keys:
                clashing |= nodes.pick(self._taken.column(rival)) > 0
        yield Rejection(
            clashing,
            "node(s) didn't have free ports for the requested pod ports",
            detail=lambda node: _holders(pod, node),
        )

    def fixes(self, pod: Pod, _nodes: Nodes) -> Iterator[Fix]:
        for dropped in pod.spec.host_ports:
            rest = tuple(port for port in pod.spec.host_ports if port != dropped)
            yield Fix(f"drop the host port {dropped}", pod=pod.with_spec(host_ports=rest))


def _holders(pod: Pod, node: NodeInfo) -> str:
    return ", ".join(
        f"{wanted} is taken by {other.key}"
        for wanted in pod.spec.host_ports
        for other in node.pods
        if any(map(wanted.clashes, other.spec.host_ports))
    )
