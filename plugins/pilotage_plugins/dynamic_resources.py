"""DynamicResources."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from pydantic import ConfigDict

from pilotage.framework import (
    SKIP,
    Arguments,
    Device,
    Finding,
    Floats,
    NodeInfo,
    Nodes,
    Plugin,
    Pod,
    Reject,
    Rejection,
    Skip,
    some_of,
)
from pilotage.model import GPU, Kind, Object, Owner
from pilotage.model.frozen import EMPTY, FrozenMap
from pilotage.model.resource_claims import (
    CANNOT_ALLOCATE,
    DEVICE_KINDS,
    ENTRY,
    RESOURCE_CLAIM,
    Allocation,
    ClaimSpec,
    ResourceClaim,
)
from pilotage.model.selectors import named_node
from pilotage.model.wanted_devices import Verdict, Wanted
from pilotage_plugins.shared.scaling import percent_of_highest

MAX_NOTES = 5


class DynamicResources(Plugin):
    """Keeps a pod off nodes where its resource claims could not be allocated."""

    class Args(Arguments):
        """They are kube-scheduler's, and are passed on to it."""

        model_config = ConfigDict(extra="allow")

    kinds = DEVICE_KINDS
    recheck = "node"
    normalized = True

    def pre_filter(self, pod: Pod) -> Wanted | Reject | Skip:
        if (wanted := self.cluster.devices.wanted(pod)) is None:
            return SKIP
        return Reject(wanted.problem, unresolvable=True) if wanted.problem else wanted

    def filter_nodes(self, _pod: Pod, nodes: Nodes, wanted: Wanted) -> Iterator[Rejection]:
        verdicts = self.cluster.devices.verdicts(wanted, nodes)
        refused = verdicts >= Verdict.TAKEN
        if np.count_nonzero(refused):
            detail = partial(self._detail, wanted)
            yield Rejection(verdicts == Verdict.TAKEN, CANNOT_ALLOCATE, detail=detail)
            lacking, failing = verdicts == Verdict.LACKING, verdicts == Verdict.SELECTOR_FAILS
            yield Rejection(lacking, CANNOT_ALLOCATE, detail=detail, unresolvable=True)
            error = partial(self.cluster.devices.shortfall, wanted)
            yield Rejection(failing, "a device selector failed", detail=error, unresolvable=True)
        for entry, terms in wanted.pins:
            elsewhere = ~(nodes.pick(self.cluster.matching_any(terms)) | refused)
            refused = refused | elsewhere
            yield Rejection(
                elsewhere,
                "resourceclaim not available on the node",
                detail=partial(_pinned, f"claim {entry} is on {' or '.join(map(str, terms))}"),
                unresolvable=True,
            )

    def pre_score(self, pod: Pod, _nodes: Nodes) -> Wanted | Skip:
        wanted = self.cluster.devices.wanted(pod)
        return wanted if wanted and wanted.open and self.cluster.version >= (1, 35) else SKIP

    def score_nodes(self, _pod: Pod, nodes: Nodes, wanted: Wanted) -> Floats:
        return percent_of_highest(self.cluster.devices.preferences(wanted, nodes).astype(float))

    def notes(self, pod: Pod) -> list[str]:
        doubts = self.cluster.devices.doubts(pod, self.cluster.all_nodes())
        return [f"not sure of its devices: {each}" for each in doubts[:MAX_NOTES]]

    def devices(self, node: NodeInfo) -> list[Device]:
        """A node that has a device plugin for GPUs is shown by that plugin's count."""
        listed = () if node.node.allocatable.get(GPU) else self.cluster.devices.on(node)
        return [
            Device(each.name, shares=tuple((key, 1 / len(each.holders)) for key in each.holders))
            for each in listed
            if each.is_gpu
        ]

    def findings(self) -> Iterator[Finding]:
        claims = self.cluster.objects(RESOURCE_CLAIM).values()
        idle = [c for c in claims if c.allocation and c.allocation.devices and not c.reserved_for]
        if idle:
            yield Finding(
                "Resource claims hold devices that no pod uses",
                advice="A bind that failed leaves its claims allocated. Delete those not needed.",
                details=tuple(map(_holding, sorted(idle, key=lambda each: each.key))),
                severity="info",
            )

    def bound_objects(self, pod: Pod, node: NodeInfo) -> list[tuple[Kind[Object], Object]]:
        """In a simulation, the claims as kube-scheduler would leave them."""
        changed: list[tuple[Kind[Object], Object]] = []
        for use, devices, _, local in self.cluster.devices.picks(pod, node):
            claim = use.claim or _claim_for(pod, use.entry, use.spec or ClaimSpec(()))
            allocation = Allocation(devices, named_node(node.name) if local else None)
            changed.append((RESOURCE_CLAIM, claim.allocated(allocation, pod.uid)))
        return changed

    def _detail(self, wanted: Wanted, node: NodeInfo) -> str:
        devices = self.cluster.devices
        holders = dict.fromkeys(key for each in devices.on(node) for key in each.holders)
        held = f"; held by {some_of(holders)}" if holders else ""
        return devices.shortfall(wanted, node) + held


def _pinned(text: str, _node: NodeInfo) -> str:
    return text


def _holding(claim: ResourceClaim) -> str:
    devices = claim.allocation.devices if claim.allocation else ()
    return f"{claim.key}: {some_of(f'{each.pool}/{each.name}' for each in devices)}"


def _claim_for(pod: Pod, entry: str, spec: ClaimSpec) -> ResourceClaim:
    name = f"{pod.name}-{entry.rpartition('/')[2]}"
    key, owner = f"{pod.namespace}/{name}", Owner("v1", "Pod", pod.name, pod.uid)
    meta = (
        key,
        pod.namespace,
        name,
        key,
        EMPTY,
        FrozenMap({ENTRY: entry}),
        owner,
        pod.created,
        False,
    )
    return ResourceClaim(*meta, spec, None, ())
