"""What reports need in order to be made in steps."""

from collections.abc import Iterator

from pilotage.cluster import Cluster, NodeInfo
from pilotage.engine.steps import Steps, finish

__all__ = ["Steps", "each_node", "finish"]


def each_node(cluster: Cluster) -> Iterator[NodeInfo]:
    """The nodes of this moment, less those that are gone when their turn comes."""
    return filter(None, map(cluster.nodes.get, list(cluster.nodes)))
