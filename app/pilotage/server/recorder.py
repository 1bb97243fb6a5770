"""Saving the requests that kube-scheduler sends, for curl or locust to replay."""

import time
from typing import Any

import orjson
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from pilotage.model import NODE, POD, Json
from pilotage.offline.redaction import redacted, safe_text
from pilotage.recording.folder import Folder
from pilotage.recording.format import Request
from pilotage.server import wire
from pilotage.server.decoding import Malformed, parse

_REQUESTS: dict[str, type[wire.Message]] = {
    "/filter": wire.ExtenderArgs,
    "/prioritize": wire.ExtenderArgs,
    "/preempt": wire.ExtenderPreemptionArgs,
    "/bind": wire.ExtenderBindingArgs,
}


class Recorder:
    """Saves a request after its reply has gone, so that kube-scheduler does not wait for it."""

    def __init__(self, app: ASGIApp, folder: Folder) -> None:
        self._app, self._folder = app, folder

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if not (self._folder.open and scope.get("path") in _REQUESTS):
            await self._app(scope, receive, send)
            return
        chunks: list[bytes] = []
        reply: dict[str, Any] = {}
        came = time.time()

        async def listen_in() -> Message:
            message = await receive()
            chunks.append(message.get("body", b""))
            return message

        async def pass_on(message: Message) -> None:
            reply.update(message)
            await send(message)

        await self._app(scope, listen_in, pass_on)
        if chunks and reply.get("status") not in (400, 413):
            self._save(scope["path"], b"".join(chunks), came, reply)

    def _save(self, route: str, body: bytes, came: float, reply: dict[str, Any]) -> None:
        seconds = round(time.time() - came, 6)
        try:
            content = orjson.dumps(_without_secrets(parse(_REQUESTS[route], body).model_dump()))
        except (Malformed, ValueError, TypeError):
            return  # What cannot be understood cannot be cleaned.
        name, error = self._folder.next_name(route[1:]), _error_in(reply.get("body", b""))
        entry = Request(came, name, seconds, reply.get("status", 0), error)
        self._folder.add_request(name, content, orjson.dumps(entry) + b"\n")


def _error_in(reply: bytes) -> str:
    """Most replies are long, and are spared the parsing."""
    if not reply.startswith(b"{") or reply.endswith(b'"Error":""}'):
        return ""
    return safe_text(orjson.loads(reply).get("Error", ""))


def _without_secrets(request: dict[str, Any]) -> Json:
    if "Pod" in request:
        request["Pod"] = redacted(POD, request["Pod"])
    if nodes := request.get("Nodes"):
        nodes["items"] = [redacted(NODE, each) for each in nodes["items"] or ()]
    for victims in (request.get("NodeNameToVictims") or {}).values():
        victims["Pods"] = [redacted(POD, each) for each in victims["Pods"] or ()]
    return request
