"""From the engine's answers to a reply's bytes. The wire models describe what is written here."""

from collections.abc import Mapping, Sequence
from operator import itemgetter

import orjson
from fastapi import Response

from pilotage.cluster import Ints
from pilotage.engine.engine import Filtered
from pilotage.engine.preemption import Victims
from pilotage.model import Json
from pilotage.server.decoding import Malformed, Offer


def json_reply(content: object, status: int = 200) -> Response:
    try:
        return Response(orjson.dumps(content), status, media_type="application/json")
    except orjson.JSONEncodeError as error:
        raise Malformed(422, f"the request holds what cannot be sent back: {error}") from None


def filter_result(offer: Offer, filtered: Filtered | None, by_name: bool, error: str = "") -> Json:
    failed: dict[bool, dict[str, str]] = {False: {}, True: {}}
    for positions, text, unresolvable in filtered.rejected if filtered else ():
        failed[unresolvable].update(dict.fromkeys(_at(offer.names, positions), text))
    if offer.unreadable:
        failed[True].update(
            {name: why for name, why in offer.unreadable.items() if name in failed[True]}
        )
    kept, whole = _at(offer.names, filtered.kept) if filtered else (), offer.whole
    return {
        "Nodes": None
        if whole is None
        else {"items": [whole[name] for name in kept if name in whole]},
        "NodeNames": kept if by_name else None,
        "FailedNodes": failed[False],
        "FailedAndUnresolvableNodes": failed[True],
        "Error": error,
    }


def priorities(names: Sequence[str], points: Ints) -> list[Json]:
    return [
        {"Host": name, "Score": score} for name, score in zip(names, points.tolist(), strict=True)
    ]


def preemption_result(answer: Mapping[str, Victims], error: str = "") -> Json:
    victims = {
        node: {"Pods": [{"UID": uid} for uid in uids], "NumPDBViolations": violations}
        for node, (uids, violations) in answer.items()
    }
    return {"NodeNameToMetaVictims": victims, **({"Error": error} if error else {})}


def _at(names: Sequence[str], positions: Ints) -> Sequence[str]:
    """The positions rise, so as many as there are names means all of them."""
    if len(positions) == len(names):
        return names
    picked = positions.tolist()
    return itemgetter(*picked)(names) if len(picked) > 1 else [names[i] for i in picked]
