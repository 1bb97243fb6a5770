"""Gangs: planned whole, held until enough members have arrived, and released together."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from pilotage.cluster import Nodes
from pilotage.engine.cool_downs import CoolDowns
from pilotage.engine.errors import PluginError
from pilotage.engine.gang_layout import Layout, Planner
from pilotage.engine.gang_trades import trade
from pilotage.engine.judge import Choice, Domain, Judge
from pilotage.engine.ledger import Claim, End, State
from pilotage.engine.pacing import Refusals
from pilotage.engine.results import Verdicts
from pilotage.engine.rosters import Roster, Rosters, Standing
from pilotage.framework import Reject
from pilotage.model import Pod


@dataclass(eq=False)
class Plan:
    """`members`, by UID, each have a claim. `needed` of them must arrive in /bind."""

    roster: Roster
    needed: int
    domain: Domain | None
    deadline: float
    members: set[str] = field(default_factory=set)
    arrived: dict[str, Claim] = field(default_factory=dict)
    opened: asyncio.Event = field(default_factory=asyncio.Event)


class Course(NamedTuple):
    """Where a member may go, and where it should."""

    domain: Domain | None = None
    node: str = ""


class Draft(NamedTuple):
    """A plan that is not claimed yet."""

    standing: Standing
    layout: Layout


class Gangs:
    def __init__(self, judge: Judge) -> None:
        self.rosters = Rosters(judge)
        self.plans: dict[str, Plan] = {}
        self.cool_downs = CoolDowns(judge)
        self._judge, self._ledger = judge, judge.ledger
        self._plan_of: dict[str, Plan] = {}
        self._refusals = Refusals(judge)
        # The gangs that may be partly bound.
        self._unfinished: set[str] = set()
        self._ledger.observers.append(self._claim_ended)

    def plan_of(self, pod: Pod) -> Plan | None:
        return self._plan_of.get(pod.uid)

    def choose(self, roster: Roster, pod: Pod, nodes: Nodes) -> Choice:
        """Choose among the offered nodes for a member. The first to ask plans the whole gang."""
        course = self.course(roster, pod)
        if isinstance(course, Reject):
            verdicts = Verdicts(nodes)
            verdicts.reject_all(roster.hook.plugin, course)
            return Choice(verdicts)
        domain, node_name = course
        planned = self._judge.cluster.nodes.get(node_name)
        if planned and planned.row not in nodes.rows:
            node_name = trade(self._judge, roster, pod, nodes) or node_name
        return self._judge.choose(pod, nodes, domain, prefer=node_name)

    def course(self, roster: Roster, pod: Pod) -> Course | Reject:
        """If the gang has no plan and can start, this makes one."""
        if (plan := self.plans.get(roster.key)) is None:
            if refusal := self._refusals.find(roster.key, pod.uid):
                return refusal
            started, found = self._judge.now(), self.assess(roster, pod)
            if isinstance(found, Reject):
                self._refusals.note(roster.key, found, pod.uid, started)
                return found
            self._refusals.drop(roster.key)
            if isinstance(found, Course):
                return found
            plan = self._commit(roster, found)
        claim = self._ledger.claims.get(pod.uid)
        return Course(plan.domain, claim.pod.node_name if claim else "")

    def assess(self, roster: Roster, pod: Pod) -> Course | Reject | Draft:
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
        if why := self.cool_downs.why(roster.key):
            return Reject(f"gang {roster.key} is cooling down: {why}", unresolvable=True)
        with self._judge.view(standing.weakest):
            layout = Planner(self._judge, standing).best()
        if len(layout.placed) >= standing.needed:
            return Draft(standing, layout)
        fitting = size - standing.needed + len(layout.placed)
        where = f" in one {standing.gang.topology}" if standing.gang.topology else ""
        text = f"gang {roster.key}: {fitting} of {size} members fit{where}, and the next does not"
        return Reject(f"{text}: {layout.obstacle}", detail=layout.detail)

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
            self.cool_downs.forgive(plan.roster.key)
            plan.opened.set()

    def cancel(self, plan: Plan, why: str, *, cool_down: bool = True) -> None:
        if not self._close(plan):
            return
        if cool_down:
            self.cool_downs.start(plan.roster.key, why)
        for uid in plan.members:
            if claim := self._ledger.claims.get(uid):
                self._ledger.release(claim, why=f"gang {plan.roster.key} was released: {why}")

    def forget(self, pod: Pod) -> None:
        """The API server has no such pod. If its call came after its deletion, no event will."""
        if (claim := self._ledger.claims.get(pod.uid)) and not claim.sent:
            self._ledger.release(claim, End.DELETED)
        self.rosters.forget(pod.uid)

    def resume(self, *, search: bool = False) -> None:
        """Plan the rest of each partly bound gang, ahead of whoever else wants the room."""
        if search:
            self._unfinished = {key for key, each in self.rosters.by_key.items() if each.running}
        for key in self._unfinished - self.plans.keys():
            if not (self._refusals.find(key) or self._plan_remainder(key)):
                self._unfinished.discard(key)

    def tick(self, now: float) -> None:
        for plan in [each for each in self.plans.values() if each.deadline <= now]:
            self.cancel(plan, f"only {len(plan.arrived)} of {plan.needed} members arrived in time")
        self.cool_downs.tick(now, self.rosters.by_key)
        self._refusals.expire()
        self._unfinished &= self.rosters.by_key.keys()
        self.rosters.expire(now)

    def _plan_remainder(self, key: str) -> bool:
        """Returns whether the gang has a remainder, whether or not it fits."""
        if (roster := self.rosters.by_key.get(key)) is None:
            return False
        pending = (each for each in roster.members.values() if each.pending)
        pod = next((each for each in pending if each.uid not in self._ledger.claims), None)
        if pod and pod.spec.scheduler_name in self._judge.served:
            with suppress(PluginError):
                standing = self.rosters.standing(roster, pod)
                if isinstance(standing, Standing) and standing.placed:
                    return isinstance(self.course(roster, pod), Reject) or key in self.plans
        return False

    def _commit(self, roster: Roster, draft: Draft) -> Plan:
        standing, layout = draft
        deadline = self._judge.now() + standing.gang.timeout_seconds
        plan = self.plans[roster.key] = Plan(roster, standing.needed, layout.domain, deadline)
        # A claim may displace lower ones, so the lower members of this gang are claimed last.
        for placed in sorted(layout.placed, key=lambda each: -each.priority):
            self.join(self._judge.claim(placed, State.PLANNED, deadline))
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
