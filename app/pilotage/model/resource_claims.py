"""What pods ask of dynamic resource allocation (DRA): ResourceClaims and their templates."""

import sys
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, NamedTuple

import orjson

from pilotage.model.devices import (
    API_VERSION,
    DEVICE_CLASS,
    RESOURCE_SLICE,
    parse_device_selectors,
)
from pilotage.model.fields import Fields
from pilotage.model.meta import Kind, Meta, Object, fingerprint
from pilotage.model.selectors import NodeTerms, parse_node_terms

# The API's own limits: on a claim's devices, on its requests, and on a request's alternatives.
MAX_DEVICES, MAX_REQUESTS, MAX_ALTERNATIVES = 32, 32, 8
# How many pods may have one claim at once.
MAX_USERS = 256
# kube-scheduler's reason against a node that lacks devices.
CANNOT_ALLOCATE = "cannot allocate all claims"
# On a claim that was made for a pod: which of the pod's `resourceClaims` it is.
ENTRY = "resource.kubernetes.io/pod-claim-name"
# On the claim that kube-scheduler makes for a pod's extended resources, and its entry's name.
EXTENDED = "resource.kubernetes.io/extended-resource-claim"


class ClaimSource(NamedTuple):
    """An entry of a pod's `resourceClaims`. It names a `claim` or a `template`."""

    name: str
    claim: str
    template: str


class Request(NamedTuple):
    """A request, or one alternative of it, named `request/alternative`. 0 devices means all."""

    name: str
    device_class: str
    selectors: tuple[str, ...] = ()
    amount: int = 1
    admin: bool = False

    @property
    def is_alternative(self) -> bool:
        return "/" in self.name


class Constraint(NamedTuple):
    """The devices of these requests, or of all if none is named, share this attribute's value."""

    attribute: str
    requests: tuple[str, ...]

    def covers(self, request: Request) -> bool:
        names = self.requests
        return not names or request.name in names or request.name.partition("/")[0] in names


class ClaimSpec(NamedTuple):
    """Each request is its alternatives, in order. `unmodelled` names a field that it has."""

    requests: tuple[tuple[Request, ...], ...]
    constraints: tuple[Constraint, ...] = ()
    unmodelled: str = ""


class DeviceId(NamedTuple):
    driver: str
    pool: str
    name: str


class Allocation(NamedTuple):
    """`devices` leaves out those with admin access. `nodes` is `None` if all can reach them."""

    devices: tuple[DeviceId, ...]
    nodes: NodeTerms | None


class Claimed(NamedTuple):
    """One claim of a pod, as far as it tells the pod from others. Only the cache fills it in.

    `shared` is the key of a claim that other pods may name too. `nodes` are those that a pending
    pod is held to by the claim's allocation.
    """

    entry: str
    spec: ClaimSpec | None
    shared: str
    gpus: int
    nodes: NodeTerms | None


@dataclass(frozen=True, slots=True)
class ResourceClaim(Object):
    """`reserved_for` has the UIDs of those who use it."""

    spec: ClaimSpec
    allocation: Allocation | None
    reserved_for: tuple[str, ...]

    def allocated(self, allocation: Allocation, uid: str) -> "ResourceClaim":
        return replace(self, allocation=allocation, reserved_for=(uid,))


@dataclass(frozen=True, slots=True)
class ResourceClaimTemplate(Object):
    spec: ClaimSpec


def parse_claim_source(fields: Fields) -> ClaimSource:
    return ClaimSource(
        *map(fields.text, ("name", "resourceClaimName", "resourceClaimTemplateName"))
    )


def has_all_later(alternatives: tuple[Request, ...]) -> bool:
    """kube-scheduler 1.34 and 1.35 take one device for it, and go on with the first alternative."""
    return not all(each.amount for each in alternatives[1:])


def _request(name: str, fields: Fields) -> Request:
    everything = fields.choice("allocationMode", ("ExactCount", "All"), "ExactCount") == "All"
    if (count := fields.integer("count", bits=64)) < 0:
        raise fields.error("count", f"{count} is negative")
    return Request(
        name,
        fields.required("deviceClassName"),
        parse_device_selectors(fields),
        0 if everything else count or 1,
        fields.flag("adminAccess"),
    )


def _at_most(parent: Fields, key: str, most: int) -> list[Fields]:
    if len(parent.items(key)) > most:
        raise parent.error(key, f"has more than the {most} entries allowed")
    return parent.children(key)


@lru_cache(maxsize=512)
def _spec(written: bytes, path: str) -> ClaimSpec:
    """The claims of one template share one spec."""
    devices, requests, unmodelled = Fields(orjson.loads(written), path), [], ""
    for request in _at_most(devices, "requests", MAX_REQUESTS):
        name = request.required("name")
        alternatives = {
            f"{name}/{each.required('name')}": each
            for each in _at_most(request, "firstAvailable", MAX_ALTERNATIVES)
        }
        # Before v1beta2, what is under `exactly` stood in the request itself.
        exactly = request if "deviceClassName" in request else request.child("exactly")
        alternatives = alternatives or {name: exactly}
        requests.append(tuple(_request(*each) for each in alternatives.items()))
        if any("capacity" in each for each in alternatives.values()):
            unmodelled = "a request for capacity"
        if has_all_later(requests[-1]):
            unmodelled = "All in a later alternative"
    constraints = []
    for each in _at_most(devices, "constraints", MAX_REQUESTS):
        if "matchAttribute" in each:
            constraints.append(Constraint(each.text("matchAttribute"), each.texts("requests")))
        else:
            unmodelled = "a constraint other than matchAttribute"
    return ClaimSpec(tuple(requests), tuple(constraints), unmodelled)


def _parse_spec(spec: Fields) -> ClaimSpec:
    devices = spec.child("devices")
    read = {key: devices.raw.get(key) for key in ("requests", "constraints")}
    return _spec(fingerprint(read), devices.path)


@lru_cache(maxsize=8192)
def _nodes(selector: bytes) -> NodeTerms | None:
    fields = Fields({"nodeSelector": orjson.loads(selector)}, "status.allocation")
    return parse_node_terms(fields, "nodeSelector")


def _allocation(fields: Fields) -> Allocation:
    devices = (
        DeviceId(*(sys.intern(each.text(key)) for key in ("driver", "pool", "device")))
        for each in fields.child("devices").children("results")
        if not each.flag("adminAccess")
    )
    return Allocation(tuple(devices), _nodes(fingerprint(fields.raw.get("nodeSelector"))))


def _claim(meta: Meta, fields: Fields) -> ResourceClaim:
    spec, status = fields.child("spec"), fields.child("status")
    if "spec" in spec:
        raise spec.error("spec", "is only for a template: a claim has spec.devices")
    return ResourceClaim(
        *meta,
        _parse_spec(spec),
        _allocation(status.child("allocation")) if "allocation" in status else None,
        tuple(each.text("uid") for each in status.children("reservedFor")),
    )


def _template(meta: Meta, fields: Fields) -> ResourceClaimTemplate:
    if "devices" in (spec := fields.child("spec")):
        raise spec.error("devices", "is only for a claim: a template has spec.spec.devices")
    return ResourceClaimTemplate(*meta, _parse_spec(spec.child("spec")))


# A driver's `config` may hold anything, and is not saved.
RESOURCE_CLAIM = Kind(
    API_VERSION,
    "ResourceClaim",
    "resourceclaims",
    _claim,
    (
        *("spec.devices.requests", "spec.devices.constraints", "status.reservedFor"),
        *("status.allocation.devices.results", "status.allocation.nodeSelector"),
    ),
    optional=True,
)
CLAIM_TEMPLATE = Kind(
    API_VERSION,
    "ResourceClaimTemplate",
    "resourceclaimtemplates",
    _template,
    ("spec.spec.devices.requests", "spec.spec.devices.constraints"),
    optional=True,
)
DEVICE_KINDS: tuple[Kind[Any], ...] = (DEVICE_CLASS, RESOURCE_SLICE, CLAIM_TEMPLATE, RESOURCE_CLAIM)
