"""The one search for who must leave so that a pod fits. Victims are chosen here, inside a trial."""

import heapq
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from pilotage.cluster import Cluster, NodeInfo, Nodes
from pilotage.engine.clock import Clock
from pilotage.engine.placement.evaluator import Evaluator
from pilotage.engine.preemption.costs import Cost, VictimCost
from pilotage.engine.preemption.rules import Rule
from pilotage.engine.preemption.shared_claims import each_claim_once
from pilotage.model import Pod

# A search's budget counts runs of the filters, so that it ends alike on a simulated clock. The
# seconds are for slow plugins, because a search holds up every other decision.
BUDGET_RUNS = 20_000
BUDGET_SECONDS = 2.0
# How many pods are considered as victims on other nodes than the pod's own.
MAX_REMOTE_CANDIDATES = 1000
# A search that only answers a question stops looking for cheaper victims after this many runs.
BRIEF_RUNS = 100

_brief = ContextVar("brief", default=False)


@contextmanager
def briefly() -> Iterator[None]:
    """Searches inside give victims that would do, which may not be the cheapest. Evict none."""
    token = _brief.set(True)
    try:
        yield
    finally:
        _brief.reset(token)


class Option(NamedTuple):
    """The pod would fit on this node, if these victims left. They may be on other nodes."""

    cost: Cost
    node: str
    victims: list[Pod]


class Proposal(NamedTuple):
    """The pods that would be placed, if the victims went and the `awaited` pods were gone."""

    cost: Cost
    placed: list[Pod]
    victims: list[Pod]
    awaited: list[Pod]


class Search:
    """One search for one pod or gang. Use it inside `Evaluator.view`, with `leaving` lifted.

    With `evicting`, the victims go through the Eviction API. So they must be within their budgets,
    and may be on any node. kube-scheduler takes them only from the node that the pod goes to.
    """

    def __init__(
        self,
        cluster: Cluster,
        evaluator: Evaluator,
        clock: Clock,
        rule: Rule,
        cost: VictimCost,
        *,
        evicting: bool,
    ) -> None:
        self.rule, self.cost, self.evicting = rule, cost, evicting
        self._cluster, self._evaluator, self._clock = cluster, evaluator, clock
        self._leaving: list[Pod] = []
        self._started, self._runs = clock.now(), 0

    @property
    def spent(self) -> float:
        """The part of the budget that is used up."""
        return max(self._runs / BUDGET_RUNS, (self._clock.now() - self._started) / BUDGET_SECONDS)

    @property
    def settles(self) -> bool:
        """Whether to take the best that is known, and look no further."""
        return self.spent > 1 or (self._runs > BRIEF_RUNS and _brief.get())

    def count_as_gone(self, leaving: Sequence[Pod]) -> None:
        self._leaving = list(leaving)
        self._lift(leaving)

    def allows(self, pod: Pod, victims: Sequence[Pod]) -> bool:
        """Whether the pod may take all of these at once, on top of those taken so far."""
        if not all(self.rule.may_go(pod, victim) for victim in victims):
            return False
        if self.evicting and (self.cost.violating(victims) or any(map(self._is_stuck, victims))):
            return False
        return self.rule.allows(pod, victims, [*self.cost.unrecorded, *self.cost.taken])

    def could_free_enough(self, pod: Pod, node: NodeInfo) -> bool:
        """A sum that spares most hopeless nodes a trial. The kubelet would refuse the pod there."""
        counted, offered = self._evaluator.counted(pod), node.allocatable
        short = [
            (name, amount - node.free(name))
            for name, amount in pod.requests.items()
            if amount and offered.get(name) and name not in counted and node.free(name) < amount
        ]
        held = [
            each.spec.demand.held for each in node.pods if short and self.rule.may_go(pod, each)
        ]
        return all(sum(each.get(name, 0) for each in held) >= lacking for name, lacking in short)

    def on_node(self, pod: Pod, node: NodeInfo, given: Sequence[Pod] = ()) -> Option | None:
        """The `given` victims, and as few more from this node as the pod needs."""
        with self._cluster.trial():
            self._lift(given)
            fits = self._fits(pod, node)
            candidates = [] if fits else [each for each in node.pods if self.allows(pod, [each])]
        found = [list(given)] if fits else self._clear(pod, node, given, candidates)
        allowed = [victims for victims in found if victims and self.allows(pod, victims)]
        if found and candidates and not allowed:
            # Each may go, but not these together. So start again from a set that may all go.
            found = self._clear(pod, node, given, self._together(pod, given, candidates))
            allowed = [victims for victims in found if victims and self.allows(pod, victims)]
        options = (Option(self.cost.extra(victims), node.name, victims) for victims in allowed)
        return min(options, key=lambda each: each.cost, default=None)

    def on_any_node(self, pod: Pod, nodes: Nodes) -> Option | None:
        """Victims from all over the cluster, for a rule that counts across nodes, as quotas do."""
        candidates = [each for each in self._related(pod) if self.allows(pod, [each])]
        self._runs += len(candidates)
        with self._cluster.trial():
            self._lift(candidates)
            if not candidates or not (nodes := self._feasible(pod, nodes)):
                return None
            ranked = self.cost.costliest_first(candidates)
            victims = self._put_back(ranked, lambda _: bool(self._feasible(pod, nodes)))
            node = self._evaluator.choose_among(pod, self._feasible(pod, nodes))
        if not (victims and self.allows(pod, victims)):
            return None
        return Option(self.cost.extra(victims), node.name, victims)

    def take(self, option: Option) -> None:
        self._lift(option.victims)
        self.cost.take(option.victims)

    def conclude(self, placed: list[Pod], *, reprieve: bool = True) -> Proposal | None:
        """With the pods in their places, work out who really has to leave, and check that set.

        With `reprieve`, victims that later ones have made needless stay after all.
        """
        by_node: dict[str, list[Pod]] = {}
        sharers = {each.uid for each in placed if each.spec.shared_claims}
        # A pod that finds its claim with another on the node would not ask for the devices again.
        for each in each_claim_once(placed):
            by_node.setdefault(each.node_name, []).append(each)
            if each.uid in sharers:
                self._cluster.place(each)

        def all_fit(returned: Sequence[Pod]) -> bool:
            # Those beside the returned pods are the likeliest not to.
            nodes = dict.fromkeys([*(each.node_name for each in returned), *by_node])
            return all(self._fits_again(each) for name in nodes for each in by_node.get(name, ()))

        victims = self.cost.taken
        self.cost.reset()
        if reprieve:
            victims = self._put_back(self.cost.costliest_first(victims), all_fit)
        if self.rule.takes_whole_gangs:
            victims = self._with_whole_gangs(victims, all_fit)
        awaited = self._put_back(self._leaving, all_fit)
        taker = max(placed, key=lambda each: each.priority)
        if not (victims or awaited) or not self.allows(taker, victims):
            return None
        return Proposal(self.cost.extra(victims), placed, victims, awaited)

    def _with_whole_gangs(
        self, victims: list[Pod], fits: Callable[[Sequence[Pod]], bool]
    ) -> list[Pod]:
        """Add the rest of each gang that they break, and spare those that this makes needless."""
        groups, going = self.cost.grouped(victims), list[Pod]()
        self._lift([each for group in groups for each in group])
        for group in reversed(groups):
            for each in group:
                self._cluster.place(each)
            if not fits(group):
                self._lift(group)
                going[:0] = group
        return going

    def _together(self, pod: Pod, given: Sequence[Pod], candidates: list[Pod]) -> list[Pod]:
        """As many as may go on top of the `given` victims, the cheapest first."""
        going: list[Pod] = []
        for each in reversed(self.cost.costliest_first(candidates)):
            self._runs += 1
            if self.allows(pod, [*given, *going, each]):
                going.append(each)
        return going

    def _clear(
        self, pod: Pod, node: NodeInfo, given: Sequence[Pod], candidates: list[Pod]
    ) -> list[list[Pod]]:
        """Lift them all, and put back each that the pod can live with."""
        found: list[list[Pod]] = []
        with self._cluster.trial():
            self._lift([*given, *candidates])
            if not candidates or not self._fits(pod, node):
                return []
            # Sparing the large pods first may take several small ones, where one would do.
            for small_first in (False, True):
                ranked = self.cost.costliest_first([*given, *candidates], small_first=small_first)
                with self._cluster.trial():
                    found.append([each for each in ranked if not self._can_stay(each, pod, node)])
                if len(found[0]) < 2 or len({id(each.spec) for each in ranked}) == 1:
                    break
        return found

    def _can_stay(self, victim: Pod, pod: Pod, node: NodeInfo) -> bool:
        self._cluster.place(victim)
        if not (fits := self._fits(pod, node)):
            self._cluster.lift(victim.uid)
        return fits

    def _put_back(self, lifted: Sequence[Pod], fits: Callable[[Sequence[Pod]], bool]) -> list[Pod]:
        """Return as many as possible to their nodes, the first ones first, and give the rest.

        It goes by halves, since few of many are needed as a rule.
        """
        for each in lifted:
            self._cluster.place(each)
        if not lifted or fits(lifted):
            return []
        self._lift(lifted)
        if (half := len(lifted) // 2) == 0:
            return list(lifted)
        return self._put_back(lifted[:half], fits) + self._put_back(lifted[half:], fits)

    def _related(self, pod: Pod) -> list[Pod]:
        """Those that may go, and are the likeliest to count against the same limits as the pod."""
        scarce = {name for name in pod.requests if "/" in name}

        def distance(other: Pod) -> tuple[bool, bool, int]:
            foreign = other.namespace != pod.namespace
            return scarce.isdisjoint(other.requests), foreign, other.spec.priority

        candidates = (each for each in self._cluster.placed.values() if self.rule.may_go(pod, each))
        return heapq.nsmallest(MAX_REMOTE_CANDIDATES, candidates, key=distance)

    def _lift(self, pods: Sequence[Pod]) -> None:
        for each in pods:
            self._cluster.lift(each.uid)

    def _fits(self, pod: Pod, node: NodeInfo) -> bool:
        self._runs += 1
        return self._evaluator.fits(pod, node)

    def _fits_again(self, placed: Pod) -> bool:
        self._runs += 1
        return self._evaluator.fits_where_placed(placed)

    def _feasible(self, pod: Pod, nodes: Nodes) -> Nodes:
        self._runs += 1
        return nodes.where(self._evaluator.filter(pod, nodes).fits)

    def _is_stuck(self, pod: Pod) -> bool:
        """The API server evicts no running pod that has more than one budget."""
        return pod.phase != "Pending" and len(self._cluster.budgets(pod)) > 1
