"""Choosing the victims that would make room for a pod, inside a trial."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from pilotage.cluster import NodeInfo, Nodes
from pilotage.engine.judge import Judge
from pilotage.engine.rosters import Roster, Rosters, Standing
from pilotage.framework import SKIP
from pilotage.model import Pod

BUDGET_SECONDS = 2.0
# As many as kube-scheduler compares, when the search is over the whole cluster.
ENOUGH_OPTIONS = 100


class Cost(NamedTuple):
    """Compared field by field. Pods that are terminating anyway cost nothing."""

    violations: int
    top_priority: float
    pods: int
    priorities: int
    seconds_of_work: float


class Option(NamedTuple):
    cost: Cost
    node: str
    victims: list[Pod]


class Proposal(NamedTuple):
    """The pods that would be placed, if the victims went."""

    cost: Cost
    placed: list[Pod]
    victims: list[Pod]


def by_priority(pod: Pod) -> list[tuple[int, int]]:
    return [(pod.spec.priority, 1)]


class Search:
    """One search for one pod or gang. Use it inside `Judge.view`.

    `leaving` are other plans' victims that their budgets do not show yet. `taken` are the victims
    of this search so far, when it is for a gang.
    """

    def __init__(
        self,
        judge: Judge,
        rosters: Rosters,
        leaving: Sequence[Pod],
        *,
        within_budgets: bool = False,
    ) -> None:
        self.taken: list[Pod] = []
        self._judge, self._cluster, self._rosters = judge, judge.cluster, rosters
        self._leaving, self._within_budgets = leaving, within_budgets
        self._now = judge.now()
        self._gangs: dict[Roster, Standing | None] = {}

    @property
    def out_of_time(self) -> bool:
        return self._judge.now() > self._now + BUDGET_SECONDS

    def plain_cost(self, victims: Iterable[Pod], violations: int = 0) -> Cost:
        """Without looking for budgets or gangs, which can only add to it."""
        lost = [pod for pod in victims if not pod.terminating]
        priorities = [pod.spec.priority for pod in lost]
        work = sum(self._now - pod.started for pod in lost if pod.started)
        return Cost(
            violations, max(priorities, default=-math.inf), len(lost), sum(priorities), work
        )

    def cost(self, victims: Sequence[Pod]) -> Cost:
        """Of these and the victims taken so far. Breaking a gang costs all of its members."""
        lost = {pod.uid: pod for pod in (*self.taken, *victims) if not pod.terminating}
        violations = len(self.violating(list(lost.values())))
        hit = Counter(filter(None, map(self._rosters.by_member.get, lost)))
        for roster, count in hit.items():
            if len(roster.running) - count < self._gang_size(roster):
                lost |= {uid: roster.members[uid] for uid in roster.running}
        return self.plain_cost(lost.values(), violations)

    def violating(self, victims: Sequence[Pod]) -> set[str]:
        """The UIDs of those that a budget no longer allows, when they go in this order."""
        own, used, over = {pod.uid for pod in victims}, Counter[str](), set()
        for pod in (*(each for each in self._leaving if each.uid not in own), *victims):
            for budget in self._cluster.budgets(pod):
                used[budget.key] += 1
                if used[budget.key] > budget.allowed:
                    over.add(pod.uid)
        return over & own

    def allows(self, pod: Pod, victims: Sequence[Pod]) -> bool:
        """Whether the pod may take all of these at once."""
        roster = self._rosters.by_member.get(pod.uid)
        if any(v.priority >= pod.priority or (roster and v.uid in roster.members) for v in victims):
            return False
        if self._within_budgets and self.violating([*self.taken, *victims]):
            return False
        own = {victim.uid for victim in victims}
        for hook in self._judge.pipeline(pod).hooks("protects"):
            others = list(
                {p.uid: p for p in (*self._leaving, *self.taken) if p.uid not in own}.values()
            )
            for victim in victims:
                if self.is_bound(victim) and not victim.terminating:
                    if (protected := hook(pod, victim, others)) is not SKIP and protected:
                        return False
                    others.append(victim)
        return True

    def is_bound(self, pod: Pod) -> bool:
        claim = self._judge.ledger.claims.get(pod.uid)
        return claim is None or claim.sent

    def on(self, pod: Pod, node: NodeInfo, given: Sequence[Pod] = ()) -> list[Pod] | None:
        """The `given` victims, and as few more from this node as the pod needs."""
        with self._cluster.trial():
            for victim in given:
                self._cluster.lift(victim.uid)
            more = [] if self._judge.fits(pod, node) else self._fewest(pod, node, given)
        victims = None if more is None else [*given, *more]
        return victims if victims is not None and self.allows(pod, victims) else None

    def cheapest(self, pod: Pod, nodes: Nodes, known: dict[str, list[Pod] | None]) -> Option | None:
        """Look at the nodes with the lowest priorities first. `known` remembers what was found."""
        priorities, lowest = self._cluster.tally(by_priority), np.full(len(nodes), pod.priority)
        for priority in sorted((p for p in priorities.keys if p < pod.priority), reverse=True):
            lowest[nodes.pick(priorities.column(priority)) > 0] = priority
        hopeful = (lowest < pod.priority) & ~self._judge.filter(pod, nodes).unresolvable
        order = np.flatnonzero(hopeful)[np.argsort(lowest[hopeful], kind="stable")]
        options: list[Option] = []
        for node in nodes.at(order):
            if node.name not in known and not self.out_of_time:
                known[node.name] = self.on(pod, node)
            if (victims := known.get(node.name)) and self.allows(pod, victims):
                options.append(Option(self.cost(victims), node.name, victims))
            # Go on past that many while every option breaks a budget or a gang.
            if len(options) >= ENOUGH_OPTIONS and self._harmless(min(options)):
                break
        return min(options, default=None)

    def by_worth(self, victims: Iterable[Pod]) -> list[Pod]:
        """The ones to spare first come first."""
        in_gang = self._rosters.by_member

        def worth(pod: Pod) -> tuple[object, ...]:
            started = pod.started or self._now
            return pod.terminating, -pod.priority, pod.uid not in in_gang, started, pod.key

        ranked = sorted(victims, key=worth)
        violating = self.violating([*(pod for pod in self.taken if pod not in ranked), *ranked])
        return sorted(ranked, key=lambda pod: pod.uid not in violating)

    def _fewest(self, pod: Pod, node: NodeInfo, given: Sequence[Pod]) -> list[Pod] | None:
        """Lift everything that may go, then put back each one that the pod can live with."""
        candidates = [each for each in node.pods if self.allows(pod, [each])]
        for each in candidates:
            self._cluster.lift(each.uid)
        if not candidates or not self._judge.fits(pod, node):
            return None
        victims = []
        for each in self.by_worth([*given, *candidates]):
            if each not in given:
                self._cluster.place(each)
                if not self._judge.fits(pod, node):
                    self._cluster.lift(each.uid)
                    victims.append(each)
        return victims

    def _harmless(self, option: Option) -> bool:
        return option.cost == self.plain_cost([*self.taken, *option.victims])

    def _gang_size(self, roster: Roster) -> float:
        if roster not in self._gangs:
            standing = self._rosters.standing(roster, next(iter(roster.members.values())))
            self._gangs[roster] = standing if isinstance(standing, Standing) else None
        standing = self._gangs[roster]
        return standing.gang.size if standing else math.inf
