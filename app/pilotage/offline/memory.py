"""Acting on a cluster that has no API server."""

import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any, TypeVar

from pilotage.cluster import Cluster
from pilotage.framework import ApiError
from pilotage.model import POD, Json, Kind, Object, Pod
from pilotage.model.decision import DECISION
from pilotage.model.frozen import FrozenMap
from pilotage.model.pod_spec import PodSpec
from pilotage.offline import eviction

T = TypeVar("T", bound=Object)


@lru_cache(maxsize=256)
def _with_gates(spec: PodSpec, gates: tuple[str, ...]) -> PodSpec:
    """Replicas go on sharing one spec."""
    return replace(spec, gates=gates)


class MemoryApi:
    """Implements `framework.Api` on the cache itself. Evicted pods are gone at once.

    `observers` are told of each act: its name, the kind and key, a bind's node, and the patch.
    """

    live = False

    def __init__(self, cluster: Cluster, now: Callable[[], float] = time.time) -> None:
        self._cluster, self._now = cluster, now
        self.observers: list[Callable[[str, Kind[Any], str, str, Json], None]] = []

    async def get(self, path: str, params: Mapping[str, str] | None = None) -> Json:  # noqa: ARG002
        raise ApiError(404, f"there is no API server to ask for {path}")

    async def read(self, kind: Kind[T], key: str) -> T | None:
        return self._cluster.objects(kind).get(key)

    async def patch(self, kind: Kind[Any], key: str, patch: Json, subresource: str = "") -> None:  # noqa: ARG002
        """Only labels, annotations and scheduling gates can be patched here."""
        if (found := self._cluster.objects(kind).get(key)) is None:
            raise ApiError(404, f"{kind.name} {key} does not exist")
        for part in ("labels", "annotations"):
            merged = {**getattr(found, part), **patch.get("metadata", {}).get(part, {})}
            kept = FrozenMap({name: value for name, value in merged.items() if value is not None})
            found = replace(found, **{part: kept})
        if (gates := patch.get("spec", {}).get("schedulingGates")) is not None:
            found = replace(found, spec=_with_gates(found.spec, tuple(g["name"] for g in gates)))
        self._tell("patch", kind, key, "", patch)
        self._cluster.put(kind, found)

    async def bind(
        self, pod: Pod, node_name: str, annotations: Mapping[str, str], *, dry_run: bool = False
    ) -> None:
        """A pod that is not in the cluster is created, in place of any other of its name."""
        known = self._cluster.pods.get(pod.key)
        if known and known.uid == pod.uid and known.node_name:
            raise ApiError(409, f"pod {pod.key} is already bound to {known.node_name}")
        if not dry_run:
            others = {key: value for key, value in annotations.items() if key != DECISION}
            now, bound = self._now(), pod.on(node_name, others)
            running = replace(
                bound,
                phase="Running",
                scheduled=now,
                started=now,
                failure="",
                nominated_node="",
                ready=True,
                decision=annotations.get(DECISION, pod.decision),
            )
            self._tell(
                "bind", POD, pod.key, node_name, {"metadata": {"annotations": {**annotations}}}
            )
            self._cluster.put(POD, running)

    async def evict(self, pod: Pod, *, dry_run: bool = False) -> None:
        known = self._cluster.pods.get(pod.key)
        if known is None or known.uid != pod.uid:
            raise ApiError(404, f"pod {pod.key} does not exist")
        budgets = eviction.guarding(self._cluster, known)
        if why := eviction.refusal(known, budgets):
            problem = f"evicting {pod.key} would violate the disruption budget {budgets[0].key}"
            raise ApiError(500 if len(budgets) > 1 else 429, f"{problem}: {why}")
        if not dry_run:
            self._tell("evict", POD, pod.key, "", {})
            eviction.charge(self._cluster, known, budgets)
            self._cluster.delete(POD, pod.key)

    async def record_event(self, pod: Pod, reason: str, message: str) -> None:
        """Nobody would read it."""

    def _tell(self, act: str, kind: Kind[Any], key: str, node_name: str, patch: Json) -> None:
        for tell in self.observers:
            tell(act, kind, key, node_name, patch)
