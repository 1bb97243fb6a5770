"""What one failed layout tells about other domains, so that a gang is not tried in each."""

from collections import Counter
from collections.abc import Hashable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pilotage.cluster import Cluster, Floats, Nodes
from pilotage.engine.placement.affinity_sets import selects
from pilotage.engine.placement.domains import Domains
from pilotage.engine.placement.shapes import shape_of
from pilotage.model import Pod
from pilotage.model.affinity import PodTerm

# Each kind of member that is looked at costs one run of the filters on all nodes.
MAX_KINDS = 16


class _Kind(NamedTuple):
    """`members` of one shape, the column of the `room` for them, and the keys that part them."""

    members: int
    room: Floats
    apart_by: list[str]


class Bounds:
    """An upper bound on the members that a domain takes. Call it with none of them placed.

    It counts on a member making no room for another, except through affinity and spread.
    With `victims`, only what no preemption could mend counts.
    """

    def __init__(
        self,
        cluster: Cluster,
        domains: Domains,
        members: Sequence[Pod],
        *,
        victims: bool = False,
    ) -> None:
        self._cluster, self._domains = cluster, domains
        self._members, self._victims = members, victims
        self._kinds: dict[Hashable, _Kind] = {}
        # For an anti-affinity term, how many members both have it and are selected by it.
        self._loners: dict[PodTerm, int] = {}

    def learn(self, left_out: Sequence[Pod]) -> None:
        """Look at members that found no node, one for each spec."""
        for pod in {id(each.spec): each for each in reversed(left_out)}.values():
            if len(self._kinds) < MAX_KINDS and shape_of(pod) not in self._kinds:
                self._kinds[shape_of(pod)] = self._kind_of(pod)

    def most(self, nodes: Nodes) -> int:
        left_out = 0
        for members, column, keys in self._kinds.values():
            room = nodes.pick(column)
            fitting = min([room.sum(), *(self._one_each(key, nodes, room) for key in keys)])
            left_out += members - int(min(fitting, members))
        anywhere = np.full(len(nodes), np.inf)
        for term, members in self._loners.items():
            fitting = self._one_each(term.topology_key, nodes, anywhere)
            left_out = max(left_out, members - int(min(fitting, members)))
        return len(self._members) - left_out

    def likeness(self, nodes: Nodes) -> Hashable:
        """Equal for domains whose nodes have the same free resources and take the same members.

        It is `None` if there are too many kinds of member to tell.
        """
        if not (rooms := self._rooms):
            return None
        columns = *map(nodes.free, self._resources), *map(nodes.pick, rooms)
        return tuple(sorted(zip(*(each.tolist() for each in columns), strict=True)))

    @cached_property
    def _rooms(self) -> list[Floats]:
        kinds = {(id(each.spec), each.claims, each.disks): each for each in self._members}
        if len(kinds) > MAX_KINDS:
            return []
        return [
            (self._kinds.get(shape_of(each)) or self._kind_of(each)).room for each in kinds.values()
        ]

    @cached_property
    def _resources(self) -> set[str]:
        return {"pods"}.union(*(each.requests for each in self._members))

    @cached_property
    def _shapes(self) -> Counter[Hashable]:
        return Counter(map(shape_of, self._members))

    def _kind_of(self, pod: Pod) -> _Kind:
        rules, everywhere = pod.spec.pod_affinity, self._cluster.all_nodes()
        column = np.zeros(len(self._cluster.present))
        column[everywhere.rows] = self._domains.room(pod, everywhere, victims=self._victims)
        apart = [term for term in rules.apart if selects(self._cluster, term, pod)]
        for term in apart:
            if term not in self._loners and len(self._loners) < MAX_KINDS:
                self._loners[term] = sum(
                    term in each.spec.pod_affinity.apart and selects(self._cluster, term, each)
                    for each in self._members
                )
        keys = list({term.topology_key for term in apart})
        return _Kind(self._shapes[shape_of(pod)], column, keys)

    def _one_each(self, key: str, nodes: Nodes, room: Floats) -> float:
        """The room for pods that share no value of a label. Nodes without it are not limited."""
        codes = nodes.pick(self._cluster.label(key).codes)
        return len(set(codes[(codes > 0) & (room > 0)].tolist())) + float(room[codes == 0].sum())
