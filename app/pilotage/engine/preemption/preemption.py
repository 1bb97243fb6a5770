"""Preempting for a pod or its whole gang: whether to, and turning a proposal into a plan."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace

import numpy as np

from pilotage.cluster import Cluster, Nodes
from pilotage.engine.clock import Clock
from pilotage.engine.gangs.gangs import Gangs, Placement
from pilotage.engine.gangs.membership import PodGroups, job_of
from pilotage.engine.gangs.status import GangStatus
from pilotage.engine.ledger import Ledger
from pilotage.engine.pacing import rest_until
from pilotage.engine.placement.evaluator import Evaluator
from pilotage.engine.placement.request import GangRequest
from pilotage.engine.plan import Domain, Plan, Purpose
from pilotage.engine.planner import PATIENCE_SECONDS, Planner
from pilotage.engine.preemption.costs import VictimCost
from pilotage.engine.preemption.leaving import Leaving
from pilotage.engine.preemption.proposals import Proposals, Victims
from pilotage.engine.preemption.rules import LowerPriority, PluginRule, Rule, by_priority
from pilotage.engine.preemption.search import Proposal, Search
from pilotage.engine.runtime.hooks import Hook
from pilotage.engine.runtime.profiles import Profiles
from pilotage.engine.unit import Member, Refusal
from pilotage.engine.units import Units
from pilotage.framework import Evict, Reject
from pilotage.model import Pod

_NO_VICTIMS = Reject("no victims would let the gang start")


class Preemption:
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
        gangs: Gangs,
        leaving: Leaving,
    ) -> None:
        self.leaving, self._profiles = leaving, profiles
        self._cluster, self._clock, self._groups, self._units = cluster, clock, groups, units
        self._evaluator, self._planner, self._gangs = evaluator, planner, gangs
        self._priorities = cluster.tally(by_priority)
        self._rules = {
            False: LowerPriority(cluster, profiles, ledger, groups),
            True: LowerPriority(cluster, profiles, ledger, groups, self.leaving.is_refused),
        }

    def plan_of(self, pod: Pod) -> Plan | None:
        """The plan that makes room for this pod, or for its gang."""
        member = self._units.members.get(pod.uid)
        plans = (member.plan, member.unit.plan) if member else ()
        return next((each for each in plans if each and each.purpose is Purpose.PREEMPTION), None)

    def outranks_any(self, pod: Pod) -> bool:
        return any(each < pod.priority for each in self._priorities.keys)

    def scope(self, pod: Pod) -> GangStatus | Placement | None:
        """Whether to preempt for a whole gang, for the pod alone, or not at all.

        Replacements start singly. But victims are worth it only if the gang is whole afterwards.
        """
        if not pod.spec.may_preempt:
            return None
        if (group := self._groups.named_by(pod)) is None:
            return Placement()
        status, unit = self._gangs.status_of(group, pod), self._units.gangs.get(group.key)
        if isinstance(status, Reject) or (unit and unit.plan and unit.plan.barrier):
            return None
        if status is None:
            return Placement()
        if len(status.waiting) < _to_place(status):
            return None
        # A gang's layout takes its one missing member to the nearest domain that can be cleared.
        if not status.needed and status.missing < (1 if status.gang.levels else 2):
            return Placement(self._gangs.required_domain(status, pod))
        return None if unit and unit.cooling_down(self._clock.now()) else status

    def propose(
        self, pod: Pod, *, among: Nodes | None = None, evicting: bool = False
    ) -> Proposal | None:
        """The cheapest way to make room, `among` these nodes or anywhere. Nothing changes."""
        if not self.outranks_any(pod):
            return None
        return self._search(pod, among, self._rules[evicting], self.cost_for(pod), evicting)

    def propose_by(
        self, pods: Sequence[Pod], hook: Hook, given: Evict, among: Nodes | None = None
    ) -> Proposal | None:
        """As `propose`, by the rule that a plugin gave for just these pods of a unit.

        The victims are in the order in which to evict them.
        """
        rule, cost = self._plugin_rule(pods[0], hook, given)
        return self._search(pods[0], among, rule, cost, True, {each.uid for each in pods})

    def still_allows(self, plan: Plan, hook: Hook, given: Evict) -> bool:
        """Call it in a trial."""
        rule, cost = self._plugin_rule(pod := plan.placed[0], hook, given)
        for each in cost.leaving:
            self._cluster.lift(each.uid)
        return rule.allows(pod, list(plan.victims.values()), ())

    def by_any_means(self, pod: Pod) -> Proposal | None:
        """Who would leave for the pod, at the hands of kube-scheduler or else of a plugin."""
        pipeline = self._profiles.of(pod)
        found = self.propose(pod) if pipeline.profile.preempts else None
        if found or not pipeline.hooks("post_filter"):
            return found
        return self.propose(pod, evicting=True)

    def vet(
        self, pod: Pod, candidates: Mapping[str, Victims], domain: Domain | None
    ) -> Proposal | None:
        """The cheapest of kube-scheduler's candidates that would do. Nothing changes."""
        nodes = self._within(domain, self._cluster.all_nodes())
        with self._searching(pod, self._rules[False], self.cost_for(pod), False) as proposals:
            return proposals.among_candidates(pod, nodes, candidates)

    def find(
        self, member: Member, *, among: Nodes | None = None, evicting: bool = False
    ) -> Proposal | None:
        """As `propose`, but the members of a gang share a search that found nothing."""
        pod, refusals, asked = member.pod, member.unit.refusals, "evict" if evicting else "preempt"
        started, last = self._clock.now(), refusals.get(asked)
        if last and last.stands(pod.uid, job_of(pod), started, self._clock.epoch):
            return None
        proposal = self.propose(pod, among=among, evicting=evicting)
        refusals.pop(asked, None)
        if not proposal and member.unit.gang and isinstance(scope := self.scope(pod), GangStatus):
            until = rest_until(started, self._clock.now())
            refusals[asked] = Refusal(_NO_VICTIMS, pod.uid, scope.jobs, self._clock.epoch, until)
        return proposal

    def start(self, member: Member, proposal: Proposal, *, evicting: bool = False) -> Plan:
        """Hold the room while the victims leave. With `evicting`, we are to remove them."""
        together = member.unit.gang and isinstance(self.scope(member.pod), GangStatus)
        plan = Plan(
            Purpose.PREEMPTION,
            expires=self._clock.now() + PATIENCE_SECONDS,
            needed=len(proposal.placed),
            gang=member.unit.gang if together else "",
            awaited={each.uid: each for each in proposal.awaited},
            limit=self.leaving.gone_by([*proposal.victims, *proposal.awaited]),
        )
        self._planner.start(plan, proposal.placed, proposal.victims)
        self.leaving.note_victims(plan)
        if evicting:
            plan.evicting = True
            plan.requested.update(plan.victims)
        return plan

    def cost_for(self, pod: Pod) -> VictimCost:
        own, status_of = self.plan_of(pod), self._gangs.status_of
        leaving, unrecorded = self.leaving.pods(own), self.leaving.unrecorded(own)
        return VictimCost(
            self._cluster, self._groups, status_of, leaving, unrecorded, self._clock.now()
        )

    def fits_without_victims(self, pod: Pod, among: Nodes | None) -> bool:
        """Whether room has come free for the pod or its gang, or is about to. Nothing changes."""
        scope, nodes = self.scope(pod), self._cluster.all_nodes() if among is None else among
        if scope is None:
            return False
        request = None if isinstance(scope, Placement) else self._request(scope)
        with self._evaluator.view(request.weakest if request else pod):
            for each in self.leaving.pods(self.plan_of(pod)):
                self._cluster.lift(each.uid)
            if request:
                return len(self._gangs.placer(request).best().placed) >= request.needed
            return bool(self._evaluator.filter(pod, nodes, scope.domain).feasible)

    def sure_of_devices(self, pods: Iterable[Pod], nodes: Nodes) -> Nodes:
        """Those where nothing is unknown about the pods' devices. Nobody is evicted on a guess."""
        sure = np.ones(len(nodes), np.bool_)
        for pod in {id(each.spec): each for each in pods}.values():
            sure &= ~self._evaluator.unknown_on(pod, nodes)
        return nodes.where(sure)

    def _request(self, status: GangStatus) -> GangRequest:
        return self._gangs.request(status)._replace(needed=_to_place(status))

    def _plugin_rule(self, pod: Pod, hook: Hook, given: Evict) -> tuple[PluginRule, VictimCost]:
        own, serves = self._gangs.members_with(pod), self._profiles.serves

        def barred(victim: Pod) -> bool:
            # Room that is still being cleared would be lost with the plan that clears it.
            clearing = (plan := self.plan_of(victim)) is not None and bool(plan.leaving)
            clearing |= self._planner.is_held_for_moves(victim.uid)
            foreign = victim.uid in own or not serves(victim)
            return clearing or foreign or self.leaving.is_refused(victim)

        cost = self.cost_for(pod)
        rule = PluginRule(hook, given, cost, barred)
        cost.penalty = rule.penalty
        return rule, cost

    def _search(
        self,
        pod: Pod,
        among: Nodes | None,
        rule: Rule,
        cost: VictimCost,
        evicting: bool,
        only: Collection[str] = (),
    ) -> Proposal | None:
        """`only` has the UIDs of those that are to start, of a gang with spare members."""
        if (scope := self.scope(pod)) is None:
            return None
        nodes = self._cluster.all_nodes() if among is None else among
        if isinstance(scope, Placement):
            nodes = self.sure_of_devices([pod], nodes) if among is None else nodes
            with self._searching(pod, rule, cost, evicting) as proposals:
                return proposals.for_pod(pod, self._within(scope.domain, nodes))
        if only and scope.needed:
            scope = replace(scope, waiting=[each for each in scope.waiting if each.uid in only])
        request = self._request(scope)
        nodes = self.sure_of_devices(request.members, nodes)
        with self._searching(request.weakest, rule, cost, evicting) as proposals:
            return proposals.for_gang(self._gangs.placer(request), request.needed, nodes)

    @contextmanager
    def _searching(
        self, viewer: Pod, rule: Rule, cost: VictimCost, evicting: bool
    ) -> Iterator[Proposals]:
        cluster = self._cluster
        search = Search(cluster, self._evaluator, self._clock, rule, cost, evicting=evicting)
        # kube-scheduler preempts for no device, so only an eviction is sure to free one.
        with nullcontext() if evicting else cluster.kept_by_victims(), self._evaluator.view(viewer):
            yield Proposals(cluster, self._evaluator, search, cost.leaving)

    def _within(self, domain: Domain | None, nodes: Nodes) -> Nodes:
        return nodes.where(self._evaluator.inside(domain, nodes)) if domain else nodes


def _to_place(status: GangStatus) -> int:
    return status.needed or status.missing
