"""From some nodes and their movable pods to an integer program, and from its solution to moves."""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import TypeVar

import numpy as np

from pilotage.cluster import Floats, Mask, NodeInfo, Nodes
from pilotage.engine.moves.movable import Movable
from pilotage.engine.moves.program import Lot, Program, Solution, solve
from pilotage.engine.moves.trials import Relocation, Trials
from pilotage.engine.placement.shapes import shape_of
from pilotage.engine.steps import Search
from pilotage.model import Pod

T = TypeVar("T")

# Lots times nodes. The pods of further lots stay where they are.
MAX_CELLS = 12_000
# How often the program is solved again with what the filters have said against its solution.
MAX_ROUNDS = 5


class Amounts:
    """Nodes go by name, since the cluster may change at each pause. `waiting` pods are left out.

    The pods of the earlier nodes are the first to be included.
    """

    def __init__(
        self, trials: Trials, movable: Movable, names: list[str], waiting: Sequence[Pod] = ()
    ) -> None:
        self.names = names
        self._trials, self._movable, self._waiting = trials, movable, waiting
        self._resources: list[str] = []
        self._scales: Floats = np.ones(0)
        # For each running lot, its pods by the node's position.
        self._pods: list[dict[int, list[Pod]]] = []

    def nodes(self) -> Nodes | None:
        """`None` if one of them has gone."""
        rows = self._trials.cluster.rows_of(self.names)
        return self._trials.cluster.at(rows) if (rows >= 0).all() else None

    def program(self, limit: int) -> Search[Program | None]:
        groups = yield from self._grouped()
        if not groups or (nodes := self.nodes()) is None:
            return None
        examples = [next(iter(pods.values()))[0] for _, pods in groups]
        asked = (self._trials.amounts(each) for each in (*examples, *self._waiting))
        self._resources = sorted({name for each in asked for name in each})
        if not self._resources:
            return None
        self._scales = np.array([max(nodes.allocatable(e).max(), 1) / 64 for e in self._resources])
        with self._trials.after(self._waiting):
            free = np.array([np.maximum(nodes.free(each), 0) for each in self._resources]).T
        lots = []
        for example, (takes, pods) in zip(examples, groups, strict=True):
            lot = self.lot(example, np.where(takes, np.inf, 0))
            lot.present[list(pods)] = list(map(len, pods.values()))
            lot.allowances = tuple(self._movable.allowances(example))
            lots.append((lot, pods))
        lots.sort(key=lambda each: each[0].amounts.sum())
        self._pods = [pods for _, pods in lots]
        running = [lot for lot, _ in lots]
        return Program(free / self._scales, running, limit, self._movable.left(examples))

    def lot(self, pod: Pod, most: Floats, count: int = 0) -> Lot:
        amounts = self._trials.amounts(pod)
        scaled = np.array([amounts.get(each, 0) for each in self._resources]) / self._scales
        return Lot(scaled, most, np.zeros(len(self.names), np.int64), count)

    def solved(
        self, program: Program, accept: Callable[[list[Relocation], Solution], T | bool]
    ) -> Search[T | None]:
        """`accept` is called with the moves made. It says `True` to have the program run again."""
        for _ in range(MAX_ROUNDS):
            if (solution := (yield partial(solve, program))) is None:
                break
            wanted = self._moves(solution)
            with self._trials.after(self._waiting):
                done = self._trials.in_order([(pod, self.names[at]) for pod, _, at in wanted])
                if len(done) < len(wanted):
                    self._learn(program, wanted, {each.pod.uid for each in done})
                elif not isinstance(found := accept(done, solution), bool):
                    return found
                elif not found:
                    break
        return None

    def _learn(self, program: Program, wanted: list[tuple[Pod, int, int]], done: set[str]) -> None:
        """Some moves could not be made: they wait for each other, or a filter objects."""
        made = Counter((lot, at) for pod, lot, at in wanted if pod.uid in done)
        stuck = [each for each in wanted if each[0].uid not in done]
        occupied, learnt = {pod.node_name for pod, _, _ in stuck}, False
        for _, lot, at in stuck:
            if self.names[at] not in occupied or program.smallest_first:
                most, learnt = program.running[lot].most, True
                most[at] = made[lot, at]
                if made[lot, at] == 1:  # Replicas that shun each other here will do so anywhere.
                    np.minimum(most, 1, out=most)
        program.smallest_first |= not learnt

    def _moves(self, solution: Solution) -> list[tuple[Pod, int, int]]:
        """Each pod with its lot and its new node's position. Neighbours go to different nodes."""
        moves = []
        for lot, pods in enumerate(self._pods):
            going = [p for at, here in pods.items() for p in here[: solution.leaving[lot, at]]]
            places = np.repeat(np.arange(len(self.names)), solution.arriving[lot]).tolist()
            moves += [(pod, lot, at) for pod, at in zip(going, places, strict=True)]
        return moves

    def _grouped(self) -> Search[list[tuple[Mask, dict[int, list[Pod]]]]]:
        groups: dict[object, tuple[Mask, dict[int, list[Pod]]]] = {}
        masks: dict[Hashable, Mask] = {}
        for at, name in enumerate(self.names):
            for pod in self._movable_on(self._trials.cluster.nodes.get(name)):
                full = len(groups) * len(self.names) >= MAX_CELLS
                if (takes := masks.get(shape := shape_of(pod))) is None:
                    yield None
                    if (nodes := self.nodes()) is None:
                        return []
                    with self._trials.after(self._waiting):
                        takes = masks[shape] = self._trials.would_take(pod, nodes)
                key = pod.requests, takes.tobytes(), tuple(self._movable.allowances(pod))
                if key in groups or not full:
                    groups.setdefault(key, (takes, {}))[1].setdefault(at, []).append(pod)
            yield None
        return list(groups.values())

    def _movable_on(self, node: NodeInfo | None) -> list[Pod]:
        """Those of a lower priority first, and then the younger."""
        pods = self._movable.on(node) if node else []
        return sorted(pods, key=lambda each: (each.priority, -each.created))
