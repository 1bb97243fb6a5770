"""Finding a node for every member of a gang, inside a trial."""

import random
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import numpy as np

from pilotage.cluster import Cluster, NodeInfo, Nodes
from pilotage.engine.clock import Clock
from pilotage.engine.ledger import Ledger
from pilotage.engine.placement.affinity_sets import AffinitySet, affinity_sets
from pilotage.engine.placement.domains import Domains
from pilotage.engine.placement.shapes import shape_of
from pilotage.engine.plan import Domain
from pilotage.engine.runtime.profiles import Profiles
from pilotage.engine.runtime.results import Verdicts
from pilotage.framework import SKIP
from pilotage.model import Pod
from pilotage.model.storage import VOLUME

# Well inside kube-scheduler's time-out for one call.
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
    """The members that found a node, and what kept the first of the others out."""

    domain: Domain | None
    placed: list[Pod] = field(default_factory=list)
    obstacle: str = ""
    detail: str = ""

    def blame(self, member: Pod, verdicts: Verdicts) -> None:
        if not self.obstacle:
            commonest = verdicts.counts().most_common(3)
            self.obstacle = ", ".join(sorted(text for text, _ in commonest)) or "no nodes"
            self.detail = f"{member.key}: {verdicts.message()}"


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
        self._request, self._domains = request, Domains(cluster, profiles)
        self._deadline = clock.now() + BUDGET_SECONDS
        # Large members are hard to place, and go first.
        self._by_size = sorted(request.members, key=lambda each: -self._domains.size(each))
        for member in request.members:
            cluster.lift(member.uid)

    def best(self) -> GangLayout:
        """The layout in the tightest domain that takes the gang, or else the closest attempt."""
        request = self._request
        closest = GangLayout(None, obstacle=f"no node has the label {request.topology}")
        domains = self.domains(self._cluster.all_nodes(), tightest_first=True)
        for number, (domain, nodes) in enumerate(domains):
            for count, pack in self._passes():
                with self._cluster.trial():
                    layout = self.fill(domain, nodes, count, pack=pack)
                if len(layout.placed) >= count:
                    return layout
                if count == request.needed and (
                    not number or len(layout.placed) > len(closest.placed)
                ):
                    closest = layout
            if self._out_of_time:
                break
        return closest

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
    def _out_of_time(self) -> bool:
        return self._clock.now() > self._deadline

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
        for nodes in self._beginnings(tied, min(wanted, len(tied.members) - spare), how):
            layout = GangLayout(None)
            with self._tentatively(how.room) as undo:
                before = how.room.cost if how.room else ()
                self._place_some(tied.members, wanted, nodes, how, layout, undo)
                rank = wanted - len(layout.placed), how.room.cost if how.room else ()
            if best_rank is None or rank < best_rank:
                best, best_rank = nodes, rank
            if rank == (0, before) or self._out_of_time or (how.room and how.room.exhausted):
                break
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
        for nodes in parts:
            if not (sure and self._domains.too_small(nodes, tied.members, least)):
                yield nodes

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
                if self._out_of_time:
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
