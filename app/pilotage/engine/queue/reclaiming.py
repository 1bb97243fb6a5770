"""Evicting for a queued unit, by the rule that a plugin's `make_room` has given."""

from collections.abc import Callable
from functools import partial

import numpy as np

from pilotage.cluster import Cluster, Nodes
from pilotage.engine.clock import Clock
from pilotage.engine.errors import PluginError
from pilotage.engine.pacing import rest_until
from pilotage.engine.placement.evaluator import Evaluator
from pilotage.engine.plan import Plan
from pilotage.engine.planner import Planner
from pilotage.engine.preemption.evictions import RETRY_SECONDS, Evictions, PodRoom
from pilotage.engine.preemption.preemption import Preemption
from pilotage.engine.preemption.search import Proposal
from pilotage.engine.queue.entries import Entry
from pilotage.engine.queue.reservations import Reservations
from pilotage.engine.runtime.hooks import Hook
from pilotage.engine.unit import Member
from pilotage.framework import Api, Evict, evict_all
from pilotage.model import Pod


class Reclaiming:
    """Unless it `acts`, it only reports, and makes no plan that would evict."""

    def __init__(
        self,
        cluster: Cluster,
        api: Api,
        clock: Clock,
        evaluator: Evaluator,
        planner: Planner,
        preemption: Preemption,
        evictions: Evictions,
        reservations: Reservations,
        *,
        acts: bool,
    ) -> None:
        self.acts = acts
        self._cluster, self._api, self._clock, self._planner = cluster, api, clock, planner
        self._preemption, self._evictions, self._reservations = preemption, evictions, reservations
        self._evaluator, self._rests_until = evaluator, 0.0

    def not_before(self, entry: Entry) -> float:
        """Searches that find nothing get a tenth of the time, and a refused eviction a pause."""
        return max(self._rests_until, entry.unit.members[entry.pod.uid].evict_after)

    def propose(self, entry: Entry, hook: Hook, rule: Evict) -> Proposal | None:
        """The victims that would let the unit start. Nothing changes."""
        if entry.unit.evicted_in_vain or any(map(self._awaits_claim, entry.view.pods)):
            return None
        members = entry.unit.members
        pods = [members[p.uid].pod if p.uid in members else p for p in entry.view.pods]
        return self._preemption.propose_by(pods, hook, rule, self._sure_nodes(entry))

    def start(self, entry: Entry, hook: Hook, rule: Evict) -> bool:
        """Hold room for the whole unit and evict for it, if the rule leaves enough victims."""
        member, started = entry.unit.members[entry.pod.uid], self._clock.now()
        proposal = self.propose(entry, hook, rule) if self.acts else None
        if proposal is None:
            self._rests_until = rest_until(started, self._clock.now())
            return False
        plan = self._preemption.start(member, proposal, evicting=True)
        if plan.victims:
            cause = f"Evicted for {entry.view.key}, as {rule.why},"
            room = _ReclaimedRoom(self._evictions, member, partial(self._holds, entry, hook, plan))
            room.current = plan
            self._planner.run(plan, self._evict(member, room, cause))
            room.task = plan.task
        return True

    def _awaits_claim(self, pod: Pod) -> bool:
        """A ResourceQuota may keep its claim from being made, and so the pod from being tried."""
        wanted = self._cluster.devices.wanted(pod) if self._api.live else None
        return bool(wanted and any(each.claim is None for each in wanted.open))

    def _sure_nodes(self, entry: Entry) -> Nodes:
        """Where kube-scheduler has reasons that we do not know, only its own offers are sure.

        On a node that is reserved against the unit, victims would go for the reservation's sake.
        """
        nodes, reservations = self._cluster.all_nodes(), self._reservations
        for each in reservations.all:
            if not reservations.lets_pass(each, entry):
                nodes = nodes.where(~nodes.pick(self._cluster.named(each.nodes)))
        for pod in entry.view.pods:
            member = entry.unit.members.get(pod.uid)
            last = member.rejected if member else None
            sure = (
                () if last and last.tried else self._preemption.sure_of_devices([pod], nodes).rows
            )
            if len(sure) < len(nodes):
                usable = np.isin(nodes.rows, sure)
                if last and not last.inherited:
                    usable |= self._evaluator.vouched_for(pod, nodes, last.offered)
                nodes = nodes.where(usable)
        return nodes

    def _holds(self, entry: Entry, hook: Hook, plan: Plan) -> bool:
        """Whether the plugin would still let these victims go, as queues and their use now are."""
        with self._cluster.trial():
            for uid in plan.claims:
                self._cluster.lift(uid)
            try:
                rule = hook(entry.view)
            except PluginError:
                return False
            return isinstance(rule, Evict) and self._preemption.still_allows(plan, hook, rule)

    async def _evict(self, member: Member, room: PodRoom, cause: str) -> None:
        try:
            await evict_all(self._api, room, "Reclaimed", cause)
        finally:
            member.evict_after = self._clock.now() + RETRY_SECONDS * room.given_up


class _ReclaimedRoom(PodRoom):
    """Before the first eviction, the plan must still be needed and allowed.

    After that only the plan itself is checked, since stopping would leave gangs in pieces.
    """

    def __init__(self, evictions: Evictions, member: Member, holds: Callable[[], bool]) -> None:
        super().__init__(evictions, member, lambda: None)
        self._holds = holds

    def evicted(self, victim: Pod) -> None:
        self._member.unit.has_evicted = True
        super().evicted(victim)

    def is_still_wanted(self, plan: Plan, *, first: bool) -> bool:
        if first and super().is_still_wanted(plan, first=first) and not self._holds():
            self.cancel()
        return not plan.ended
