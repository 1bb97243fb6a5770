"""Sharing out like members among the leaves of a tree, so that they span the fewest domains.

Taking the roomiest block first can cost a rack more than needed. So this is a knapsack at each
domain, and exact: it finds the cheapest way to hold each number of members, from the leaves up.
"""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from pilotage.cluster import Floats, Ints, Mask
from pilotage.engine.placement.topology.tree import Tree

# By depth: a domain there takes only a multiple of this many members, and must have its label.
Slices = Mapping[int, int]


def usable_room(tree: Tree, leaves: Floats, slices: Slices) -> list[Ints]:
    """At each depth, how many members each domain takes, given the room of the leaves."""
    found: list[Ints] = []
    sums: Floats | Ints = leaves
    for depth in range(tree.depth, -1, -1):
        room = sums.astype(np.int64)
        if size := slices.get(depth):
            room = room // size * size * tree.labelled[depth]
        found.insert(0, room)
        sums = np.bincount(tree.parent[depth], room, len(tree.parent[max(depth - 1, 0)]))
    return found


def domain_costs(
    tree: Tree, count: int, used: Sequence[Mask], tie_breaks: Sequence[Floats]
) -> list[Floats]:
    """What it costs to have members in each domain. One that is `used` already adds nothing.

    One more domain costs more than all the narrower ones, and any costs more than the `tie_breaks`,
    of which the narrowest count first. Nodes that lack a level's label come last.
    """
    costs: list[Floats] = [np.zeros(1)] * (tree.depth + 1)
    weight = tie_weight = 1.0
    for depth in range(tree.depth, 0, -1):
        most = min(count, len(used[depth])) + 1
        tie_weight /= tie_breaks[depth].sum() + 2
        domains = np.where(tree.labelled[depth], 1, most) * ~used[depth]
        costs[depth] = domains * weight + tie_breaks[depth] * tie_weight
        weight *= 2 * most
    return costs


def cheapest_leaf(tree: Tree, room: Sequence[Ints], costs: Sequence[Floats], count: int) -> int:
    """Of those that take all the members and have every label. It is -1 if there is none."""
    total = np.zeros(1)
    for depth in range(1, tree.depth + 1):
        possible = (room[depth] >= count) & tree.labelled[depth]
        total = np.where(possible, total[tree.parent[depth]] + costs[depth], np.inf)
    return int(total.argmin()) if np.isfinite(total).any() else -1


def share_out(
    tree: Tree, room: Sequence[Ints], costs: Sequence[Floats], slices: Slices, count: int
) -> list[tuple[int, int]]:
    """The leaves, in the order of the ranks, and the members for each. There must be room."""
    knapsack = _Knapsack(tree, room, costs, slices, count)
    knapsack.offers(0, 0)
    return list(knapsack.shares(0, 0, count))


class _Knapsack:
    def __init__(
        self, tree: Tree, room: Sequence[Ints], costs: Sequence[Floats], slices: Slices, count: int
    ) -> None:
        self._tree, self._costs, self._slices = tree, costs, slices
        self._room = [np.minimum(each, count).tolist() for each in room]
        # For a domain, each child with what it takes of each number, if later children take none.
        self._taken: dict[tuple[int, int], list[tuple[int, Ints]]] = {}

    def offers(self, depth: int, domain: int) -> list[tuple[int, float]]:
        """The most members that the domain takes at each cost."""
        room, own = self._room[depth][domain], self._costs[depth].item(domain)
        if depth == self._tree.depth:
            return [(room, own)]
        least = np.full(room + 1, np.inf)
        least[0] = 0
        children = self._taken[depth, domain] = []
        for child in range(*self._tree.parent[depth + 1].searchsorted([domain, domain + 1])):
            if self._room[depth + 1][child]:
                least, taken = _with_child(least, self.offers(depth + 1, child))
                children.append((child, taken))
        counts = np.arange(size := self._slices.get(depth, 1), room + 1, size)
        costs = least[counts] + own
        last = np.append(costs[:-1] < costs[1:], True)
        return list(zip(counts[last].tolist(), costs[last].tolist(), strict=True))

    def shares(self, depth: int, domain: int, count: int) -> Iterator[tuple[int, int]]:
        """The roomiest of the chosen children are filled, and the last gets what is left."""
        if depth == self._tree.depth:
            yield domain, count
            return
        chosen, left = [], count
        for child, taken in reversed(self._taken[depth, domain]):
            if left > 0 and (most := taken.item(left)):
                chosen.append((-most, child))
                left -= most
        for most, child in sorted(chosen):
            if count > 0:
                yield from self.shares(depth + 1, child, min(-most, count))
            count += most


def _with_child(least: Floats, offers: Sequence[tuple[int, float]]) -> tuple[Floats, Ints]:
    """The least cost of each number with one more child, and the offer that it then takes."""
    size, most = len(least), offers[-1][0]
    padded = np.concatenate((np.zeros(most), least))
    better, taken = least.copy(), np.zeros(size, np.min_scalar_type(most))
    for count, cost in offers:
        with_it = padded[most - count : most - count + size] + cost
        cheaper = with_it < better
        better[cheaper], taken[cheaper] = with_it[cheaper], count
    return better, taken
