"""How many like members each node has room for, as it is or once pods have left."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pilotage.cluster import Cluster, Floats, Ints, Nodes
from pilotage.engine.placement.affinity_sets import selects
from pilotage.engine.placement.domains import Domains
from pilotage.engine.placement.request import RoomMaker
from pilotage.engine.placement.shapes import shape_of
from pilotage.model import Pod
from pilotage.model.node import HOSTNAME

# A rule may tell members of one spec apart, by a label. The filters are run for this many
# members of a spec, and for this many specs.
MAX_SAMPLES = 8


class Slots(NamedTuple):
    """Of each node's `total`, some are `busy` until pods leave. `price` ranks the nodes by that."""

    total: Floats
    busy: Floats
    price: Floats

    def clearing(self, count: int, positions: Ints) -> tuple[float, float]:
        """For that many members on these nodes: the highest price, and how many slots to clear."""
        total, busy, price = (each[positions] for each in self)
        if (short := count - (total - busy).sum()) <= 0:
            return 0, 0
        order = price.argsort()
        return price[order[min(busy[order].cumsum().searchsorted(short), len(order) - 1)]], short


def slots_for(
    cluster: Cluster, domains: Domains, members: Sequence[Pod], nodes: Nodes, room: RoomMaker | None
) -> Slots:
    """An estimate, which only placing the members can confirm. Each slot takes any of them."""
    kinds: dict[int, list[Pod]] = {}
    for member in members:
        kinds.setdefault(id(member.spec), []).append(member)
    free = total = np.full(len(nodes), np.inf)
    price = np.zeros(len(nodes))
    for alike in sorted(kinds.values(), key=lambda each: -domains.size(each[0]))[:MAX_SAMPLES]:
        samples = {shape_of(each): each for each in alike[:: -(-len(alike) // MAX_SAMPLES)]}
        most = 1 if _one_a_host(cluster, alike) else np.inf
        now = later = np.max([domains.room(each, nodes) for each in samples.values()], axis=0)
        if room:
            slots, prices = room.outlook(alike[0], nodes)
            later = np.maximum(now, np.minimum(slots, domains.room(alike[0], nodes, victims=True)))
            price = np.maximum(price, np.unique(prices, return_inverse=True)[1] + 1)
        free, total = np.minimum(free, now).clip(0, most), np.minimum(total, later).clip(0, most)
    return Slots(total, total - free, price)


def _one_a_host(cluster: Cluster, alike: Sequence[Pod]) -> bool:
    terms = (each for each in alike[0].spec.pod_affinity.apart if each.topology_key == HOSTNAME)
    return any(all(selects(cluster, term, each) for each in alike) for term in terms)
