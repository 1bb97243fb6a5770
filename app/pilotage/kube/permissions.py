"""What Pilotage needs to be allowed, and asking the API server whether it is."""

import asyncio
from collections.abc import Iterable
from typing import Any, NamedTuple

from pilotage.engine.engine import Engine
from pilotage.framework import ApiError
from pilotage.kube.client import Client
from pilotage.kube.lease import Lease
from pilotage.model import Kind
from pilotage.model.pod_spec import QUEUE_GATE
from pilotage.model.version import VERSION

READING = ("get", "list", "watch")


class Right(NamedTuple):
    """Without a `namespace`, in all of them."""

    verb: str
    group: str
    resource: str
    namespace: str = ""
    name: str = ""

    def __str__(self) -> str:
        resource, slash, subresource = self.resource.partition("/")
        group = f".{self.group}" if self.group else ""
        one = f" {self.namespace}/{self.name}" if self.name else f" in {self.namespace}"
        one = one if self.namespace else f" {self.name}".rstrip()
        return f"{self.verb} {resource}{group}{slash}{subresource}{one}"


class Need(NamedTuple):
    """Pilotage runs without an `optional` right, and does without what it is for."""

    purpose: str
    optional: bool = False


def needed(engine: Engine, lease: Lease | None) -> dict[Right, Need]:
    needs = {
        Right("get", "", "pods"): Need("binding"),
        Right("create", "", "pods/binding"): Need("binding"),
        Right("patch", "", "pods/status"): Need("waking and steering pods"),
    }
    for kind in (each for each in engine.kinds if each is not VERSION):  # Anyone may read that.
        users = dict.fromkeys(each.name for each in engine.plugins if kind in each.kinds)
        for verb in ("list", "watch"):
            need = Need(", ".join(users) or "the cache", kind.optional)
            needs[Right(verb, kind.group, kind.plural, *kind.scope[:2])] = need
    for plugin in engine.plugins:
        for each in plugin.permissions:
            for verb in each.verbs:
                needs.setdefault(Right(verb, each.group, each.resource), Need(plugin.name))
    if engine.policy.source.record_events:
        needs.setdefault(Right("create", "", "events"), Need("Events on waiting pods", True))
    if lease:
        right = Right("get", "coordination.k8s.io", "leases", lease.namespace, lease.name)
        needs[right] = Need("following the leader")
    shadow = engine.policy.mode == "shadow"
    needs = {right: need for right, need in needs.items() if right.verb in READING or not shadow}
    if engine.profiles.queueing:
        needs.setdefault(Right("patch", "", "pods"), Need(f"removing the gate {QUEUE_GATE}", True))
    return needs


async def missing(client: Client, needs: dict[Right, Need]) -> dict[Right, Need]:
    answers = await asyncio.gather(*(_allowed(client, right) for right in needs))
    return {right: needs[right] for right, yes in zip(needs, answers, strict=True) if not yes}


async def undefined(client: Client, kinds: Iterable[Kind[Any]]) -> list[Kind[Any]]:
    """The optional kinds whose CRDs are not installed. Discovery needs no rights."""
    optional = [kind for kind in kinds if kind.optional and kind is not VERSION]
    answers = await asyncio.gather(*(_is_served(client, kind) for kind in optional))
    return [kind for kind, served in zip(optional, answers, strict=True) if not served]


async def _is_served(client: Client, kind: Kind[Any]) -> bool:
    try:
        found = await client.call("GET", f"/{'apis' if kind.group else 'api'}/{kind.api_version}")
    except ApiError as error:
        return error.status != 404  # Other trouble does not show that it is absent.
    return any(each.get("name") == kind.plural for each in found.get("resources") or ())


async def _allowed(client: Client, right: Right) -> bool:
    resource, _, subresource = right.resource.partition("/")
    attributes = right._asdict() | {"resource": resource, "subresource": subresource}
    review = await client.call(
        "POST",
        "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews",
        body={"spec": {"resourceAttributes": attributes}},
    )
    return bool((review.get("status") or {}).get("allowed"))
