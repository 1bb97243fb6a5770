"""Serving the application with uvicorn."""

import asyncio
import signal
import socket
import ssl
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import structlog
import uvicorn
from starlette.types import ASGIApp

from pilotage.recording.folder import Folder
from pilotage.server import signals
from pilotage.server.app import create_app
from pilotage.server.connections import DescriptorCheck, ProbeProtocol, TimedProtocol, TimedServer
from pilotage.server.guard import BrowserGuard, ProbesOnly
from pilotage.server.recorder import Recorder
from pilotage.server.service import Service

# Above the 90 s after which Go drops an idle connection, so that we never close one that it uses.
KEEP_ALIVE_SECONDS = 120
# Probes and scrapes are GETs, which Go sends again if their idle connection was closed.
PROBE_KEEP_ALIVE_SECONDS = 10
SHUTDOWN_SECONDS = 20

log = structlog.get_logger()


@dataclass(frozen=True)
class Sockets:
    """Where to listen. `names` are those that a request's Host may have, beside addresses."""

    main: socket.socket
    probes: socket.socket | None = None
    tls: ssl.SSLContext | None = None
    names: Collection[str] = ()


class _Server(TimedServer):
    def __init__(self, config: uvicorn.Config, service: Service) -> None:
        super().__init__(config)
        self._service = service
        self._signal: str | None = None
        self._descriptors = DescriptorCheck()

    def each_second(self) -> None:
        super().each_second()
        self._descriptors.run(len(self.server_state.connections))

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """uvicorn's own raises the signal again at the end, and an orderly exit is no failure."""
        with signals.handling(self._stop):
            yield

    def _stop(self, received: signal.Signals) -> None:
        self._signal = received.name
        self.force_exit, self.should_exit = self.should_exit and received == signal.SIGINT, True

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        # Someone who sends SIGHUP may expect the policy to be read again, and must not miss this.
        expected = self._signal in ("SIGINT", "SIGTERM")
        (log.info if expected else log.warning)("shutting down", signal=self._signal)
        # uvicorn waits for open requests, and a held gang's would stay open.
        await self._service.drain()
        await super().shutdown(sockets)


class _SideServer(TimedServer):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        raise OSError(f"cannot listen on {host}:{port}: {error.strerror}") from None


async def serve(service: Service, sockets: Sockets, recording: Folder | None = None) -> None:
    app: ASGIApp = create_app(service)
    app = BrowserGuard(Recorder(app, recording) if recording else app, sockets.names)
    tls = sockets.tls and (lambda *_: sockets.tls)
    main = _Server(
        _config(app, TimedProtocol, KEEP_ALIVE_SECONDS, ssl_context_factory=tls), service
    )
    side = _SideServer(
        _config(ProbesOnly(app), ProbeProtocol, PROBE_KEEP_ALIVE_SECONDS, lifespan="off")
    )
    log.info(
        "listening",
        url=_url("https" if sockets.tls else "http", sockets.main),
        **({"probes": _url("http", sockets.probes)} if sockets.probes else {}),
    )
    probing = sockets.probes and asyncio.create_task(side.serve([sockets.probes]))
    try:
        await main.serve([sockets.main])
    finally:
        side.should_exit = side.force_exit = True
        if probing:
            await probing


def _config(app: ASGIApp, http: type[TimedProtocol], timeout: int, **more: Any) -> uvicorn.Config:
    return uvicorn.Config(
        app,
        http=http,
        log_config=None,
        access_log=False,
        server_header=False,
        date_header=False,
        proxy_headers=False,
        ws="none",
        timeout_keep_alive=timeout,
        timeout_graceful_shutdown=SHUTDOWN_SECONDS,
        **more,
    )


def _url(scheme: str, listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"{scheme}://[{host}]:{port}" if ":" in host else f"{scheme}://{host}:{port}"
