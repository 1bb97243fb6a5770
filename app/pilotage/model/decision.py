"""The annotation in which a bound pod keeps why it went to its node.

Whoever may edit the pod may write it, so it is only ever shown. It is kept apart from
`Pod.annotations`, where plugins would see it and no two replicas would be alike.
"""

import orjson

from pilotage.model.errors import BadInput
from pilotage.model.fields import Json

DECISION = "pilotage/decision"
VERSION = 1
MAX_BYTES = 999
# Stands for the sum of the scores that there was no room for.
OTHERS = "(others)"


def written(record: Json) -> str:
    while len(text := orjson.dumps({"v": VERSION, **record})) > MAX_BYTES:
        places = [each for each in (record, record["runnerUp"]) if each]
        names = {name for each in places for name in each["scores"]} - {OTHERS}
        if not names:
            return orjson.dumps({"v": VERSION, "policy": record["policy"]}).decode()
        record = _folded(record, min(sorted(names), key=lambda name: _say(name, places)))
    return text.decode()


def _say(plugin: str, places: list[Json]) -> tuple[float, float]:
    """How much a plugin had to do with the choice."""
    scores = [each["scores"].get(plugin, 0) for each in places]
    return max(scores) - min(scores), max(scores)


def _folded(place: Json, plugin: str) -> Json:
    scores = dict(place["scores"])
    scores[OTHERS] = round(scores.pop(OTHERS, 0) + scores.pop(plugin, 0), 3)
    runner_up = {"runnerUp": _folded(other, plugin)} if (other := place.get("runnerUp")) else {}
    return {**place, "scores": scores, **runner_up}


def read(text: str, node_name: str) -> Json:
    """The known keys of a pod's annotation. `BadInput` says why it cannot be that pod's."""
    if len(text) > MAX_BYTES:
        raise BadInput("it is too long")
    try:
        raw = orjson.loads(text)
    except orjson.JSONDecodeError:
        raise BadInput("it is not JSON") from None
    if not isinstance(raw, dict) or raw.get("v") != VERSION:
        raise BadInput(f"it is not of version {VERSION}")
    policy, took_best, other = raw.get("policy"), raw.get("tookBest"), raw.get("runnerUp")
    if not (isinstance(policy, str) and isinstance(took_best, bool | None)):
        raise BadInput("Pilotage did not write it")
    record = {"policy": policy, **_place(raw), "runnerUp": None if other is None else _place(other)}
    if record["node"] != node_name:
        raise BadInput("it is about another node")
    return record if took_best is None else record | {"tookBest": took_best}


def _place(raw: object) -> Json:
    match raw:
        case {"node": str(node), "scores": dict(scores)} if all(map(_is_score, scores.values())):
            return {"node": node, "scores": scores}
    raise BadInput("Pilotage did not write it")


def _is_score(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value < 2**63
