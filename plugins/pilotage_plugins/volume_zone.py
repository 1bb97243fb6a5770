"""VolumeZone."""

from collections.abc import Iterator
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from pilotage.framework import SKIP, NodeInfo, Nodes, Plugin, Pod, Reject, Rejection, Skip
from pilotage.model import ZONE
from pilotage.model.storage import STORAGE_CLASS, VOLUME, VOLUME_CLAIM, VolumeClaim
from pilotage_plugins.shared.claims import named_claims, not_found
from pilotage_plugins.shared.wording import label_of

_REGION = "topology.kubernetes.io/region"
# Each label of a volume, and the node label that stands in where a node lacks it.
_LABELS = {
    "failure-domain.beta.kubernetes.io/zone": ZONE,
    "failure-domain.beta.kubernetes.io/region": _REGION,
    ZONE: ZONE,
    _REGION: _REGION,
}


class Place(NamedTuple):
    volume: str
    key: str
    values: list[str]


class VolumeZone(Plugin):
    """Keeps a pod in the zones and regions that its volumes are labelled with."""

    kinds = (VOLUME_CLAIM, VOLUME, STORAGE_CLASS)

    def pre_filter(self, pod: Pod) -> list[Place] | Reject | Skip:
        if not pod.claims:
            return SKIP
        claims = named_claims(self.cluster, pod)
        if isinstance(claims, Reject):
            return claims
        places: list[Place] = []
        for claim in claims:
            found = self._places(claim) if claim.volume_name else self._unbound(claim)
            if isinstance(found, Reject):
                return found
            places += found
        return places or SKIP

    def filter_nodes(self, _pod: Pod, nodes: Nodes, places: list[Place]) -> Iterator[Rejection]:
        label = self.cluster.label
        # A node with none of the labels is taken to be in a cluster of one zone.
        left = reduce(np.logical_or, (nodes.pick(label(key).codes) > 0 for key in _LABELS))
        for place in places:
            own, newer = label(place.key), label(_LABELS[place.key])
            inside = np.where(own.codes > 0, own.among(place.values), newer.among(place.values))
            outside = left & ~nodes.pick(inside)
            text = "node(s) had no available volume zone"
            yield Rejection(outside, text, detail=partial(_describe, place), unresolvable=True)
            left = left & ~outside

    def _places(self, claim: VolumeClaim) -> list[Place] | Reject:
        if (volume := self.cluster.objects(VOLUME).get(claim.volume_name)) is None:
            return not_found("persistentvolume", claim.volume_name)
        places = (
            Place(volume.name, key, [zone.strip() for zone in volume.labels[key].split("__")])
            for key in _LABELS
            if key in volume.labels
        )
        return [place for place in places if all(place.values)]

    def _unbound(self, claim: VolumeClaim) -> list[Place] | Reject:
        if not claim.storage_class:
            text = "PersistentVolumeClaim had no pv name and storageClass name"
            return Reject(text, detail=f"claim {claim.name}", unresolvable=True)
        if (found := self.cluster.objects(STORAGE_CLASS).get(claim.storage_class)) is None:
            return not_found("storageclass.storage.k8s.io", claim.storage_class)
        if found.waits_for_pod:
            return []
        return Reject(
            "PersistentVolume had no name", detail=f"claim {claim.name}", unresolvable=True
        )


def _describe(place: Place, node: NodeInfo) -> str:
    key = place.key if place.key in node.labels else _LABELS[place.key]
    return (
        f"volume {place.volume} is in {' or '.join(place.values)}, node has {label_of(node, key)}"
    )
