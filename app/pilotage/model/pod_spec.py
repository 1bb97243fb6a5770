"""The part of a pod that its replicas have in common, parsed once for all of them."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import lru_cache
from hashlib import blake2b
from operator import attrgetter
from typing import NamedTuple
from weakref import WeakValueDictionary

import orjson

from pilotage.model.affinity import (
    NodeAffinityRules,
    PodAffinityRules,
    SpreadConstraint,
    parse_node_affinity,
    parse_pod_affinity,
    parse_spread_constraint,
)
from pilotage.model.demand import FIRST, Demand, parse_demands, requests_of
from pilotage.model.fields import Fields, Json, to_amounts
from pilotage.model.frozen import FrozenMap
from pilotage.model.meta import fingerprint
from pilotage.model.resource_claims import Claimed, ClaimSource, parse_claim_source
from pilotage.model.selectors import Selector
from pilotage.model.taints import Toleration, parse_toleration
from pilotage.model.version import Version

SPEC_KEYS = (
    *("affinity", "nodeSelector", "tolerations", "topologySpreadConstraints", "overhead"),
    *("resources", "priority", "priorityClassName", "preemptionPolicy", "schedulerName"),
    *("schedulingGates", "resourceClaims", "hostNetwork", "activeDeadlineSeconds"),
    *("terminationGracePeriodSeconds", "workloadRef", "schedulingGroup", "restartPolicy"),
)
CONTAINER_KEYS = ("name", "image", "resources", "ports", "restartPolicy")
POD_STATUS_KEYS = ("resources", "allocatedResources")
CONTAINER_STATUS_KEYS = ("name", *POD_STATUS_KEYS)
QUEUE_GATE = "pilotage/queue"
ANY_ADDRESS = "0.0.0.0"  # noqa: S104 - a value to compare with, not one to listen on


class Container(NamedTuple):
    """A sidecar is an init container that keeps running."""

    name: str
    image: str
    requests: FrozenMap[int]
    init: bool
    sidecar: bool


class HostPort(NamedTuple):
    port: int
    protocol: str
    address: str

    def clashes(self, other: "HostPort") -> bool:
        return self[:2] == other[:2] and (
            self.address == other.address or ANY_ADDRESS in (self.address, other.address)
        )

    def __str__(self) -> str:
        address = "" if self.address == ANY_ADDRESS else f"{self.address}:"
        return f"{address}{self.port}/{self.protocol}"


@dataclass(frozen=True, slots=True, weakref_slot=True)
class PodSpec:
    """`containers` has the init containers first.

    `resource_claims` has the names of the `claim_sources`. The cache adds what they come to, as
    `claimed`, and the keys of those that other pods may share.
    """

    containers: tuple[Container, ...]
    demand: Demand
    host_ports: tuple[HostPort, ...]
    tolerations: tuple[Toleration, ...]
    node_selector: Selector
    node_affinity: NodeAffinityRules
    pod_affinity: PodAffinityRules
    spread: tuple[SpreadConstraint, ...]
    priority: int
    priority_class: str
    may_preempt: bool
    scheduler_name: str
    gates: tuple[str, ...]
    resource_claims: tuple[str, ...]
    grace_seconds: int
    deadline_seconds: int | None
    native_gang: bool
    restart_policy: str = "Always"
    claim_sources: tuple[ClaimSource, ...] = ()
    claimed: tuple[Claimed, ...] = ()
    shared_claims: tuple[str, ...] = ()
    # The images that it mounts as volumes.
    image_volumes: tuple[str, ...] = ()
    # While releases of Kubernetes count its resize differently: its `demand` from each of them on.
    resizing: tuple[tuple[Version, Demand], ...] = ()

    def counted_by(self, version: Version) -> "PodSpec":
        demands = (each for since, each in reversed(self.resizing) if since <= version)
        demand = next(demands, self.demand).claiming(self.demand.claimed_gpus)
        return self if demand == self.demand else replace(self, demand=demand)

    def claiming(self, claimed: tuple[Claimed, ...], carried: Collection[str]) -> "PodSpec":
        """With these claims and their GPUs, but those of a shared one only if it is `carried`."""
        shared = {each.shared: each.gpus for each in claimed if each.shared}
        gpus = sum(each.gpus for each in claimed if not each.shared)
        gpus += sum(count for key, count in shared.items() if key in carried)
        if gpus == self.demand.claimed_gpus and claimed == self.claimed:
            return self
        demand = self.demand.claiming(gpus)
        spec = replace(self, demand=demand, claimed=claimed, shared_claims=tuple(shared))
        return _claiming.setdefault(_FIELDS(spec), spec)

    @property
    def foreign_gates(self) -> tuple[str, ...]:
        """The scheduling gates that Pilotage does not remove."""
        return tuple(gate for gate in self.gates if gate != QUEUE_GATE)


_FIELDS = attrgetter(*PodSpec.__match_args__)
# Replicas whose claims are alike go on sharing one spec.
_claiming: WeakValueDictionary[object, PodSpec] = WeakValueDictionary()


def parse_pod_spec(namespace: str, spec: Fields, status: Fields, infeasible: bool) -> PodSpec:
    raw = spec.raw
    shared: Json = {key: raw[key] for key in SPEC_KEYS if key in raw}
    for key in ("initContainers", "containers"):
        if key in raw:
            shared[key] = _trimmed(spec, key, CONTAINER_KEYS)
    volumes = spec.items("volumes")
    if any(type(each) is dict and "image" in each for each in volumes):
        images = (each.child("image").text("reference") for each in spec.children("volumes"))
        shared["imageVolumes"] = list(filter(None, images))
    state: Json = {key: status.raw[key] for key in POD_STATUS_KEYS if key in status.raw}
    state["resizeInfeasible"] = infeasible
    for key in ("initContainerStatuses", "containerStatuses"):
        if key in status.raw:
            state[key] = _trimmed(status, key, CONTAINER_STATUS_KEYS)
    return _shared(fingerprint((namespace, shared, state)))


def _trimmed(parent: Fields, key: str, keys: tuple[str, ...]) -> list[object]:
    return [
        {name: item[name] for name in keys if name in item} if isinstance(item, dict) else item
        for item in parent.items(key)
    ]


# A spec is kept for as long as a pod has it, and no longer.
_in_use: WeakValueDictionary[bytes, PodSpec] = WeakValueDictionary()


@lru_cache(maxsize=64)
def _shared(template: bytes) -> PodSpec:
    digest = blake2b(template, digest_size=16).digest()
    if (spec := _in_use.get(digest)) is None:
        spec = _in_use[digest] = _parse(template)
    return spec


def _parse(template: bytes) -> PodSpec:
    namespace, raw_spec, raw_status = orjson.loads(template)
    spec = Fields(raw_spec, "spec")
    affinity = spec.child("affinity")
    containers: list[Container] = []
    ports: list[HostPort] = []
    for init, key in ((True, "initContainers"), (False, "containers")):
        for fields in spec.children(key):
            sidecar = init and fields.text("restartPolicy") == "Always"
            requests = to_amounts(requests_of(fields.child("resources")))
            containers.append(
                Container(fields.text("name"), fields.text("image"), requests, init, sidecar)
            )
            if sidecar or not init:
                ports += _host_ports(fields, spec.flag("hostNetwork"))
    demands = parse_demands(spec, Fields(raw_status, "status"))
    return PodSpec(
        containers=tuple(containers),
        demand=demands[FIRST],
        host_ports=tuple(ports),
        tolerations=tuple(map(parse_toleration, spec.children("tolerations"))),
        node_selector=Selector.of(spec.text_map("nodeSelector")),
        node_affinity=parse_node_affinity(affinity.child("nodeAffinity")),
        pod_affinity=parse_pod_affinity(affinity, namespace),
        spread=tuple(map(parse_spread_constraint, spec.children("topologySpreadConstraints"))),
        priority=spec.integer("priority"),
        priority_class=spec.text("priorityClassName"),
        may_preempt=spec.text("preemptionPolicy") != "Never",
        scheduler_name=spec.text("schedulerName", "default-scheduler"),
        gates=tuple(gate.text("name") for gate in spec.children("schedulingGates")),
        resource_claims=tuple(claim.text("name") for claim in spec.children("resourceClaims")),
        grace_seconds=spec.integer("terminationGracePeriodSeconds", 30, bits=64),
        deadline_seconds=spec.integer("activeDeadlineSeconds", bits=64) or None,
        native_gang="workloadRef" in spec or "schedulingGroup" in spec,
        restart_policy=spec.text("restartPolicy") or "Always",
        image_volumes=spec.texts("imageVolumes"),
        resizing=tuple(demands.items()) if len(demands) > 1 else (),
        claim_sources=tuple(map(parse_claim_source, spec.children("resourceClaims"))),
    )


def _host_ports(container: Fields, host_network: bool) -> list[HostPort]:
    return [
        HostPort(number, port.text("protocol", "TCP"), port.text("hostIP", ANY_ADDRESS))
        for port in container.children("ports")
        if (number := port.integer("hostPort") or host_network * port.integer("containerPort")) > 0
    ]
