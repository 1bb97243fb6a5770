"""Preemption: vetting kube-scheduler's candidates, and planning for a pod or gang anywhere."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from pilotage.cluster import Nodes
from pilotage.engine.eviction_plans import EvictionPlan, EvictionPlans
from pilotage.engine.gang_preemption import propose_for_gang
from pilotage.engine.gangs import Course, Gangs
from pilotage.engine.judge import Domain, Judge
from pilotage.engine.rosters import Standing
from pilotage.engine.victims import Option, Proposal, Search, by_priority
from pilotage.framework import Reject
from pilotage.model import Pod


class Victims(NamedTuple):
    """As on the wire: the victims on one node, and how many of them a budget does not allow."""

    uids: Sequence[str]
    violations: int


class Preemption:
    def __init__(self, judge: Judge, gangs: Gangs) -> None:
        self.plans = EvictionPlans(judge)
        self._judge, self._cluster, self._gangs = judge, judge.cluster, gangs
        self._priorities = judge.cluster.tally(by_priority)

    def plan_of(self, pod: Pod) -> EvictionPlan | None:
        return self.plans.by_key.get(self._key(pod)) or self.plans.by_key.get(pod.uid)

    def note_offer(self, pod: Pod, nodes: Nodes) -> None:
        """If kube-scheduler offers the node of the pod's plan, it has seen the victims leave."""
        if plan := self.plans.by_key.get(pod.uid):
            node = self._cluster.nodes.get(plan.placed[0].node_name)
            plan.offered |= node is not None and node.row in nodes.rows

    def answer(self, pod: Pod, candidates: Mapping[str, Victims]) -> dict[str, Victims]:
        """The one node to preempt on, or none. kube-scheduler does whatever this says."""
        scope = self._scope(pod)
        if scope is None:
            return {}
        plan = self.plan_of(pod)
        if isinstance(scope, Standing):
            plan = plan or self.start(pod)
            return self._share_of(plan, pod) if plan else {}
        if plan and (self.plans.under_way(plan) or self._has_room(pod, plan)):
            return {}
        if plan and self._taken_up(pod, plan):
            node_name = plan.placed[0].node_name
            candidates = {node_name: candidates[node_name]} if node_name in candidates else {}
        search = self._search(pod)
        with self._judge.view(pod):
            best = self._vet(search, pod, candidates, scope.domain)
            if best is None:
                return {}
            proposal = self._proposal(pod, best)
        plan = self.plans.start(pod.uid, proposal.placed, proposal.victims)
        given, uids = candidates[best.node], [each.uid for each in plan.victims]
        if set(uids) == set(given.uids):
            return {best.node: given} if uids else {}
        return self._name(plan, pod, best.node)

    def start(self, pod: Pod, *, within_budgets: bool = False) -> EvictionPlan | None:
        """Plan over the whole cluster, and keep the room."""
        proposal = self.propose(pod, within_budgets=within_budgets)
        if proposal is None:
            return None
        key = self._key(pod) if isinstance(self._scope(pod), Standing) else pod.uid
        return self.plans.start(key, proposal.placed, proposal.victims)

    def propose(self, pod: Pod, *, within_budgets: bool = False) -> Proposal | None:
        """The cheapest way to make room anywhere. Nothing is claimed."""
        scope = self._scope(pod)
        if scope is None or not any(each < pod.priority for each in self._priorities.keys):
            return None
        search = self._search(pod, within_budgets)
        with self._judge.view(pod):
            if isinstance(scope, Standing):
                roster = self._gangs.rosters.by_member[pod.uid]
                return propose_for_gang(self._judge, search, roster, scope)
            nodes = self._cluster.all_nodes()
            nodes = nodes.where(~self._judge.filter(pod, nodes, scope.domain).unresolvable)
            best = search.cheapest(pod, nodes, {})
            return best and self._proposal(pod, best)

    def _scope(self, pod: Pod) -> Standing | Course | None:
        """Whether to preempt for a whole gang, for the pod alone, or not at all."""
        if not pod.spec.may_preempt:
            return None
        if (roster := self._gangs.rosters.enrol(pod)) is None:
            return Course()
        standing = self._gangs.rosters.standing(roster, pod)
        if isinstance(standing, Reject) or roster.key in self._gangs.plans:
            return None
        if standing is None or not standing.needed:
            return Course(standing.domain if standing else None)
        ready = len(standing.waiting) >= standing.needed and not self._gangs.cooling(roster)
        return standing if ready else None

    def _key(self, pod: Pod) -> str:
        roster = self._gangs.rosters.by_member.get(pod.uid)
        return f"gang {roster.key}" if roster else pod.uid

    def _search(self, pod: Pod, within_budgets: bool = False) -> Search:
        leaving = self.plans.leaving(self._key(pod))
        return Search(self._judge, self._gangs.rosters, leaving, within_budgets=within_budgets)

    def _taken_up(self, pod: Pod, plan: EvictionPlan) -> bool:
        """kube-scheduler has acted on the plan, and our watch has yet to show the victims go."""
        present = any(victim.uid in self._cluster.placed for victim in plan.victims)
        return present and (plan.offered or pod.nominated_node == plan.placed[0].node_name)

    def _has_room(self, pod: Pod, plan: EvictionPlan) -> bool:
        """The victims have left, and kube-scheduler has yet to see it."""
        node = self._cluster.nodes.get(plan.placed[0].node_name)
        if not node or any(victim.uid in self._cluster.placed for victim in plan.victims):
            return False
        with self._judge.view(pod):
            return bool(plan.victims) and self._judge.fits(pod, node)

    def _vet(
        self, search: Search, pod: Pod, candidates: Mapping[str, Victims], domain: Domain | None
    ) -> Option | None:
        """Try the candidates from the cheapest up, until none that is left could do better."""
        rows = self._cluster.rows_of(list(candidates))
        nodes = self._cluster.at(rows[rows >= 0])
        hopes = []
        for node in nodes.where(~self._judge.filter(pod, nodes, domain).unresolvable):
            uids, violations = candidates[node.name]
            given = list(filter(None, map(node.by_uid.get, dict.fromkeys(uids))))
            hopes.append(Option(search.plain_cost(given, violations), node.name, given))
        best = None
        for hope in sorted(hopes):
            if search.out_of_time or (best and best.cost <= hope.cost):
                break
            for option in self._options(search, pod, hope):
                best = option if best is None or option.cost < best.cost else best
        return best

    def _options(self, search: Search, pod: Pod, hope: Option) -> list[Option]:
        node, options = self._cluster.nodes[hope.node], []
        allowed = search.allows(pod, hope.victims)
        if allowed and (victims := search.on(pod, node, hope.victims)):
            cost = search.cost(victims)
            violations = max(cost.violations, hope.cost.violations)
            options.append(Option(cost._replace(violations=violations), node.name, victims))
        # kube-scheduler knows neither gangs nor guards, so others on its node may do better.
        in_gang = any(each.uid in self._gangs.rosters.by_member for each in hope.victims)
        if (in_gang or not allowed) and (victims := search.on(pod, node)):
            options.append(Option(search.cost(victims), node.name, victims))
        return options

    def _proposal(self, pod: Pod, option: Option) -> Proposal:
        for victim in option.victims:
            self._cluster.lift(victim.uid)
        placed = self._judge.pipeline(pod).assign(pod, self._cluster.nodes[option.node])
        return Proposal(option.cost, [placed], option.victims)

    def _share_of(self, plan: EvictionPlan, pod: Pod) -> dict[str, Victims]:
        """A reply names one node, so each member's call carries out its own part of the plan."""
        left = {each.node_name for each in plan.victims if each.uid not in plan.named}
        claim = self._judge.ledger.claims.get(pod.uid)
        node = claim.pod.node_name if claim else ""
        if node not in left:
            rows = self._cluster.rows_of(sorted(left))
            node = self._gangs.swap(pod, self._cluster.at(rows[rows >= 0]))
        return self._name(plan, pod, node)

    def _name(self, plan: EvictionPlan, pod: Pod, node: str) -> dict[str, Victims]:
        victims = [
            each
            for each in plan.victims
            if each.node_name == node
            and each.uid in self._cluster.placed
            and each.uid not in plan.named
        ]
        plan.named.update(each.uid for each in victims)
        violating = self._search(pod).violating(plan.victims)
        uids = [each.uid for each in sorted(victims, key=lambda each: -each.priority)]
        return {node: Victims(uids, len(violating.intersection(uids)))} if uids else {}
