"""Whom a queue may take room back from.

It cannot loop, because the taker ends within what it is owed, each victim's queue is above that,
and so the victim has no claim when it comes back.
"""

import math
from collections import Counter
from collections.abc import Sequence
from functools import cached_property

from pilotage.framework import Pod
from pilotage_plugins.gpu.needs import GPU
from pilotage_plugins.shares.amounts import Amounts
from pilotage_plugins.shares.division import Shares
from pilotage_plugins.shares.tree import Queue, apart
from pilotage_plugins.shares.usage import Usage, is_preemptible, origin_of

SYSTEM_CRITICAL = 2_000_000_000

# What a queue would lose with each victim. A gang that goes whole is one.
Losses = list[Counter[str]]


def covered(queue: Queue, amounts: Amounts) -> list[str]:
    """Those of a pod's resources that the queue is guaranteed.

    Where the pool guarantees devices, a pod that has some is covered by no guarantee of processors
    or memory alone. Or else that would shield the GPUs which it borrows.
    """
    named = [name for name, amount in queue.guarantee.items() if amount and name in amounts]
    devices = {name for name in queue.pool.guaranteed if "/" in name and name in amounts}
    return [] if devices and devices.isdisjoint(named) else named


def is_guaranteed(queue: Queue, asked: Amounts) -> bool:
    """Whether its guarantee covers that much more, in each resource that it names."""
    named, held = covered(queue, asked), queue.held
    return bool(named) and all(held.staying(r) + asked[r] <= queue.guarantee[r] for r in named)


def is_within_share(queue: Queue, asked: Amounts, shares: Shares) -> bool:
    named, held = [each for each in queue.pool.shared if each in asked], queue.held
    return bool(named) and all(held.staying(r) + asked[r] <= shares.share[queue, r] for r in named)


class Reclaim:
    """One unit's claim against the other queues of a pool, compared where their paths part.

    `leaves` are the unit's queues in all pools, and `taker` is the one in this pool. With `shares`,
    it may also take what it is owed of the surplus, from no higher priority.
    """

    def __init__(
        self,
        usage: Usage,
        leaves: Sequence[Queue],
        taker: Queue,
        asked: Amounts,
        priority: int,
        shares: Shares | None,
    ) -> None:
        self.taker, self._leaves = taker, leaves
        self._usage, self._asked, self._priority, self._shares = usage, asked, priority, shares
        self.guaranteed = [each for each in taker.path if is_guaranteed(each, asked)]
        self._owed = [q for q in taker.path if shares and is_within_share(q, asked, shares)]
        self._gpus_expected = {q: q.held.staying(GPU) + asked.get(GPU, 0) for q in taker.path}

    @property
    def has_a_claim(self) -> bool:
        return bool(self.guaranteed or self._owed) and not self.taker.frozen

    def could_go(self, victim: Pod) -> bool:
        """Whether its queue borrows. The pod may hold none of that, as a gang's launcher does."""
        staying, leaves = self._staying, self._usage.tree.leaves_of(origin_of(victim))
        leaf = next((each for each in leaves if each.pool is self.taker.pool), self.taker)
        if leaf is self.taker or not is_preemptible(victim) or victim.priority >= SYSTEM_CRITICAL:
            return False
        wanted = [each for each in leaf.pool.shared if each in self._asked]
        return all(
            any(staying[queue][each] > queue.guarantee.get(each, 0) for each in wanted)
            for queue in apart(leaf, self.taker)
        )

    def allows(self, groups: Sequence[Sequence[Pod]]) -> bool:
        """Only a queue's largest victim may take it below its guarantee, and not for a surplus."""
        lost: dict[Queue, Losses] = {}
        sides: dict[Queue, Queue] = {}
        for group in groups:
            amounts = self._lost_with(group)
            leaves = [q for q in amounts if q.pool is self.taker.pool and not q.children]
            if not leaves:
                return False
            for leaf in leaves:
                own_side = list(apart(self.taker, leaf))[-1]
                may_take_surplus = own_side in self._owed and group[0].priority <= self._priority
                if not (own_side in self.guaranteed or may_take_surplus):
                    return False
                if self._takes_too_many_gpus(own_side):
                    return False
                sides |= dict.fromkeys(apart(leaf, self.taker), own_side)
            for queue, amount in amounts.items():
                lost.setdefault(queue, []).append(amount)
        surplus = any(each not in self.guaranteed for each in sides.values())
        return all(
            self._is_unprotected(queue, each, may_dip=not surplus)
            and (queue not in sides or self._borrows(queue, each, sides[queue]))
            # A queue of another pool, on the same nodes, must have no claim afterwards either.
            and (queue in sides or not surplus or self._keeps_its_share(queue, each))
            for queue, each in lost.items()
        )

    def dips(self, victims: Sequence[Pod]) -> bool:
        """Whether they would leave a queue below its guarantee, although that is allowed."""
        return any(
            self._left(queue, [lost], each) < queue.guarantee[each]
            for queue, lost in self._lost_with(victims).items()
            for each in covered(queue, lost)
        )

    @cached_property
    def _staying(self) -> dict[Queue, Counter[str]]:
        """What each queue holds when the search begins, before it takes pods off their nodes."""
        queues = self._usage.tree.queues
        own = (each.children[-1] for each in queues if each.children)
        return {each: each.held.total - each.held.leaving for each in (*queues, *own)}

    def _takes_too_many_gpus(self, own_side: Queue) -> bool:
        """Resource claims may come to more than was asked, once the search has placed the unit."""
        held = own_side.held.staying(GPU)
        if held <= self._gpus_expected[own_side] or GPU not in own_side.pool.shared:
            return False
        if self._shares and own_side not in self.guaranteed:
            return held > self._shares.share[own_side, GPU]
        return held > own_side.guarantee.get(GPU, 0) and GPU in own_side.pool.guaranteed

    def _lost_with(self, victims: Sequence[Pod]) -> dict[Queue, Counter[str]]:
        """By their queues in every pool, but for those that the unit is in too."""
        lost: dict[Queue, Counter[str]] = {}
        for victim in victims:
            held = self._usage.held_by(victim)
            for queue in (each for leaf in self._usage.queues_on(victim) for each in leaf.path):
                if not any(queue in own.path for own in self._leaves):
                    lost.setdefault(queue, Counter()).update(held)
        return lost

    def _is_unprotected(self, queue: Queue, lost: Losses, *, may_dip: bool) -> bool:
        """Within all of its own guarantee, it could take the room straight back."""
        if queue.frozen or not queue.definition.reclaimable:
            return False
        named = {each for amounts in lost for each in covered(queue, amounts)}
        if may_dip:
            return not named or any(self._is_above(queue, lost, each) for each in named)
        return not named or any(self._left(queue, lost, r) >= queue.guarantee[r] for r in named)

    def _borrows(self, queue: Queue, lost: Losses, own_side: Queue) -> bool:
        if own_side not in self.guaranteed:
            return bool(self._wanted(queue, lost)) and self._keeps_its_share(queue, lost)
        wanted = (each for each in self._wanted(queue, lost) if own_side.guarantee.get(each))
        return any(self._is_above(queue, lost, each) for each in wanted)

    def _keeps_its_share(self, queue: Queue, lost: Losses) -> bool:
        shares, wanted = self._shares.share if self._shares else {}, self._wanted(queue, lost)
        return not wanted or any(
            self._left(queue, lost, each) >= shares.get((queue, each), math.inf) for each in wanted
        )

    def _wanted(self, queue: Queue, lost: Losses) -> list[str]:
        """What the pool shares out, the unit asks for, and each victim holds."""
        return [r for r in queue.pool.shared if r in self._asked and all(v[r] for v in lost)]

    def _is_above(self, queue: Queue, lost: Losses, resource: str) -> bool:
        largest = max(each[resource] for each in lost)
        return self._left(queue, lost, resource) + largest > queue.guarantee.get(resource, 0)

    def _left(self, queue: Queue, lost: Losses, resource: str) -> int:
        return self._staying[queue][resource] - sum(each[resource] for each in lost)


def falls_below_guarantee(usage: Usage, pod: Pod, victim: Pod, others: Sequence[Pod]) -> bool:
    """Whether preempting it would take a guarantee away.

    A pod may take its own queue's, unless all that it would hold there is borrowed. It would then
    be reclaimed, come back, and preempt again.
    """
    leaves, asked = usage.queues_for(pod), usage.asked_by([pod])
    going = [(each, usage.held_by(each)) for each in (victim, *others) if usage.is_counted(each)]
    may_borrow = any(not each.pool.shared.keys().isdisjoint(asked) for each in leaves)
    for leaf in usage.queues_on(victim) if leaves else ():
        for queue in leaf.path:
            is_own = any(queue in each.path for each in leaves)
            if is_own and (covered(queue, asked) or not may_borrow):
                continue
            inside = [
                held for each, held in going if any(queue in q.path for q in usage.queues_on(each))
            ]
            for resource in covered(queue, usage.held_by(victim)):
                after = queue.held.staying(resource) - sum(v.get(resource, 0) for v in inside)
                if after < queue.guarantee[resource]:
                    return True
    return False
