"""Closing connections that wait on their client, so that they cannot use up file descriptors.

uvicorn times only the silence after a reply. It would wait for ever for a first request, for the
rest of one that has begun, and for a reply to be read.
"""

import asyncio
import errno
import os
import sys
from operator import attrgetter
from time import monotonic
from typing import cast

import structlog
import uvicorn

from pilotage.server.protocol import JoiningProtocol

MAX_PROBE_CONNECTIONS = 128
_TICKS_A_SECOND = 10

log = structlog.get_logger()


class TimedProtocol(JoiningProtocol):
    """A client has `timeout_keep_alive` to begin a request, to finish it, and to read the reply."""

    waiting_since: float

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        self.waiting_since = monotonic()
        super().connection_made(transport)

    def on_message_begin(self) -> None:
        self.waiting_since = monotonic()
        super().on_message_begin()

    def on_response_complete(self) -> None:
        self.waiting_since = monotonic()
        super().on_response_complete()

    def close_if_overdue(self) -> None:
        if self._answering():
            self.waiting_since = monotonic()
        elif monotonic() - self.waiting_since > self.timeout_keep_alive:
            self.abort()

    def abort(self) -> None:
        """`close` would wait until the client has read all that is buffered."""
        self.connections.discard(self)
        self.transport.abort()

    def _answering(self) -> bool:
        """Whether the client waits for us, as a bind that is held for a gang does."""
        if self.cycle is None or self.flow.write_paused:
            return False
        return bool(self.pipeline) or not (self.cycle.more_body or self.cycle.response_complete)


class ProbeProtocol(TimedProtocol):
    """Past the limit, a new connection replaces the longest waiting, so a probe always gets in."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        if len(self.connections) > _probe_limit():
            connections = cast(set[TimedProtocol], self.connections)
            min(connections, key=attrgetter("waiting_since")).abort()


def _probe_limit() -> int:
    """The probes' port is open to anybody, so it gets at most an eighth of the descriptors."""
    if sys.platform == "win32":
        return MAX_PROBE_CONNECTIONS
    return min(MAX_PROBE_CONNECTIONS, os.sysconf("SC_OPEN_MAX") // 8)


class TimedServer(uvicorn.Server):
    """Looks over its connections once a second, which spares each request a timer."""

    async def on_tick(self, counter: int) -> bool:
        if counter % _TICKS_A_SECOND == 0:
            self.each_second()
        return await super().on_tick(counter)

    def each_second(self) -> None:
        for connection in list(self.server_state.connections):
            cast(TimedProtocol, connection).close_if_overdue()


class DescriptorCheck:
    """Logs when file descriptors run out, since uvloop then drops new connections in silence."""

    def __init__(self) -> None:
        self._out = False

    def run(self, connections: int) -> None:
        try:
            os.close(os.open(os.devnull, os.O_RDONLY))
            out = False
        except OSError as error:
            out = error.errno in (errno.EMFILE, errno.ENFILE)
        if out and not self._out:
            log.error("out of file descriptors", connections=connections)
        elif self._out and not out:
            log.info("file descriptors are free again")
        self._out = out
