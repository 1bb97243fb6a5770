"""The page's files and its data. Only `/` and `/docs` are public: the rest may change."""

from collections.abc import Callable
from functools import partial
from importlib import resources
from time import monotonic

from fastapi import APIRouter, Request, Response

from pilotage.engine.engine import Engine
from pilotage.insight.steps import Steps
from pilotage.model import Json
from pilotage.server.dashboard import overview_data
from pilotage.server.dashboard.contact import Contact
from pilotage.server.dashboard.feed import BUSY_SHARE, Feed
from pilotage.server.dashboard.node_data import node_in_full, node_map
from pilotage.server.dashboard.pod_data import pod_in_full
from pilotage.server.dashboard.queue_data import queues
from pilotage.server.questions import Questions, is_scheduling
from pilotage.server.replies import json_reply
from pilotage.server.service import Service

# Each open panel has its own share of the thread. Any more wait, and show their age.
PANELS_FOLLOWED = 8

_PANELS: dict[str, Callable[[Engine, str], Steps[Json | None]]] = {
    "node": node_in_full,
    "pod": pod_in_full,
}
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
    _add_panels(router, service, questions)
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

    @router.api_route("/docs", methods=["GET", "HEAD"])
    async def docs() -> Response:
        return await file("docs.html")


def _add_feeds(router: APIRouter, service: Service) -> None:
    engine, busy = service.engine, partial(is_scheduling, service.engine)
    builders = {
        "nodes": node_map,
        "report": overview_data.report,
        "decisions": overview_data.decisions,
        "queues": queues,
    }
    feeds = {name: Feed(partial(build, engine), busy) for name, build in builders.items()}
    contact = Contact(service)

    @router.get("/dashboard/feeds/{name}")
    async def poll(name: str, request: Request) -> Response:
        if name not in feeds:
            return _error(404, "the dashboard has no such feed")
        return await _latest(service, feeds[name], request)

    @router.get("/dashboard/contact")
    async def check() -> Response:
        return _reply(await contact.check())


def _add_panels(router: APIRouter, service: Service, questions: Questions) -> None:
    """A panel opens with a question, which is answered soon, and then follows a feed."""
    engine, busy = service.engine, partial(is_scheduling, service.engine)
    feeds: dict[tuple[str, str], Feed] = {}

    def about(kind: str, name: str) -> Steps[Response]:
        found = yield from _PANELS[kind](engine, name)
        return _reply(found or {"missing": f"there is no {kind} {name}"})

    def document(kind: str, name: str) -> Steps[bytes]:
        return bytes((yield from about(kind, name)).body)

    @router.get("/dashboard/panels/{kind}")
    async def panel(kind: str, request: Request, name: str = "", again: str = "") -> Response:
        if kind not in _PANELS:
            return _error(404, "the dashboard has no such panel")
        if why := service.why_not_ready():
            return _error(503, why)
        if not again:
            return await questions.answer(about(kind, name))
        for key in [key for key, feed in feeds.items() if feed.closed]:
            del feeds[key]
        if (kind, name) not in feeds:
            if len(feeds) >= PANELS_FOLLOWED:
                return Response(status_code=202, headers=_HEADERS)
            feeds[kind, name] = Feed(partial(document, kind, name), busy, BUSY_SHARE)
        return await _latest(service, feeds[kind, name], request)


async def _latest(service: Service, feed: Feed, request: Request) -> Response:
    if why := service.why_not_ready():
        return _error(503, why)
    document = await feed.latest()
    if feed.failed:
        return _error(500, "Pilotage could not read the cluster: see its log")
    if document is None:
        return Response(status_code=202, headers=_HEADERS)
    age = f"{monotonic() - document.begun:.2f}"
    headers = {**_HEADERS, "ETag": document.tag, "Pilotage-Age": age}
    if request.headers.get("If-None-Match") == document.tag:
        return Response(status_code=304, headers=headers)
    return Response(document.body, headers=headers, media_type="application/json")


def _reply(content: object, status: int = 200) -> Response:
    reply = json_reply(content, status)
    reply.headers.update(_HEADERS)
    return reply


def _error(status: int, why: str) -> Response:
    return _reply({"Error": why}, status)
