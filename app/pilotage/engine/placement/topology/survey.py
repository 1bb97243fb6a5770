"""How near each domain comes to taking a gang, for `explain`."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pilotage.cluster import Cluster
from pilotage.engine.placement.domains import Domains
from pilotage.engine.placement.request import GangRequest
from pilotage.engine.placement.topology.parts import Part, by_devices, parts_of
from pilotage.engine.placement.topology.room import slots_for
from pilotage.engine.placement.topology.tree import Tree
from pilotage.model import Pod

DOMAINS_LISTED = 10


class Level(NamedTuple):
    """The gang `spans` that many of its domains, if it has places.

    `room` has the roomiest domains, by their paths, with how many of `members` each would take.
    Those are the waiting members of the largest kind.
    """

    label: str
    spans: int | None
    members: int
    room: list[tuple[str, int]]


def survey(
    cluster: Cluster, domains: Domains, request: GangRequest, placed: Sequence[Pod]
) -> list[Level]:
    """Call it with the waiting members lifted. `placed` has all members, each on its node."""
    gang, nodes = request.gang, cluster.all_nodes()
    tree = Tree(cluster, list(dict.fromkeys(filter(None, (gang.topology, *gang.levels)))))
    waiting = Part(loose=parts_of(gang, request.members, ())[0].members).contents(by_devices)
    largest = max((each.members for each in waiting), key=lambda m: domains.size(m[0]), default=[])
    slots = slots_for(cluster, domains, largest, nodes, None).total if largest else nodes.rows * 0
    ranked = set(gang.ranks)
    homes = (
        cluster.nodes.get(each.node_name) for each in placed if each.uid in ranked or not ranked
    )
    used, found = tree.holding(filter(None, homes)), []
    for depth, label in enumerate(tree.levels, 1):
        room = tree.totals(depth, nodes, slots) * tree.labelled[depth]
        listed = []
        for domain in np.argsort(-room, kind="stable")[:DOMAINS_LISTED].tolist():
            if room[domain]:
                labels = tree.within(depth, domain, nodes)[0].labels
                path = "/".join(labels.get(key, "") for key in tree.levels[:depth])
                listed.append((path, min(int(room[domain]), len(largest))))
        found.append(Level(label, int(used[depth].sum()) or None, len(largest), listed))
    return found
