"""Placing a batch of like members in the fewest domains."""

from collections.abc import Iterator, Sequence
from itertools import islice, pairwise

import numpy as np

from pilotage.cluster import Cluster, Floats, Ints, Mask, Nodes
from pilotage.engine.placement.domains import Domains
from pilotage.engine.placement.members import MemberPlacer, Pass, Pick
from pilotage.engine.placement.request import GangLayout, GangRequest, RoomMaker
from pilotage.engine.placement.topology.fewest import (
    Slices,
    cheapest_leaf,
    domain_costs,
    share_out,
    usable_room,
)
from pilotage.engine.placement.topology.parts import Batch, Slice
from pilotage.engine.placement.topology.room import Slots, slots_for
from pilotage.engine.placement.topology.tree import Tree
from pilotage.model import Pod

# After this many layouts that the filters refused, no node is expected to beat those tried.
MISSES_BEFORE_GUESSING = 8


class Spreader:
    """It shares the members out by estimates, places them, and learns from leaves that fall short.

    Members are added to `layout`. `closest` tells of the failure that came nearest.
    """

    def __init__(
        self,
        cluster: Cluster,
        domains: Domains,
        placer: MemberPlacer,
        tree: Tree,
        request: GangRequest,
        layout: GangLayout,
    ) -> None:
        self._cluster, self._domains, self._placer, self._tree = cluster, domains, placer, tree
        self._request, self._layout = request, layout
        self.closest = GangLayout(layout.domain)

    def used(self) -> list[Mask]:
        """The domains that the gang has members in."""
        return self._holding([*self._request.fellows, *self._layout.placed])

    def spread(self, batch: Batch, nodes: Nodes, room: RoomMaker | None) -> bool:
        """Place all of it, or none."""
        slots = slots_for(self._cluster, self._domains, batch.members, nodes, room)
        required = tuple(each for each in batch.slices if each.required)
        if required != batch.slices and self._spread(batch, nodes, slots, room):
            return True
        return self._spread(Batch(batch.members, required), nodes, slots, room)

    def note_failure(self, fitting: int, member: Pod, nodes: Nodes, slices: str = "") -> None:
        """That many more members would fit, and then this one fits on none of the nodes."""
        fitting += len(self._layout.placed)
        if fitting > self.closest.fitting or not self.closest.obstacle:
            self.closest = GangLayout(self._layout.domain, would_fit=fitting, arranged=slices)
            self.closest.blame(member, self._placer.filter(member, nodes))

    def _spread(self, batch: Batch, nodes: Nodes, slots: Slots, room: RoomMaker | None) -> bool:
        tree, count, slices = self._tree, len(batch.members), _by_depth(batch.slices)
        leaves = tree.totals(tree.depth, nodes, slots.total)
        measured, most_a_node = np.zeros(len(leaves), np.bool_), 0
        for misses in range(len(leaves) + 1):
            usable = usable_room(tree, leaves, slices)
            if usable[0][0] < count:
                break
            if misses >= MISSES_BEFORE_GUESSING:
                guess = tree.totals(tree.depth, nodes, np.minimum(slots.total, most_a_node))
                likely = usable_room(tree, np.where(measured, leaves, guess), slices)
                usable = likely if likely[0][0] >= count else usable
            shares = self._share_out(batch, nodes, slots, usable, slices)
            rewind, short = self._placer.checkpoint(self._layout, room), False
            for leaf, placed in self._place(batch, nodes, shares, leaves, room):
                leaves[leaf], measured[leaf], short = len(placed), True, True
                names = np.unique([each.node_name for each in placed], return_counts=True)
                most_a_node = max(most_a_node, names[1].max(initial=1))
            if not short:
                return True
            # As under a quota, the next member fits nowhere, so no other domain would do better.
            hopeless = not room and not self._placer.filter(batch.members[-1], nodes).feasible
            if hopeless:
                self.note_failure(0, batch.members[-1], nodes)
            rewind()
            if hopeless or self._placer.exhausted or (room and room.exhausted):
                return False
        if all(each.required for each in batch.slices) and not room:
            self._explain_shortage(batch, nodes, leaves)
        return False

    def _share_out(
        self, batch: Batch, nodes: Nodes, slots: Slots, usable: list[Ints], slices: Slices
    ) -> list[tuple[int, int]]:
        """Among equals: next to the neighbouring ranks, and the tightest or the least to clear."""
        tree, count, used = self._tree, len(batch.members), self.used()
        amounts = slots.busy * slots.price if slots.busy.any() else slots.total
        ties = [
            (tree.totals(depth, nodes, amounts) + 1) * ~near
            for depth, near in enumerate(self._holding(self._neighbours(batch.members)))
        ]
        costs = domain_costs(tree, count, used, ties)
        # Otherwise two domains that the gang is in already may cost less than a new one.
        one_is_best = count == 1 or not used[0].any()
        if one_is_best and (leaf := cheapest_leaf(tree, usable, costs, count)) >= 0:
            return [(leaf, count)]
        return share_out(tree, usable, costs, slices, count)

    def _place(
        self,
        batch: Batch,
        nodes: Nodes,
        shares: list[tuple[int, int]],
        leaves: Floats,
        room: RoomMaker | None,
    ) -> Iterator[tuple[int, list[Pod]]]:
        """Give each leaf its share. Yields those that fall short, with what they took."""
        members, layout = iter(batch.members), self._layout
        for leaf, count in shares:
            # Scores have nothing to choose in a leaf that ends up full, and hosts go by rank.
            pick = Pick.FIRST if count >= leaves[leaf] else Pick.BEST
            how = Pass(self._tree.within(self._tree.depth, leaf, nodes), pick, room)
            start = len(layout.placed)
            if not all(self._placer.place(m, how, layout) for m in list(islice(members, count))):
                yield leaf, layout.placed[start:]

    def _explain_shortage(self, batch: Batch, nodes: Nodes, leaves: Floats) -> None:
        """Count the members that the best domain takes, and fill one node to see what runs out."""
        tree, (members, slices), words = self._tree, batch, []
        depth = max((each.depth for each in slices if each.size == len(members)), default=0)
        smaller = [each for each in slices if each.size < len(members)]
        room = usable_room(tree, leaves, _by_depth(smaller))[depth] * tree.labelled[depth]
        words += [f"in one {tree.levels[depth - 1]}"] if depth else []
        words += (f"with each {size} in one {tree.levels[at - 1]}" for at, size, _ in smaller)
        inside = tree.within(depth, int(room.argmax()), nodes) if room.any() else nodes
        fitting = np.flatnonzero(fits := self._placer.filter(members[0], inside).fits)
        how, taken = Pass(inside.at(fitting[:1]), Pick.FIRST, None), 0
        rewind = self._placer.checkpoint(self._layout, None)
        while taken < len(members) - 1 and self._placer.place(members[taken], how, self._layout):
            taken += 1
        fits[fitting[:1]] = False
        more = int(room.max()) - taken
        self.note_failure(more, members[taken], inside.where(~fits), ", ".join(words))
        rewind()

    def _neighbours(self, members: Sequence[Pod]) -> list[Pod]:
        """The members with nodes whose ranks are next to these."""
        ranks, own = self._request.gang.ranks, {each.uid for each in members}
        pairs = pairwise(ranks) if self._request.fellows else ()
        beside = {uid for pair in pairs if not own.isdisjoint(pair) for uid in pair}
        return [each for each in self._request.fellows if each.uid in beside]

    def _holding(self, placed: Sequence[Pod]) -> list[Mask]:
        nodes = self._cluster.nodes
        return self._tree.holding(filter(None, (nodes.get(each.node_name) for each in placed)))


def _by_depth(slices: Sequence[Slice]) -> dict[int, int]:
    """An outer slice is a multiple of those in it."""
    return {depth: size for depth, size, _ in reversed(slices)}
