"""From what a gang asks of topology to its levels, ranks and subgroups."""

from collections.abc import Collection, Hashable, Iterable, Sequence
from dataclasses import replace
from itertools import pairwise

from pilotage.framework import ClusterView, Gang, Pod, Subgroup
from pilotage.model import BadInput
from pilotage_plugins.gangs.dialect import Inferred
from pilotage_plugins.gangs.levels import Levels, Near
from pilotage_plugins.gangs.marks import Marks, agreed, mark, setting, short
from pilotage_plugins.gangs.ranks import Rank, ranks_of
from pilotage_plugins.gangs.topology_marks import (
    OF_A_POD_SET,
    OF_THE_GANG,
    POD_SET_GROUP,
    REQUIRED,
    UNCONSTRAINED,
    asked_of_a_pod_set,
    asked_of_the_gang,
)


def with_topology(
    gang: Gang,
    cluster: ClusterView,
    configured: Sequence[str],
    members: Collection[Pod],
    found: Inferred,
) -> Gang:
    """Raises `BadInput` if what is asked cannot be had."""
    of_owner = {**found.origin.labels, **found.annotations} if found.origin else {}
    keys = set(of_owner).union(*{e.annotations for e in members}, *{e.labels for e in members})
    marks = {key: _agreed(key, members, of_owner) for key in sorted(keys & OF_THE_GANG)}
    in_sets = keys & OF_A_POD_SET
    if not (configured or in_sets or found.near or found.subgroups or marks.keys() - {REQUIRED}):
        return replace(gang, topology=short(marks.get(REQUIRED, "")))
    started = any(each.node_name for each in members)
    if len(members) < gang.size and not started:
        return gang
    cutter = _Cutter(Levels(cluster, configured), members, started or found.ranks_missing)
    cutter.within_owners = found.ranks_missing
    ranks = ranks_of(members, keys)
    close = [each for each in ranks if _needs_devices(each.pod)] or ranks
    cutter.cut(close, [*asked_of_the_gang(marks), *found.near])
    for near, uids in found.subgroups:
        cutter.cut([each for each in ranks if each.pod.uid in uids], [near])
    free = cutter.cut_pod_sets(ranks, close, in_sets, of_owner) if in_sets else set()
    ranked = tuple(each.pod.uid for each in close if each.pod.uid not in free)
    return cutter.apply(gang, ranked) if ranked or cutter.subgroups else gang


def _agreed(key: str, members: Collection[Pod], of_owner: Marks) -> str:
    said = setting(members, lambda _, text: text.strip(), key)
    return agreed(key, said | ({of_owner[key].strip()} if key in of_owner else set())) or ""


def _needs_devices(pod: Pod) -> bool:
    return bool(pod.spec.resource_claims) or any(n and "/" in r for r, n in pod.requests.items())


class _Cutter:
    """Cuts a gang into subgroups. Once it has `started`, members may be missing from them.

    With `within_owners`, no slice spans two Jobs, as the Jobs' sizes cannot be told.
    """

    def __init__(self, levels: Levels, members: Collection[Pod], started: bool) -> None:
        self.subgroups: list[Subgroup] = []
        self.within_owners = False
        self._levels, self._started = levels, started
        first_bind = min(
            (each.scheduled or each.created for each in members if each.node_name), default=0
        )
        # A replacement has another name than the member that it replaces.
        self._names_give_ranks = not first_bind or all(e.created <= first_bind for e in members)

    def apply(self, gang: Gang, ranks: tuple[str, ...]) -> Gang:
        subgroups = sorted(dict.fromkeys(self.subgroups), key=lambda each: -len(each.members))
        innermost: dict[str, int] = {}
        for number, each in enumerate(subgroups):
            if len({innermost.get(uid) for uid in each.members}) > 1:
                raise BadInput(
                    "its slices and subgroups overlap, and neither lies within the other"
                )
            innermost |= dict.fromkeys(each.members, number)
        return replace(gang, levels=tuple(self._levels.keys), ranks=ranks, subgroups=(*subgroups,))

    def cut_pod_sets(
        self, ranks: list[Rank], close: list[Rank], keys: set[str], of_owner: Marks
    ) -> set[str]:
        """Gives the UIDs of the members that ask to be unconstrained."""
        sets: dict[Hashable, tuple[dict[str, str], list[Rank]]] = {}
        binding, free = {each.pod.uid for each in close}, set[str]()
        for rank in ranks:
            marks = {key: (mark(rank.pod, key) or of_owner.get(key, "")).strip() for key in keys}
            if group := marks.get(POD_SET_GROUP):
                sets.setdefault(group, (marks, []))[1].append(rank)
            elif rank.pod.uid in binding or any(mark(rank.pod, key) for key in keys):
                template = rank.role, rank.pod.uid in binding, *marks.values()
                sets.setdefault(template, (marks, []))[1].append(rank)
        for marks, alike in sets.values():
            asked = list(asked_of_a_pod_set(marks))
            lone = len(alike) == 1 < len(ranks)
            if lone and alike[0].pod.uid not in binding:
                continue
            # An owner's slices are for its workers, and not for a lone master.
            self.cut(alike, [each for each in asked if not (lone and each.size)])
            if marks.get(UNCONSTRAINED) == "true" and not asked:
                free.update(each.pod.uid for each in alike)
        return free

    def cut(self, ranks: list[Rank], asked: Iterable[Near]) -> None:
        for near in asked if ranks else ():
            label = self._levels.label_of(near)
            for uids in self._runs(ranks, near.size) if label else ():
                self.subgroups.append(Subgroup(frozenset(uids), label, near.required))

    def _runs(self, ranks: list[Rank], size: int) -> Iterable[list[str]]:
        if size < 0 and not ranks[0].replica:
            raise BadInput("kueue.x-k8s.io/podset-slice-size is missing")
        if size > 0 and len(ranks) % size and not self._started:
            raise BadInput(f"slices of {size} do not divide its {len(ranks)} members")
        if size > 0 and not (self._names_give_ranks or all(each.stated for each in ranks)):
            return ()
        runs: dict[Hashable, list[str]] = {}
        for rank, place in zip(ranks, self._places(ranks, size), strict=True):
            run = (rank.role, rank.replica) if size < 0 else size and place // size
            owner = rank.pod.owner if size and self.within_owners else None
            runs.setdefault((run, owner), []).append(rank.pod.uid)
        return runs.values()

    def _places(self, ranks: list[Rank], size: int) -> Sequence[int]:
        """From 0 through all roles, with gaps for the members that are missing."""
        if not self._started:
            return range(len(ranks))
        places, offset = [ranks[0].place], 0
        for last, rank in pairwise(ranks):
            offset += last.place + 1 if rank.role != last.role else 0
            places.append(offset + rank.place)
        # Workers count from 1 where their leader is not among them.
        from_one = places[0] > 0 and size > 0 and places[-1] % size == 0
        return [each - from_one for each in places]
