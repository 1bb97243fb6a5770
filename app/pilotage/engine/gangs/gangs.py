"""Placing gangs: the first member to ask has all of them planned, or none."""

import math
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import replace

from pilotage.cluster import Cluster, Nodes
from pilotage.engine.clock import Clock
from pilotage.engine.errors import PluginError
from pilotage.engine.gangs.layouts import Draft, Layouts, Placement
from pilotage.engine.gangs.membership import PodGroup, PodGroups, job_of
from pilotage.engine.gangs.status import GangStatus, StatusReader
from pilotage.engine.gangs.swaps import Swaps
from pilotage.engine.ledger import Ledger
from pilotage.engine.pacing import rest_until
from pilotage.engine.placement.evaluator import Choice, Evaluator
from pilotage.engine.placement.request import GangRequest
from pilotage.engine.placement.room import RoomEstimates
from pilotage.engine.plan import Barrier, Plan, Purpose
from pilotage.engine.planner import Planner
from pilotage.engine.runtime.profiles import Profiles
from pilotage.engine.runtime.results import Verdicts
from pilotage.engine.unit import Member, Refusal, Unit
from pilotage.engine.units import Units, follows_binds
from pilotage.framework import Reject
from pilotage.model import Pod

__all__ = ["Draft", "Gangs", "Placement"]

_NO_ROOM = Reject("the nodes lack the resources for the gang")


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
        self._layouts = layouts = Layouts(cluster, profiles, clock, ledger, units, evaluator)
        self.request, self.placer = layouts.request, layouts.placer
        self.required_domain = layouts.required_domain
        self._cluster, self._clock, self._ledger = cluster, clock, ledger
        self._groups, self._units, self._room = groups, units, room
        self._evaluator, self._planner = evaluator, planner

    def choose(self, member: Member, pod: Pod, nodes: Nodes, *, pick: bool = True) -> Choice:
        """Choose among the offered nodes for any unit's member. This may plan its gang.

        Without `pick`, a lone pod is only filtered.
        """
        if not member.unit.gang:
            return self._evaluator.choose(pod, nodes, prefer=member.planned_node, pick=pick)
        placement = self.place(member, pod)
        plugin = self._groups.by_key[member.unit.gang].hook.plugin
        if isinstance(placement, Reject):
            verdicts = Verdicts(nodes)
            verdicts.reject_all(plugin, placement)
            return Choice(verdicts)
        node_name, planned = placement.node, self._cluster.nodes.get(placement.node)
        for domain in self._layouts.nearest_first(member, plugin, placement):
            if planned and planned.row not in nodes.rows:
                near = nodes.where(self._evaluator.inside(domain, nodes)) if domain else nodes
                node_name = self.swap_onto(member, near) or placement.node
            choice = self._evaluator.choose(pod, nodes, domain, prefer=node_name)
            if choice.verdicts.feasible:
                break
        return choice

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
            found = self.assess(group, status, pod)
            if isinstance(found, Reject):
                self._note_refusal(member, found, status, started)
                return found
            unit.refusals.pop("place", None)
            if isinstance(found, Placement):
                return found._replace(node=found.node or self._claimed_node(pod))
            if refusal := vet(found.layout.placed):
                return refusal
            self._start(found)
        return self._under(unit.plan, group, pod) if unit.plan else Placement()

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
            return self._under(plan, group, pod)
        found = self.assess(group, self.status_of(group, pod), pod)
        if not isinstance(found, Draft):
            return found
        planned = (each.node_name for each in found.layout.placed if each.uid == pod.uid)
        domain = self._layouts.domains_of(found).get(pod.uid, found.layout.domain)
        return Placement(domain, next(planned, ""))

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
        if member.pod.uid in plan.barrier.essential or plan.domains:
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

    def request_for(self, pod: Pod) -> GangRequest:
        """What must be placed for this pod to start: its gang, or the pod alone."""
        group = self._groups.by_member.get(pod.uid)
        if not (group and isinstance(status := self.status_of(group, pod), GangStatus)):
            return GangRequest(pod.key, "", [pod], 1)
        if not status.needed or len(status.waiting) < status.needed:
            status = self._layouts.singly(status, pod)
        return self.request(status)

    def members_with(self, pod: Pod) -> Collection[str]:
        """The UIDs of all members of the pod's gang, if it is in one."""
        group = self._groups.by_member.get(pod.uid)
        return group.members if group else ()

    def assess(
        self, group: PodGroup, status: GangStatus | Reject | None, pod: Pod
    ) -> Placement | Reject | Draft:
        """What a gang that has no plan could do now. Nothing changes."""
        name = f"gang {group.key}"
        if isinstance(status, Reject):
            return replace(status, text=f"{name}: {status.text}")
        if status is None or not status.needed:
            return self._layouts.beside_fellows(status, pod) if status else Placement()
        if len(status.waiting) < status.needed:
            return Reject(f"{name} is {status.shortage}", unresolvable=True)
        unit = self._units.gangs.get(group.key)
        if unit and (why := unit.cooling_down(self._clock.now())):
            return Reject(f"{name} is cooling down: {why}", unresolvable=True)
        if _starting(unit):
            return Reject(f"{name} is waiting for another run of it to start", unresolvable=True)
        layout = self._layouts.best(status)
        if len(layout.placed) >= status.needed:
            return Draft(status, layout)
        size, topology = max(status.gang.size, status.needed), status.gang.topology
        where = ", ".join(filter(None, (topology and f"in one {topology}", layout.arranged)))
        fitting = f"{size - status.needed + layout.fitting} of {size} members fit {where}".strip()
        text = f"{name}: {fitting}, and the next does not: {layout.obstacle}"
        return Reject(text, detail=layout.detail)

    def _under(self, plan: Plan, group: PodGroup, pod: Pod) -> Placement | Reject:
        """Where a member goes while its gang is starting."""
        if plan.levels and pod.uid not in plan.claims:
            status = self.status_of(group, pod)
            if isinstance(status, GangStatus):
                return self._layouts.beside_fellows(replace(status, domain=plan.domain), pod)
        domain = plan.domains.get(pod.uid, plan.domain)
        return Placement(domain, self._claimed_node(pod), plan.levels)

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
            levels=status.gang.levels,
            domains=self._layouts.domains_of(draft),
            barrier=Barrier(self._followers(layout.placed), status.essential(layout.placed)),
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
