"""Finding a node for every member of a gang, inside a trial."""

import random
from collections import deque
from collections.abc import Hashable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from functools import reduce
from operator import itemgetter
from typing import NamedTuple, Protocol

import numpy as np

from pilotage.cluster import Cluster, NodeInfo, Nodes
from pilotage.engine.clock import Clock
from pilotage.engine.ledger import Ledger
from pilotage.engine.placement.affinity_sets import AffinitySet, affinity_sets
from pilotage.engine.placement.bounds import Bounds
from pilotage.engine.placement.domains import Domains, lack
from pilotage.engine.placement.shapes import shape_of
from pilotage.engine.plan import Domain
from pilotage.engine.runtime.hooks import check_size
from pilotage.engine.runtime.profiles import Profiles
from pilotage.engine.runtime.results import Verdicts
from pilotage.framework import SKIP
from pilotage.model import Pod
from pilotage.model.limits import excess
from pilotage.model.storage import VOLUME

# The budget counts the tries to place a member, so that it ends alike on a busy machine and on a
# simulated clock. The seconds are for slow plugins, and well inside kube-scheduler's time-out.
BUDGET_TRIES = 8000
BUDGET_TRIES_A_MEMBER = 8
BUDGET_SECONDS = 5.0


class GangRequest(NamedTuple):
    """Place `needed` of the `members`, the earlier ones first among equals.

    `topology` is a node label that they must share, and `value` its value if that is settled.
    """

    key: str
    plugin: str
    members: list[Pod]
    needed: int
    topology: str = ""
    value: str | None = None

    @property
    def weakest(self) -> Pod:
        """The gang can count only on the room that this member may take."""
        return min(self.members, key=lambda each: each.priority)


class RoomMaker(Protocol):
    """Takes victims off their nodes, for a member that fits nowhere."""

    @property
    def cost(self) -> tuple[float, ...]:
        """That of all the victims so far."""

    @property
    def exhausted(self) -> bool: ...

    def make_room(self, pod: Pod, nodes: Nodes) -> NodeInfo | None: ...

    def tentatively(self) -> AbstractContextManager[None]:
        """Forget afterwards the victims that were taken inside."""


@dataclass
class GangLayout:
    """The members that found a node, and what kept the first of the others out.

    `left_out` has those that the filters refused, and `plugins` the filters that did so for a
    reason that could pass.
    """

    domain: Domain | None
    placed: list[Pod] = field(default_factory=list)
    obstacle: str = ""
    detail: str = ""
    left_out: list[Pod] = field(default_factory=list)
    plugins: set[str] = field(default_factory=set)

    def blame(self, member: Pod, verdicts: Verdicts) -> None:
        self.left_out.append(member)
        self.plugins.update(plugin for plugin, each in verdicts.found if not each.unresolvable)
        if not self.obstacle:
            commonest = verdicts.counts().most_common(3)
            self.obstacle = ", ".join(sorted(text for text, _ in commonest)) or "no nodes"
            self.detail = f"{member.key}: {verdicts.message()}"


def _within_limits(request: GangRequest) -> GangRequest:
    """Without the members that are too large to judge, if the gang can start without them."""
    members = [each for each in request.members if not excess(each)]
    for each in request.members if len(members) < request.needed else ():
        check_size(each)
    return request._replace(members=members)


def _fuller(first: GangLayout | None, second: GangLayout) -> GangLayout:
    return first if first and len(first.placed) >= len(second.placed) else second


def _depends_on_fellows(member: Pod) -> bool:
    spec = member.spec
    return bool(spec.pod_affinity.near or member.claims) or any(each.hard for each in spec.spread)


class _Pass(NamedTuple):
    """One try at a layout. With `pack`, each member takes the fullest node and not the best."""

    nodes: Nodes
    pack: bool
    room: RoomMaker | None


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
        self._cluster, self._profiles, self._ledger, self._clock = cluster, profiles, ledger, clock
        request = _within_limits(request)
        self._request, self._domains = request, Domains(cluster, profiles)
        self._deadline = clock.now() + BUDGET_SECONDS
        self._tries_left = BUDGET_TRIES + BUDGET_TRIES_A_MEMBER * len(request.members)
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
            return GangLayout(None, obstacle=f"no node has the label {request.topology}")
        if hopeless:  # The reason should be that of the domain which takes the most.
            most, domain, nodes = max(hopeless, key=itemgetter(0))
            if most > len(closest.placed):
                return _fuller(closest, self._try(domain, nodes))
        return closest

    def bounds(self, members: list[Pod] | None = None, *, victims: bool = False) -> Bounds:
        members = members or self._by_size
        return Bounds(self._cluster, self._profiles, self._domains, members, victims=victims)

    def domains(
        self, nodes: Nodes, *, tightest_first: bool = False
    ) -> list[tuple[Domain | None, Nodes]]:
        _, plugin, members, needed, topology, settled = self._request
        if not topology:
            return [(None, nodes)]
        found = [
            each for each in self._domains.split(topology, nodes) if settled in (None, each[0])
        ]
        if tightest_first:
            found = self._domains.tightest_first(found, members, needed)
        return [(Domain(plugin, topology, value), part) for value, part in found]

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
        layout, members, how = GangLayout(domain), self._by_size, _Pass(nodes, pack, room)
        if len(members) > count and not pack:
            # Not all will start now, so the important ones should.
            members = sorted(members, key=lambda each: -each.priority)
        spare = len(members) - count
        with ExitStack() as undo:
            for tied in affinity_sets(self._cluster, members):
                wanted = min(count - len(layout.placed), len(tied.members))
                first = self._where_to_begin(tied, wanted, spare, how) if tied.keys else nodes
                self._place_some(tied.members, wanted, first, how, layout, undo)
        return layout

    @property
    def exhausted(self) -> bool:
        return self._tries_left <= 0 or self._clock.now() > self._deadline

    def _in_turn(self) -> Iterator[tuple[Domain | None, Nodes]]:
        """The tightest first. With half the budget gone, the roomiest, while there is time."""
        left = deque(self.domains(self._cluster.all_nodes(), tightest_first=True))
        half = self._tries_left / 2
        while left:
            yield left.popleft() if self._tries_left > half else left.pop()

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
        return all(each and each.recheck == "node" and not each.resources for each in plugins)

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

    def _where_to_begin(self, tied: AffinitySet, wanted: int, spare: int, how: _Pass) -> Nodes:
        """The nodes for a tied set's first member, from which the most of the others follow."""
        best, best_rank = how.nodes, None
        bounds = self.bounds(tied.members, victims=bool(how.room))
        least = min(wanted, len(tied.members) - spare)
        for nodes in self._beginnings(tied, least, how):
            if bounds.most(nodes if len(tied.keys) == 1 else how.nodes) < least:
                continue
            layout = GangLayout(None)
            with self._tentatively(how.room) as undo:
                before = how.room.cost if how.room else ()
                self._place_some(tied.members, wanted, nodes, how, layout, undo)
                rank = wanted - len(layout.placed), how.room.cost if how.room else ()
            if best_rank is None or rank < best_rank:
                best, best_rank = nodes, rank
            if rank == (0, before) or self.exhausted or (how.room and how.room.exhausted):
                break
            bounds.learn(layout.left_out)
        return best

    def _beginnings(self, tied: AffinitySet, least: int, how: _Pass) -> Iterator[Nodes]:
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

    @contextmanager
    def _tentatively(self, room: RoomMaker | None) -> Iterator[ExitStack]:
        victims = room.tentatively() if room else nullcontext()
        with self._cluster.trial(), victims, ExitStack() as undo:
            yield undo

    def _place_some(
        self,
        members: list[Pod],
        wanted: int,
        first: Nodes,
        how: _Pass,
        layout: GangLayout,
        undo: ExitStack,
    ) -> None:
        """Add `wanted` of the members to the layout. The first that fits goes among `first`."""
        ties = random.Random(self._request.key)  # noqa: S311 - it breaks ties
        enough, nodes, blamed = len(layout.placed) + wanted, first, layout.obstacle
        while members:
            failed: list[Pod] = []
            layout.obstacle = blamed
            for member in members:
                if len(layout.placed) == enough:
                    return
                if self.exhausted:
                    layout.obstacle = "planning ran out of time"
                    return
                like_the_last = failed and shape_of(member) == shape_of(failed[-1])
                if like_the_last or not (node := self._node_for(member, nodes, how, layout, ties)):
                    failed.append(member)
                    continue
                layout.placed.append(self._profiles.of(member).assign(member, node))
                self._take_volumes(member, node, undo)
                self._cluster.place(layout.placed[-1])
                nodes = how.nodes
            # A member with affinity to another fits only after it, so go round again.
            hopeful = any(each.spec.pod_affinity.near for each in failed)
            members = failed if hopeful and len(failed) < len(members) else []

    def _node_for(
        self, pod: Pod, nodes: Nodes, how: _Pass, layout: GangLayout, ties: random.Random
    ) -> NodeInfo | None:
        """A member that has a claim, as after preemption, stays where it is."""
        pipeline = self._profiles.of(pod)
        verdicts = pipeline.filter(pod, nodes)
        self._tries_left -= not how.room  # A search for victims has its own budget.
        if not (feasible := nodes.where(verdicts.fits)):
            if not (freed := how.room.make_room(pod, nodes) if how.room else None):
                layout.blame(pod, verdicts)
            return freed
        claim = self._ledger.claims.get(pod.uid)
        claimed = self._cluster.nodes.get(claim.pod.node_name) if claim else None
        if claimed and claimed.row in feasible.rows:
            return claimed
        if how.pack:
            total = -self._domains.slots(pod, feasible)
        else:
            total = pipeline.score(pod, feasible).total
        return feasible[ties.choice(np.flatnonzero(total == total.max()))]

    def _take_volumes(self, pod: Pod, node: NodeInfo, undo: ExitStack) -> None:
        """Keep the volumes that the member would get from the members after it."""
        volumes = self._cluster.objects(VOLUME)
        for hook in self._profiles.of(pod).hooks("bound_objects") if pod.claims else ():
            changed = hook(pod, node)
            for kind, taken in () if changed is SKIP else changed:
                if kind is VOLUME:
                    undo.callback(volumes.set, taken.key, volumes.get(taken.key))
                    volumes.set(taken.key, taken)
