"""What victims cost: the budgets that they overdraw, and the work that is lost with them."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from pilotage.engine.judge import Judge
from pilotage.engine.rosters import Roster, Rosters, Standing
from pilotage.model import Pod


class Cost(NamedTuple):
    """Compared field by field. Pods that are terminating anyway cost nothing."""

    violations: int = 0
    top_priority: float = -math.inf
    pods: int = 0
    priorities: int = 0
    seconds_of_work: float = 0

    def plus(self, more: "Cost") -> "Cost":
        return Cost(
            self.violations + more.violations,
            max(self.top_priority, more.top_priority),
            self.pods + more.pods,
            self.priorities + more.priorities,
            self.seconds_of_work + more.seconds_of_work,
        )


class Toll:
    """The victims that one plan has `taken` so far, and their `total` cost.

    `leaving` are other plans' victims that their budgets do not show yet.
    """

    def __init__(self, judge: Judge, rosters: Rosters, leaving: Sequence[Pod]) -> None:
        self.leaving = leaving
        self._cluster, self._rosters, self._now = judge.cluster, rosters, judge.now()
        self._gang_sizes: dict[Roster, float] = {}
        self.clear()

    def clear(self) -> None:
        self.taken: list[Pod] = []
        self.total = Cost()
        self._lost: set[str] = set()
        self._hits: Counter[Roster] = Counter()
        # The victims that count against their budgets, and how many each budget has.
        self._charged: set[str] = set()
        self._spent: Counter[str] = Counter()
        self._charge(self.leaving)

    def take(self, victims: Sequence[Pod]) -> None:
        self.total = self.total.plus(self.extra(victims))
        self._lost.update(pod.uid for pod in self._losses(victims))
        self._hits += self._hits_of(victims)
        self._charge(_alive(victims))
        self.taken += victims

    def extra(self, victims: Sequence[Pod]) -> Cost:
        """What these would add to the total. Breaking a gang costs all of its members."""
        cost = self.plain(self._losses(victims), len(self.violating(_alive(victims))))
        return cost._replace(top_priority=max(cost.top_priority, self.total.top_priority))

    def plain(self, victims: Iterable[Pod], violations: int = 0) -> Cost:
        """Without looking for budgets or gangs, which can only add to it."""
        lost = _alive(victims)
        priorities = [pod.spec.priority for pod in lost]
        work = sum(self._now - pod.started for pod in lost if pod.started)
        top = max(priorities, default=-math.inf)
        return Cost(violations, top, len(lost), sum(priorities), work)

    def violating(self, victims: Iterable[Pod]) -> set[str]:
        """The UIDs of those that a budget no longer allows, when they go next and in this order."""
        more, over = Counter[str](), set()
        for pod in victims:
            for budget in self._cluster.budgets(pod):
                more[budget.key] += pod.uid not in self._charged
                if self._spent[budget.key] + more[budget.key] > budget.allowed:
                    over.add(pod.uid)
        return over

    def fellows(self, victims: Iterable[Pod]) -> list[Pod]:
        """The running members of the gangs that these belong to."""
        rosters = self._hits_of(victims)
        return [roster.members[uid] for roster in rosters for uid in roster.running]

    def _losses(self, victims: Sequence[Pod]) -> list[Pod]:
        """The victims and the gangs that they break, but for the pods that are lost already."""
        lost = {pod.uid: pod for pod in _alive(victims)}
        for roster, count in self._hits_of(victims).items():
            if len(roster.running) - self._hits[roster] - count < self._gang_size(roster):
                lost |= {uid: roster.members[uid] for uid in roster.running}
        return [pod for uid, pod in lost.items() if uid not in self._lost]

    def _hits_of(self, victims: Iterable[Pod]) -> Counter[Roster]:
        rosters = (self._rosters.by_member.get(pod.uid) for pod in _alive(victims))
        return Counter(filter(None, rosters))

    def _charge(self, victims: Iterable[Pod]) -> None:
        for pod in victims:
            if pod.uid not in self._charged:
                self._charged.add(pod.uid)
                self._spent.update(budget.key for budget in self._cluster.budgets(pod))

    def _gang_size(self, roster: Roster) -> float:
        """A gang whose size cannot be told is broken by any victim."""
        if roster not in self._gang_sizes:
            standing = self._rosters.standing(roster, next(iter(roster.members.values())))
            known = isinstance(standing, Standing) and standing.gang.size
            self._gang_sizes[roster] = known or math.inf
        return self._gang_sizes[roster]


def _alive(victims: Iterable[Pod]) -> list[Pod]:
    return [pod for pod in victims if not pod.terminating]
