"""Which nodes the cluster could do without, and the moves that would empty them."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from pilotage.engine.moves.amounts import Amounts
from pilotage.engine.moves.movable import Movable, belongs_to_node
from pilotage.engine.moves.trials import Relocation, Trials
from pilotage.engine.steps import finish
from pilotage.model import Node, Pod

# In a larger cluster, nodes are emptied one after another, and no program is solved.
MAX_NODES_SOLVED = 200
_CONTROL_PLANE = "node-role.kubernetes.io/control-plane"
_KEEP_MARKS = (
    "cluster-autoscaler.kubernetes.io/scale-down-disabled",
    "karpenter.sh/do-not-disrupt",
)


class Emptied(NamedTuple):
    """`kept` says of each other node what keeps it."""

    nodes: list[str]
    moves: list[Relocation]
    kept: dict[str, str]


def _is_marked(node: Node) -> str:
    if _CONTROL_PLANE in node.labels:
        return "it is of the control plane"
    marks = (key for key in _KEEP_MARKS if node.annotations.get(key, "").lower() == "true")
    return next((f"it is marked with {key}" for key in marks), "")


class Emptying:
    """Only the nodes that have `prices` may go. It does not pause, so it is not for a server."""

    def __init__(
        self, trials: Trials, movable: Movable, prices: Mapping[str, float], limit: int
    ) -> None:
        self._trials, self._cluster, self._movable = trials, trials.cluster, movable
        self._prices, self._limit = prices, limit
        self._pods: dict[str, list[Pod]] = {}
        self._kept: dict[str, str] = {}
        for name in sorted(prices):
            pods = self._needing_a_node(name)
            if why := _is_marked(self._cluster.nodes[name].node):
                self._kept[name] = why
            elif staying := next(filter(movable.why_not, pods), None):
                self._kept[name] = f"{staying.key} cannot move: {movable.why_not(staying)}"
            else:
                self._pods[name] = pods

    def run(self) -> Emptied:
        with self._cluster.trial():
            options = [self._outcome(self._one_by_one())]
        if len(self._cluster.nodes) <= MAX_NODES_SOLVED and (solved := self._by_program()):
            options.append(solved)
        return max(
            options, key=lambda e: (sum(map(self._prices.__getitem__, e.nodes)), -len(e.moves))
        )

    def _needing_a_node(self, name: str) -> list[Pod]:
        pods = self._cluster.nodes[name].pods
        return [each for each in pods if not (belongs_to_node(each) or each.terminating)]

    def _outcome(self, moves: list[Relocation]) -> Emptied:
        """The moves have been made in this trial."""
        empty = [name for name in self._pods if not self._needing_a_node(name)]
        left, too_many = (
            self._limit - len(moves),
            f"it would take over {self._limit} move(s) in all",
        )
        needed = {
            name: too_many if len(self._pods[name]) > left else "its room is needed"
            for name in self._pods.keys() - empty
        }
        return Emptied(empty, moves, dict(sorted((needed | self._kept).items())))

    def _one_by_one(self) -> list[Relocation]:
        """The nodes that are worth most for their load go first. No pod moves twice."""
        cluster, size = self._cluster, self._trials.domains.size
        loads = {name: sum(map(size, pods)) + 1e-9 * len(pods) for name, pods in self._pods.items()}
        closed, nodes = cluster.named(()), cluster.all_nodes()
        moves: list[Relocation] = []
        for name in sorted(loads, key=lambda each: loads[each] / (self._prices[each] or 1e-12)):
            pods, row = sorted(self._pods[name], key=size, reverse=True), cluster.nodes[name].row
            if len(self._needing_a_node(name)) > len(pods) or len(moves) + len(pods) > self._limit:
                continue
            if not self._movable.allows([*(each.pod for each in moves), *pods]):
                continue
            closed[row], rewind, before = True, cluster.checkpoint(), len(moves)
            for pod in pods:
                if (made := self._trials.move(pod, nodes.where(~nodes.pick(closed)))) is None:
                    rewind()
                    closed[row], moves = False, moves[:before]
                    break
                moves.append(made)
        return moves

    def _by_program(self) -> Emptied | None:
        names = [*self._pods, *sorted(self._cluster.nodes.keys() - self._pods.keys())]
        amounts = Amounts(self._trials, self._movable, names)
        if (program := finish(amounts.program(self._limit))) is None:
            return None
        included = sum(each.present for each in program.running) + np.zeros(len(names))
        program.prices = np.array(
            [
                self._prices[name] if name in self._pods and len(self._pods[name]) == count else 0
                for name, count in zip(names, included, strict=True)
            ],
            float,
        )
        return finish(amounts.solved(program, lambda moves, _: self._outcome(moves)))
