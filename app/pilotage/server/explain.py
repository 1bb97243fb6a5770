"""The routes that explain a pod, from the running server's cache and claims."""

from typing import Any

from fastapi import APIRouter, Request, Response

from pilotage.insight.explainer import Explainer
from pilotage.model import POD, BadInput, Fields, Pod
from pilotage.model.errors import did_you_mean
from pilotage.offline.manifests import admit_pod, is_manifest, with_priority
from pilotage.offline.spelling import POD_SHAPE
from pilotage.server import wire
from pilotage.server.decoding import Malformed, parse, read_body
from pilotage.server.replies import json_reply
from pilotage.server.service import Service
from pilotage.server.verbs import described


def explain_routes(service: Service) -> APIRouter:
    router, engine = APIRouter(tags=["explain"]), service.engine

    def answer(pod: Pod) -> Response:
        if why := service.why_not_ready():
            raise Malformed(503, why)
        with Explainer(engine).explaining(pod) as explanation:
            return json_reply(explanation.as_json())

    errors: dict[int | str, dict[str, Any]] = {
        status: {"model": wire.Outcome} for status in (404, 503)
    }

    @router.get("/explain/{namespace}/{name}", response_model=wire.Explanation, responses=errors)
    async def explain_by_name(namespace: str, name: str) -> Response:
        """Explain a pod of the cluster. A bound one is judged as if it were not there yet."""
        key = f"{namespace}/{name}"
        if (pod := engine.cluster.pods.get(key)) is None:
            pending = (each.key for each in engine.cluster.pods.values() if each.pending)
            raise Malformed(404, f"there is no pod {key}.{did_you_mean(key, pending)}")
        return answer(pod)

    @router.post(
        "/explain", **described(wire.ExplainArgs, wire.Explanation, status_503="Not ready.")
    )
    async def explain_given(request: Request) -> Response:
        """Explain the pod of a request. Any payload of the other verbs that has a `Pod` will do."""
        raw = parse(wire.ExplainArgs, await read_body(request)).Pod
        try:
            if is_manifest(raw):
                admit_pod(raw)
                POD_SHAPE.check(Fields(raw))
            pod = POD.parse(raw)
            if (raw.get("spec") or {}).get("priority") is None:
                pod = with_priority(pod, engine.cluster)
        except BadInput as error:
            raise Malformed(422, str(error)) from None
        return answer(pod)

    return router
