"""Giving one unit its turn: asking `admit`, holding its room, and having it brought."""

from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import replace
from functools import partial

from pilotage.cluster import Cluster, Nodes
from pilotage.engine.clock import Clock
from pilotage.engine.errors import PluginError
from pilotage.engine.gangs.gangs import Gangs, Placement
from pilotage.engine.placement.evaluator import Evaluator
from pilotage.engine.placement.room import RoomEstimates
from pilotage.engine.placement.shapes import shape_of
from pilotage.engine.plan import Plan, Purpose
from pilotage.engine.planner import Planner
from pilotage.engine.queue.entries import Entry, Order, view_of
from pilotage.engine.queue.gates import Gates, is_gated
from pilotage.engine.queue.lanes import Lanes
from pilotage.engine.unit import OUTDATED, Member, Unit
from pilotage.engine.units import Units
from pilotage.framework import Reject
from pilotage.model import Pod

# How long room is held for a pod that kube-scheduler does not bring. Its back-off is 10 s at most.
TURN_SECONDS = 30.0


class Admission:
    def __init__(
        self,
        cluster: Cluster,
        clock: Clock,
        units: Units,
        evaluator: Evaluator,
        planner: Planner,
        gangs: Gangs,
        room: RoomEstimates,
        order: Order,
        lanes: Lanes,
        gates: Gates,
    ) -> None:
        self._cluster, self._clock, self._units, self._evaluator = cluster, clock, units, evaluator
        self._planner, self._gangs, self._room = planner, gangs, room
        self._order, self._lanes, self._gates = order, lanes, gates
        # Says whether moves may make the room that the member would preempt for.
        self.moves_first: Callable[[Member], bool] = lambda _: False

    def refusal(self, entry: Entry) -> Reject | None:
        """What `admit` says. It raises if any queue hook has lately failed for the unit."""
        if error := self._order.error_of(entry):
            raise error.with_traceback(None)
        for hook in entry.pipeline.hooks("admit"):
            if isinstance(refusal := hook(entry.view), Reject):
                return replace(refusal, unresolvable=True)
        return None

    def may_preempt(self, member: Member) -> bool:
        """Nobody is evicted for a unit that would not be admitted, or that moves make room for."""
        if member.awaits_moves or member.pinned_to:
            return False
        if not member.unit.queued or member.on_its_way:
            return True
        with suppress(PluginError):
            return not (self.refusal(self._lanes.entry_for(member.pod)) or self.moves_first(member))
        return False

    def shape_of(self, entry: Entry) -> Hashable:
        """Equal for the units that the filters are sure to answer alike."""
        member = entry.unit.members[entry.pod.uid]
        plain = not (entry.unit.gang or (member.rejected and member.rejected.tried))
        return shape_of(member.pod) if plain else entry

    def start(self, entry: Entry, member: Member) -> Reject | None:
        """Plan the unit on the best of all nodes, or say why it does not fit."""
        pod, placement = member.pod, Placement()
        if entry.unit.gang:
            found = self._gangs.place(member, pod, partial(self._vet, entry))
            if isinstance(found, Reject):
                return found
            if entry.unit.plan and entry.unit.plan.barrier:
                return None
            placement = found
        choice = self._evaluator.choose(
            pod, self._nodes_for(member), placement.domain, prefer=pod.nominated_node
        )
        if not choice.placed:
            commonest = choice.verdicts.counts().most_common(3)
            return Reject(", ".join(sorted(text for text, _ in commonest)) or "no node has room")
        plan = Plan(Purpose.ADMISSION, self._clock.now() + TURN_SECONDS, needed=1)
        self._planner.start(plan, [choice.placed])
        return None

    def follow_up(self, unit: Unit, entry: Entry | None) -> None:
        """A unit has changed. Have those of its pods brought that have a plan."""
        starting = entry.view.pods if entry and entry.together else ()
        # A gate cannot be put back, so a gang that is partly through carries on without gates.
        through = {each.uid for each in starting} if not all(map(is_gated, starting)) else ()
        for uid, member in list(unit.members.items()):
            if member.on_its_way and is_gated(member.pod):
                # kube-scheduler must see a pod to evict for it, but not if Pilotage does.
                if not (member.plan and member.plan.evicting and member.plan.leaving):
                    self._gates.send(member)
            elif member.on_its_way and member.rejected:
                member.rejected.judged = OUTDATED
                self._units.follow_up(member)
            elif uid in through:
                self._gates.let_through(member)
            elif member.pod.nominated_node:
                self._gates.withdraw(member)

    def _vet(self, entry: Entry, placed: list[Pod]) -> Reject | None:
        """A gang with spare members may start with others than those that `admit` saw."""
        if {each.uid for each in placed} == {each.uid for each in entry.view.pods}:
            return None
        pods = [entry.unit.members[each.uid].pod for each in placed]
        return self.refusal(replace(entry, view=view_of(entry.view.key, pods, self._clock.now())))

    def _nodes_for(self, member: Member) -> Nodes:
        """Those with the resources, but for any that kube-scheduler has turned down."""
        possible = self._room.slots(self._room.need_of(member.pod), lent=True) > 0
        nodes = self._room.nodes
        if member.rejected and member.rejected.tried:
            possible &= ~nodes.pick(self._cluster.named(member.rejected.tried))
        return nodes.where(possible)
