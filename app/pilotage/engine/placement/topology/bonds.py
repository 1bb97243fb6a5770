"""The domain that each member must stay in, given where others of its subgroups are."""

from collections.abc import Sequence

from pilotage.cluster import Cluster, NodeInfo
from pilotage.engine.plan import Domain
from pilotage.framework import Gang
from pilotage.model import Pod


def domain_around(node: NodeInfo, plugin: str, levels: Sequence[str]) -> Domain | None:
    """The narrowest of these levels' domains that the node is in."""
    if not (path := [(key, node.labels[key]) for key in levels if key in node.labels]):
        return None
    return Domain(plugin, *path[-1], tuple(path[:-1]))


def required_domains(
    cluster: Cluster, plugin: str, gang: Gang, placed: Sequence[Pod]
) -> dict[str, Domain]:
    """By UID. A subgroup is where the first of its members among `placed` is."""
    nodes = {each.uid: (i, each.node_name) for i, each in enumerate(placed)}
    domains: dict[str, Domain] = {}
    for group in sorted(gang.subgroups, key=lambda each: gang.levels.index(each.topology)):
        _, name = min((nodes[uid] for uid in group.members if uid in nodes), default=(0, ""))
        node, levels = cluster.nodes.get(name), gang.levels[: gang.levels.index(group.topology) + 1]
        if group.required and node and (domain := domain_around(node, plugin, levels)):
            domains |= dict.fromkeys(group.members, domain)
    return domains


def keeps_subgroups(cluster: Cluster, gang: Gang, placed: Sequence[Pod]) -> bool:
    """Whether the members of each required subgroup share a domain."""
    nodes = {each.uid: node for each in placed if (node := cluster.nodes.get(each.node_name))}
    for group in gang.subgroups:
        levels = gang.levels[: gang.levels.index(group.topology) + 1]
        paths = {tuple(map(nodes[uid].labels.get, levels)) for uid in group.members if uid in nodes}
        if group.required and (len(paths) > 1 or any(path[-1] is None for path in paths)):
            return False
    return True
