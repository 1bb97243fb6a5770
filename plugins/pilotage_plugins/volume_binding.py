"""VolumeBinding."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np

from pilotage.framework import (
    SKIP,
    Arguments,
    Ints,
    Mask,
    NodeInfo,
    Nodes,
    Plugin,
    Pod,
    Reject,
    Rejection,
    Skip,
)
from pilotage.model import Kind, Object, format_amount
from pilotage.model.frozen import FrozenMap
from pilotage.model.storage import (
    CSI_DRIVER,
    SELECTED_NODE,
    STORAGE_CAPACITY,
    STORAGE_CLASS,
    VOLUME,
    VOLUME_CLAIM,
    Volume,
    VolumeClaim,
)
from pilotage.model.volumes import ClaimUse
from pilotage_plugins.shared.allocation import ShapePoint
from pilotage_plugins.shared.claims import find_claim, not_found
from pilotage_plugins.shared.volume_matching import VolumeMatcher

_WRONG_NODE = "node(s) didn't match PersistentVolume's node affinity"
_NO_VOLUME = "node(s) didn't find available persistent volumes to bind"
_NO_SPACE = "node(s) did not have enough free storage"
_LOST = "node(s) unavailable due to one or more pvc(s) bound to non-existent pv(s)"


def _no(mask: Mask, text: str, detail: str) -> Rejection:
    return Rejection(mask, text, detail=lambda _: detail, unresolvable=True)


_refusal = partial(Reject, unresolvable=True)


class VolumeBinding(Plugin):
    """Keeps a pod to the nodes where its claims have a volume, or can get one."""

    class Args(Arguments):
        """These are kube-scheduler's, which binds the volumes."""

        bind_timeout_seconds: int = 600
        shape: list[ShapePoint] = []

    kinds = (VOLUME_CLAIM, VOLUME, STORAGE_CLASS, CSI_DRIVER, STORAGE_CAPACITY)

    def __init__(self) -> None:
        self._matcher = VolumeMatcher(self.cluster)

    def pre_filter(self, pod: Pod) -> list[VolumeClaim] | Reject | Skip:
        claims = []
        for use in pod.claims:
            if isinstance(claim := self._usable(pod, use), Reject):
                return claim
            claims.append(claim)
        if stuck := [claim.name for claim in claims if not (claim.bound or self._waits(claim))]:
            text = "pod has unbound immediate PersistentVolumeClaims"
            return _refusal(text, detail=f"no volume is bound to {', '.join(stuck)}")
        return claims or SKIP

    def filter_nodes(
        self, _pod: Pod, nodes: Nodes, claims: list[VolumeClaim]
    ) -> Iterator[Rejection]:
        left = np.ones(len(nodes), np.bool_)
        for claim in filter(attrgetter("bound"), claims):
            if (volume := self.cluster.objects(VOLUME).get(claim.volume_name)) is None:
                yield _no(left, _LOST, f"volume {claim.volume_name} of claim {claim.name} is gone")
                break
            reached = nodes.pick(self._matcher.reach(volume.node_terms))
            yield _no(left & ~reached, _WRONG_NODE, _whereabouts(volume, claim))
            left = left & reached
        yield from self._waiting([claim for claim in claims if not claim.bound], nodes)

    def bound_objects(self, pod: Pod, node: NodeInfo) -> Iterator[tuple[Kind[Any], Object]]:
        """What the claims and volumes become once kube-scheduler has bound them."""
        found = (find_claim(self.cluster, pod, use.name) for use in pod.claims)
        claims = _unstarted([claim for claim in found if claim and not claim.bound])
        volumes, columns = self._matcher.match(claims)
        taken: Counter[str] = Counter()
        for claim, column in zip(claims, columns, strict=True):
            if column[node.row] >= 0:
                volume = replace(volumes[column[node.row]], claim_key=claim.key, phase="Bound")
            elif made := self._matcher.from_metered_pool(claim, node, taken):
                volume = made
                taken[made.pool] += made.size
            else:
                chosen = FrozenMap(claim.annotations | {SELECTED_NODE: node.name})
                yield VOLUME_CLAIM, replace(claim, annotations=chosen)
                continue
            yield VOLUME_CLAIM, claim.bound_to(volume)
            yield VOLUME, volume

    def _waiting(self, claims: list[VolumeClaim], nodes: Nodes) -> Iterator[Rejection]:
        """A node is rejected for the first claim that it fails."""
        left = np.ones(len(nodes), np.bool_)
        to_provision = []
        for claim in claims:
            if (name := claim.annotations.get(SELECTED_NODE)) is not None:
                there = nodes.pick(self.cluster.named([name]))
                yield _no(left & ~there, _NO_VOLUME, f"claim {claim.name} is being made on {name}")
                left = left & there
                to_provision.append((claim, there))
        unstarted = _unstarted(claims)
        for claim, column in zip(unstarted, self._matcher.match(unstarted)[1], strict=True):
            to_provision.append((claim, nodes.pick(column) < 0))
        earlier: dict[str, Ints] = {}
        for claim, needed in to_provision:
            besides = earlier.get(claim.storage_class, np.zeros(len(nodes), np.int64))
            allowed, roomy = self._matcher.provision(claim, nodes, besides)
            earlier[claim.storage_class] = besides + needed * claim.size
            size = format_amount("storage", claim.size)
            wish = f"claim {claim.name} needs {size} of class {claim.storage_class}"
            yield _no(left & needed & ~allowed, _NO_VOLUME, f"{wish}, which has none here")
            yield _no(left & needed & allowed & ~roomy, _NO_SPACE, f"{wish}, which has less here")
            left = left & (~needed | (allowed & roomy))

    def _usable(self, pod: Pod, use: ClaimUse) -> VolumeClaim | Reject:
        claim, named = (
            find_claim(self.cluster, pod, use.name),
            f'persistentvolumeclaim "{use.name}"',
        )
        if claim is None and use.ephemeral:
            return _refusal(f"waiting for ephemeral volume controller to create the {named}")
        if claim is None:
            return not_found("persistentvolumeclaim", use.name)
        if claim.phase == "Lost":
            return _refusal(f'{named} bound to non-existent persistentvolume "{claim.volume_name}"')
        if claim.terminating:
            return _refusal(f"{named} is being deleted")
        if use.ephemeral and not (claim.owner and claim.owner.uid == pod.uid):
            return _refusal(f"PVC {claim.key} was not created for pod {pod.key} (pod is not owner)")
        return claim

    def _waits(self, claim: VolumeClaim) -> bool:
        storage = self.cluster.objects(STORAGE_CLASS).get(claim.storage_class)
        return bool(storage and storage.waits_for_pod and not claim.volume_name)


def _unstarted(claims: list[VolumeClaim]) -> list[VolumeClaim]:
    """The claims that no node has been chosen for, smallest first."""
    waiting = (claim for claim in claims if SELECTED_NODE not in claim.annotations)
    return sorted(waiting, key=attrgetter("size"))


def _whereabouts(volume: Volume, claim: VolumeClaim) -> str:
    places = " or ".join(map(str, volume.node_terms or ()))
    return f"volume {volume.name} of claim {claim.name} is only on nodes with {places}"
