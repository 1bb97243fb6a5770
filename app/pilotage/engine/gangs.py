"""Gangs: planned whole, held until enough members have arrived, and released together."""

import asyncio
import math
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from pilotage.cluster import Nodes
from pilotage.engine.errors import PluginError
from pilotage.engine.gang_layout import Layout, Planner, same_shape
from pilotage.engine.judge import Choice, Domain, Judge
from pilotage.engine.ledger import Claim, End, State
from pilotage.engine.results import Verdicts
from pilotage.engine.rosters import Roster, Rosters, Standing
from pilotage.framework import Reject
from pilotage.model import Pod

FIRST_COOL_DOWN = 3.0
LONGEST_COOL_DOWN = 60.0


@dataclass(eq=False)
class Plan:
    """`members`, by UID, each have a claim. `needed` of them must arrive in /bind."""

    roster: Roster
    needed: int
    domain: Domain | None
    deadline: float
    members: set[str]
    arrived: dict[str, Claim] = field(default_factory=dict)
    opened: asyncio.Event = field(default_factory=asyncio.Event)


class Course(NamedTuple):
    """Where a member may go, and where it should."""

    domain: Domain | None = None
    node: str = ""


class _Setback(NamedTuple):
    until: float
    seconds: float
    why: str


class Gangs:
    def __init__(self, judge: Judge) -> None:
        self.rosters = Rosters(judge)
        self.plans: dict[str, Plan] = {}
        self._judge, self._ledger = judge, judge.ledger
        self._plan_of: dict[str, Plan] = {}
        self._setbacks: dict[str, _Setback] = {}
        self._refusals: dict[str, tuple[int, Reject]] = {}
        self._unfinished: set[str] = set()
        self._ledger.observers.append(self._claim_ended)

    def plan_of(self, pod: Pod) -> Plan | None:
        return self._plan_of.get(pod.uid)

    def cooling(self, roster: Roster) -> str:
        """Why the gang may not try again yet, if it may not."""
        setback = self._setbacks.get(roster.key)
        return setback.why if setback and setback.until > self._judge.now() else ""

    def choose(self, roster: Roster, pod: Pod, nodes: Nodes) -> Choice:
        """Choose among the offered nodes for a member. The first to ask plans the whole gang."""
        course = self.course(roster, pod)
        if isinstance(course, Reject):
            verdicts = Verdicts(nodes)
            verdicts.reject_all(roster.hook.plugin, course)
            return Choice(verdicts)
        planned = self._judge.cluster.nodes.get(course.node)
        if planned and planned.row not in nodes.rows and (node := self.swap(pod, nodes)):
            course = course._replace(node=node)
        return self._judge.choose(pod, nodes, course.domain, prefer=course.node)

    def course(self, roster: Roster, pod: Pod) -> Course | Reject:
        if (plan := self.plans.get(roster.key)) is None:
            epoch, refusal = self._refusals.get(roster.key, (-1, None))
            found = refusal if refusal and epoch == self._judge.epoch else self.assess(roster, pod)
            if isinstance(found, Reject):
                self._refusals[roster.key] = self._judge.epoch, found
            if isinstance(found, Reject | Course):
                return found
            plan = self._commit(roster, *found)
        claim = self._ledger.claims.get(pod.uid)
        return Course(plan.domain, claim.pod.node_name if claim else "")

    def assess(self, roster: Roster, pod: Pod) -> Course | Reject | tuple[Standing, Layout]:
        """What would become of a gang that has no plan. Nothing is claimed."""
        standing = self.rosters.standing(roster, pod)
        if isinstance(standing, Reject):
            return replace(standing, text=f"gang {roster.key}: {standing.text}")
        if standing is None or not standing.needed:
            return Course(standing.domain if standing else None)
        size, waiting = standing.gang.size, len(standing.waiting)
        if waiting < standing.needed:
            text = f"gang {roster.key} is waiting for members: {waiting} of {size} exist"
            return Reject(text, unresolvable=True)
        if why := self.cooling(roster):
            return Reject(f"gang {roster.key} is cooling down: {why}", unresolvable=True)
        with self._judge.view(pod):
            layout = Planner(self._judge, roster, standing).best()
        if len(layout.placed) >= standing.needed:
            return standing, layout
        fitting = size - standing.needed + len(layout.placed)
        where = f" in one {standing.gang.topology}" if standing.gang.topology else ""
        text = f"gang {roster.key}: {fitting} of {size} members fit{where}, and the next does not"
        return Reject(f"{text}: {layout.obstacle}", detail=layout.detail)

    def swap(self, pod: Pod, nodes: Nodes) -> str:
        """Trade places with a like member that is due on one of these nodes, and name that node."""
        own, roster = self._ledger.soft.get(pod.uid), self.rosters.by_member.get(pod.uid)
        cluster, rows = self._judge.cluster, set(nodes.rows.tolist())
        if not own or not roster or not (here := cluster.nodes.get(own.pod.node_name)):
            return ""
        for uid, peer in roster.members.items():
            theirs = self._ledger.soft.get(uid)
            there = theirs and cluster.nodes.get(theirs.pod.node_name)
            if (
                theirs
                and there
                and there.row in rows
                and there is not here
                and same_shape(pod, peer)
            ):
                traded = []
                with self._judge.view(pod):
                    cluster.lift(uid)
                    for member, node in ((pod, there), (peer, here)):
                        # Victims are still in the way of a nominated member, on either node.
                        if own.state is State.NOMINATED or self._judge.fits(member, node):
                            traded.append(self._judge.pipeline(member).assign(member, node))
                            cluster.place(traded[-1])
                if len(traded) == 2:
                    for placed, claim in zip(traded, (own, theirs), strict=True):
                        self._ledger.make(placed, claim.state, claim.expires)
                    return there.name
        return ""

    def join(self, claim: Claim) -> Plan | None:
        """Count a member's claim towards its gang's plan, if the gang has yet to start."""
        uid = claim.pod.uid
        roster = self.rosters.by_member.get(uid)
        if plan := self.plans.get(roster.key) if roster else None:
            plan.members.add(uid)
            self._plan_of[uid] = plan
            if claim.state is State.BINDING:
                plan.arrived[uid] = claim
        return plan

    def open(self, plan: Plan) -> None:
        """Let the members that have arrived be bound. Any others keep their planned places."""
        if self._close(plan):
            self._setbacks.pop(plan.roster.key, None)
            for uid in plan.members & self._ledger.soft.keys():
                self._ledger.soft[uid].expires = plan.deadline
            plan.opened.set()

    def cancel(self, plan: Plan, why: str, *, cool_down: bool = True) -> None:
        if not self._close(plan):
            return
        if cool_down:
            last = self._setbacks.get(plan.roster.key)
            seconds = min(last.seconds * 2, LONGEST_COOL_DOWN) if last else FIRST_COOL_DOWN
            self._setbacks[plan.roster.key] = _Setback(self._judge.now() + seconds, seconds, why)
        for uid in plan.members:
            if claim := self._ledger.claims.get(uid):
                self._ledger.release(claim, why=f"gang {plan.roster.key} was released: {why}")

    def resume(self, *, search: bool = False) -> None:
        """Plan the rest of each partly bound gang, ahead of whoever else wants the room."""
        if search:
            self._unfinished = {key for key, each in self.rosters.by_key.items() if each.running}
        for key in self._unfinished - self.plans.keys():
            roster, course = self.rosters.by_key.get(key), None
            claims = self._ledger.claims
            pod = roster and next(
                (m for m in roster.members.values() if m.pending and m.uid not in claims), None
            )
            if roster and pod and pod.spec.scheduler_name in self._judge.served:
                with suppress(PluginError):
                    standing = self.rosters.standing(roster, pod)
                    if isinstance(standing, Standing) and standing.placed:
                        course = self.course(roster, pod)
            if not isinstance(course, Reject) and key not in self.plans:
                self._unfinished.discard(key)

    def tick(self, now: float) -> None:
        for plan in [each for each in self.plans.values() if each.deadline <= now]:
            self.cancel(plan, f"only {len(plan.arrived)} of {plan.needed} members arrived in time")
        for key, setback in list(self._setbacks.items()):
            if key not in self.rosters.by_key:
                del self._setbacks[key]
            elif 0 < setback.until <= now:
                self._setbacks[key] = setback._replace(until=0)
                self._judge.changed()
        epoch = self._judge.epoch
        self._refusals = {key: each for key, each in self._refusals.items() if each[0] == epoch}
        self._unfinished &= self.rosters.by_key.keys()
        self.rosters.expire(now)

    def _commit(self, roster: Roster, standing: Standing, layout: Layout) -> Plan:
        deadline = self._judge.now() + standing.gang.timeout_seconds
        plan = self.plans[roster.key] = Plan(
            roster, standing.needed, layout.domain, deadline, set()
        )
        for placed in layout.placed:
            self.join(self._judge.claim(placed, State.PLANNED, math.inf))
        return plan

    def _close(self, plan: Plan) -> bool:
        if self.plans.get(plan.roster.key) is not plan:
            return False
        del self.plans[plan.roster.key]
        for uid in plan.members:
            del self._plan_of[uid]
        self._judge.changed()
        return True

    def _claim_ended(self, claim: Claim) -> None:
        pod, plan = claim.pod, self._plan_of.get(claim.pod.uid)
        if plan is None:
            roster = self.rosters.by_member.get(pod.uid)
            if roster and claim.state is State.BINDING and claim.end is End.FAILED:
                self._unfinished.add(roster.key)
                # The rest of the gang was planned on the strength of this bind.
                if rest := self.plans.get(roster.key):
                    self.cancel(rest, f"member {pod.name}: {claim.why}", cool_down=False)
        elif claim.end is End.REPLACED:
            plan.arrived.pop(pod.uid, None)
        else:
            failed = claim.end is End.FAILED
            self.cancel(plan, f"member {pod.name}: {claim.why}", cool_down=failed)
