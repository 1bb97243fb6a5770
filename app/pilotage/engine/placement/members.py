"""Putting a gang's members on nodes one by one, in a trial and within a budget."""

import enum
import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from pilotage.cluster import Cluster, NodeInfo, Nodes
from pilotage.engine.clock import Clock
from pilotage.engine.ledger import Ledger
from pilotage.engine.placement.domains import Domains
from pilotage.engine.placement.request import GangLayout, GangRequest, Rewind, RoomMaker
from pilotage.engine.placement.shapes import shape_of
from pilotage.engine.runtime.profiles import Profiles
from pilotage.engine.runtime.results import Verdicts
from pilotage.framework import SKIP
from pilotage.model import Pod
from pilotage.model.storage import VOLUME, Volume

# The budget counts the tries to place a member, so that it ends alike on a busy machine and on a
# simulated clock. The seconds are for slow plugins, and well inside kube-scheduler's time-out.
BUDGET_TRIES = 8000
BUDGET_TRIES_A_MEMBER = 8
BUDGET_SECONDS = 5.0
OUT_OF_TIME = "planning ran out of time"


class Pick(enum.Enum):
    """Which of the nodes that fit a member takes."""

    BEST = enum.auto()
    FULLEST = enum.auto()
    FIRST = enum.auto()


class Pass(NamedTuple):
    nodes: Nodes
    pick: Pick
    room: RoomMaker | None


class MemberPlacer:
    def __init__(
        self,
        cluster: Cluster,
        profiles: Profiles,
        ledger: Ledger,
        clock: Clock,
        domains: Domains,
        request: GangRequest,
    ) -> None:
        self._cluster, self._profiles, self._ledger, self._clock = cluster, profiles, ledger, clock
        self._domains, self._key = domains, request.key
        self._deadline = clock.now() + BUDGET_SECONDS
        self.tries_left = BUDGET_TRIES + BUDGET_TRIES_A_MEMBER * len(request.members)
        self._ties = random.Random(self._key)  # noqa: S311 - it breaks ties
        # As they were before members took them. A trial does not cover volumes.
        self._volumes: list[tuple[str, Volume | None]] = []

    @property
    def exhausted(self) -> bool:
        return self.tries_left <= 0 or self._clock.now() > self._deadline

    @contextmanager
    def sharing_volumes(self) -> Iterator[None]:
        """Place members inside. Each keeps the volumes that it would get from those after it."""
        self._ties.seed(self._key)
        try:
            yield
        finally:
            self._return_volumes(0)

    def checkpoint(self, layout: GangLayout, room: RoomMaker | None) -> Rewind:
        """To take back the members that are placed from now on, and their victims."""
        placed, volumes = len(layout.placed), len(self._volumes)
        others = self._cluster.checkpoint(), *([room.checkpoint()] if room else [])

        def rewind() -> None:
            del layout.placed[placed:]
            self._return_volumes(volumes)
            for each in others:
                each()

        return rewind

    def filter(self, member: Pod, nodes: Nodes) -> Verdicts:
        return self._profiles.of(member).filter(member, nodes)

    def claimed_node(self, member: Pod) -> NodeInfo | None:
        claim = self._ledger.claims.get(member.uid)
        return self._cluster.nodes.get(claim.pod.node_name) if claim else None

    def place(self, member: Pod, how: Pass, layout: GangLayout) -> bool:
        if self.exhausted or not (node := self._node_for(member, how, layout)):
            return False
        layout.placed.append(self._profiles.of(member).assign(member, node))
        self._take_volumes(member, node)
        self._cluster.place(layout.placed[-1])
        return True

    def place_some(
        self, members: list[Pod], wanted: int, first: Nodes, how: Pass, layout: GangLayout
    ) -> None:
        """Add `wanted` of the members to the layout. The first that fits goes among `first`."""
        self._ties.seed(self._key)
        enough, blamed = len(layout.placed) + wanted, layout.obstacle
        where = how._replace(nodes=first)
        while members:
            failed: list[Pod] = []
            layout.obstacle = blamed
            for member in members:
                if len(layout.placed) == enough:
                    return
                if self.exhausted:
                    layout.obstacle = OUT_OF_TIME
                    return
                like_the_last = failed and shape_of(member) == shape_of(failed[-1])
                if like_the_last or not self.place(member, where, layout):
                    failed.append(member)
                else:
                    where = how
            # A member with affinity to another fits only after it, so go round again.
            hopeful = any(each.spec.pod_affinity.near for each in failed)
            members = failed if hopeful and len(failed) < len(members) else []

    def _node_for(self, pod: Pod, how: Pass, layout: GangLayout) -> NodeInfo | None:
        """A member that has a claim, as after preemption, stays where it is."""
        nodes, pick, room = how
        verdicts = self.filter(pod, nodes)
        self.tries_left -= not room  # A search for victims has its own budget.
        if not (feasible := nodes.where(verdicts.fits)):
            if not (freed := room.make_room(pod, nodes) if room else None):
                layout.blame(pod, verdicts)
            return freed
        if (claimed := self.claimed_node(pod)) and claimed.row in feasible.rows:
            return claimed
        if pick is Pick.FIRST:
            return feasible[0]
        if pick is Pick.FULLEST:
            total = -self._domains.slots(pod, feasible)
        else:
            total = self._profiles.of(pod).score(pod, feasible).total
        return feasible[self._ties.choice(np.flatnonzero(total == total.max()))]

    def _take_volumes(self, pod: Pod, node: NodeInfo) -> None:
        volumes = self._cluster.objects(VOLUME)
        for hook in self._profiles.of(pod).hooks("bound_objects") if pod.claims else ():
            changed = hook(pod, node)
            for kind, taken in () if changed is SKIP else changed:
                if kind is VOLUME:
                    self._volumes.append((taken.key, volumes.get(taken.key)))
                    volumes.set(taken.key, taken)

    def _return_volumes(self, keep: int) -> None:
        while len(self._volumes) > keep:
            self._cluster.objects(VOLUME).set(*self._volumes.pop())
