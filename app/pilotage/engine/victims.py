"""Choosing the victims that would make room for a pod, inside a trial."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from pilotage.cluster import NodeInfo
from pilotage.engine.eviction_plans import EvictionPlans
from pilotage.engine.judge import Judge
from pilotage.engine.rosters import Rosters
from pilotage.engine.toll import Cost, Toll
from pilotage.framework import SKIP
from pilotage.model import Pod

BUDGET_SECONDS = 2.0
# A gang that has some of its victims by then may take the first that it finds for this long.
OVERTIME_SECONDS = 2.0


class Option(NamedTuple):
    cost: Cost
    node: str
    victims: list[Pod]


class Proposal(NamedTuple):
    """The pods that would be placed, if the victims went."""

    cost: Cost
    placed: list[Pod]
    victims: list[Pod]


class Search:
    """One search for one pod or gang. Use it inside `Judge.view`.

    With `evicting`, it takes only victims that the Eviction API would let go.
    """

    def __init__(
        self, judge: Judge, rosters: Rosters, plans: EvictionPlans, key: str, evicting: bool
    ) -> None:
        self.toll = Toll(judge, rosters, plans.leaving(key))
        self._judge, self._cluster, self._rosters = judge, judge.cluster, rosters
        self._evicting, self._refused = evicting, plans.refused
        self._now = judge.now()

    @property
    def out_of_time(self) -> bool:
        return self._judge.now() > self._now + BUDGET_SECONDS

    @property
    def given_up(self) -> bool:
        overtime = OVERTIME_SECONDS if self.toll.taken else 0
        return self._judge.now() > self._now + BUDGET_SECONDS + overtime

    def allows(self, pod: Pod, victims: Sequence[Pod]) -> bool:
        """Whether the pod may take all of these at once."""
        roster = self._rosters.by_member.get(pod.uid)
        if any(v.priority >= pod.priority or (roster and v.uid in roster.members) for v in victims):
            return False
        if self._evicting and (self.toll.violating(victims) or any(map(self._is_stuck, victims))):
            return False
        own = {victim.uid for victim in victims}
        for hook in self._judge.pipeline(pod).hooks("protects"):
            going = {each.uid: each for each in (*self.toll.leaving, *self.toll.taken)}
            others = [each for uid, each in going.items() if uid not in own]
            for victim in victims:
                if self._is_bound(victim) and not victim.terminating:
                    if (protected := hook(pod, victim, others)) is not SKIP and protected:
                        return False
                    others.append(victim)
        return True

    def on(self, pod: Pod, node: NodeInfo, given: Sequence[Pod] = ()) -> list[Pod] | None:
        """The `given` victims, and as few more from this node as the pod needs."""
        with self._cluster.trial():
            for victim in given:
                self._cluster.lift(victim.uid)
            more = [] if self._judge.fits(pod, node) else self._fewest(pod, node, given)
        victims = None if more is None else [*given, *more]
        return victims if victims is not None and self.allows(pod, victims) else None

    def by_worth(self, victims: Iterable[Pod]) -> list[Pod]:
        """The ones to spare first come first."""
        in_gang = self._rosters.by_member

        def worth(pod: Pod) -> tuple[object, ...]:
            started = pod.started or self._now
            return pod.terminating, -pod.priority, pod.uid not in in_gang, started, pod.key

        ranked = sorted(victims, key=worth)
        violating = self.toll.violating(ranked)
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

    def _is_stuck(self, pod: Pod) -> bool:
        """The API server evicts no running pod that has more than one budget."""
        if pod.terminating:
            return False
        overlap = pod.phase != "Pending" and len(self._cluster.budgets(pod)) > 1
        return overlap or pod.uid in self._refused

    def _is_bound(self, pod: Pod) -> bool:
        claim = self._judge.ledger.claims.get(pod.uid)
        return claim is None or claim.sent
