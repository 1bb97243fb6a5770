"""Taking victims for the members of a gang, as it is laid out."""

import numpy as np

from pilotage.cluster import Cluster, Floats, NodeInfo, Nodes
from pilotage.engine.placement.evaluator import Evaluator
from pilotage.engine.placement.request import Rewind
from pilotage.engine.placement.shapes import same_spec, shape_of
from pilotage.engine.preemption.costs import Cost
from pilotage.engine.preemption.search import Search
from pilotage.engine.preemption.shortlist import Shortlist
from pilotage.model import Pod


class Clearing:
    """A `RoomMaker` that lifts the cheapest victims. Like members share a shortlist."""

    def __init__(self, cluster: Cluster, evaluator: Evaluator, search: Search) -> None:
        self._cluster, self._evaluator, self._search = cluster, evaluator, search
        self._last: tuple[Pod, Nodes, Shortlist] | None = None

    @property
    def cost(self) -> Cost:
        return self._search.cost.total

    @property
    def exhausted(self) -> bool:
        return self._search.spent > 1

    @property
    def settles(self) -> bool:
        """Early enough to take the best one's victims again."""
        return self._search.settles or self._search.spent > 1 / 3

    def make_room(self, pod: Pod, nodes: Nodes) -> NodeInfo | None:
        if not pod.spec.may_preempt:
            return None
        if self._last and self._last[1] is nodes and same_spec(pod, self._last[0]):
            freed = self._take(pod, self._last[2])
            # A rule may treat members differently that differ only in a label.
            if freed or shape_of(pod) == shape_of(self._last[0]):
                return freed
        self._last = pod, nodes, Shortlist(self._evaluator, self._search, pod, nodes)
        return self._take(pod, self._last[2])

    def outlook(self, pod: Pod, nodes: Nodes) -> tuple[Floats, Floats]:
        """By the holders of its scarcest resource alone. The price is their highest priority."""
        counted, may_go = self._evaluator.counted(pod), self._search.rule.may_go
        empty = {
            name: nodes.allocatable(name) // amount
            for name, amount in {**pod.requests, "pods": 1}.items()
            if amount and name not in counted and nodes.allocatable(name).any()
        }
        prices = np.full(len(nodes), -np.inf)
        if not (empty and pod.spec.may_preempt):
            return np.zeros(len(nodes)), prices
        scarce = min(empty, key=lambda name: empty[name].sum(dtype=float))
        most = np.min(list(empty.values()), axis=0).astype(float)
        if scarce == "pods":
            return most, prices
        free, amount = nodes.free(scarce), pod.requests[scarce]
        for at in np.flatnonzero(free // amount < most).tolist():
            for each in nodes[at].pods:
                if (held := each.spec.demand.held.get(scarce)) and may_go(pod, each):
                    free[at] += held
                    prices[at] = max(prices[at], each.priority)
        return np.minimum(most, free // amount), prices

    def checkpoint(self) -> Rewind:
        before = list(self._search.cost.taken)

        def rewind() -> None:
            self._search.cost.reset(before)
            self._last = None

        return rewind

    def _take(self, pod: Pod, shortlist: Shortlist) -> NodeInfo | None:
        if (best := shortlist.cheapest(pod)) is None:
            return None
        shortlist.take(best)
        return self._cluster.nodes[best.node]
