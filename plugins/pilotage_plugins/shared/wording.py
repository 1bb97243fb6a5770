"""Phrases for the details that `explain` shows."""

from pilotage.framework import ClusterView, NodeInfo, PodQuery


def label_of(node: NodeInfo, key: str) -> str:
    return f"{key}={node.labels[key]}" if key in node.labels else f"no {key} label"


def pods_in_domain(cluster: ClusterView, query: PodQuery, node: NodeInfo, key: str) -> str:
    """Name a pod that matches, among those that share a topology value with the node."""
    counts, codes = cluster.count_pods(query), cluster.label(key).codes
    nodes = cluster.all_nodes()
    holders = nodes.where(nodes.pick((codes == codes[node.row]) & (counts > 0)))
    if not holders:
        return ""
    first = min(pod.key for pod in holders[0].pods if query.matches(pod))
    others = int(holders.pick(counts).sum()) - 1
    return f"{first} and {others} more" if others else first
