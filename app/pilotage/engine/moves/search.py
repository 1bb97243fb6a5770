"""The fewest moves that let one unit start. It runs in steps, and changes nothing."""

from collections import Counter
from collections.abc import Hashable
from functools import partial
from itertools import chain, zip_longest

import numpy as np

from pilotage.engine.moves.amounts import Amounts
from pilotage.engine.moves.movable import Movable
from pilotage.engine.moves.node_by_node import NodeByNode
from pilotage.engine.moves.program import Program, Solution
from pilotage.engine.moves.survey import Survey, other_refusals, scopes, shortage, starting, survey
from pilotage.engine.moves.trials import Proven, Relocation, Trials
from pilotage.engine.placement.request import GangRequest
from pilotage.engine.steps import Search
from pilotage.framework import some_of
from pilotage.model import Pod

# The program has up to this many nodes to clear beyond one for each pod, and this many others.
SPARE_TARGETS = 48
MAX_HOSTS = 96


class UnitSearch:
    def __init__(self, trials: Trials, movable: Movable, request: GangRequest, limit: int) -> None:
        self._trials, self._movable, self._request, self._limit = trials, movable, request, limit
        self._cluster, self._by_node = trials.cluster, NodeByNode(trials, movable, request)

    def run(self) -> Search[Proven | str]:
        """The moves, which are none if it fits already, or what stands in the way."""
        trials, request = self._trials, self._request
        with trials.after(request.members):
            if why := shortage(trials, request):
                return why
            if len((layout := trials.lay_out(request)).placed) >= request.needed:
                return Proven([], layout.placed)
        yield None
        found = yield from survey(trials, self._movable, request)
        searched = False
        for level in scopes(trials, request, found):
            best: Proven | None = None
            searched |= bool(level)
            for scope in level:
                limit = len(best.moves) - 1 if best else self._limit
                best = (limit and (yield from self._within(scope, found, limit))) or best
            if best:
                return best
            yield None
        if not searched:
            return found.obstacle or layout.obstacle
        homeless = list(self._by_node.homeless)
        now = "" if homeless else layout.obstacle
        reasons = (
            *(each for each in other_refusals(trials, request, found) if each not in now),
            now,
            f"no plan was found within {self._limit} move(s) and the disruption budgets",
            f"no other node takes {some_of(homeless)}" if homeless else "",
            found.obstacle,
        )
        return "; ".join(filter(None, reasons))

    def _within(self, scope: list[str], found: Survey, limit: int) -> Search[Proven | None]:
        inside, request, best = set(scope), self._request, None
        prospects = [each for each in found.prospects if each.name in inside]
        cheapest = [each.name for each in prospects if each.moves]
        if draft := (yield from self._by_node.search(scope, cheapest, limit)):
            with self._trials.after(request.members):
                moves = self._trials.in_order([(pod, to.node_name) for pod, to in draft.moves])
                if len(moves) == len(draft.moves):
                    best = self._proven(moves, {each.node_name for each in draft.placed}, scope)
        limit = len(best.moves) - 1 if best else limit
        if limit < 1 or any(map(self._trials.shares_devices, request.members)):
            return best
        ready = [each.name for each in prospects if each.now][: request.needed]
        targets = list(dict.fromkeys(cheapest[: request.needed + SPARE_TARGETS] + ready))
        return (yield from self._by_program(scope, targets, limit)) or best

    def _by_program(
        self, scope: list[str], targets: list[str], limit: int
    ) -> Search[Proven | None]:
        names = list(dict.fromkeys(targets + (yield from self._hosts(targets, limit))))
        amounts = Amounts(self._trials, self._movable, names, self._request.members)
        if (program := (yield from amounts.program(limit))) is None:
            return None
        alike: dict[Hashable, list[Pod]] = {}
        for each in starting(self._request):
            alike.setdefault(each.spec, []).append(each)
        inside = set(scope)
        for first, *others in alike.values():
            most = []
            for name in names:
                most.append(self._most_on(first, name) if name in inside else 0)
                yield None
            program.pending.append(amounts.lot(first, np.array(most, float), len(others) + 1))
        self._slice(program, names)
        return (yield from amounts.solved(program, partial(self._accept, program, names, scope)))

    def _accept(
        self,
        program: Program,
        names: list[str],
        scope: list[str],
        moves: list[Relocation],
        solution: Solution,
    ) -> Proven | bool:
        used = np.flatnonzero(solution.starting.any(axis=0))
        if proven := self._proven(moves, {names[at] for at in used}, scope):
            return proven
        # Members may shun each other, or a pod that was left on one of their nodes.
        if solution.starting.max() > 1:
            for lot in program.pending:
                np.minimum(lot.most, solution.starting.max() - 1, out=lot.most)
            return True
        member, nodes = self._request.members[0], self._cluster.nodes
        known = [at for at in used if names[at] in nodes]
        closed = [at for at in known if not self._trials.evaluator.fits(member, nodes[names[at]])]
        for lot in program.pending:
            lot.most[closed] = 0
        return bool(closed)

    def _proven(self, moves: list[Relocation], meant: set[str], scope: list[str]) -> Proven | None:
        """The moves have been made in this trial. Lay the unit out, and check them beside it."""
        trials, request, nodes = self._trials, self._request, self._cluster.all_nodes()
        for names in (meant, scope):
            layout = trials.lay_out(request, nodes.where(nodes.pick(self._cluster.named(names))))
            if len(layout.placed) >= request.needed:
                with trials.after((), (), layout.placed):
                    if trials.all_fit([*(each.place for each in moves), *layout.placed]):
                        return Proven(moves, layout.placed)
        return None

    def _most_on(self, member: Pod, name: str) -> float:
        """How many such members the node takes, once all that may have moved."""
        if (node := self._cluster.nodes.get(name)) is None:
            return 0
        with self._trials.after([*self._request.members, *self._movable.on(node)]):
            return float(self._trials.domains.room(member, self._cluster.only(node))[0])

    def _hosts(self, targets: list[str], limit: int) -> Search[list[str]]:
        """Where the targets' pods might go. In a small cluster that is anywhere."""
        cluster, trials = self._cluster, self._trials
        if len(cluster.nodes) <= len(targets) + MAX_HOSTS:
            return sorted(cluster.nodes)
        pods = [
            p for n in targets if n in cluster.nodes for p in self._movable.on(cluster.nodes[n])
        ]
        examples, options = {id(each.spec): each for each in pods}, []
        for spec, count in Counter(id(each.spec) for each in pods).most_common(MAX_HOSTS):
            pod, nodes = examples[spec], cluster.all_nodes()
            others = ~nodes.pick(cluster.named(targets))
            nodes = nodes.where(others & (trials.slots(pod, nodes, empty=True) > 0))
            spare, fits = trials.spare(pod, nodes), trials.slots(pod, nodes) > 0
            # The fullest that take it, and then the roomiest, from which smaller pods could go.
            order = np.lexsort((np.where(fits, spare, -spare), ~fits))[: 2 * min(count, limit)]
            options.append([each.name for each in nodes.at(order)])
            yield None
        return list(dict.fromkeys(filter(None, chain(*zip_longest(*options)))))[:MAX_HOSTS]

    def _slice(self, program: Program, names: list[str]) -> None:
        """Tell the program of required subgroups, if they cut the unit into equal parts."""
        required = [each for each in self._request.gang.subgroups if each.required]
        for key in reversed(self._request.gang.levels):
            sizes = [len(each.members) for each in required if each.topology == key]
            if len(set(sizes)) == 1 and sum(sizes) == self._request.needed:
                nodes = map(self._cluster.nodes.get, names)
                values = np.array([each.labels.get(key, "") if each else "" for each in nodes])
                program.slices = [np.flatnonzero(values == each) for each in np.unique(values)]
                program.slice_size = sizes[0]
                return
