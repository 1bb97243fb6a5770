"""What `defragment` answers: the moves that would let pods start, or would empty nodes."""

import math
from collections.abc import Iterable
from contextlib import suppress

from pilotage.cluster import NodeInfo
from pilotage.engine.engine import Engine
from pilotage.engine.errors import PluginError
from pilotage.engine.what_if import Relocation
from pilotage.model import BadInput, Json, Pod
from pilotage.model.errors import did_you_mean, quoted


def move_json(move: Relocation) -> Json:
    return {"pod": move.pod.key, "from": move.pod.node_name, "to": move.place.node_name}


def in_queue_order(engine: Engine) -> list[Pod]:
    """The pending pods: by the queue if they are in it, and else by priority and age."""
    places = {unit.key: place for place, unit in enumerate(engine.status.queue())}

    def key(pod: Pod) -> tuple[int, int, float, str]:
        place = places.get(engine.status.gang_of(pod) or pod.key, len(places))
        return place, -pod.priority, pod.created, pod.key

    return sorted((each for each in engine.cluster.pods.values() if each.pending), key=key)


def moves_to_start(engine: Engine, pods: list[Pod], limit: int | None) -> Json:
    refused = {each.key: why for each in pods if (why := _not_a_matter_of_room(engine, each))}
    found = engine.what_if.moves_for_all([e for e in pods if e.key not in refused], limit)
    asked = {each.key: each for each in pods}

    def added(placed: Pod) -> Json:
        before = asked.get(placed.key, placed).annotations
        return {k: v for k, v in sorted(placed.annotations.items()) if before.get(k) != v}

    return {
        "moves": list(map(move_json, found.moves)),
        "placed": {e.key: {"node": e.node_name, "annotations": added(e)} for e in found.placed},
        "pending": dict(sorted((found.pending | refused).items())),
    }


def moves_to_empty(engine: Engine, names: Iterable[str], price_key: str, limit: int | None) -> Json:
    """Without a `price_key`, each node is worth the same."""
    nodes = [engine.cluster.nodes[each] for each in names]
    prices = _prices(nodes, price_key) if price_key else {each.name: 1.0 for each in nodes}
    found = engine.what_if.nodes_to_spare(prices, limit)
    unpriced = {each.name: f"it has no {price_key}" for each in nodes if each.name not in prices}
    return {
        "moves": list(map(move_json, found.moves)),
        "emptied": found.nodes,
        "kept": dict(sorted((found.kept | unpriced).items())),
        **({"saved": round(sum(prices[each] for each in found.nodes), 6)} if price_key else {}),
    }


def _not_a_matter_of_room(engine: Engine, pod: Pod) -> str:
    if not engine.profiles.serves(pod):
        name = pod.spec.scheduler_name
        return f"no profile of this policy serves its scheduler, {name}: see --config"
    if gates := pod.spec.foreign_gates:
        return f"it has scheduling gates ({', '.join(gates)})"
    with suppress(PluginError):  # The search reports it.
        if refusal := engine.what_if.not_admitted(pod):
            return refusal.text
    return ""


def _prices(nodes: list[NodeInfo], key: str) -> dict[str, float]:
    prices = {}
    for each in nodes:
        if (text := each.labels.get(key, each.node.annotations.get(key))) is None:
            continue
        try:
            prices[each.name] = float(text)
        except ValueError:
            prices[each.name] = math.nan
        if not 0 <= prices[each.name] < 1e15:
            problem = f"must be a number of 0 or more, such as 3.20, not {quoted(text)}"
            raise BadInput(f"--price: {key} of node {each.name} {problem}")
    if nodes and not prices:
        keys = {name for each in nodes for name in (*each.labels, *each.node.annotations)}
        problem = f"no node has the label or annotation {quoted(key)}"
        raise BadInput(f"--price: {problem}.{did_you_mean(key, keys)}")
    return prices
