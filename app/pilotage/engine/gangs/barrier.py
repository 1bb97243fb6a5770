"""Holding a gang's members in /bind until all of them can be bound."""

import asyncio
import math

from pilotage.engine.gangs.gangs import Gangs
from pilotage.engine.plan import Barrier, Plan
from pilotage.engine.planner import Planner
from pilotage.engine.uncached import UncachedNodes
from pilotage.engine.unit import Member
from pilotage.engine.units import Units
from pilotage.framework import Api, ApiError

# In kube-scheduler's message, the reasons that another member's bind may end.
_ENDED_BY_A_BIND = ("didn't match pod affinity rules", "didn't match pod topology spread")


class Barriers:
    def __init__(
        self, api: Api, units: Units, uncached: UncachedNodes, planner: Planner, gangs: Gangs
    ) -> None:
        self._api, self._units, self._uncached = api, units, uncached
        self._planner, self._gangs = planner, gangs

    async def wait(self, member: Member) -> None:
        """Return once the gang may be bound. If its plan ends, the member's claim does too."""
        if (plan := self._gangs.join(member)) and (barrier := plan.barrier):
            barrier.arrived.add(member.pod.uid)
            self.check(plan)
            await barrier.opened.wait()

    def check(self, plan: Plan) -> None:
        """Go on to the dry run, if nobody more is to be waited for."""
        if plan.barrier and not plan.task and self._is_complete(plan, plan.barrier):
            self._planner.run(plan, self._dry_run(plan, plan.barrier))

    def _is_complete(self, plan: Plan, barrier: Barrier) -> bool:
        """kube-scheduler retries a follower that it rejected only when another member is bound."""
        if len(barrier.arrived) >= plan.needed and barrier.essential <= barrier.arrived:
            return True
        if not (barrier.arrived and barrier.followers):
            return False
        absent = plan.claims.keys() - barrier.arrived
        return absent <= barrier.followers and all(map(self._waits_for_a_bind, absent))

    def _waits_for_a_bind(self, uid: str) -> bool:
        """Whether kube-scheduler itself has rejected it, for no reason that we cannot check."""
        member = self._units.members[uid]
        pod, rejected = member.pod, member.rejected
        about_to_be_woken = rejected and not rejected.inherited and rejected.due < math.inf
        on_its_way = member.plan and not member.plan.claims[uid].state.soft
        if about_to_be_woken or on_its_way or pod.spec.resource_claims:
            return False
        return any(reason in pod.failure for reason in _ENDED_BY_A_BIND)

    async def _dry_run(self, plan: Plan, barrier: Barrier) -> None:
        """A bind is never undone, so first ask whether the API server would take all of them."""
        starting = barrier.arrived | barrier.followers
        members = [each for each in plan.placed if each.uid in starting and plan.needed > 1]
        answers = await asyncio.gather(
            *(self._api.bind(pod, pod.node_name, {}, dry_run=True) for pod in members),
            return_exceptions=True,
        )
        for pod, answer in zip(members, answers, strict=True):
            if not isinstance(answer, ApiError):
                continue
            if answer.status == 404:
                if member := self._units.members.get(pod.uid):
                    self._gangs.replace_in_plan(member)
                self._units.forget(pod.uid)
            # An admission webhook that cannot do dry runs answers 400, which says nothing.
            elif answer.status != 400:
                why = f"member {pod.name} cannot be bound: {answer}"
                self._planner.cancel(plan, why, cool_down=True)
        # Their nodes may have shrunk or gone while they waited.
        for claim in [plan.claims[uid] for uid in barrier.arrived if uid in plan.claims]:
            name, node_name = claim.pod.name, claim.pod.node_name
            if not (plan.ended or self._uncached.get(node_name) or self._planner.has_room(claim)):
                self._planner.cancel(plan, f"member {name} no longer fits on {node_name}")
        plan.task = None
        if not plan.ended and self._is_complete(plan, barrier):
            self._planner.open(plan)
