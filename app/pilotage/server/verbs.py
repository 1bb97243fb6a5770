"""The routes that kube-scheduler calls.

It shows the user an `Error` only in a reply with status 200, so that is how a failed attempt is
answered. Other statuses are for requests that kube-scheduler would never send.
"""

import asyncio
import time
from collections.abc import Iterable
from typing import Any

import structlog
from fastapi import APIRouter, Request, Response
from pydantic import BaseModel

from pilotage.engine.errors import AttemptError
from pilotage.engine.shadow import all_kept, no_points
from pilotage.model import POD, BadInput, Json, Pod
from pilotage.server import replies, wire
from pilotage.server.decoding import Offer, candidates_of, offer_of, parse, read_body
from pilotage.server.replies import json_reply
from pilotage.server.service import NotReady, Service

# From this many whole nodes in a request, encoding them costs more than judging them.
MANY_WHOLE_NODES = 100
# How long /preempt waits for the watch to show victims that kube-scheduler already knows.
CATCH_UP_SECONDS = 0.5

log = structlog.get_logger()


def described(request: type[BaseModel], reply: Any, **more: str) -> dict[str, Any]:
    """The routes read and write bytes themselves, for speed, so OpenAPI has to be told."""
    schema = {"$ref": f"#/components/schemas/{request.__name__}"}
    errors = {
        "400": "The body is not JSON.",
        "403": "The request came from another site's page.",
        "413": "The body is past a limit.",
        "422": "A field is missing, or has the wrong type.",
    } | {name.removeprefix("status_"): text for name, text in more.items()}
    return {
        "response_model": reply,
        "responses": {
            status: {"model": wire.Outcome, "description": text} for status, text in errors.items()
        },
        "openapi_extra": {
            "requestBody": {"required": True, "content": {"application/json": {"schema": schema}}}
        },
    }


class Verbs:
    def __init__(self, service: Service) -> None:
        self._service, self._engine = service, service.engine
        # A shadow passes everything through, even when it cannot judge.
        self._shadow = service.engine.policy.mode == "shadow"
        self._advised = False

    def router(self) -> APIRouter:
        router = APIRouter(tags=["extender"])
        router.post("/filter", **described(wire.ExtenderArgs, wire.ExtenderFilterResult))(
            self.filter
        )
        router.post(
            "/prioritize",
            **described(
                wire.ExtenderArgs,
                list[wire.HostPriority],
                status_424="A plugin failed. The pod's bind will report it.",
                status_503="The cache is not ready.",
            ),
        )(self.prioritize)
        router.post(
            "/preempt", **described(wire.ExtenderPreemptionArgs, wire.ExtenderPreemptionResult)
        )(self.preempt)
        router.post("/bind", **described(wire.ExtenderBindingArgs, wire.Outcome))(self.bind)
        return router

    async def filter(self, request: Request) -> Response:
        """Which of these nodes may take the pod. When deciding, only the best one."""
        args = parse(wire.ExtenderArgs, await read_body(request))
        filtered, error = None, ""
        try:
            await self._service.admit()
        except NotReady as failure:
            error = str(failure)
        offer = self._offer(args)
        try:
            if not error:
                filtered = self._engine.filter(_pod(args.Pod), offer.names, offer.strangers)
        except (AttemptError, BadInput) as failure:
            error = str(failure)
        if error and self._shadow:
            filtered, error = all_kept(offer.names), ""
        return json_reply(replies.filter_result(offer, filtered, args.NodeNames is not None, error))

    async def prioritize(self, request: Request) -> Response:
        """How well each of these nodes suits the pod: 10 for the best, and 0-9 for the rest."""
        args = parse(wire.ExtenderArgs, await read_body(request))
        try:
            await self._service.admit()
            offer = self._offer(args)
            points = self._engine.prioritize(_pod(args.Pod), offer.names, offer.strangers)
        except (AttemptError, BadInput) as error:
            if self._shadow:
                names = self._offer(args).names
                return json_reply(replies.priorities(names, no_points(names)))
            # This reply has no place for an error, and kube-scheduler goes on without our scores.
            status = (
                503 if isinstance(error, NotReady) else 422 if isinstance(error, BadInput) else 424
            )
            return json_reply({"Error": str(error)}, status)
        return json_reply(replies.priorities(offer.names, points))

    async def preempt(self, request: Request) -> Response:
        """The cheapest of these nodes where the pod would fit once the victims are gone."""
        args = parse(wire.ExtenderPreemptionArgs, await read_body(request))
        candidates = candidates_of(args)
        if self._shadow:
            return json_reply(replies.preemption_result(candidates))
        try:
            await self._service.admit()
            await self._see(uid for victims in candidates.values() for uid in victims.uids)
            answer = self._engine.preempt(_pod(args.Pod), candidates)
        except (AttemptError, BadInput) as error:
            return json_reply(replies.preemption_result({}, str(error)))
        return json_reply(replies.preemption_result(answer))

    async def bind(self, request: Request) -> Response:
        """Check the room again and bind the pod. A gang's members wait for each other."""
        args = parse(wire.ExtenderBindingArgs, await read_body(request))
        hung_up: asyncio.Future[Any] = asyncio.ensure_future(request.receive())
        try:
            await self._service.admit()
            await self._engine.bind(
                f"{args.PodNamespace}/{args.PodName}", args.PodUID, args.Node, hung_up
            )
        except AttemptError as error:
            return json_reply({"Error": str(error)})
        finally:
            hung_up.cancel()
        return json_reply({"Error": ""})

    def _offer(self, args: wire.ExtenderArgs) -> Offer:
        offer = offer_of(args, self._engine.cluster)
        if offer.whole and len(offer.whole) >= MANY_WHOLE_NODES and not self._advised:
            self._advised = True
            advice = "kube-scheduler sends whole nodes: nodeCacheCapable: true is much faster"
            log.warning(advice, nodes=len(offer.whole))
        return offer

    async def _see(self, uids: Iterable[str]) -> None:
        placed, deadline = self._engine.cluster.placed, time.monotonic() + CATCH_UP_SECONDS
        unseen = list(uids) if self._engine.api.live else []
        while time.monotonic() < deadline:
            if not (unseen := [uid for uid in unseen if uid not in placed]):
                return
            await asyncio.sleep(0.02)


def _pod(raw: Json) -> Pod:
    try:
        return POD.parse(raw)
    except BadInput as error:
        log.warning("unreadable pod", error=str(error))
        raise
