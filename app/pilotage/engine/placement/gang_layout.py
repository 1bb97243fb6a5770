"""Finding a node for every member of a gang, inside a trial."""

from collections import deque
from collections.abc import Hashable, Iterator
from dataclasses import replace
from functools import cached_property, reduce
from operator import itemgetter

from pilotage.cluster import Cluster, Nodes
from pilotage.engine.clock import Clock
from pilotage.engine.ledger import Ledger
from pilotage.engine.placement.affinity_sets import AffinitySet, affinity_sets
from pilotage.engine.placement.bounds import Bounds
from pilotage.engine.placement.domains import Domains, lack
from pilotage.engine.placement.members import OUT_OF_TIME, MemberPlacer, Pass, Pick
from pilotage.engine.placement.request import GangLayout, GangRequest, RoomMaker
from pilotage.engine.placement.topology.bonds import keeps_subgroups
from pilotage.engine.placement.topology.layout import CloseLayout
from pilotage.engine.placement.topology.parts import in_rank_order
from pilotage.engine.placement.topology.survey import Level, survey
from pilotage.engine.placement.topology.tree import Tree
from pilotage.engine.plan import Domain
from pilotage.engine.runtime.hooks import check_size
from pilotage.engine.runtime.profiles import Profiles
from pilotage.framework.upstream import DEVICES
from pilotage.model import Pod
from pilotage.model.limits import excess


def _within_limits(request: GangRequest) -> GangRequest:
    """Without the members that are too large to judge, if the gang can start without them."""
    members = [each for each in request.members if not excess(each)]
    for each in request.members if len(members) < request.needed else ():
        check_size(each)
    return request._replace(members=members)


def _fuller(first: GangLayout | None, second: GangLayout) -> GangLayout:
    return first if first and first.fitting >= second.fitting else second


def _depends_on_fellows(member: Pod) -> bool:
    spec = member.spec
    return bool(spec.pod_affinity.near or member.claims) or any(each.hard for each in spec.spread)


class GangPlacer:
    """Use it in the `view` of the weakest member. It breaks ties alike, so its reasons stay."""

    def __init__(
        self,
        cluster: Cluster,
        profiles: Profiles,
        ledger: Ledger,
        clock: Clock,
        request: GangRequest,
    ) -> None:
        self._cluster, self._profiles, self._ledger = cluster, profiles, ledger
        request = _within_limits(request)
        self._request, self._domains = request, Domains(cluster, profiles)
        self._placer = MemberPlacer(cluster, profiles, ledger, clock, self._domains, request)
        # Large members are hard to place, and go first.
        self._by_size = sorted(request.members, key=lambda each: -self._domains.size(each))
        for member in request.members:
            cluster.lift(member.uid)

    def best(self) -> GangLayout:
        """The layout in the tightest domain that takes the gang, or else the closest attempt."""
        request, bounds = self._request, self.bounds()
        closest: GangLayout | None = None
        hopeless: list[tuple[int, Domain | None, Nodes]] = []
        failed: set[Hashable] = set()
        for domain, nodes in self._in_turn():
            if closest and (most := bounds.most(nodes)) < request.needed:
                hopeless.append((most, domain, nodes))
            elif not (failed and bounds.likeness(nodes) in failed):
                layout = self._try(domain, nodes)
                if len(layout.placed) >= request.needed or not domain:
                    return layout
                closest = _fuller(closest, layout)
                if self.exhausted:
                    return closest
                bounds.learn(layout.left_out)
                if self._is_local(layout) and (likeness := bounds.likeness(nodes)):
                    failed.add(likeness)
        if not closest:
            return GangLayout(None, obstacle=f"no node has the label {request.gang.topology}")
        if hopeless:  # The reason should be that of the domain which takes the most.
            most, domain, nodes = max(hopeless, key=itemgetter(0))
            if most > closest.fitting:
                return _fuller(closest, self._try(domain, nodes))
        return closest

    def bounds(self, members: list[Pod] | None = None, *, victims: bool = False) -> Bounds:
        members = members or self._by_size
        return Bounds(self._cluster, self._domains, members, victims=victims)

    def domains(
        self, nodes: Nodes, *, tightest_first: bool = False
    ) -> list[tuple[Domain | None, Nodes]]:
        request = self._request
        if not (key := request.gang.topology):
            return [(None, nodes)]
        found = [
            each for each in self._domains.split(key, nodes) if request.value in (None, each[0])
        ]
        if tightest_first:
            found = self._domains.tightest_first(found, request.members, request.needed)
        return [(Domain(request.plugin, key, value), part) for value, part in found]

    def fill(
        self,
        domain: Domain | None,
        nodes: Nodes,
        count: int,
        *,
        pack: bool = False,
        room: RoomMaker | None = None,
    ) -> GangLayout:
        """Place that many members, or as many as fit. They stay placed until the trial ends."""
        how = Pass(nodes, Pick.FULLEST if pack else Pick.BEST, room)
        with self._placer.sharing_volumes():
            if self._request.gang.levels:
                return self._fill_close(domain, count, how)
            return self._fill_anywhere(domain, count, how)

    def survey(self, placed: list[Pod]) -> list[Level]:
        return survey(self._cluster, self._domains, self._request, placed)

    @property
    def exhausted(self) -> bool:
        return self._placer.exhausted

    def _fill_anywhere(self, domain: Domain | None, count: int, how: Pass) -> GangLayout:
        layout, members = GangLayout(domain), self._by_size
        if len(members) > count and how.pick is Pick.BEST:
            # Not all will start now, so the important ones should.
            members = sorted(members, key=lambda each: -each.priority)
        spare = len(members) - count
        for tied in affinity_sets(self._cluster, members):
            wanted = min(count - len(layout.placed), len(tied.members))
            first = self._where_to_begin(tied, wanted, spare, how) if tied.keys else how.nodes
            self._placer.place_some(tied.members, wanted, first, how, layout)
        return layout

    def _fill_close(self, domain: Domain | None, count: int, how: Pass) -> GangLayout:
        """Being close never keeps out a gang that has no required subgroup."""
        request, layout = self._request, GangLayout(domain)
        everyone = in_rank_order(request.gang, request.members)
        everyone.sort(key=lambda each: (each.uid not in self._ledger.claims, -each.priority))
        starting = everyone[:count]
        if not how.room and self._stay_where_claimed(starting, how.nodes, layout):
            return layout
        close = CloseLayout(self._cluster, self._domains, self._placer, self._tree, request, layout)
        if len(everyone) > count and not how.room and close.fill(everyone, how.nodes, None):
            # The spare members come singly, and find this room next to the others.
            spare = {each.uid for each in everyone[count:]}
            for uid in spare:
                self._cluster.lift(uid)
            return GangLayout(domain, [each for each in layout.placed if each.uid not in spare])
        if close.fill(starting, how.nodes, how.room):
            return GangLayout(domain, layout.placed)
        closest = close.spreader.closest
        closest.would_fit = min(closest.would_fit, count - 1)
        if self.exhausted or not closest.obstacle:
            closest.obstacle = OUT_OF_TIME if self.exhausted else layout.obstacle or "no nodes"
        may_scatter = not any(each.required for each in request.gang.subgroups)
        has_choice = how.room or len(everyone) > count
        if may_scatter and (has_choice or not close.lacks_room(everyone, how.nodes)):
            return self._fill_anywhere(domain, count, how)
        return closest

    def _stay_where_claimed(self, members: list[Pod], nodes: Nodes, layout: GangLayout) -> bool:
        """As after preemption or a reservation, which chose these places by the same rules."""
        rewind, allowed = self._placer.checkpoint(layout, None), set(nodes.rows.tolist())
        for member in members:
            node = self._placer.claimed_node(member)
            there = self._cluster.only(node) if node and node.row in allowed else None
            if not (there and self._placer.place(member, Pass(there, Pick.FIRST, None), layout)):
                break
        else:
            everyone = [*self._request.fellows, *layout.placed]
            if keeps_subgroups(self._cluster, self._request.gang, everyone):
                return True
        rewind()
        return False

    @cached_property
    def _tree(self) -> Tree:
        return Tree(self._cluster, self._request.gang.levels)

    def _in_turn(self) -> Iterator[tuple[Domain | None, Nodes]]:
        """The tightest first. With half the budget gone, the roomiest, while there is time."""
        left = deque(self.domains(self._cluster.all_nodes(), tightest_first=True))
        half = self._placer.tries_left / 2
        while left:
            yield left.popleft() if self._placer.tries_left > half else left.pop()

    def _try(self, domain: Domain | None, nodes: Nodes) -> GangLayout:
        """The first pass that succeeds, or else the closest, with all that stood in their way."""
        failed: list[GangLayout] = []
        for count, pack in self._passes():
            with self._cluster.trial():
                layout = self.fill(domain, nodes, count, pack=pack)
            if len(layout.placed) >= count:
                return layout
            failed += [layout] if count == self._request.needed else []
        left_out = [member for each in failed for member in each.left_out]
        plugins = {name for each in failed for name in each.plugins}
        return replace(reduce(_fuller, failed), left_out=left_out, plugins=plugins)

    def _is_local(self, layout: GangLayout) -> bool:
        """Whether only what each node has free was in the way, as it would be in a like domain."""
        # A member with a claim goes to its own node, which may be in the like domain.
        if any(_depends_on_fellows(m) or m.uid in self._ledger.claims for m in self._by_size):
            return False
        pipelines = {self._profiles.of(each) for each in layout.left_out}
        plugins = (line.plugins.get(name) for line in pipelines for name in layout.plugins)
        local = all(each and each.recheck == "node" and not each.resources for each in plugins)
        # Nodes that have the same resources free may differ in their devices.
        return local and not (self._request.gang.subgroups or DEVICES in layout.plugins)

    def _passes(self) -> Iterator[tuple[int, bool]]:
        """How many members to place, and whether to pack them."""
        members, needed = self._by_size, self._request.needed
        if len(members) > needed and len({each.priority for each in members}) > 1:
            # Otherwise an important small member goes first, and may take a spare large one's room.
            yield len(members), False
        yield needed, False
        # Spreading the large members can leave no gap for the small ones, where packing would.
        if any(each.requests != members[0].requests for each in members):
            yield needed, True

    def _where_to_begin(self, tied: AffinitySet, wanted: int, spare: int, how: Pass) -> Nodes:
        """The nodes for a tied set's first member, from which the most of the others follow."""
        best, best_rank = how.nodes, None
        bounds = self.bounds(tied.members, victims=bool(how.room))
        least = min(wanted, len(tied.members) - spare)
        for nodes in self._beginnings(tied, least, how):
            if bounds.most(nodes if len(tied.keys) == 1 else how.nodes) < least:
                continue
            layout, before = GangLayout(None), how.room.cost if how.room else ()
            rewind = self._placer.checkpoint(layout, how.room)
            self._placer.place_some(tied.members, wanted, nodes, how, layout)
            rank = wanted - len(layout.placed), how.room.cost if how.room else ()
            rewind()
            if best_rank is None or rank < best_rank:
                best, best_rank = nodes, rank
            if rank == (0, before) or self.exhausted or (how.room and how.room.exhausted):
                break
            bounds.learn(layout.left_out)
        return best

    def _beginnings(self, tied: AffinitySet, least: int, how: Pass) -> Iterator[Nodes]:
        """Anywhere, and then each domain of the narrowest key that ties them, roomiest first."""
        yield how.nodes
        splits = (list(self._domains.split(key, how.nodes)) for key in sorted(tied.keys))
        largest = max(tied.members, key=self._domains.size)
        parts = [nodes for _, nodes in max(splits, key=len)]
        parts.sort(key=lambda nodes: -self._domains.slots(largest, nodes).sum())
        # Victims may make room in a full domain. With two keys, some members go beyond the domain.
        sure = not how.room and len(tied.keys) == 1
        amounts = self._domains.least(tied.members, least) if sure else {}
        yield from (nodes for nodes in parts if not lack(nodes, amounts))
