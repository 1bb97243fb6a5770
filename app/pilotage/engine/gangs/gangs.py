"""Placing gangs: the first member to ask has all of them planned, or none."""

import math
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from pilotage.cluster import Cluster, Nodes
from pilotage.engine.clock import Clock
from pilotage.engine.errors import PluginError
from pilotage.engine.gangs.membership import PodGroup, PodGroups, job_of
from pilotage.engine.gangs.status import GangStatus, StatusReader
from pilotage.engine.gangs.swaps import Swaps
from pilotage.engine.ledger import Ledger
from pilotage.engine.pacing import rest_until
from pilotage.engine.placement.evaluator import Choice, Evaluator
from pilotage.engine.placement.gang_layout import GangLayout, GangPlacer, GangRequest
from pilotage.engine.placement.room import RoomEstimates
from pilotage.engine.plan import Barrier, Domain, Plan, Purpose
from pilotage.engine.planner import Planner
from pilotage.engine.runtime.profiles import Profiles
from pilotage.engine.runtime.results import Verdicts
from pilotage.engine.units import Member, Refusal, Unit, Units, follows_binds
from pilotage.framework import Reject
from pilotage.model import Pod

_NO_ROOM = Reject("the nodes lack the resources for the gang")


class Placement(NamedTuple):
    """The domain that a member must stay in, and the node that it should get."""

    domain: Domain | None = None
    node: str = ""


class Draft(NamedTuple):
    """A layout that would start the gang. Nothing is claimed for it yet."""

    status: GangStatus
    layout: GangLayout


class Gangs:
    def __init__(
        self,
        cluster: Cluster,
        profiles: Profiles,
        clock: Clock,
        ledger: Ledger,
        groups: PodGroups,
        units: Units,
        evaluator: Evaluator,
        planner: Planner,
        room: RoomEstimates,
    ) -> None:
        self.status_of = StatusReader(cluster, clock, ledger).of
        self.swap_onto = Swaps(cluster, evaluator, planner).move_to
        self._cluster, self._profiles, self._clock, self._ledger = cluster, profiles, clock, ledger
        self._groups, self._units, self._room = groups, units, room
        self._evaluator, self._planner = evaluator, planner

    def choose(self, member: Member, pod: Pod, nodes: Nodes, *, pick: bool = True) -> Choice:
        """Choose among the offered nodes for any unit's member. This may plan its gang.

        Without `pick`, a lone pod is only filtered.
        """
        if not member.unit.gang:
            return self._evaluator.choose(pod, nodes, prefer=member.planned_node, pick=pick)
        placement = self.place(member, pod)
        if isinstance(placement, Reject):
            verdicts = Verdicts(nodes)
            verdicts.reject_all(self._groups.by_key[member.unit.gang].hook.plugin, placement)
            return Choice(verdicts)
        domain, node_name = placement
        planned = self._cluster.nodes.get(node_name)
        if planned and planned.row not in nodes.rows:
            node_name = self.swap_onto(member, nodes) or node_name
        return self._evaluator.choose(pod, nodes, domain, prefer=node_name)

    def place(
        self, member: Member, pod: Pod, vet: Callable[[list[Pod]], Reject | None] = lambda _: None
    ) -> Placement | Reject:
        """Where a member goes. If its gang has no plan and can start, this makes one.

        `vet` is shown the members that would start, and may refuse them.
        """
        unit, group = member.unit, self._groups.by_key[member.unit.gang]
        if not self.plan_for(group, pod):
            if refusal := self.cached_refusal(member):
                return refusal
            started, status = self._clock.now(), self.status_of(group, pod)
            found = self.assess(group, status)
            if isinstance(found, Reject):
                self._note_refusal(member, found, status, started)
                return found
            unit.refusals.pop("place", None)
            if isinstance(found, Placement):
                return found._replace(node=self._claimed_node(pod))
            if refusal := vet(found.layout.placed):
                return refusal
            self._start(found)
        return Placement(unit.plan.domain if unit.plan else None, self._claimed_node(pod))

    def cached_refusal(self, member: Member) -> Reject | None:
        pod, unit, now = member.pod, member.unit, self._clock.now()
        refusal = unit.refusals.get("place") if now < unit.review_at else None
        stands = refusal and refusal.stands(pod.uid, job_of(pod), now, unit.last_help(self._clock))
        return refusal.reject if refusal and stands else None

    def lacks_room(self, member: Member) -> bool:
        """Whether the gang is sure not to start, by its members' resources alone."""
        unit = member.unit
        if (refusal := unit.refusals.get("room")) and refusal.stands(
            "", job_of(member.pod), self._clock.now(), unit.last_help(self._clock)
        ):
            return True
        status = self.status_of(self._groups.by_key[unit.gang], member.pod)
        if not isinstance(status, GangStatus) or not 0 < status.needed <= len(status.waiting):
            return False
        claimed = any(each.uid in self._ledger.claims for each in status.waiting)
        if claimed or self._room.may_fit(
            self._room.size_of(status.waiting, status.needed), lent=True
        ):
            return False
        unit.refusals["room"] = Refusal(_NO_ROOM, "", status.jobs, self._clock.epoch, 0)
        return True

    def preview(self, pod: Pod) -> Placement | Reject:
        """What `place` would answer, for any pod. Nothing changes."""
        if (group := self._groups.named_by(pod)) is None:
            return Placement()
        if plan := self.plan_for(group, pod):
            return Placement(plan.domain, self._claimed_node(pod))
        found = self.assess(group, self.status_of(group, pod))
        if not isinstance(found, Draft):
            return found
        planned = (each.node_name for each in found.layout.placed if each.uid == pod.uid)
        return Placement(found.layout.domain, next(planned, ""))

    def plan_for(self, group: PodGroup, pod: Pod) -> Plan | None:
        """The plan that the pod's run is starting under, whether or not it has a place in it."""
        if (plan := _starting(self._units.gangs.get(group.key))) is None:
            return None
        job, planned = job_of(pod), job_of(next(iter(plan.claims.values())).pod)
        if pod.uid in plan.claims or job == planned:
            return plan
        status = self.status_of(group, pod)
        return plan if isinstance(status, GangStatus) and planned in status.jobs else None

    def join(self, member: Member) -> Plan | None:
        """Make a member's firm claim part of the plan that its gang is starting under, if any."""
        group = self._groups.by_key.get(member.unit.gang)
        if plan := self.plan_for(group, member.pod) if group else None:
            self._planner.join(plan, self._ledger.claims[member.pod.uid])
        return plan

    def replace_in_plan(self, member: Member) -> None:
        """Give a deleted member's part in the plan to a spare one, so that the plan stands."""
        plan, group = member.plan, self._groups.by_key.get(member.unit.gang)
        if not (group and plan and plan.barrier) or plan.barrier.followers:
            return
        if len(plan.claims) > plan.needed or len(member.unit.members) <= plan.needed:
            return
        with suppress(PluginError):
            if not isinstance(status := self.status_of(group, member.pod), GangStatus):
                return
            if spare := [each for each in status.waiting if each.uid not in plan.claims]:
                request = self.request(replace(status, waiting=spare, needed=1, domain=plan.domain))
                with self._evaluator.view(request.weakest):
                    self._cluster.lift(member.pod.uid)
                    layout = self.placer(request).best()
                for placed in layout.placed:
                    self._planner.place(plan, placed)

    def request(self, status: GangStatus) -> GangRequest:
        """Members that are likely to come are planned first."""

        def turn(pod: Pod) -> tuple[bool, bool, float, str]:
            member = self._units.members.get(pod.uid)
            attempted = bool(member and member.attempted)
            return pod.uid not in self._ledger.claims, not attempted, pod.created, pod.key

        group, value = status.group, status.domain and status.domain.value
        members = sorted(status.waiting, key=turn)
        return GangRequest(
            group.key, group.hook.plugin, members, status.needed, status.gang.topology, value
        )

    def request_for(self, pod: Pod) -> GangRequest:
        """What must be placed for this pod to start: its gang, or the pod alone."""
        group = self._groups.by_member.get(pod.uid)
        if not (group and isinstance(status := self.status_of(group, pod), GangStatus)):
            return GangRequest(pod.key, "", [pod], 1)
        if not status.needed or len(status.waiting) < status.needed:
            topology = status.gang.topology if status.domain else ""
            gang = replace(status.gang, topology=topology)
            status = replace(status, gang=gang, waiting=[pod], needed=1)
        return self.request(status)

    def members_with(self, pod: Pod) -> Collection[str]:
        """The UIDs of all members of the pod's gang, if it is in one."""
        group = self._groups.by_member.get(pod.uid)
        return group.members if group else ()

    def placer(self, request: GangRequest) -> GangPlacer:
        return GangPlacer(self._cluster, self._profiles, self._ledger, self._clock, request)

    def assess(
        self, group: PodGroup, status: GangStatus | Reject | None
    ) -> Placement | Reject | Draft:
        """What a gang that has no plan could do now. Nothing changes."""
        name = f"gang {group.key}"
        if isinstance(status, Reject):
            return replace(status, text=f"{name}: {status.text}")
        if status is None or not status.needed:
            return Placement(status.domain if status else None)
        size, waiting = status.gang.size, len(status.waiting)
        if waiting < status.needed:
            text = f"{name} is waiting for members: {waiting} of {size} exist"
            return Reject(text, unresolvable=True)
        unit = self._units.gangs.get(group.key)
        if unit and (why := unit.cooling_down(self._clock.now())):
            return Reject(f"{name} is cooling down: {why}", unresolvable=True)
        if _starting(unit):
            return Reject(f"{name} is waiting for another run of it to start", unresolvable=True)
        request = self.request(status)
        with self._evaluator.view(request.weakest):
            layout = self.placer(request).best()
        if len(layout.placed) >= status.needed:
            return Draft(status, layout)
        fitting = size - status.needed + len(layout.placed)
        where = f" in one {status.gang.topology}" if status.gang.topology else ""
        text = f"{name}: {fitting} of {size} members fit{where}, and the next does not"
        return Reject(f"{text}: {layout.obstacle}", detail=layout.detail)

    def _note_refusal(
        self, member: Member, reject: Reject, status: GangStatus | Reject | None, started: float
    ) -> None:
        pod, unit, now = member.pod, member.unit, self._clock.now()
        jobs: Collection[str] = [job_of(pod)]
        if isinstance(status, GangStatus):
            jobs = status.jobs
            settling = job_of(pod) and status.settles_at > now
            self._units.review_at(unit, status.settles_at if settling else math.inf)
        until = rest_until(started, now)
        unit.refusals["place"] = Refusal(reject, pod.uid, jobs, self._clock.epoch, until)

    def _start(self, draft: Draft) -> None:
        status, layout = draft
        plan = Plan(
            Purpose.GANG,
            expires=self._clock.now() + status.gang.timeout_seconds,
            needed=status.needed,
            gang=status.group.key,
            domain=layout.domain,
            barrier=Barrier(self._followers(layout.placed)),
        )
        self._planner.start(plan, layout.placed)

    def _followers(self, placed: list[Pod]) -> set[str]:
        """The members that fit in their places only because others are in theirs."""
        if not (asking := list(filter(follows_binds, placed))):
            return set()
        with self._evaluator.view(min(placed, key=lambda each: each.priority)):
            for each in placed:
                self._cluster.lift(each.uid)
            return {each.uid for each in asking if not self._evaluator.fits_where_placed(each)}

    def _claimed_node(self, pod: Pod) -> str:
        claim = self._ledger.claims.get(pod.uid)
        return claim.pod.node_name if claim else ""


def _starting(unit: Unit | None) -> Plan | None:
    return unit.plan if unit and unit.plan and unit.plan.barrier else None
