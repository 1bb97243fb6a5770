"""A first look at the nodes, by resources alone: where few moves might make room, and what not."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import cycle
from typing import NamedTuple

import numpy as np

from pilotage.cluster import NodeInfo, Nodes
from pilotage.engine.moves.movable import NODES_OWN, NOT_RUNNING, Movable
from pilotage.engine.moves.trials import Trials
from pilotage.engine.placement.request import GangRequest
from pilotage.engine.steps import Search
from pilotage.framework import some_of
from pilotage.framework.upstream import RESOURCE_FIT
from pilotage.model import Pod

# How many domains of each level are searched.
MAX_DOMAINS = 4
_PODS_A_STEP = 64


class Prospect(NamedTuple):
    """A node takes `now` of the unit's largest pods, and `at_best` once all that may have moved.

    `moves` is about how many must go for one more, and `load` how large those are.
    """

    moves: int
    load: float
    name: str
    now: int
    at_best: int


@dataclass
class Survey:
    """`prospects` has the cheapest first. `staying` has the pods in the way, by reason."""

    prospects: list[Prospect] = field(default_factory=list)
    staying: dict[str, list[str]] = field(default_factory=dict)

    @property
    def obstacle(self) -> str:
        commonest = sorted(self.staying.items(), key=lambda each: -len(each[1]))[:3]
        return "; ".join(f"{some_of(keys)} cannot move: {why}" for why, keys in commonest)


def starting(request: GangRequest) -> list[Pod]:
    return request.members[: request.needed]


def shortage(trials: Trials, request: GangRequest) -> str:
    """Why no moves could help, if sums show it. Call it in a trial without the unit's pods."""
    nodes, asked = trials.cluster.all_nodes(), Counter[str]()
    examples = {id(each.spec): each for each in starting(request)}
    for spec, count in Counter(id(each.spec) for each in starting(request)).items():
        if trials.slots(examples[spec], nodes, empty=True).sum() < count:
            return "it would not fit even if the nodes that it may use were empty"
        asked.update({name: n * count for name, n in trials.amounts(examples[spec]).items()})
    free = {name: np.maximum(nodes.free(name), 0).sum(dtype=float) for name in asked}
    lacking = [name for name, amount in asked.items() if free[name] < amount]
    return f"the whole cluster has too little free {some_of(lacking)}" if lacking else ""


def survey(trials: Trials, movable: Movable, request: GangRequest) -> Search[Survey]:
    largest, found = max(starting(request), key=trials.domains.size), Survey()
    nodes, amounts = trials.cluster.all_nodes(), trials.amounts(largest)
    own, work = {each.uid for each in request.members}, 0
    for name in [each.name for each in nodes.where(trials.slots(largest, nodes, empty=True) > 0)]:
        if (node := trials.cluster.nodes.get(name)) is None:
            continue
        found.prospects.append(prospect := _prospect(node, amounts, movable, own))
        if not prospect.at_best or trials.shares_devices(largest):
            for pod in (each for each in node.pods if each.uid not in own):
                why = movable.why_not(pod)
                if why not in ("", NODES_OWN, NOT_RUNNING) and _is_in_the_way(pod, node, largest):
                    found.staying.setdefault(why, []).append(pod.key)
        if (work := work + len(node.pods) + 1) > _PODS_A_STEP:
            work = 0
            yield None
    found.prospects = sorted(each for each in found.prospects if each.at_best)
    return found


def other_refusals(trials: Trials, request: GangRequest, found: Survey) -> list[str]:
    """What keeps the unit's last pod off all the prospects, besides resources: a quota, say."""
    cluster, (*others, last) = trials.cluster, starting(request)
    nodes = cluster.known([each.name for each in found.prospects if each.name in cluster.nodes])
    if not nodes:
        return []
    with cluster.trial():
        for each in request.members:
            cluster.lift(each.uid)
        for each, node in zip(others, cycle(nodes)):
            cluster.place(each.on(node.name, {}))
        refusals = trials.evaluator.filter(last, nodes, exhaustive=True).found
    return [each.text for plugin, each in refusals if plugin != RESOURCE_FIT and each.mask.all()]


def scopes(trials: Trials, request: GangRequest, found: Survey) -> Iterator[list[list[str]]]:
    """The sets of nodes to make room in: those of the narrowest level first, and the cheapest."""
    gang, cluster, largest = (
        request.gang,
        trials.cluster,
        max(starting(request), key=trials.domains.size),
    )
    count = sum(each.requests == largest.requests for each in starting(request))
    by_name = {each.name: each for each in found.prospects}

    def cost(nodes: Nodes) -> float:
        prospects = sorted(by_name[each.name] for each in nodes if each.name in by_name)
        missing, moves = count - sum(each.now for each in prospects), 0
        for each in prospects:
            more = max(min(each.at_best - each.now, missing), 0)
            missing, moves = missing - more, moves + more * each.moves
        return moves if missing <= 0 else np.inf

    # A gang that has begun goes where its layout finds room beside its fellows.
    levels = () if request.fellows or request.needed < 2 else gang.levels
    for level in (*reversed(levels), ""):
        with cluster.trial():
            parts = [nodes for _, nodes in trials.placer(request).domains(cluster.all_nodes())]
        if level:
            parts = [nodes for part in parts for _, nodes in trials.domains.split(level, part)]
        ranked = sorted((cost(part), i) for i, part in enumerate(parts))[:MAX_DOMAINS]
        yield [[each.name for each in parts[i]] for moves, i in ranked if moves < np.inf]


def _prospect(node: NodeInfo, amounts: dict[str, int], movable: Movable, own: set[str]) -> Prospect:
    free = {name: node.free(name) for name in amounts}

    def release(pod: Pod) -> None:
        for name in free:
            free[name] += 1 if name == "pods" else pod.requests.get(name, 0)

    def slots() -> int:
        return max(min((free[name] // each for name, each in amounts.items()), default=1), 0)

    for uid in own.intersection(node.by_uid):
        release(node.by_uid[uid])
    now, pods = slots(), movable.on(node)
    short = [name for name, each in amounts.items() if free[name] < each * (now + 1)]
    sizes = [(sum(p.requests.get(n, 0) / amounts[n] for n in short), p) for p in pods]
    moves, load = 0, 0.0
    for size, pod in sorted(sizes, key=lambda each: -each[0]):
        if slots() == now:
            moves, load = moves + 1, load + size
        release(pod)
    if now:  # If it is refused here all the same, something that sums do not show is in the way.
        moves, load = min(moves, 1), len(pods)
    return Prospect(moves, load, node.name, now, slots())


def _is_in_the_way(pod: Pod, node: NodeInfo, member: Pod) -> bool:
    asked = [name for name, amount in member.requests.items() if amount]
    short = [name for name in asked if node.free(name) < member.requests[name]]
    return any(pod.requests.get(name) for name in short or [n for n in asked if "/" in n])
