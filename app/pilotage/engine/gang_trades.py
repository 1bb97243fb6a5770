"""Like members of a gang trading places, so that each gets a node that it is offered."""

from pilotage.cluster import NodeInfo, Nodes
from pilotage.engine.gang_layout import same_shape
from pilotage.engine.judge import Judge
from pilotage.engine.ledger import State
from pilotage.engine.rosters import Roster
from pilotage.model import Pod


def trade(judge: Judge, roster: Roster, pod: Pod, nodes: Nodes) -> str:
    """Trade with a member that is due on one of these nodes, and name that node."""
    ledger, known = judge.ledger, judge.cluster.nodes
    own, rows = ledger.soft.get(pod.uid), set(nodes.rows.tolist())
    if not own or not (here := known.get(own.pod.node_name)):
        return ""
    # Victims are still in the way of a nominated member, on either node.
    check = own.state is not State.NOMINATED
    for peer in roster.members.values():
        if not (theirs := ledger.soft.get(peer.uid)) or not same_shape(pod, peer):
            continue
        there = known.get(theirs.pod.node_name)
        if not there or there is here or there.row not in rows:
            continue
        with judge.view(pod):
            judge.cluster.lift(peer.uid)
            moved = _move(judge, pod, there, check)
            peer_moved = moved and _move(judge, peer, here, check)
        if moved and peer_moved:
            ledger.make(moved, own.state, own.expires)
            ledger.make(peer_moved, theirs.state, theirs.expires)
            return there.name
    return ""


def _move(judge: Judge, member: Pod, node: NodeInfo, check: bool) -> Pod | None:
    if check and not judge.fits(member, node):
        return None
    placed = judge.pipeline(member).assign(member, node)
    judge.cluster.place(placed)
    return placed
