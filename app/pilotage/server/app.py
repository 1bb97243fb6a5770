"""The FastAPI application."""

from typing import Any

from fastapi import FastAPI, Request, Response
from pydantic.json_schema import models_json_schema
from starlette.exceptions import HTTPException

from pilotage import __version__
from pilotage.server import wire
from pilotage.server.dashboard import dashboard_routes
from pilotage.server.decoding import Malformed
from pilotage.server.explain import explain_routes
from pilotage.server.probes import probes
from pilotage.server.replies import json_reply
from pilotage.server.service import Service
from pilotage.server.verbs import Verbs


class _App(FastAPI):
    def openapi(self) -> dict[str, Any]:
        """FastAPI does not see the request models, because the routes parse bodies themselves."""
        document = super().openapi()
        _, requests = models_json_schema(
            [(model, "validation") for model in wire.REQUESTS],
            ref_template="#/components/schemas/{model}",
        )
        document["components"]["schemas"] |= requests["$defs"]
        return document


def create_app(service: Service) -> FastAPI:
    app = _App(
        title="Pilotage",
        summary="A kube-scheduler extender",
        version=__version__,
        redoc_url=None,
        lifespan=lambda _: service.running(),
        exception_handlers={Malformed: _malformed, HTTPException: _no_route, Exception: _bug},
    )
    app.include_router(Verbs(service).router())
    for routes in (probes, explain_routes, dashboard_routes):
        app.include_router(routes(service))
    return app


async def _malformed(_request: Request, error: Malformed) -> Response:
    return json_reply({"Error": str(error)}, error.status)


async def _no_route(_request: Request, error: HTTPException) -> Response:
    reply = json_reply({"Error": f"{error.detail}: /docs lists the routes"}, error.status_code)
    reply.headers.update(error.headers or {})
    return reply


async def _bug(_request: Request, error: Exception) -> Response:
    return json_reply({"Error": f"internal error ({type(error).__name__}): see the log"}, 500)
