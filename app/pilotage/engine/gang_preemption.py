"""Choosing victims for a whole gang."""

from pilotage.cluster import NodeInfo, Nodes
from pilotage.engine.eviction_plans import EvictionPlan
from pilotage.engine.gang_layout import Planner, same_shape
from pilotage.engine.judge import Judge
from pilotage.engine.rosters import Standing
from pilotage.engine.victims import Proposal, Search
from pilotage.model import Pod


def propose_for_gang(
    judge: Judge, search: Search, standing: Standing, among: Nodes
) -> Proposal | None:
    """Victims that let the whole gang start, if it needs any. Call it inside `Judge.view`."""
    planner, proposals = Planner(judge, standing), []
    for domain, nodes in planner.domains(among):
        search.taken = []
        with judge.cluster.trial():
            layout = planner.fill(domain, nodes, make_room=_RoomMaker(judge, search))
            if len(layout.placed) < standing.needed:
                continue
            if not search.taken:
                return None
            _reprieve(judge, search, layout.placed)
        proposals.append(Proposal(search.cost([]), layout.placed, search.taken))
        if search.out_of_time:
            break
    return min(proposals, key=lambda each: each.cost, default=None)


def still_fits(judge: Judge, plan: EvictionPlan) -> bool:
    """Whether every member still has its place, and would fit there once the victims are gone."""
    members = plan.placed
    if any(each.uid not in judge.ledger.claims for each in members):
        return False
    with judge.view(min(members, key=lambda each: each.priority)):
        for victim in plan.victims:
            judge.cluster.lift(victim.uid)
        for member in members:
            judge.cluster.place(member)
        nodes = judge.cluster.nodes
        return all(
            (node := nodes.get(member.node_name)) and _fits_again(judge, member, node)
            for member in members
        )


def _reprieve(judge: Judge, search: Search, placed: list[Pod]) -> None:
    """Spare the victims that later ones have made needless."""
    for victim in search.by_worth(search.taken):
        node = judge.cluster.nodes[victim.node_name]
        with judge.cluster.trial():
            judge.cluster.place(victim)
            spared = all(_fits_again(judge, m, node) for m in placed if m.node_name == node.name)
        if spared:
            judge.cluster.place(victim)
            search.taken.remove(victim)


def _fits_again(judge: Judge, member: Pod, node: NodeInfo) -> bool:
    with judge.cluster.trial():
        judge.cluster.lift(member.uid)
        return judge.fits(member, node)


class _RoomMaker:
    """Lifts the cheapest victims for one member after another, reusing what like members found."""

    def __init__(self, judge: Judge, search: Search) -> None:
        self._judge, self._search = judge, search
        self._last: Pod | None = None
        self._known: dict[str, list[Pod] | None] = {}

    def __call__(self, pod: Pod, nodes: Nodes) -> NodeInfo | None:
        if not (self._last and same_shape(pod, self._last)):
            self._known = {}
        self._last, cluster = pod, self._judge.cluster
        while pod.spec.may_preempt and (best := self._search.cheapest(pod, nodes, self._known)):
            node = cluster.nodes[best.node]
            # Members placed since then may have changed what this node needs.
            victims = self._known[best.node] = self._search.on(pod, node)
            if victims == best.victims:
                del self._known[best.node]
                for victim in victims:
                    cluster.lift(victim.uid)
                self._search.taken += victims
                return node
        return None
