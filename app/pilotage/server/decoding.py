"""From a request's bytes to the engine's arguments."""

from json import detect_encoding
from typing import TypeVar

import orjson
from fastapi import Request
from pydantic import BaseModel, ValidationError

from pilotage.engine.engine import Victims
from pilotage.files.text import decode
from pilotage.framework.validation import path_text
from pilotage.model import BadInput, Fields
from pilotage.server import wire

M = TypeVar("M", bound=BaseModel)

# 5,000 whole nodes with their image lists come to about 80 MiB.
MAX_BODY = 128 * 2**20
# They hold about 3 million values. Parsed, a value takes up to 100 times its two bytes of JSON.
MAX_VALUES = 5_000_000
# The API server takes no larger object.
MAX_POD = 3 * 2**20

_TOO_LARGE = f"the body is larger than {MAX_BODY >> 20} MiB"


class Malformed(Exception):
    """The request is answered with this status, and an `Error` that names the cause."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


async def read_body(request: Request) -> bytes:
    """The content type is not looked at, so that plain `curl -d @file` works."""
    if int(dict(request.scope["headers"]).get(b"content-length", 0)) > MAX_BODY:
        raise Malformed(413, _TOO_LARGE)
    chunks, size, more = [], 0, True
    while more:
        message = await request.receive()
        if message["type"] == "http.disconnect":
            raise Malformed(400, "the connection closed before the body ended")
        chunks.append(message.get("body", b""))
        size, more = size + len(chunks[-1]), message.get("more_body", False)
        if size > MAX_BODY:
            raise Malformed(413, _TOO_LARGE)
    return b"".join(chunks)


def parse(model: type[M], body: bytes) -> M:
    large = len(body) > MAX_POD
    if large and sum(map(body.count, b",[{")) > MAX_VALUES:
        raise Malformed(413, f"the body holds more than {MAX_VALUES:,} values")
    try:
        message = model.model_validate(_json(body))
        if large and len(orjson.dumps(getattr(message, "Pod", None))) > MAX_POD:
            raise Malformed(413, f"Pod: is larger than {MAX_POD >> 20} MiB")
        return message
    except orjson.JSONEncodeError:
        raise Malformed(422, "Pod: nests too deeply") from None
    except ValidationError as failure:
        error = failure.errors(include_url=False, include_input=False)[0]
        if error["type"] == "value_error":
            raise Malformed(422, error["msg"].partition(", ")[2]) from None
        problem = {"missing": "is missing", "model_type": "must be an object"}.get(error["type"])
        where = path_text("", error["loc"])[:300] or "the body"
        raise Malformed(
            422, f"{where}: {problem or error['msg'].replace('Input should', 'must')}"
        ) from None


def _json(body: bytes) -> object:
    try:
        # UTF-8 stays bytes, since as text a large body could take four times the memory.
        return orjson.loads(body if detect_encoding(body) == "utf-8" else decode(body))
    except (orjson.JSONDecodeError, BadInput) as error:
        hint = (
            " (with curl, write -d @FILE)" if body.rstrip().endswith(b".json") or not body else ""
        )
        raise Malformed(400, f"the body is not JSON: {error}{hint}") from None


def candidates_of(args: wire.ExtenderPreemptionArgs) -> dict[str, Victims]:
    if args.NodeNameToMetaVictims is None and args.NodeNameToVictims is None:
        raise Malformed(422, "NodeNameToMetaVictims: is missing, and so is NodeNameToVictims")
    candidates = {
        name: Victims([pod.UID for pod in each.Pods or ()], each.NumPDBViolations)
        for name, each in (args.NodeNameToMetaVictims or {}).items()
    }
    try:
        for name, whole in (args.NodeNameToVictims or {}).items():
            pods = Fields({"Pods": whole.Pods}, f"NodeNameToVictims.{name}").children("Pods")
            uids = [pod.child("metadata").required("uid") for pod in pods]
            candidates[name] = Victims(uids, whole.NumPDBViolations)
    except BadInput as error:
        raise Malformed(422, str(error)) from None
    return candidates
