"""Preemption: vetting kube-scheduler's candidates, and planning for a pod or gang anywhere."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from pilotage.cluster import Nodes
from pilotage.engine.eviction_plans import EvictionPlan, EvictionPlans
from pilotage.engine.gang_preemption import propose_for_gang, still_fits
from pilotage.engine.gang_trades import trade
from pilotage.engine.gangs import Course, Gangs
from pilotage.engine.judge import Domain, Judge
from pilotage.engine.pacing import Refusals
from pilotage.engine.rosters import Standing
from pilotage.engine.shortlist import Shortlist, by_priority
from pilotage.engine.victims import Option, Proposal, Search
from pilotage.framework import Reject
from pilotage.model import Pod

MAX_DECLINED = 256

_NO_VICTIMS = Reject("no victims would let the gang start")


class Victims(NamedTuple):
    """As on the wire: the victims on one node, and how many of them a budget does not allow."""

    uids: Sequence[str]
    violations: int


@dataclass(eq=False)
class Declined:
    """A call that got no node at `time`. It was last `looked` at in the judge's `epoch`.

    `owed` is the node of a recall that failed, perhaps halfway.
    """

    pod: Pod
    candidates: Mapping[str, Victims]
    time: float
    looked: float
    epoch: int
    owed: str = ""


class Preemption:
    """`declined` has the last such call for each gang or lone pod."""

    def __init__(self, judge: Judge, gangs: Gangs) -> None:
        self.plans = EvictionPlans(judge)
        self.declined: dict[str, Declined] = {}
        self._judge, self._cluster, self._gangs = judge, judge.cluster, gangs
        self._refusals = Refusals(judge)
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
        cached = self._cluster.pods.get(pod.key)
        if not pod.spec.may_preempt or (cached and cached.uid == pod.uid and not cached.pending):
            return {}
        self._gangs.rosters.enrol(pod)
        scope, answer = self._scope(pod), {}
        if isinstance(scope, Standing):
            answer = self._for_member(pod)
        elif scope is not None:
            answer = self._for_pod(pod, candidates, scope.domain)
        self._note(pod, candidates, declined=not answer)
        return answer

    def reconsider(self, call: Declined) -> str:
        """A node with victims, if the call would now get one. Nothing is claimed."""
        pod, victims = call.pod, list[Pod]()
        scope, plan = self._scope(pod), self.plan_of(pod)
        if isinstance(scope, Standing) and plan:
            victims = [] if plan.recalled else self.plans.unnamed(plan)
            plan.recalled = True
        elif isinstance(scope, Standing):
            victims = found.victims if (found := self.propose(pod)) else []
        elif scope is not None and not plan:
            with self._judge.view(pod):
                best = self._vet(self._search(pod), pod, call.candidates, scope.domain)
            victims = best.victims if best else []
        return victims[0].node_name if victims else ""

    def start(
        self, pod: Pod, *, among: Nodes | None = None, evicting: bool = False
    ) -> EvictionPlan | None:
        """Plan as `propose` does, and keep the room."""
        for_gang = isinstance(self._scope(pod), Standing)
        key, started = self._key(pod) if for_gang else pod.uid, self._judge.now()
        self._refusals.expire()
        if self._refusals.find((key, evicting), pod.uid):
            return None
        if proposal := self.propose(pod, among=among, evicting=evicting):
            self._refusals.drop((key, evicting))
            return self.plans.start(key, proposal.placed, proposal.victims)
        if for_gang:
            self._refusals.note((key, evicting), _NO_VICTIMS, pod.uid, started)
        return None

    def propose(
        self, pod: Pod, *, among: Nodes | None = None, evicting: bool = False
    ) -> Proposal | None:
        """The cheapest way to make room, `among` these nodes or anywhere. Nothing is claimed."""
        scope = self._scope(pod)
        if scope is None or not any(each < pod.priority for each in self._priorities.keys):
            return None
        search = self._search(pod, evicting)
        nodes = self._cluster.all_nodes() if among is None else among
        if isinstance(scope, Standing):
            with self._judge.view(scope.weakest):
                return propose_for_gang(self._judge, search, scope, nodes)
        with self._judge.view(pod):
            nodes = nodes.where(~self._judge.filter(pod, nodes, scope.domain).unresolvable)
            best = Shortlist(self._judge, search, pod, nodes).cheapest(pod)
            return best and self._proposal(pod, best)

    def _scope(self, pod: Pod) -> Standing | Course | None:
        """Whether to preempt for a whole gang, for the pod alone, or not at all."""
        if not pod.spec.may_preempt:
            return None
        if (roster := self._gangs.rosters.would_join(pod)) is None:
            return Course()
        standing = self._gangs.rosters.standing(roster, pod)
        if isinstance(standing, Reject) or roster.key in self._gangs.plans:
            return None
        if standing is None or not standing.needed:
            return Course(standing.domain if standing else None)
        short = len(standing.waiting) < standing.needed
        return None if short or self._gangs.cool_downs.why(roster.key) else standing

    def _for_pod(
        self, pod: Pod, candidates: Mapping[str, Victims], domain: Domain | None
    ) -> dict[str, Victims]:
        plan = self.plan_of(pod)
        if plan and (self.plans.under_way(plan) or self._has_room(pod, plan)):
            return {}
        if plan and self._taken_up(pod, plan):
            node_name = plan.placed[0].node_name
            candidates = {node_name: candidates[node_name]} if node_name in candidates else {}
        with self._judge.view(pod):
            best = self._vet(self._search(pod), pod, candidates, domain)
            if best is None:
                return {}
            proposal = self._proposal(pod, best)
        plan = self.plans.start(pod.uid, proposal.placed, proposal.victims)
        given, uids = candidates[best.node], [each.uid for each in plan.victims]
        if set(uids) == set(given.uids):
            return {best.node: given} if uids else {}
        return self._name(plan, pod, best.node)

    def _for_member(self, pod: Pod) -> dict[str, Victims]:
        """A reply names one node, so each member's call carries out its own part of the plan."""
        plan = self.plan_of(pod)
        if plan and self.plans.unnamed(plan) and not still_fits(self._judge, plan):
            self.plans.cancel(plan)
            plan = None
        if (plan := plan or self.start(pod)) is None:
            return {}
        left = {each.node_name for each in self.plans.unnamed(plan)}
        claim = self._judge.ledger.claims.get(pod.uid)
        node = claim.pod.node_name if claim else ""
        if node not in left:
            roster = self._gangs.rosters.by_member[pod.uid]
            node = trade(self._judge, roster, pod, self._known(sorted(left)))
        return self._name(plan, pod, node)

    def _note(self, pod: Pod, candidates: Mapping[str, Victims], *, declined: bool) -> None:
        key, now = self._key(pod), self._judge.now()
        if declined:
            self.declined[key] = Declined(pod, candidates, now, now, self._judge.epoch)
        elif key in self.declined and self.declined[key].pod.uid == pod.uid:
            del self.declined[key]
        if len(self.declined) > MAX_DECLINED:
            del self.declined[next(iter(self.declined))]

    def _known(self, names: Sequence[str]) -> Nodes:
        rows = self._cluster.rows_of(names)
        return self._cluster.at(rows[rows >= 0])

    def _key(self, pod: Pod) -> str:
        roster = self._gangs.rosters.by_member.get(pod.uid)
        return f"gang {roster.key}" if roster else pod.uid

    def _search(self, pod: Pod, evicting: bool = False) -> Search:
        return Search(self._judge, self._gangs.rosters, self.plans, self._key(pod), evicting)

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
        nodes, hopes = self._known(list(candidates)), []
        for node in nodes.where(~self._judge.filter(pod, nodes, domain).unresolvable):
            uids, violations = candidates[node.name]
            given = list(filter(None, map(node.by_uid.get, dict.fromkeys(uids))))
            hopes.append(Option(search.toll.plain(given, violations), node.name, given))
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
        victims = search.on(pod, node, hope.victims) if allowed else None
        if victims:
            cost = search.toll.extra(victims)
            violations = max(cost.violations, hope.cost.violations)
            options.append(Option(cost._replace(violations=violations), node.name, victims))
        # kube-scheduler knows neither our rules, gangs nor guards, so other victims may do better.
        added = victims is not None and len(victims) > len(hope.victims)
        in_gang = any(each.uid in self._gangs.rosters.by_member for each in hope.victims)
        if (added or in_gang or not allowed) and (victims := search.on(pod, node)):
            options.append(Option(search.toll.extra(victims), node.name, victims))
        return options

    def _proposal(self, pod: Pod, option: Option) -> Proposal:
        for victim in option.victims:
            self._cluster.lift(victim.uid)
        placed = self._judge.pipeline(pod).assign(pod, self._cluster.nodes[option.node])
        return Proposal(option.cost, [placed], option.victims)

    def _name(self, plan: EvictionPlan, pod: Pod, node: str) -> dict[str, Victims]:
        victims = [each for each in self.plans.unnamed(plan) if each.node_name == node]
        plan.named.update(each.uid for each in victims)
        violating = self._search(pod).toll.violating(plan.victims)
        uids = [each.uid for each in sorted(victims, key=lambda each: -each.priority)]
        return {node: Victims(uids, len(violating.intersection(uids)))} if uids else {}
