"""A pod, as far as scheduling reads it."""

import sys
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from datetime import datetime
from operator import attrgetter
from typing import Any

from pilotage.model.decision import DECISION, MAX_BYTES
from pilotage.model.errors import BadInput
from pilotage.model.fields import Fields
from pilotage.model.frozen import EMPTY, FrozenMap
from pilotage.model.meta import Kind, Meta, Object
from pilotage.model.pod_spec import (
    CONTAINER_KEYS,
    CONTAINER_STATUS_KEYS,
    POD_STATUS_KEYS,
    SPEC_KEYS,
    PodSpec,
    parse_pod_spec,
)
from pilotage.model.resource_claims import EXTENDED, Claimed
from pilotage.model.volumes import DISK_PATHS, ClaimUse, Disk, has_local_storage, parse_volumes


@dataclass(frozen=True, slots=True)
class Pod(Object):
    """`failure` is the message of a false `PodScheduled` condition. Times are since the epoch.

    `started` is when the kubelet accepted the pod, and `running_since` when the last of its running
    containers began. `ready` is the `Ready` condition, and `deletion_time` is when the grace
    period of a terminating pod ends.
    """

    spec: PodSpec
    claims: tuple[ClaimUse, ...]
    disks: tuple[Disk, ...]
    node_name: str
    nominated_node: str
    phase: str
    scheduled: float | None
    started: float | None
    failure: str
    preempted: bool
    running_since: float | None = None
    ready: bool = False
    deletion_time: float | None = None
    # A container cannot be started, as when its image cannot be pulled.
    stalled: bool = False
    # It only stands on its node for a reservation, or for a running pod that is to move there.
    reserved: bool = False
    # The text of `pilotage/decision`, which anyone may have written. It is only for showing.
    decision: str = ""
    # It has a hostPath volume, or an emptyDir that is not in memory.
    local_storage: bool = False
    # By an entry of `resourceClaims`, the name of the claim that was made for it, or "" for none.
    generated_claims: FrozenMap[str] = EMPTY

    @property
    def requests(self) -> Mapping[str, int]:
        """What the whole pod asks for: `cpu` in millicores, the rest in bytes or whole units.

        `nvidia.com/gpu` includes the GPUs of its resource claims.
        """
        return self.spec.demand.requests

    @property
    def limits(self) -> Mapping[str, int]:
        return self.spec.demand.limits

    @property
    def priority(self) -> int:
        return self.spec.priority

    @property
    def finished(self) -> bool:
        return self.phase in ("Succeeded", "Failed")

    @property
    def pending(self) -> bool:
        """Whether the pod still needs a node."""
        return not (self.node_name or self.terminating or self.finished)

    def on(self, node_name: str, annotations: Mapping[str, str] | None = None) -> "Pod":
        """This pod as it would be once bound, with the annotations that the Binding adds."""
        # `replace` takes three times as long, and every claim and trial comes through here.
        values = list(_VALUES(self))
        values[_NODE_NAME] = node_name
        if annotations:
            values[_ANNOTATIONS] = FrozenMap({**self.annotations, **annotations})
        return Pod(*values)

    def unbound(self) -> "Pod":
        """This pod as it was before it had a node."""
        return Pod(*_UNCHANGED_BY_BIND(self), *_BEFORE_BIND)

    def claiming(self, claimed: tuple[Claimed, ...], carried: Collection[str] = ()) -> "Pod":
        spec = self.spec.claiming(claimed, carried)
        return self if spec is self.spec else replace(self, spec=spec)

    def with_spec(self, **changes: Any) -> "Pod":
        return replace(self, spec=replace(self.spec, **changes))


_VALUES = attrgetter(*Pod.__match_args__)
_NODE_NAME, _ANNOTATIONS = map(Pod.__match_args__.index, ("node_name", "annotations"))
_UNCHANGED_BY_BIND = attrgetter(*Pod.__match_args__[:_NODE_NAME])
# From `node_name` to `preempted`.
_BEFORE_BIND: tuple[Any, ...] = "", "", "Pending", None, None, "", False


def _build(meta: Meta, fields: Fields) -> Pod:
    key, namespace, name, uid, *_ = meta
    spec, status = fields.child("spec"), fields.child("status")
    failure, scheduled, preempted, infeasible = "", None, False, False
    # A pod that a person wrote onto a node, and said no more of, stands for a healthy one.
    phase = status.text("phase")
    ready = (phase == "Running" and uid == key) if phase else bool(spec.text("nodeName"))
    for raw in status.items("conditions"):
        condition = raw.get("type") if isinstance(raw, dict) else None
        if condition == "PodScheduled" and raw.get("status") == "False":
            failure = str(raw.get("message") or raw.get("reason") or "")
        elif condition == "PodScheduled":
            scheduled = Fields(raw, "status.conditions").time("lastTransitionTime")
        elif condition == "Ready":
            ready = raw.get("status") in ("True", True)
        elif condition == "DisruptionTarget" and raw.get("status") == "True":
            preempted = raw.get("reason") == "PreemptionByScheduler"
        elif condition == "PodResizePending":
            infeasible = raw.get("reason") == "Infeasible"
    return Pod(
        *meta,
        parse_pod_spec(namespace, spec, status, infeasible),
        *parse_volumes(name, spec),
        sys.intern(spec.text("nodeName")),
        status.text("nominatedNodeName"),
        sys.intern(phase or "Pending"),
        scheduled,
        status.time("startTime"),
        failure,
        preempted,
        _running_since(status),
        ready,
        _deletion_time(fields) if meta[-1] else None,
        _stalled(status),
        decision=_decision(fields),
        local_storage=has_local_storage(spec),
        generated_claims=_generated_claims(status),
    )


def _generated_claims(status: Fields) -> FrozenMap[str]:
    if (
        "resourceClaimStatuses" not in status.raw
        and "extendedResourceClaimStatus" not in status.raw
    ):
        return EMPTY
    listed = {each.text("name"): each for each in status.children("resourceClaimStatuses")}
    if "extendedResourceClaimStatus" in status:
        listed[EXTENDED] = status.child("extendedResourceClaimStatus")
    return FrozenMap({entry: each.text("resourceClaimName") for entry, each in listed.items()})


def _decision(fields: Fields) -> str:
    annotations = fields.raw["metadata"].get("annotations")
    return str(annotations.get(DECISION) or "")[: MAX_BYTES + 1] if annotations else ""


def _deletion_time(fields: Fields) -> float | None:
    """It only limits a wait, so a pod can do without one that cannot be read."""
    try:
        return fields.child("metadata").time("deletionTimestamp")
    except BadInput:
        return None


def _running_since(status: Fields) -> float | None:
    """It only refines an estimate, so a pod can do without one that cannot be read."""
    try:
        states = [each["state"] for each in status.items("containerStatuses")]
        times = [each["running"]["startedAt"] for each in states if "running" in each]
        return datetime.fromisoformat(max(times)).timestamp() if times else None
    except (LookupError, TypeError, ValueError, OverflowError):
        return None


def _stalled(status: Fields) -> bool:
    if status.text("phase") != "Pending":
        return False
    try:
        listed = *status.items("initContainerStatuses"), *status.items("containerStatuses")
        reasons = {each.get("state", {}).get("waiting", {}).get("reason") for each in listed}
    except (AttributeError, TypeError, ValueError):
        return False
    return bool(reasons - {None, "ContainerCreating", "PodInitializing"})


SPEC_PATHS = (
    *SPEC_KEYS,
    *(f"{part}.{key}" for part in ("containers", "initContainers") for key in CONTAINER_KEYS),
    *(f"volumes.{path}" for path in ("name", "persistentVolumeClaim", "ephemeral", *DISK_PATHS)),
    *("nodeName", "runtimeClassName", "volumes.image.reference"),
    *("volumes.emptyDir.medium", "volumes.hostPath.type"),
)
_STATUS_PATHS = (
    *POD_STATUS_KEYS,
    *("resourceClaimStatuses", "extendedResourceClaimStatus.resourceClaimName"),
    *("phase", "nominatedNodeName", "startTime", "containerStatuses.state.running"),
    *("containerStatuses.state.waiting.reason", "initContainerStatuses.state.waiting.reason"),
    *(f"conditions.{key}" for key in ("type", "status", "reason", "message", "lastTransitionTime")),
    *(
        f"{part}.{key}"
        for part in ("containerStatuses", "initContainerStatuses")
        for key in CONTAINER_STATUS_KEYS
    ),
)
POD = Kind(
    "v1",
    "Pod",
    "pods",
    _build,
    (*(f"spec.{path}" for path in SPEC_PATHS), *(f"status.{path}" for path in _STATUS_PATHS)),
)
