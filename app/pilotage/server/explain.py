"""The routes that explain a pod, from the running server's cache and claims."""

from itertools import islice
from typing import Any

from fastapi import APIRouter, Request, Response

from pilotage.insight.explainer import Explainer
from pilotage.insight.steps import Steps
from pilotage.model import POD, BadInput, Fields, Pod
from pilotage.model.errors import did_you_mean
from pilotage.offline.manifests import admit_pod, is_manifest, with_priority
from pilotage.offline.spelling import POD_SHAPE
from pilotage.server import wire
from pilotage.server.decoding import Malformed, parse, read_body
from pilotage.server.questions import Questions
from pilotage.server.replies import json_reply
from pilotage.server.service import Service
from pilotage.server.verbs import described

# How many pending pods a wrong name is compared with, for a hint.
MAX_COMPARED = 500


def explain_routes(service: Service, questions: Questions) -> APIRouter:
    router, engine = APIRouter(tags=["explain"]), service.engine

    def answer(pod: Pod) -> Steps[Response]:
        if why := service.why_not_ready():
            raise Malformed(503, why)
        return json_reply((yield from Explainer(engine, brief=True).json_in_steps(pod)))

    def by_name(key: str) -> Steps[Response]:
        if (pod := engine.cluster.pods.get(key)) is None:
            pending = (each.key for each in engine.cluster.pods.values() if each.pending)
            hint = did_you_mean(key, islice(pending, MAX_COMPARED))
            raise Malformed(404, f"there is no pod {key}.{hint}")
        return (yield from answer(pod))

    def given(body: bytes) -> Steps[Response]:
        raw = parse(wire.ExplainArgs, body).Pod
        try:
            if is_manifest(raw):
                admit_pod(raw)
                POD_SHAPE.check(Fields(raw))
            pod = POD.parse(raw)
            if (raw.get("spec") or {}).get("priority") is None:
                pod = with_priority(pod, engine.cluster)
        except BadInput as error:
            raise Malformed(422, str(error)) from None
        return (yield from answer(pod))

    errors: dict[int | str, dict[str, Any]] = {
        status: {"model": wire.Outcome} for status in (404, 429, 503)
    }
    more = {"status_429": "Too many questions wait.", "status_503": "Not ready."}

    @router.get("/explain/{namespace}/{name}", response_model=wire.Explanation, responses=errors)
    async def explain_by_name(namespace: str, name: str) -> Response:
        """Explain a pod of the cluster. A bound one is judged as if it were not there yet."""
        return await questions.answer(by_name(f"{namespace}/{name}"))

    @router.post("/explain", **described(wire.ExplainArgs, wire.Explanation, **more))
    async def explain_given(request: Request) -> Response:
        """Explain the pod of a request. Any payload of the other verbs that has a `Pod` will do."""
        return await questions.answer(given(await read_body(request)))

    return router
