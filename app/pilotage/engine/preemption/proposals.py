"""Running the search for a pod, for a gang, or over kube-scheduler's candidates.

Each of these is called inside `Evaluator.view`, and leaves the trial changed.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from pilotage.cluster import Cluster, Nodes
from pilotage.engine.placement.evaluator import Evaluator
from pilotage.engine.placement.gang_layout import GangPlacer
from pilotage.engine.preemption.clearing import Clearing
from pilotage.engine.preemption.costs import Cost
from pilotage.engine.preemption.search import Option, Proposal, Search
from pilotage.engine.preemption.shortlist import Shortlist
from pilotage.model import Pod

# On this many of kube-scheduler's cheapest candidates, other victims than its own are tried too.
CANDIDATES_SEARCHED_AGAIN = 10


class Victims(NamedTuple):
    """As on the wire: the victims on one node, and how many of them a budget does not allow."""

    uids: Sequence[str]
    violations: int


class Proposals:
    """The `leaving` pods count as gone. Where that alone makes room, there are no victims."""

    def __init__(
        self, cluster: Cluster, evaluator: Evaluator, search: Search, leaving: Sequence[Pod]
    ) -> None:
        self._cluster, self._evaluator, self._search = cluster, evaluator, search
        self._leaving = leaving

    def for_pod(self, pod: Pod, nodes: Nodes) -> Proposal | None:
        if freed := self._freed_by_leaving(pod, nodes, nodes):
            return self._conclude(pod, freed)
        best = Shortlist(self._evaluator, self._search, pod, nodes).cheapest(pod)
        return best and self._conclude(pod, best)

    def for_gang(self, placer: GangPlacer, needed: int, among: Nodes) -> Proposal | None:
        """What lets the whole gang start, if it does not fit as it is."""
        search, proposals = self._search, []
        search.count_as_gone(self._leaving)
        bounds = placer.bounds(victims=True)
        for domain, nodes in placer.domains(among):
            if bounds.most(nodes) < needed:
                continue
            search.cost.reset()
            with self._cluster.trial():
                room = Clearing(self._cluster, self._evaluator, search)
                layout = placer.fill(domain, nodes, needed, room=room)
                if len(layout.placed) >= needed:
                    no_victims = not search.cost.taken
                    proposal = search.conclude(layout.placed)
                    if no_victims:
                        return proposal
                    proposals += [proposal] if proposal else []
            if search.spent > 1 or placer.exhausted or (proposals and search.settles):
                break
            if domain:
                bounds.learn(layout.left_out)
        return min(proposals, key=lambda each: each.cost, default=None)

    def among_candidates(
        self, pod: Pod, nodes: Nodes, candidates: Mapping[str, Victims]
    ) -> Proposal | None:
        """Try them from the cheapest up, until none that is left could do better."""
        search, proposed = self._search, nodes.where(nodes.pick(self._cluster.named(candidates)))
        if not proposed:
            return None
        if freed := self._freed_by_leaving(pod, nodes, proposed):
            return self._conclude(pod, freed)
        offers, best = [], None
        for node in proposed.where(~self._evaluator.filter(pod, proposed).unresolvable):
            uids, violations = candidates[node.name]
            given = list(filter(None, map(node.by_uid.get, dict.fromkeys(uids))))
            # From 1.37, a pod group that goes whole is listed under one node. A reply can name only
            # that node's pods, and would break the group.
            everywhere = filter(None, map(self._cluster.placed.get, uids))
            if all(each.node_name == node.name for each in everywhere):
                offers.append(Option(search.cost.plain(given, violations), node.name, given))
        for number, offer in enumerate(sorted(offers)):
            search_again = number < CANDIDATES_SEARCHED_AGAIN
            if search.spent > 1 or (best and best.cost <= offer.cost and not search_again):
                break
            for option in self._options(pod, offer, search_again):
                best = option if best is None or option.cost < best.cost else best
        # kube-scheduler may have reasons for its victims that we do not know.
        return best and self._conclude(pod, best, reprieve=False)

    def _options(self, pod: Pod, offer: Option, search_again: bool) -> Iterator[Option]:
        search, node = self._search, self._cluster.nodes[offer.node]
        allowed = search.allows(pod, offer.victims)
        theirs = search.on_node(pod, node, offer.victims) if allowed else None
        if theirs:
            violations = max(theirs.cost.violations, offer.cost.violations)
            yield theirs._replace(cost=theirs.cost._replace(violations=violations))
        # kube-scheduler knows neither our rules, our guards nor gangs, and does not weigh sizes.
        has_others = sum(search.rule.may_go(pod, each) for each in node.pods) > len(offer.victims)
        in_doubt = not allowed or (theirs and theirs.cost.pods > len(offer.victims))
        if not (in_doubt or (search_again and has_others)):
            return
        ours = search.on_node(pod, node)
        if ours and any(
            each.spec.native_gang for each in ours.victims if each not in offer.victims
        ):
            return  # Only kube-scheduler knows what else would have to go with it.
        if ours and not (theirs and _uids(theirs) == _uids(ours)):
            # Between priority and budgets, it has chosen as its own rules say.
            as_low = theirs and ours.cost.top_priority <= theirs.cost.top_priority
            yield from [ours] if in_doubt or as_low else []

    def _freed_by_leaving(self, pod: Pod, nodes: Nodes, sure: Nodes) -> Option | None:
        """Lift the pods that are leaving, and give the best node that this opens.

        If the pod fits somewhere already, kube-scheduler has reasons that we do not know. Then
        only the nodes that it has vouched for are `sure`.
        """
        if not self._leaving:
            return None
        fits_now = self._evaluator.filter(pod, nodes).fits
        if fits_now.any() or pod.spec.resource_claims:
            nodes = sure.where(~self._evaluator.filter(pod, sure).fits)
        self._search.count_as_gone(self._leaving)
        if opened := nodes.where(self._evaluator.filter(pod, nodes).fits):
            return Option(Cost(), self._evaluator.choose_among(pod, opened).name, [])
        return None

    def _conclude(self, pod: Pod, option: Option, *, reprieve: bool = True) -> Proposal | None:
        self._search.take(option)
        placed = self._evaluator.assign(pod, self._cluster.nodes[option.node])
        self._cluster.place(placed)
        return self._search.conclude([placed], reprieve=reprieve)


def _uids(option: Option) -> set[str]:
    return {each.uid for each in option.victims}
