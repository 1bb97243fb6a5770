"""Finding the room that will be free soonest, if pods are left to end by themselves."""

import heapq
import math
from collections.abc import Callable, Container, Sequence
from typing import NamedTuple

import numpy as np

from pilotage.cluster import Cluster, Floats, NodeInfo, Nodes
from pilotage.engine.placement.evaluator import Evaluator
from pilotage.engine.placement.request import Rewind
from pilotage.engine.placement.room import Need, RoomEstimates, checked
from pilotage.model import Pod

# How many nodes the filters may turn down before a search gives up.
MAX_UNFIT_NODES = 200
# How many nodes may turn out to be free later than forecast, before the next is taken as it is.
MAX_PUT_OFF_NODES = 200

# For each pod, when it will be gone, as `WaitFor.ends` says.
Ends = Callable[[Sequence[Pod]], list[float | None]]


class Wait(NamedTuple):
    """Room is free at `until`, once that `amount` has ended, in shares of a node."""

    until: float
    amount: float

    def plus(self, other: "Wait") -> "Wait":
        return Wait(max(self.until, other.until), self.amount + other.amount)


NO_WAIT = Wait(-math.inf, 0)


class Forecast:
    """For one need, when each node will have room for one such pod, for a second, and so on.

    It goes by resources alone. A node is worked out again only when it has changed.
    """

    def __init__(self, need: Need, ends: Ends, most: int) -> None:
        self._asked, self._ends, self._most = checked(need), ends, most
        self._known: dict[int, tuple[int, list[Wait]]] = {}

    def waits(self, node: NodeInfo) -> list[Wait]:
        known = self._known.get(node.row)
        if known is None or known[0] != node.generation:
            known = self._known[node.row] = node.generation, self._work_out(node)
        return known[1]

    def ending(self, node: NodeInfo) -> list[tuple[float, Pod]]:
        """Soonest first. Among equals the largest goes first, so that few must end."""
        pods = [each for each in node.pods if not each.reserved]
        found = zip(self._ends(pods), pods, strict=True)
        ending = [(time, pod) for time, pod in found if time is not None]
        return sorted(ending, key=lambda each: (each[0], -self.share(each[1], node)))

    def share(self, pod: Pod, node: NodeInfo) -> float:
        """What the pod holds of the node, in what the need asks for most of."""
        resource, _ = max(self._asked, key=lambda each: _part(node, *each), default=("pods", 1))
        return _part(node, resource, _held(pod, resource))

    def _work_out(self, node: NodeInfo) -> list[Wait]:
        free = {resource: node.free(resource) for resource, _ in self._asked}
        waits: list[Wait] = []
        ending, wait = None, NO_WAIT
        while len(waits) < self._most:
            wanted = len(waits) + 1
            if short := [name for name, amount in self._asked if free[name] < wanted * amount]:
                ending = iter(self.ending(node)) if ending is None else ending
                helpful = (each for each in ending if any(_held(each[1], name) for name in short))
                if (found := next(helpful, None)) is None:
                    break
                for resource in free:
                    free[resource] += _held(found[1], resource)
                wait = wait.plus(Wait(found[0], self.share(found[1], node)))
            else:
                waits.append(wait)
                wait = wait._replace(amount=0)
        return waits


class Waiting:
    """A `RoomMaker` that lifts the pods which will end. Use it in a trial.

    Nodes are tried in the order of the forecast, those in `held` first among equals. The unit
    does not wait for its `own` pods, which are given by UID.
    """

    def __init__(
        self,
        cluster: Cluster,
        evaluator: Evaluator,
        room: RoomEstimates,
        forecast_for: Callable[[Need], Forecast],
        held: set[str],
        own: Container[str],
    ) -> None:
        self.cost = NO_WAIT
        self._cluster, self._evaluator, self._room = cluster, evaluator, room
        self._forecast_for, self._held, self._own = forecast_for, held, own
        self._ranked: dict[tuple[Need, Nodes], list[tuple[Wait, bool, str]]] = {}
        self._unfit = self._put_off = 0

    @property
    def exhausted(self) -> bool:
        return self._unfit > MAX_UNFIT_NODES

    @property
    def settles(self) -> bool:
        return self.exhausted

    def make_room(self, pod: Pod, nodes: Nodes) -> NodeInfo | None:
        need = self._room.need_of(pod)
        forecast = self._forecast_for(need)
        if (ranked := self._ranked.get((need, nodes))) is None:
            hopeful = nodes.where(~self._evaluator.filter(pod, nodes).unresolvable)
            ranked = self._ranked[need, nodes] = sorted(
                (waits[0], each.name not in self._held, each.name)
                for each in hopeful
                if (waits := forecast.waits(each))
            )
        while ranked and not self.exhausted:
            wait, elsewhere, name = ranked[0]
            node = self._cluster.nodes[name]
            if (waits := forecast.waits(node)) and waits[0] > wait:  # A member has come here.
                heapq.heapreplace(ranked, (waits[0], elsewhere, name))
            elif not (waits and (ended := self._must_end(pod, node, forecast))):
                self._unfit += bool(waits)
                heapq.heappop(ranked)
            elif ended[-1][0] > wait.until and self._put_off < MAX_PUT_OFF_NODES:
                # A filter needs more than the forecast knows, as for shares of a GPU.
                self._put_off += 1
                heapq.heapreplace(ranked, (wait._replace(until=ended[-1][0]), elsewhere, name))
            else:
                for time, other in ended:
                    self._cluster.lift(other.uid)
                    self.cost = self.cost.plus(Wait(time, forecast.share(other, node)))
                return node
        return None

    def outlook(self, pod: Pod, nodes: Nodes) -> tuple[Floats, Floats]:
        waits = list(map(self._forecast_for(self._room.need_of(pod)).waits, nodes))
        latest = [each[-1].until if each else math.inf for each in waits]
        return np.array(list(map(len, waits)), float), np.array(latest, float)

    def checkpoint(self) -> Rewind:
        cost = self.cost

        def rewind() -> None:
            self.cost = cost
            self._ranked.clear()

        return rewind

    def _must_end(self, pod: Pod, node: NodeInfo, forecast: Forecast) -> list[tuple[float, Pod]]:
        """The pods that end, in their order, until this one fits. None, if it never does."""
        ending = [each for each in forecast.ending(node) if each[1].uid not in self._own]
        with self._cluster.trial():
            for count, (_, other) in enumerate(ending, 1):
                self._cluster.lift(other.uid)
                if self._has_resources(pod, node) and self._evaluator.fits(pod, node):
                    return ending[:count]
        return []

    def _has_resources(self, pod: Pod, node: NodeInfo) -> bool:
        return all(node.free(name) >= asked for name, asked in checked(self._room.need_of(pod)))


def soonest(forecast: Forecast, nodes: Nodes, count: int, held: set[str]) -> list[tuple[Wait, str]]:
    """The best `count` places that the forecast has on these nodes, or none if it has fewer."""
    places = heapq.nsmallest(
        count,
        (
            (wait, node.name not in held, node.name)
            for node in nodes
            for wait in forecast.waits(node)
        ),
    )
    return [(wait, name) for wait, _, name in places] if len(places) == count else []


def _held(pod: Pod, resource: str) -> int:
    return 1 if resource == "pods" else pod.spec.demand.held.get(resource, 0)


def _part(node: NodeInfo, resource: str, amount: int) -> float:
    return amount / (node.allocatable.get(resource) or 1)
