"""The routes for the kubelet and for Prometheus."""

from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from pilotage.server import wire
from pilotage.server.metrics import make_registry
from pilotage.server.replies import json_reply
from pilotage.server.service import Service

PATHS = frozenset({"/healthz", "/readyz", "/metrics"})


def probes(service: Service) -> APIRouter:
    router, registry = APIRouter(tags=["operations"]), make_registry(service)

    @router.get("/healthz", response_class=PlainTextResponse)
    async def healthz() -> str:
        """The process is alive, whatever the state of the API server."""
        return "ok\n"

    @router.get(
        "/readyz", response_model=wire.Readiness, responses={503: {"model": wire.Readiness}}
    )
    async def readyz() -> Response:
        """The cache is warm, and not too stale to answer from."""
        why, cluster = service.why_not_ready(), service.engine.cluster
        if why and (trouble := service.trouble):
            why += f": {trouble}"
        readiness = wire.Readiness(
            ready=not why,
            reason=why,
            stalenessSeconds=round(service.staleness, 1),
            nodes=len(cluster.nodes),
            pods=len(cluster.pods),
        )
        return json_reply(readiness.model_dump(), 503 if why else 200)

    @router.get("/metrics", response_class=PlainTextResponse)
    async def metrics() -> Response:
        """Prometheus metrics."""
        return Response(generate_latest(registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    return router
