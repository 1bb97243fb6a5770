"""The page's files and its data. Only `/` is public: the rest changes with the page."""

from functools import partial
from importlib import resources
from time import monotonic

from fastapi import APIRouter, Request, Response

from pilotage.insight.steps import Steps
from pilotage.server.dashboard import overview_data
from pilotage.server.dashboard.feed import Feed
from pilotage.server.dashboard.node_data import node_in_full, node_map
from pilotage.server.dashboard.pod_data import pod_in_full
from pilotage.server.questions import Questions, is_scheduling
from pilotage.server.replies import json_reply
from pilotage.server.service import Service

_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_POLICY = (
    *("default-src 'none'", "script-src 'self'", "style-src 'self'", "img-src 'self'"),
    *("connect-src 'self'", "base-uri 'none'", "form-action 'none'", "frame-ancestors 'none'"),
    "require-trusted-types-for 'script'",
)
_HEADERS = {
    "Content-Security-Policy": "; ".join(_POLICY),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",
}


def dashboard_routes(service: Service, questions: Questions) -> APIRouter:
    router = APIRouter(include_in_schema=False)
    _add_files(router)
    _add_feeds(router, service)
    _add_details(router, service, questions)
    return router


def _add_files(router: APIRouter) -> None:
    files = {
        each.name: (each.read_bytes(), kind)
        for each in (resources.files(__package__) / "static").iterdir()
        if (kind := _TYPES.get(each.name.rpartition(".")[2]))
    }

    @router.get("/dashboard/static/{name}")
    async def file(name: str) -> Response:
        if name not in files:
            return _error(404, "the dashboard has no such file")
        content, kind = files[name]
        return Response(content, headers=_HEADERS, media_type=kind)

    @router.api_route("/", methods=["GET", "HEAD"])
    async def page() -> Response:
        return await file("index.html")


def _add_feeds(router: APIRouter, service: Service) -> None:
    engine, busy = service.engine, partial(is_scheduling, service.engine)
    builders = {
        "nodes": node_map,
        "report": overview_data.report,
        "decisions": overview_data.decisions,
    }
    feeds = {name: Feed(partial(build, engine), busy) for name, build in builders.items()}

    @router.get("/dashboard/feeds/{name}")
    async def poll(name: str, request: Request) -> Response:
        if (feed := feeds.get(name)) is None:
            return _error(404, "the dashboard has no such feed")
        if why := service.why_not_ready():
            return _error(503, why)
        document = await feed.latest()
        if feed.failed:
            return _error(500, "Pilotage could not read the cluster: see its log")
        if document is None:
            return Response(status_code=202, headers=_HEADERS)
        age = f"{monotonic() - document.begun:.0f}"
        headers = {**_HEADERS, "ETag": document.tag, "Pilotage-Age": age}
        if request.headers.get("If-None-Match") == document.tag:
            return Response(status_code=304, headers=headers)
        return Response(document.body, headers=headers, media_type="application/json")


def _add_details(router: APIRouter, service: Service, questions: Questions) -> None:
    engine = service.engine

    def about_node(name: str) -> Steps[Response]:
        if (found := engine.cluster.nodes.get(name)) is None:
            return _error(404, f"there is no node {name}")
        content = node_in_full(engine, found)
        yield
        return _reply(content)

    def about_pod(name: str) -> Steps[Response]:
        if (found := engine.cluster.pods.get(name)) is None:
            return _error(404, f"there is no pod {name}")
        return _reply((yield from pod_in_full(engine, found)))

    async def answer(steps: Steps[Response]) -> Response:
        if why := service.why_not_ready():
            return _error(503, why)
        return await questions.answer(steps)

    @router.get("/dashboard/node")
    async def node(name: str = "") -> Response:
        return await answer(about_node(name))

    @router.get("/dashboard/pod")
    async def pod(name: str = "") -> Response:
        return await answer(about_pod(name))


def _reply(content: object, status: int = 200) -> Response:
    reply = json_reply(content, status)
    reply.headers.update(_HEADERS)
    return reply


def _error(status: int, why: str) -> Response:
    return _reply({"Error": why}, status)
