"""Making room for one pod after another, asking the filters at each step.

It sees what sums do not, such as ports, affinities and shared devices, but makes no chain of moves.
"""

from collections.abc import Hashable
from itertools import islice

from pilotage.cluster import NodeInfo
from pilotage.engine.moves.movable import Movable
from pilotage.engine.moves.survey import starting
from pilotage.engine.moves.trials import Proven, Relocation, Trials
from pilotage.engine.placement.request import GangRequest
from pilotage.engine.placement.shapes import shape_of
from pilotage.engine.steps import Search
from pilotage.model import Pod

# For each pod, this many nodes are tried, and the best of the first few that would do is taken.
MAX_TRIED = 64
ENOUGH_FOUND = 6


class NodeByNode:
    """`homeless` has the keys of the pods for which no other node was found."""

    def __init__(self, trials: Trials, movable: Movable, request: GangRequest) -> None:
        self.homeless: dict[str, None] = {}
        self._trials, self._movable, self._request = trials, movable, request
        self._cluster, self._evaluator = trials.cluster, trials.evaluator
        # For each kind of running pod, up to two nodes that take it beside the draft so far.
        self._homes: dict[Hashable, set[str]] = {}

    def search(self, scope: list[str], cheapest: list[str], limit: int) -> Search[Proven | None]:
        """Its answer is a draft: the moves have yet to be put in order."""
        draft, failed = Proven([], []), set[tuple[Hashable, str]]()
        for member in sorted(starting(self._request), key=self._trials.domains.size, reverse=True):
            with self._trials.after(self._request.members, *draft):
                placed = self._without_moves(member, scope)
            options, self._homes = [Proven([], [placed])] if placed else [], {}
            left = (name for name in cheapest if (shape_of(member), name) not in failed)
            for _, name in zip(range(0 if placed else MAX_TRIED), left, strict=False):
                yield None
                with self._trials.after(self._request.members, *draft):
                    option = self._clear(member, name, draft, limit)
                if option is None:
                    failed.add((shape_of(member), name))
                    continue
                options.append(option)
                if len(option.moves) == 1 or len(options) == ENOUGH_FOUND:
                    break
            if not options:
                return None
            best = min(options, key=lambda each: len(each.moves))
            draft = Proven(draft.moves + best.moves, draft.placed + best.placed)
            yield None
        return draft

    def _without_moves(self, member: Pod, scope: list[str]) -> Pod | None:
        nodes = self._cluster.known(scope)
        if not (feasible := nodes.where(self._evaluator.filter(member, nodes).fits)):
            return None
        fullest = feasible[int(self._trials.spare(member, feasible).argmin())]
        return self._evaluator.assign(member, fullest)

    def _clear(self, member: Pod, name: str, draft: Proven, limit: int) -> Proven | None:
        if (node := self._cluster.nodes.get(name)) is None:
            return None
        movable = self._movable.on(node)
        pods = sorted(filter(self._has_a_home, movable), key=self._trials.domains.size)
        nodes, moved = self._cluster.all_nodes(), [each.pod for each in draft.moves]
        # The fewest must go if the small ones stay, but a large one may have nowhere to go.
        for order in (pods, pods[::-1])[: min(len(pods), 2)]:
            with self._cluster.trial():
                if not (going := self._in_the_way(member, node, order)):
                    return None
                if len(moved) + len(going) > limit or not self._movable.allows(moved + going):
                    continue
                self._cluster.place(placed := self._evaluator.assign(member, node))
                moves: list[Relocation] = []
                for pod in sorted(going, key=pods.index, reverse=True):
                    if (made := self._trials.move(pod, nodes)) is None:
                        self.homeless[pod.key] = None
                        break
                    moves.append(made)
                else:
                    return Proven(moves, [placed])
        return None

    def _has_a_home(self, pod: Pod) -> bool:
        """In a full cluster few pods do, which rules most nodes out at little cost."""
        spec = pod.spec
        local = pod.node_name if spec.spread or spec.pod_affinity.apart or pod.claims else ""
        if (homes := self._homes.get(key := (id(spec), pod.namespace, pod.labels, local))) is None:
            with self._trials.after([pod]):
                nodes = self._trials.taking(pod.unbound(), self._cluster.all_nodes())
                homes = self._homes[key] = {each.name for each in islice(nodes, 2)}
        if not (found := bool(homes - {pod.node_name})):
            self.homeless[pod.key] = None
        return found

    def _in_the_way(self, member: Pod, node: NodeInfo, pods: list[Pod]) -> list[Pod]:
        """Lift them all, and put back each that the member can do with."""
        for each in pods:
            self._cluster.lift(each.uid)
        going = []
        for each in pods if self._evaluator.fits(member, node) else ():
            self._cluster.place(each)
            if not self._evaluator.fits(member, node):
                self._cluster.lift(each.uid)
                going.append(each)
        return going
