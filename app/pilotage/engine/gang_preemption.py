"""Choosing victims for a whole gang."""

from pilotage.cluster import NodeInfo, Nodes
from pilotage.engine.eviction_plans import EvictionPlan
from pilotage.engine.gang_layout import Planner, same_shape
from pilotage.engine.judge import Judge
from pilotage.engine.rosters import Standing
from pilotage.engine.shortlist import Shortlist
from pilotage.engine.victims import Proposal, Search
from pilotage.model import Pod


def propose_for_gang(
    judge: Judge, search: Search, standing: Standing, among: Nodes
) -> Proposal | None:
    """Victims that let the whole gang start, if it needs any. Call it inside `Judge.view`."""
    planner, proposals = Planner(judge, standing), []
    for domain, nodes in planner.domains(among):
        search.toll.clear()
        with judge.cluster.trial():
            layout = planner.fill(domain, nodes, make_room=_RoomMaker(judge, search))
            if len(layout.placed) >= standing.needed:
                if not search.toll.taken:
                    return None
                _reprieve(judge, search, layout.placed)
                proposals.append(Proposal(search.toll.total, layout.placed, search.toll.taken))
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
    taken, needed = search.toll.taken, []
    search.toll.clear()
    for victim in search.by_worth(taken):
        node = judge.cluster.nodes[victim.node_name]
        judge.cluster.place(victim)
        if not all(_fits_again(judge, m, node) for m in placed if m.node_name == node.name):
            judge.cluster.lift(victim.uid)
            needed.append(victim)
    search.toll.take(needed)


def _fits_again(judge: Judge, member: Pod, node: NodeInfo) -> bool:
    with judge.cluster.trial():
        judge.cluster.lift(member.uid)
        return judge.fits(member, node)


class _RoomMaker:
    """Lifts the cheapest victims for one member after another. Like members share a shortlist."""

    def __init__(self, judge: Judge, search: Search) -> None:
        self._judge, self._search = judge, search
        self._last: tuple[Pod, Shortlist] | None = None

    def __call__(self, pod: Pod, nodes: Nodes) -> NodeInfo | None:
        if not pod.spec.may_preempt:
            return None
        if not (self._last and same_shape(pod, self._last[0])):
            self._last = pod, Shortlist(self._judge, self._search, pod, nodes)
        _, shortlist = self._last
        if (best := shortlist.cheapest(pod)) is None:
            return None
        shortlist.take(best)
        return self._judge.cluster.nodes[best.node]
