"""The NodeInfo cache, with its columns and indexes."""

from pilotage.cluster.arrays import Floats, Ints, Mask
from pilotage.cluster.cluster import Cluster
from pilotage.cluster.node_info import NodeInfo
from pilotage.cluster.nodes import Nodes
from pilotage.cluster.queries import ClusterView
from pilotage.cluster.selector_index import PodQuery

__all__ = [
    "Cluster",
    "ClusterView",
    "Floats",
    "Ints",
    "Mask",
    "NodeInfo",
    "Nodes",
    "PodQuery",
]
