"""Each queue's share of a pool: its guarantee first, and the surplus by weight."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from pilotage_plugins.shares.tree import Pool, Queue


@dataclass
class Shares:
    """By queue and resource. `demand` is what it holds and waits for together."""

    demand: dict[tuple[Queue, str], float] = field(default_factory=dict)
    share: dict[tuple[Queue, str], float] = field(default_factory=dict)

    def divide(
        self, pool: Pool, resource: str, capacity: float, waiting: Mapping[Queue, Counter[str]]
    ) -> None:
        wanted: dict[Queue, float] = {}

        def add_up(queue: Queue) -> None:
            held = queue.held
            demand: float = held.staying(resource) - held.claimed[resource]
            want = demand
            if queue.children:
                for child in queue.children:
                    add_up(child)
                demand = sum(self.demand[each, resource] for each in queue.children)
                want = sum(wanted[each] for each in queue.children)
            elif queue in waiting:
                demand = want = demand + waiting[queue][resource]
            self.demand[queue, resource] = demand
            wanted[queue] = min(want, queue.limit.get(resource, math.inf))

        def hand_down(queues: Sequence[Queue], amount: float) -> None:
            for queue, share in _filled(queues, resource, amount, wanted).items():
                self.share[queue, resource] = share
                if queue.children:
                    hand_down(queue.children, share)

        for root in pool.roots:
            add_up(root)
        hand_down(pool.roots, capacity - pool.outside.staying(resource))


def _filled(
    queues: Sequence[Queue], resource: str, amount: float, wanted: Mapping[Queue, float]
) -> dict[Queue, float]:
    """Guarantees that add up to more than there is are not scaled down."""
    shares = {each: min(each.guarantee.get(resource, 0), wanted[each]) for each in queues}
    left = amount - sum(shares.values())
    hungry = [each for each in queues if each.definition.weight and wanted[each] > shares[each]]
    hungry.sort(key=lambda each: (wanted[each] - shares[each]) / each.definition.weight)
    weights = sum(each.definition.weight for each in hungry)
    for queue in hungry if left > 0 else ():
        weight = queue.definition.weight
        more = min(wanted[queue] - shares[queue], left * weight / max(weights, weight))
        shares[queue] = round(shares[queue] + more, 6)
        left, weights = left - more, weights - weight
    return shares
