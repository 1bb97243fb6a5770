"""Finding the cheapest node to clear, for one pod or for like members one after another."""

from collections import deque

import numpy as np

from pilotage.cluster import NodeInfo, Nodes
from pilotage.engine.judge import Judge
from pilotage.engine.victims import Option, Search
from pilotage.model import Pod

# As many as kube-scheduler compares.
ENOUGH_OPTIONS = 100


def by_priority(pod: Pod) -> list[tuple[int, int]]:
    return [(pod.spec.priority, 1)]


class Shortlist:
    """Each node is looked at once, and again only when it is the best or has become cheaper."""

    def __init__(self, judge: Judge, search: Search, pod: Pod, nodes: Nodes) -> None:
        self._cluster, self._search = judge.cluster, search
        self._hopeful = {node.name: node for node in _lowest_first(judge, pod, nodes)}
        self._unseen = deque(self._hopeful.values())
        self._options: dict[str, Option] = {}
        self._outdated: set[str] = set()

    def cheapest(self, pod: Pod) -> Option | None:
        fresh, self._outdated = self._outdated & self._hopeful.keys(), set()
        for name in fresh:
            self._look(pod, self._hopeful[name])
        # Members and victims that were chosen since may have made the best one dearer.
        while (best := self._top_up(pod)) and best.node not in fresh:
            self._look(pod, self._hopeful[best.node])
            fresh.add(best.node)
        return best

    def take(self, option: Option) -> None:
        """Lift its victims. The rest of a gang that they break then costs nothing more."""
        toll = self._search.toll
        before = toll.total.pods
        for victim in option.victims:
            self._cluster.lift(victim.uid)
        toll.take(option.victims)
        self._outdated.add(option.node)
        if toll.total.pods - before > len(option.victims):
            self._outdated.update(each.node_name for each in toll.fellows(option.victims))

    def _top_up(self, pod: Pod) -> Option | None:
        """Look at more nodes until there are enough to choose from, and give the best."""
        best = min(self._options.values(), default=None)
        while self._unseen and not self._is_enough(best):
            if option := self._look(pod, self._unseen.popleft()):
                best = min(best, option) if best else option
        return best

    def _is_enough(self, best: Option | None) -> bool:
        if best is None:
            return self._search.given_up
        # Go on past that many while every option breaks a budget or a gang.
        harmless = not best.cost.violations and best.cost.pods <= len(best.victims)
        return self._search.out_of_time or (harmless and len(self._options) >= ENOUGH_OPTIONS)

    def _look(self, pod: Pod, node: NodeInfo) -> Option | None:
        self._options.pop(node.name, None)
        if victims := self._search.on(pod, node):
            self._options[node.name] = Option(self._search.toll.extra(victims), node.name, victims)
        return self._options.get(node.name)


def _lowest_first(judge: Judge, pod: Pod, nodes: Nodes) -> Nodes:
    """The nodes where victims might help, by the lowest priority that each has."""
    priorities, lowest = judge.cluster.tally(by_priority), np.full(len(nodes), pod.priority)
    for priority in sorted((p for p in priorities.keys if p < pod.priority), reverse=True):
        lowest[nodes.pick(priorities.column(priority)) > 0] = priority
    hopeful = (lowest < pod.priority) & ~judge.filter(pod, nodes).unresolvable
    return nodes.at(np.flatnonzero(hopeful)[np.argsort(lowest[hopeful], kind="stable")])
