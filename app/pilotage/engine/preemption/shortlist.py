"""Finding the cheapest node to clear, for one pod or for like members one after another."""

from collections import deque

from pilotage.cluster import NodeInfo, Nodes
from pilotage.engine.placement.evaluator import Evaluator
from pilotage.engine.preemption.search import Option, Search
from pilotage.model import Pod

# As many as kube-scheduler compares.
ENOUGH_OPTIONS = 100
# A gang that has some of its victims may take the first that it finds for a second budget.
_OVERTIME = 2


class Shortlist:
    """Each node is looked at once, and again only when it is the best or has become cheaper."""

    def __init__(self, evaluator: Evaluator, search: Search, pod: Pod, nodes: Nodes) -> None:
        self._evaluator, self._search = evaluator, search
        self._nodes = nodes.where(~evaluator.filter(pod, nodes).unresolvable)
        self._hopeful = {node.name: node for node in search.rule.promising(pod, self._nodes)}
        self._unseen = deque(self._hopeful.values())
        self._options: dict[str, Option] = {}
        self._outdated: set[str] = set()

    def cheapest(self, pod: Pod) -> Option | None:
        """Victims on the pod's own node win a tie with those on others."""
        best = self._cheapest_node(pod)
        may_look = self._search.evicting and not (best and self._search.settles)
        if may_look and self._evaluator.depends_on_other_nodes(pod, self._nodes):
            remote = self._search.on_any_node(pod, self._nodes)
            if remote and (best is None or remote.cost < best.cost):
                return remote
        return best

    def take(self, option: Option) -> None:
        """Lift its victims. The rest of a gang that they break then costs nothing more."""
        cost = self._search.cost
        before = cost.total.pods
        self._search.take(option)
        self._outdated.update(each.node_name for each in option.victims)
        if cost.total.pods - before > len(option.victims):
            self._outdated.update(each.node_name for each in cost.gang_members(option.victims))

    def _cheapest_node(self, pod: Pod) -> Option | None:
        fresh, self._outdated = self._outdated & self._hopeful.keys(), set()
        for name in fresh:
            self._look(pod, self._hopeful[name])
        # Members and victims that were chosen since may have made the best one dearer.
        while (best := self._top_up(pod)) and best.node not in fresh:
            self._look(pod, self._hopeful[best.node])
            fresh.add(best.node)
        return best

    def _top_up(self, pod: Pod) -> Option | None:
        """Look at more nodes until there are enough to choose from, and give the best."""
        best = min(self._options.values(), default=None)
        while self._unseen and not self._is_enough(best):
            if option := self._look(pod, self._unseen.popleft()):
                best = min(best, option) if best else option
        return best

    def _is_enough(self, best: Option | None) -> bool:
        if best is None:
            return self._search.spent > (_OVERTIME if self._search.cost.taken else 1)
        # Go on past that many while every option breaks a budget or a gang.
        harmless = not best.cost.violations and best.cost.pods <= len(best.victims)
        return self._search.settles or (harmless and len(self._options) >= ENOUGH_OPTIONS)

    def _look(self, pod: Pod, node: NodeInfo) -> Option | None:
        self._options.pop(node.name, None)
        if not self._search.could_free_enough(pod, node):
            return None
        if option := self._search.on_node(pod, node):
            self._options[node.name] = option
        return option
