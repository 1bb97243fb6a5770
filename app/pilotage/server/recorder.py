"""Saving the requests that kube-scheduler sends, for curl or locust to replay."""

import asyncio
import re
from pathlib import Path
from typing import Any

import orjson
import structlog
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from pilotage.model import NODE, POD, BadInput, Json
from pilotage.offline.redaction import redacted
from pilotage.server import wire
from pilotage.server.decoding import Malformed, parse

# A file takes up this much, however small it is.
BLOCK = 4096

_REQUESTS: dict[str, type[wire.Message]] = {
    "/filter": wire.ExtenderArgs,
    "/prioritize": wire.ExtenderArgs,
    "/preempt": wire.ExtenderPreemptionArgs,
    "/bind": wire.ExtenderBindingArgs,
}
_FILE = re.compile(r"([0-9]+)-[a-z]+\.json")

log = structlog.get_logger()


class Recording:
    """A folder of files such as `000001-filter.json`. Those of earlier runs stay, and count."""

    def __init__(self, folder: Path, limit: int) -> None:
        self.open = True
        self._folder, self._room, self._number = folder, limit, 0
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            for path in folder.iterdir():
                if match := _FILE.fullmatch(path.name):
                    self._number = max(self._number, int(match[1]))
                    self._room -= max(path.stat().st_size, BLOCK)
        except OSError as error:
            raise BadInput(f"--record {folder}: {error.strerror}") from None

    async def save(self, route: str, body: bytes) -> None:
        try:
            content = orjson.dumps(_without_secrets(parse(_REQUESTS[route], body).model_dump()))
        except (Malformed, ValueError, TypeError):
            return  # What cannot be understood cannot be cleaned.
        self._room -= max(len(content), BLOCK)
        self._number += 1
        if self._room < 0:
            self._close("it has reached --record-limit")
            return
        path = self._folder / f"{self._number:06}-{route[1:]}.json"
        try:
            await asyncio.to_thread(_write_whole, path, content)
        except OSError as error:
            self._close(str(error))

    def _close(self, why: str) -> None:
        if self.open:
            log.warning("recording stopped", folder=str(self._folder), why=why)
        self.open = False


class Recorder:
    """Saves a request after its reply has gone, so that kube-scheduler does not wait for it."""

    def __init__(self, app: ASGIApp, recording: Recording) -> None:
        self._app, self._recording = app, recording

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if not (self._recording.open and scope.get("path") in _REQUESTS):
            await self._app(scope, receive, send)
            return
        chunks: list[bytes] = []

        async def listen_in() -> Message:
            message = await receive()
            chunks.append(message.get("body", b""))
            return message

        async def drop_if_refused(message: Message) -> None:
            if message.get("status") in (400, 413):
                chunks.clear()
            await send(message)

        await self._app(scope, listen_in, drop_if_refused)
        if chunks:
            await self._recording.save(scope["path"], b"".join(chunks))


def _without_secrets(request: dict[str, Any]) -> Json:
    if "Pod" in request:
        request["Pod"] = redacted(POD, request["Pod"])
    if nodes := request.get("Nodes"):
        nodes["items"] = [redacted(NODE, each) for each in nodes["items"] or ()]
    for victims in (request.get("NodeNameToVictims") or {}).values():
        victims["Pods"] = [redacted(POD, each) for each in victims["Pods"] or ()]
    return request


def _write_whole(path: Path, content: bytes) -> None:
    partial = path.with_suffix(".partial")
    partial.write_bytes(content)
    partial.replace(path)
