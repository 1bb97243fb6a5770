"""From the engine's answers to a reply's bytes. The wire models describe what is written here."""

from collections.abc import Mapping

import orjson
from fastapi import Response

from pilotage.engine.preemption import Victims
from pilotage.model import Json
from pilotage.server.decoding import Malformed


def json_reply(content: object, status: int = 200) -> Response:
    try:
        return Response(orjson.dumps(content), status, media_type="application/json")
    except orjson.JSONEncodeError as error:
        raise Malformed(422, f"the request holds what cannot be sent back: {error}") from None


def preemption_result(answer: Mapping[str, Victims], error: str = "") -> Json:
    victims = {
        node: {"Pods": [{"UID": uid} for uid in uids], "NumPDBViolations": violations}
        for node, (uids, violations) in answer.items()
    }
    return {"NodeNameToMetaVictims": victims, **({"Error": error} if error else {})}
