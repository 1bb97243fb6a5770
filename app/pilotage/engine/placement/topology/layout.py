"""Laying out a gang that has levels: its parts go to domains, and its batches are spread."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import groupby
from operator import itemgetter

import numpy as np

from pilotage.cluster import Cluster, Nodes
from pilotage.engine.placement.domains import Domains, lack
from pilotage.engine.placement.members import MemberPlacer
from pilotage.engine.placement.request import GangLayout, GangRequest, RoomMaker
from pilotage.engine.placement.topology.parts import (
    Batch,
    Likeness,
    Part,
    by_devices,
    by_spec,
    parts_of,
)
from pilotage.engine.placement.topology.room import slots_for
from pilotage.engine.placement.topology.spreader import Spreader
from pilotage.engine.placement.topology.tree import Tree
from pilotage.model import Pod

# Where pods must leave, this many domains that would do are compared, the likeliest first.
DOMAINS_COMPARED = 8


class CloseLayout:
    """One try to place some members, which are added to `layout`. Use it in a trial."""

    def __init__(
        self,
        cluster: Cluster,
        domains: Domains,
        placer: MemberPlacer,
        tree: Tree,
        request: GangRequest,
        layout: GangLayout,
    ) -> None:
        self.spreader = Spreader(cluster, domains, placer, tree, request, layout)
        self._cluster, self._domains, self._placer, self._tree = cluster, domains, placer, tree
        self._request, self._layout = request, layout
        self._likeness: Likeness = by_devices

    def fill(self, members: Sequence[Pod], nodes: Nodes, room: RoomMaker | None) -> bool:
        """Place all of them, or none. Nobody leaves for a part that fits as things are."""
        ranked, rest = parts_of(self._request.gang, members, self._request.fellows)
        orders = [(ranked, rest)]
        if rest.members and any(each.spec.pod_affinity.near for each in ranked.members):
            orders.append((rest, ranked))
        differ = len(set(map(by_spec, members))) > len(set(map(by_devices, members)))
        for self._likeness in (by_devices, by_spec)[: 1 + differ]:
            for order in orders:
                rewind = self._placer.checkpoint(self._layout, room)
                if all(self._place_with_least(part, nodes, room) for part in order if part.members):
                    return True
                rewind()
        return False

    def lacks_room(self, members: list[Pod], nodes: Nodes) -> bool:
        """Whether they are sure not to fit, however far apart."""
        kinds = (each.members for each in Part(loose=members).contents(by_spec))
        return lack(nodes, self._domains.least(members, len(members))) or any(
            slots_for(self._cluster, self._domains, each, nodes, None).total.sum() < len(each)
            for each in kinds
        )

    def _place_with_least(self, part: Part, nodes: Nodes, room: RoomMaker | None) -> bool:
        return self._place(part, nodes, None) or bool(room and self._place(part, nodes, room))

    def _place(self, part: Part, nodes: Nodes, room: RoomMaker | None) -> bool:
        """Like members are shared out exactly. Others try one domain after another."""
        tree, anchor = self._tree, self._cluster.nodes.get(part.anchor)
        if anchor and part.required:
            nodes = tree.within(part.depth, tree.domain_of[part.depth][anchor.row], nodes)
        if not room and (batch := part.batch(self._likeness)):
            return self.spreader.spread(batch, nodes, None)
        return any(self._place_in_one(part, tier, room) for tier in self._tiers(part, nodes, room))

    def _place_in_one(self, part: Part, tier: Iterator[Nodes], room: RoomMaker | None) -> bool:
        """In the first of these domains that takes it, or where pods must leave, the cheapest."""
        found: list[tuple[tuple[float, ...], Nodes]] = []
        rewind, standing = self._placer.checkpoint(self._layout, room), None
        for nodes in tier:
            rewind()
            if standing := nodes if self._place_contents(part, nodes, room) else None:
                found.append((room.cost if room else (), nodes))
            enough = found and (not room or room.settles or len(found) == DOMAINS_COMPARED)
            if enough or self._placer.exhausted or (room and room.exhausted):
                break
        _, best = min(found, key=itemgetter(0), default=((), None))
        if best is None or best is standing:
            return best is not None
        rewind()
        return self._place_contents(part, best, room)

    def _place_contents(self, part: Part, nodes: Nodes, room: RoomMaker | None) -> bool:
        """All or none. The hardest to place go first, but after those that they may depend on."""

        def turn(each: Batch | Part) -> tuple[bool, bool, float, int]:
            first, anchored = each.members[0], isinstance(each, Part) and each.anchor
            follows = bool(first.spec.pod_affinity.near)
            return follows, not anchored, -self._domains.size(first), -len(each.members)

        rewind = self._placer.checkpoint(self._layout, room)
        for each in sorted(part.contents(self._likeness), key=turn):
            if isinstance(each, Part):
                placed = self._place(each, nodes, room)
            else:
                placed = self.spreader.spread(each, nodes, room)
            if not placed:
                rewind()
                return False
        return True

    def _tiers(self, part: Part, nodes: Nodes, room: RoomMaker | None) -> Iterator[Iterator[Nodes]]:
        """The domains that may take the part, in tiers that are equally near, the nearest first."""
        tree, kinds = self._tree, Part(loose=part.members).contents(self._likeness)
        largest_first = sorted(kinds, key=lambda each: -self._domains.size(each.members[0]))
        counts = [len(each.members) for each in largest_first]
        slots = [
            slots_for(self._cluster, self._domains, each.members, nodes, room)
            for each in largest_first
        ]
        widest = part.depth if part.required else 0
        asked = {} if room else self._domains.least(part.members, len(part.members))
        options: list[tuple[int, int, float, int]] = []
        shared = np.zeros(1, np.int64)  # How many of a domain's levels the gang is in already.
        for depth, used in enumerate(self.spreader.used()):
            shared = shared[tree.parent[depth]] + used
            totals = [tree.totals(depth, nodes, each.total) for each in slots]
            possible = tree.labelled[depth] & (np.transpose(totals) >= counts).all(axis=1)
            for resource, amount in asked.items():
                possible &= tree.totals(depth, nodes, nodes.free(resource).clip(0)) >= amount
            if depth == widest and not (possible.any() or room or self.spreader.closest.obstacle):
                # Trying the roomiest shows what stands in the way.
                possible[np.where(tree.labelled[depth], totals[0], -1).argmax()] = True
                possible &= tree.labelled[depth]
            found = np.flatnonzero(possible).tolist() if depth >= widest else ()
            options += ((-shared.item(i), -depth, totals[0].item(i), i) for i in found)
        for (_, depth), tier in groupby(sorted(options), key=itemgetter(0, 1)):
            column = nodes.pick(tree.domain_of[-depth])
            positions = [np.flatnonzero(column == each[-1]) for each in tier]
            if room:
                positions.sort(key=partial(slots[0].clearing, counts[0]))
            yield map(nodes.at, positions)
