"""Serving the application with uvicorn."""

import socket

import structlog
import uvicorn

from pilotage.server.app import create_app
from pilotage.server.service import Service

# Above the 90 s after which Go drops an idle connection, so that we never close one that it uses.
KEEP_ALIVE_SECONDS = 120
SHUTDOWN_SECONDS = 20

log = structlog.get_logger()


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, service: Service) -> None:
        super().__init__(config)
        self._service = service

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        # uvicorn waits for open requests, and a held gang's would stay open.
        self._service.engine.stand_down("Pilotage is shutting down")
        await super().shutdown(sockets)


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        raise OSError(f"cannot listen on {host}:{port}: {error.strerror}") from None


async def serve(service: Service, listener: socket.socket) -> None:
    config = uvicorn.Config(
        create_app(service),
        log_config=None,
        access_log=False,
        server_header=False,
        date_header=False,
        proxy_headers=False,
        ws="none",
        timeout_keep_alive=KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=SHUTDOWN_SECONDS,
    )
    host, port = listener.getsockname()[:2]
    log.info("listening", url=f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}")
    await _Server(config, service).serve([listener])
