"""The FastAPI application."""

from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Any

from fastapi import FastAPI, Request, Response
from pydantic.json_schema import models_json_schema
from starlette.exceptions import HTTPException
from starlette.types import Receive, Scope, Send

from pilotage import __version__
from pilotage.server import wire
from pilotage.server.dashboard import dashboard_routes
from pilotage.server.decoding import Malformed
from pilotage.server.explain import explain_routes
from pilotage.server.probes import probes
from pilotage.server.questions import Questions, is_scheduling
from pilotage.server.replies import json_reply
from pilotage.server.service import Service
from pilotage.server.verbs import Verbs


class _App(FastAPI):
    """`direct` are routes to call past the middleware, which costs as much as their own work."""

    direct: Mapping[str, Callable[[Request], Awaitable[Response]]]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("method") != "POST" or not (route := self.direct.get(scope["path"])):
            await super().__call__(scope, receive, send)
            return
        request = Request(scope, receive)
        try:
            reply = await route(request)
        except Malformed as error:
            reply = await _malformed(request, error)
        except Exception as error:
            await (await _bug(request, error))(scope, receive, send)
            raise
        await reply(scope, receive, send)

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
        docs_url=None,
        redoc_url=None,
        lifespan=lambda _: service.running(),
        exception_handlers={Malformed: _malformed, HTTPException: _no_route, Exception: _bug},
    )
    verbs = Verbs(service)
    app.include_router(verbs.router())
    app.direct = {"/filter": verbs.filter, "/prioritize": verbs.prioritize, "/bind": verbs.bind}
    app.include_router(probes(service))
    questions = Questions(partial(is_scheduling, service.engine))
    for routes in (explain_routes, dashboard_routes):
        app.include_router(routes(service, questions))
    return app


async def _malformed(_request: Request, error: Malformed) -> Response:
    return json_reply({"Error": str(error)}, error.status)


async def _no_route(_request: Request, error: HTTPException) -> Response:
    reply = json_reply({"Error": f"{error.detail}: /docs lists the routes"}, error.status_code)
    reply.headers.update(error.headers or {})
    return reply


async def _bug(_request: Request, error: Exception) -> Response:
    return json_reply({"Error": f"internal error ({type(error).__name__}): see the log"}, 500)
