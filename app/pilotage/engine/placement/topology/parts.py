"""A gang's members and subgroups, nested, and gathered into batches that can be placed as one."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from pilotage.framework import Gang
from pilotage.model import Pod

# Tells which members are taken to be alike.
Likeness = Callable[[Pod], Hashable]


def by_devices(pod: Pod) -> Hashable:
    """A master and its workers often differ only in their memory, and belong side by side."""
    return frozenset((r, n) for r, n in pod.requests.items() if n and "/" in r) or by_spec(pod)


def by_spec(pod: Pod) -> Hashable:
    return id(pod.spec)


class Slice(NamedTuple):
    """Each run of `size` members shares a domain at that `depth`."""

    depth: int
    size: int
    required: bool


class Batch(NamedTuple):
    """Like members in the order of their ranks, and the slices that they come in."""

    members: list[Pod]
    slices: tuple[Slice, ...] = ()


@dataclass(eq=False)
class Part:
    """`members` share a domain at that `depth`: that of the node `anchor`, if one has a node.

    Those that are in none of its `parts` are `loose`.
    """

    depth: int = 0
    required: bool = True
    anchor: str = ""
    members: list[Pod] = field(default_factory=list)
    loose: list[Pod] = field(default_factory=list)
    parts: list["Part"] = field(default_factory=list)

    def batch(self, likeness: Likeness) -> Batch | None:
        """All of it as one batch, if it is that regular."""
        contents = list(self.contents(likeness))
        if self.anchor or len(contents) != 1 or not isinstance(inner := contents[0], Batch):
            return None
        own = [Slice(self.depth, len(self.members), self.required)] if self.depth else []
        return Batch(inner.members, (*own, *inner.slices))

    def contents(self, likeness: Likeness) -> Iterator["Batch | Part"]:
        """Like parts make one batch, and so do like loose members."""
        batches: dict[Hashable, Batch] = {}
        for part in self.parts:
            if batch := part.batch(likeness):
                key = likeness(batch.members[0]), batch.slices
                batches.setdefault(key, Batch([], batch.slices)).members.extend(batch.members)
            else:
                yield part
        for member in self.loose:
            batches.setdefault(likeness(member), Batch([])).members.append(member)
        yield from batches.values()


def in_rank_order(gang: Gang, members: Sequence[Pod]) -> list[Pod]:
    rank = {uid: i for i, uid in enumerate(gang.ranks)}
    return sorted(members, key=lambda each: rank.get(each.uid, len(rank)))


def parts_of(gang: Gang, members: Sequence[Pod], fellows: Sequence[Pod]) -> tuple[Part, Part]:
    """The members that have ranks, and the rest. `fellows` have nodes already."""
    ranked, rest, ranks = Part(), Part(), set(gang.ranks)
    nodes = {each.uid: each.node_name for each in fellows}
    paths = {each.uid: [ranked if each.uid in ranks or not ranks else rest] for each in members}
    for group in sorted(gang.subgroups, key=lambda each: -len(each.members)):
        inside = [paths[uid] for uid in group.members if uid in paths]
        anchor = min((nodes[uid] for uid in group.members if uid in nodes), default="")
        part = Part(gang.levels.index(group.topology) + 1, group.required, anchor)
        has_ranks = any(path[0] is ranked for path in inside)
        for path in inside:
            path[0] = ranked if has_ranks else rest
            path.append(part)
    for member in in_rank_order(gang, members):
        path = paths[member.uid]
        for outer, inner in zip([None, *path], path, strict=False):
            if outer and not inner.members:
                outer.parts.append(inner)
            inner.members.append(member)
        path[-1].loose.append(member)
    return ranked, rest
