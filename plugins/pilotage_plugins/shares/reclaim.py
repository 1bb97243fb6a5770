"""Whom a queue may take room back from.

It cannot loop, because the taker ends within what it is owed, each victim's queue is above that,
and so the victim has no claim when it comes back.
"""

import math
from collections import Counter
from collections.abc import Sequence

from pilotage.framework import Pod
from pilotage_plugins.shares.amounts import Amounts
from pilotage_plugins.shares.division import Shares
from pilotage_plugins.shares.tree import Queue, apart
from pilotage_plugins.shares.usage import Usage, is_preemptible

SYSTEM_CRITICAL = 2_000_000_000


def is_guaranteed(queue: Queue, asked: Amounts) -> bool:
    """Whether its guarantee covers that much more, in each resource that it names."""
    named = [each for each, amount in queue.guarantee.items() if amount and each in asked]
    held = queue.held
    return bool(named) and all(held.staying(r) + asked[r] <= queue.guarantee[r] for r in named)


def is_within_share(queue: Queue, asked: Amounts, shares: Shares) -> bool:
    named, held = [each for each in queue.pool.shared if each in asked], queue.held
    return bool(named) and all(held.staying(r) + asked[r] <= shares.share[queue, r] for r in named)


class Reclaim:
    """One unit's claim against the other queues of its pool, compared where their paths part.

    With `shares`, it may also take what it is owed of the surplus, from no higher priority.
    """

    def __init__(
        self, usage: Usage, taker: Queue, asked: Amounts, priority: int, shares: Shares | None
    ) -> None:
        self._usage, self._taker, self._asked = usage, taker, asked
        self._priority, self._shares = priority, shares
        self.guaranteed = [each for each in taker.path if is_guaranteed(each, asked)]
        self._owed = [q for q in taker.path if shares and is_within_share(q, asked, shares)]

    @property
    def has_a_claim(self) -> bool:
        return bool(self.guaranteed or self._owed) and not self._taker.frozen

    def could_go(self, victim: Pod) -> bool:
        """Whether it borrows, whatever else goes."""
        if not is_preemptible(victim) or victim.priority >= SYSTEM_CRITICAL:
            return False
        return self.allows([[victim]])

    def allows(self, groups: Sequence[Sequence[Pod]]) -> bool:
        """Only the largest victim of a queue may take it below its guarantee."""
        lost: dict[Queue, list[Counter[str]]] = {}
        gone: dict[Queue, Counter[str]] = {}
        sides: dict[Queue, tuple[Queue, bool]] = {}
        for group in groups:
            leaf = next(
                (q for q in self._usage.queues_on(group[0]) if q.pool is self._taker.pool), None
            )
            if leaf is None or leaf is self._taker or leaf.frozen:
                return False
            amounts, lifted = Counter[str](), Counter[str]()
            for pod in group:
                held = self._usage.held_by(pod)
                amounts.update(held)
                lifted.update(() if self._usage.is_counted(pod) else held)
            own_side = list(apart(self._taker, leaf))[-1]
            may_take_surplus = own_side in self._owed and group[0].priority <= self._priority
            if not (own_side in self.guaranteed or may_take_surplus):
                return False
            for queue in apart(leaf, self._taker):
                lost.setdefault(queue, []).append(amounts)
                gone.setdefault(queue, Counter()).update(lifted)
                sides[queue] = own_side, own_side in self.guaranteed
        return all(self._can_spare(q, each, gone[q], *sides[q]) for q, each in lost.items())

    def dips(self, victim: Pod) -> bool:
        """Whether it would leave its queue below a guarantee, although that is allowed."""
        counted = self._usage.held_by(victim) if self._usage.is_counted(victim) else {}
        return any(
            queue.held.staying(resource) - counted.get(resource, 0) < amount
            for leaf in self._usage.queues_on(victim)
            for queue in apart(leaf, self._taker)
            for resource, amount in queue.guarantee.items()
            if victim.requests.get(resource)
        )

    def _can_spare(
        self,
        queue: Queue,
        lost: list[Counter[str]],
        gone: Counter[str],
        own_side: Queue,
        guaranteed: bool,
    ) -> bool:
        if not queue.definition.reclaimable:
            return False

        def after(resource: str) -> int:
            return queue.held.staying(resource) + gone[resource] - sum(v[resource] for v in lost)

        def is_above(resource: str) -> bool:
            largest = max(each[resource] for each in lost)
            return after(resource) + largest > queue.guarantee.get(resource, 0)

        wanted = [r for r in queue.pool.shared if r in self._asked and all(v[r] for v in lost)]
        if not guaranteed:
            shares = self._shares.share if self._shares else {}
            return any(after(r) >= shares.get((queue, r), math.inf) for r in wanted)
        # Within all of its own guarantee, it could take the room straight back.
        own = [r for r, amount in queue.guarantee.items() if amount and any(v[r] for v in lost)]
        borrows = any(is_above(r) for r in wanted if own_side.guarantee.get(r))
        return borrows and (not own or any(map(is_above, own)))


def falls_below_guarantee(usage: Usage, pod: Pod, victim: Pod, others: Sequence[Pod]) -> bool:
    """Whether preempting it for another queue's pod would take a guarantee away."""
    leaves = {each.pool: each for each in usage.queues_for(pod)}
    going = [(each, usage.held_by(each)) for each in (victim, *others) if usage.is_counted(each)]
    for leaf in usage.queues_on(victim):
        for queue in apart(leaf, leaves[leaf.pool]) if leaf.pool in leaves else ():
            inside = [
                held for each, held in going if any(queue in q.path for q in usage.queues_on(each))
            ]
            for resource in queue.guarantee.keys() & usage.held_by(victim).keys():
                after = queue.held.staying(resource) - sum(v.get(resource, 0) for v in inside)
                if after < queue.guarantee[resource]:
                    return True
    return False
