"""Like members of a gang swapping places, so that each gets a node that it is offered."""

from pilotage.cluster import Cluster, NodeInfo, Nodes
from pilotage.engine.placement.evaluator import Evaluator
from pilotage.engine.placement.shapes import same_spec
from pilotage.engine.planner import Planner
from pilotage.engine.unit import Member
from pilotage.model import Pod


class Swaps:
    def __init__(self, cluster: Cluster, evaluator: Evaluator, planner: Planner) -> None:
        self._cluster, self._evaluator, self._planner = cluster, evaluator, planner

    def move_to(self, member: Member, nodes: Nodes) -> str:
        """Swap with a member that is planned on one of these nodes, and name that node."""
        pod, plan, known = member.pod, member.plan, self._cluster.nodes
        if not plan or not (own := plan.claims[pod.uid]).state.soft:
            return ""
        here, rows = known.get(own.pod.node_name), set(nodes.rows.tolist())
        for uid, theirs in plan.claims.items():
            peer, there = member.unit.members[uid].pod, known.get(theirs.pod.node_name)
            if not (here and there and there is not here and there.row in rows):
                continue
            if not (theirs.state.soft and same_spec(pod, peer)):
                continue
            if plan.domains.get(uid) != plan.domains.get(pod.uid):
                continue
            with self._planner.after_departures([own.pod, theirs.pod]):
                self._cluster.lift(pod.uid)
                self._cluster.lift(peer.uid)
                moved = self._move(pod, there)
                peer_moved = moved and self._move(peer, here)
            if moved and peer_moved:
                self._planner.place(plan, moved, peer_moved)
                return there.name
        return ""

    def _move(self, pod: Pod, node: NodeInfo) -> Pod | None:
        if not self._evaluator.fits(pod, node):
            return None
        placed = self._evaluator.assign(pod, node)
        self._cluster.place(placed)
        return placed
