"""From the engine's answers to a reply's bytes. The wire models describe what is written here."""

from collections.abc import Mapping

import orjson
from fastapi import Response

from pilotage.engine.engine import Victims
from pilotage.model import Json
from pilotage.server.decoding import Malformed


class _JsonReply(Response):
    """`Response` works its headers out from many options, which takes longer than the JSON did."""

    background = None

    def __init__(self, body: bytes, status: int) -> None:
        self.body, self.status_code = body, status
        self.raw_headers = [
            (b"content-length", b"%d" % len(body)),
            (b"content-type", b"application/json"),
        ]


def json_reply(content: object, status: int = 200) -> Response:
    try:
        return _JsonReply(orjson.dumps(content), status)
    except orjson.JSONEncodeError as error:
        raise Malformed(422, f"the request holds what cannot be sent back: {error}") from None


def preemption_result(answer: Mapping[str, Victims], error: str = "") -> Json:
    victims = {
        node: {"Pods": [{"UID": uid} for uid in uids], "NumPDBViolations": violations}
        for node, (uids, violations) in answer.items()
    }
    return {"NodeNameToMetaVictims": victims, **({"Error": error} if error else {})}
