"""What victims cost: the budgets that they overdraw, and the resources and work that are lost."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from pilotage.cluster import Cluster
from pilotage.engine.gangs.membership import PodGroup, PodGroups, job_of
from pilotage.engine.gangs.status import GangStatus
from pilotage.model import Pod

# Shares are rounded to this many digits, so that two halves equal a whole.
_DIGITS = 9


class Cost(NamedTuple):
    """Compared field by field. `resources` adds up the victims' shares of the cluster."""

    violations: int = 0
    # What a plugin's rule has said that they cost.
    penalty: float = 0
    top_priority: float = -math.inf
    resources: float = 0
    pods: int = 0
    priorities: int = 0
    seconds_of_work: float = 0

    def plus(self, more: "Cost") -> "Cost":
        return Cost(
            self.violations + more.violations,
            max(self.penalty, more.penalty),
            max(self.top_priority, more.top_priority),
            round(self.resources + more.resources, _DIGITS),
            self.pods + more.pods,
            self.priorities + more.priorities,
            self.seconds_of_work + more.seconds_of_work,
        )


@dataclass(eq=False)
class _RunningGang:
    """It can lose its `spare` members. With one more, all of its `members` are lost."""

    members: list[Pod]
    spare: int


class VictimCost:
    """The victims that one search has `taken` so far, and their `total` cost.

    `leaving` pods are on their way out already. `unrecorded` are other plans' victims that their
    budgets do not show yet.
    """

    def __init__(
        self,
        cluster: Cluster,
        groups: PodGroups,
        status_of: Callable[[PodGroup, Pod], object],
        leaving: Sequence[Pod],
        unrecorded: Sequence[Pod],
        now: float,
    ) -> None:
        self.leaving, self.unrecorded = leaving, unrecorded
        self.penalty: Callable[[Sequence[Pod]], float] = lambda _: 0
        self._leaving_uids = {each.uid for each in leaving}
        self._cluster, self._groups, self._status_of, self._now = cluster, groups, status_of, now
        self._gangs: dict[tuple[str, str], _RunningGang] = {}
        self._totals: dict[str, float] = {}
        self._shares: dict[int, float] = {}
        self.reset()

    def reset(self, taken: Sequence[Pod] = ()) -> None:
        self.taken: list[Pod] = []
        self.total = Cost()
        self._lost: set[str] = set()
        self._hits: Counter[_RunningGang] = Counter()
        # The victims that count against their budgets, and how many each budget has.
        self._charged: set[str] = set()
        self._spent: Counter[str] = Counter()
        self._charge(self.unrecorded)
        self.take(taken)

    def take(self, victims: Sequence[Pod]) -> None:
        self.total = self.total.plus(self.extra(victims))
        self._lost.update(pod.uid for pod in self._losses(victims))
        self._hits += self._hits_of(victims)
        self._charge(victims)
        self.taken += victims

    def extra(self, victims: Sequence[Pod]) -> Cost:
        """What these would add to the total. Breaking a gang costs all of its members."""
        cost = self.plain(self._losses(victims), len(self.violating(victims)))
        top = max(cost.top_priority, self.total.top_priority)
        return cost._replace(top_priority=top, penalty=max(cost.penalty, self.total.penalty))

    def plain(self, victims: Sequence[Pod], violations: int = 0) -> Cost:
        """Without looking for budgets or gangs, which can only add to it."""
        priorities = [pod.spec.priority for pod in victims]
        resources = round(sum(map(self._share, victims)), _DIGITS)
        work = sum(self._now - pod.started for pod in victims if pod.started)
        top = max(priorities, default=-math.inf)
        penalty = self.penalty(victims) if victims else 0
        return Cost(violations, penalty, top, resources, len(victims), sum(priorities), work)

    def costliest_first(self, victims: Iterable[Pod], *, small_first: bool = False) -> list[Pod]:
        """The order in which to spare them. `small_first` suits a search for few, large victims."""

        def worth(pod: Pod) -> tuple[object, ...]:
            size = self._share(pod) if small_first else -self._share(pod)
            return size, pod.uid not in self._groups.by_member, pod.started or self._now, pod.key

        ranked, hits, breaking = sorted(victims, key=worth), self._hits.copy(), set()
        for pod in reversed(ranked):
            if gang := self._gang_of(pod):
                hits[gang] += 1
                if hits[gang] > gang.spare and pod.uid not in self._lost:
                    breaking.add(pod.uid)
        ranked.sort(key=lambda pod: (-self.penalty([pod]), -pod.priority, pod.uid not in breaking))
        violating = self.violating(ranked)
        return sorted(ranked, key=lambda pod: pod.uid not in violating)

    def violating(self, victims: Iterable[Pod]) -> set[str]:
        """The UIDs of those that a budget no longer allows, when they go next and in this order."""
        more, over = Counter[str](), set()
        for pod in victims:
            for budget in self._cluster.budgets(pod):
                more[budget.key] += pod.uid not in self._charged
                if self._spent[budget.key] + more[budget.key] > budget.allowed:
                    over.add(pod.uid)
        return over

    def gang_members(self, victims: Iterable[Pod]) -> list[Pod]:
        """The running members of the gangs that these belong to."""
        return [member for gang in self._hits_of(victims) for member in gang.members]

    def grouped(self, victims: Sequence[Pod]) -> list[list[Pod]]:
        """Each gang that these would break, whole, and the others singly. The smallest is first."""
        hits = self._hits_of(victims)
        groups = [gang.members for gang, count in hits.items() if count > gang.spare]
        whole = {pod.uid for group in groups for pod in group}
        groups += ([pod] for pod in victims if pod.uid not in whole)
        return sorted(filter(None, groups), key=lambda group: sum(map(self._share, group)))

    def _losses(self, victims: Sequence[Pod]) -> list[Pod]:
        """The victims and the gangs that they break, but for the pods that are lost already."""
        lost = {pod.uid: pod for pod in victims}
        for gang, count in self._hits_of(victims).items():
            if self._hits[gang] + count > gang.spare:
                lost |= {member.uid: member for member in gang.members}
        return [pod for uid, pod in lost.items() if uid not in self._lost]

    def _hits_of(self, victims: Iterable[Pod]) -> Counter[_RunningGang]:
        return Counter(filter(None, map(self._gang_of, victims)))

    def _charge(self, victims: Iterable[Pod]) -> None:
        for pod in victims:
            if pod.uid not in self._charged:
                self._charged.add(pod.uid)
                self._spent.update(budget.key for budget in self._cluster.budgets(pod))

    def _gang_of(self, pod: Pod) -> _RunningGang | None:
        """A gang whose size cannot be told is broken by any victim."""
        if (group := self._groups.by_member.get(pod.uid)) is None:
            return None
        if (group.key, job_of(pod)) not in self._gangs:
            status = self._status_of(group, group.members[pod.uid])
            jobs, gang = [job_of(pod)], _RunningGang(group.running, 0)
            if isinstance(status, GangStatus):
                staying = [each for each in status.placed if each.uid not in self._leaving_uids]
                spare = len(staying) + status.succeeded - status.gang.size
                jobs, gang = list(status.jobs), _RunningGang(staying, max(spare, 0))
            self._gangs |= {(group.key, job): gang for job in jobs}
        return self._gangs[group.key, job_of(pod)]

    def _share(self, pod: Pod) -> float:
        # Replicas share one spec, and the cache keeps it alive for as long as the search lasts.
        if (share := self._shares.get(id(pod.spec))) is None:
            held = pod.requests.items()
            share = sum(amount / self._total(name) for name, amount in held if amount)
            self._shares[id(pod.spec)] = share
        return share

    def _total(self, resource: str) -> float:
        """What the nodes offer. Of a resource that a plugin counts, only its use is known."""
        if resource not in self._totals:
            nodes = self._cluster.all_nodes()
            total = nodes.allocatable(resource).sum(dtype=float)
            self._totals[resource] = total or self._in_use[resource] or math.inf
        return self._totals[resource]

    @cached_property
    def _in_use(self) -> Counter[str]:
        # From the watch's pods, since a trial may have taken the victims off their nodes.
        bound = (pod for pod in self._cluster.pods.values() if pod.node_name and not pod.finished)
        used = Counter[str]()
        for pod in bound:
            used.update(pod.requests)
        return used
