"""The routes that kube-scheduler calls.

It shows the user an `Error` only in a reply with status 200, so that is how a failed attempt is
answered. Other statuses are for requests that kube-scheduler would never send.
"""

import asyncio
import time
from collections.abc import Iterable
from typing import Any

import numpy as np
import structlog
from fastapi import APIRouter, Request, Response
from pydantic import BaseModel

from pilotage.engine.engine import Filtered
from pilotage.engine.errors import AttemptError
from pilotage.engine.shadow import all_kept, no_points
from pilotage.model import POD, BadInput, Json, Pod
from pilotage.model.limits import LONGEST_DETAIL, clipped
from pilotage.server import replies, wire
from pilotage.server.decoding import candidates_of, parse, read_body
from pilotage.server.offers import Offer, OfferReader, ParsedOffer
from pilotage.server.replies import json_reply
from pilotage.server.service import NotReady, Service

NONE_KEPT = Filtered(np.zeros(0, np.int64), [])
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
        self._offers = OfferReader(service.engine.cluster)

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
        pod, offer, error = await self._read_offer(request)
        try:
            if error:
                raise error
            filtered = self._engine.filter(self._pod(pod, offer), offer.nodes, offer.uncached)
        except (AttemptError, BadInput) as failure:
            if not self._shadow:
                return json_reply(offer.filter_result(NONE_KEPT, str(failure)))
            filtered = all_kept(offer.nodes)
        return json_reply(offer.filter_result(filtered))

    async def prioritize(self, request: Request) -> Response:
        """How well each of these nodes suits the pod: 10 for the best, and 0-9 for the rest."""
        pod, offer, error = await self._read_offer(request)
        try:
            if error:
                raise error
            points = self._engine.prioritize(self._pod(pod, offer), offer.nodes, offer.uncached)
        except (AttemptError, BadInput) as failure:
            if not self._shadow:
                # This reply has no place for an error, and kube-scheduler goes on without it.
                status = 503 if error else 422 if isinstance(failure, BadInput) else 424
                return json_reply({"Error": str(failure)}, status)
            points = no_points(offer.nodes)
        return json_reply(offer.priorities(points))

    async def preempt(self, request: Request) -> Response:
        """The cheapest of these nodes where the pod would fit once the victims are gone."""
        args = parse(wire.ExtenderPreemptionArgs, await read_body(request))
        candidates = candidates_of(args)
        if self._shadow:
            return json_reply(replies.preemption_result(candidates))
        try:
            await self._service.admit()
            await self._see(uid for victims in candidates.values() for uid in victims.uids)
            answer = self._engine.preempt(pod := self._pod(args.Pod), candidates)
            if answer and not await self._engine.save_plan(pod):
                answer = {}
        except (AttemptError, BadInput) as error:
            return json_reply(replies.preemption_result({}, str(error)))
        return json_reply(replies.preemption_result(answer))

    async def bind(self, request: Request) -> Response:
        """Check the room again and bind the pod. A gang's members wait for each other."""
        args = parse(wire.ExtenderBindingArgs, await read_body(request))
        key = f"{args.PodNamespace}/{args.PodName}"
        try:
            await self._service.admit()
            # After the body, all that can be received is the end of the connection.
            await self._engine.bind(key, args.PodUID, args.Node, hang_up=request.receive)
        except AttemptError as error:
            return json_reply({"Error": str(error)})
        return json_reply({"Error": ""})

    async def _read_offer(self, request: Request) -> tuple[Json, Offer, NotReady | None]:
        """The offer refers to the cache as it is now, so await nothing after this."""
        body, error = await read_body(request), None
        try:
            await self._service.admit()
        except NotReady as failure:
            error = failure
        return *self._offers.read(body), error

    def _pod(self, raw: Json, offer: Offer | None = None) -> Pod:
        pod = _parsed(raw)
        if journal := self._service.journal:
            whole = offer.whole if isinstance(offer, ParsedOffer) else None
            journal.sent(
                pod, raw, [whole[n.name] for n in offer.uncached] if offer and whole else ()
            )
        return pod

    async def _see(self, uids: Iterable[str]) -> None:
        placed, deadline = self._engine.cluster.placed, time.monotonic() + CATCH_UP_SECONDS
        unseen = list(uids) if self._engine.api.live else []
        while time.monotonic() < deadline:
            if not (unseen := [uid for uid in unseen if uid not in placed]):
                return
            await asyncio.sleep(0.02)


def _parsed(raw: Json) -> Pod:
    try:
        return POD.parse(raw)
    except BadInput as error:
        problem = clipped(str(error), LONGEST_DETAIL)
        log.warning("unreadable pod", error=problem)
        raise BadInput(problem) from None
