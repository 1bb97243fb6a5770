"""Answering /preempt with one node and its victims, or with none. kube-scheduler obeys it."""

from collections.abc import Mapping

from pilotage.cluster import Cluster, Nodes
from pilotage.engine.clock import Clock
from pilotage.engine.gangs.gangs import Gangs, Placement
from pilotage.engine.gangs.status import GangStatus
from pilotage.engine.plan import Plan
from pilotage.engine.planner import Planner
from pilotage.engine.preemption.preemption import Preemption
from pilotage.engine.preemption.proposals import Victims
from pilotage.engine.unit import Declined, Member
from pilotage.model import Pod

Candidates = Mapping[str, Victims]


class PreemptVerb:
    def __init__(
        self, cluster: Cluster, clock: Clock, planner: Planner, gangs: Gangs, preemption: Preemption
    ) -> None:
        self._cluster, self._clock = cluster, clock
        self._planner, self._gangs, self._preemption = planner, gangs, preemption

    def answer(
        self, member: Member, pod: Pod, candidates: Candidates, *, admitted: bool
    ) -> dict[str, Victims]:
        """It declines for a unit that the queue has not `admitted`."""
        # From 1.38, a node with no victims is one where only Pilotage objects. Evicting for that
        # is left to a plugin, which is opt-in and keeps to the budgets.
        offered, candidates = candidates, {n: each for n, each in candidates.items() if each.uids}
        if offered and not candidates:
            return {}
        scope, answer, unit = self._preemption.scope(pod) if admitted else None, {}, member.unit
        if isinstance(scope, GangStatus):
            answer = self._for_member(member)
        elif scope is not None:
            answer = self._for_pod(member, pod, candidates, scope)
        if not answer and pod.spec.may_preempt:
            now = self._clock.now()
            unit.declined = Declined(member, list(candidates), now, now, self._clock.epoch)
        else:
            member.clear_declined()
        return answer

    def reconsider(self, call: Declined) -> str:
        """A node with victims, if the call would now get one. Nothing is claimed."""
        pod, victims = call.member.pod, list[Pod]()
        scope, plan = self._preemption.scope(pod), self._preemption.plan_of(pod)
        if scope is not None and plan:
            victims = plan.unrequested if plan.gang and not plan.recalled else []
            plan.recalled = True
        elif scope is not None:
            found = self._preemption.propose(pod, among=self.nodes_of(call))
            victims = found.victims if found else []
        return victims[0].node_name if victims else ""

    def nodes_of(self, call: Declined) -> Nodes | None:
        """Where kube-scheduler would let the pod in. It cannot say that for a whole gang."""
        if isinstance(self._preemption.scope(call.member.pod), GangStatus):
            return None
        return self._cluster.known(call.nodes)

    def note_offer(self, member: Member, nodes: Nodes) -> None:
        if (plan := member.plan) and plan.victims and not plan.gang:
            node = self._cluster.nodes.get(plan.placed[0].node_name)
            plan.offered |= node is not None and node.row in nodes.rows

    def _for_pod(
        self, member: Member, pod: Pod, candidates: Candidates, scope: Placement
    ) -> dict[str, Victims]:
        if (plan := self._preemption.plan_of(pod)) and member.plan is plan:
            planner, node_name = self._planner, member.planned_node
            # If the room is free already, kube-scheduler has yet to see it.
            if planner.under_way(plan) or (not plan.victims and planner.still_fits(plan)):
                return {}
            if plan.victims and (plan.offered or pod.nominated_node == node_name):
                # kube-scheduler has acted on the plan, and our watch has yet to show it.
                candidates = {name: each for name, each in candidates.items() if name == node_name}
        if (proposal := self._preemption.vet(pod, candidates, scope.domain)) is None:
            return {}
        plan, node_name = self._preemption.start(member, proposal), proposal.placed[0].node_name
        given = candidates.get(node_name, Victims((), 0))
        # Naming those that terminate already costs nothing, and gets the pod its nomination.
        terminating = [
            each
            for each in plan.awaited.values()
            if each.terminating and each.uid in given.uids and each.priority < pod.priority
        ]
        answer = self._request_victims(plan, pod, node_name, terminating)
        unchanged = answer and {*answer[node_name].uids} == {*given.uids}
        return {node_name: given} if unchanged else answer

    def _for_member(self, member: Member) -> dict[str, Victims]:
        """A reply names one node, so each member's call carries out its own part of the plan."""
        plan, planner = self._preemption.plan_of(member.pod), self._planner
        if plan and not self._still_holds(plan):
            planner.cancel(plan, "the gang no longer fits in its places")
            plan = None
        if plan is None:
            if (proposal := self._preemption.find(member)) is None:
                return {}
            plan = self._preemption.start(member, proposal)
        left = sorted({each.node_name for each in plan.unrequested})
        node_name = member.planned_node if member.plan is plan else ""
        if node_name not in left:
            node_name = self._gangs.swap_onto(member, self._cluster.known(left))
        return self._request_victims(plan, member.pod, node_name, [])

    def _still_holds(self, plan: Plan) -> bool:
        """There is nothing to check while all of its victims are on their way out."""
        leaving = self._planner.under_way(plan) and not plan.unrequested
        return leaving or self._planner.still_fits(plan)

    def _request_victims(
        self, plan: Plan, pod: Pod, node_name: str, more: list[Pod]
    ) -> dict[str, Victims]:
        victims = [each for each in plan.unrequested if each.node_name == node_name]
        plan.requested.update(each.uid for each in victims)
        violating = self._preemption.cost_for(pod).violating(plan.victims.values())
        uids = [each.uid for each in sorted(victims + more, key=lambda each: -each.priority)]
        return {node_name: Victims(uids, len(violating.intersection(uids)))} if uids else {}
