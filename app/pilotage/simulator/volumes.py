"""What the volume controller does for a claim that does not wait for its pod."""

from dataclasses import replace

from pilotage.cluster import Cluster
from pilotage.model.frozen import FrozenMap
from pilotage.model.storage import (
    BIND_COMPLETED,
    STORAGE_CLASS,
    VOLUME,
    VOLUME_CLAIM,
    Volume,
    VolumeClaim,
)

NO_PROVISIONER = "kubernetes.io/no-provisioner"


def bind_immediate(cluster: Cluster, claim: VolumeClaim) -> None:
    """Bind the smallest free volume that suits the claim, or else a new one of its class."""
    storage = cluster.objects(STORAGE_CLASS).get(claim.storage_class)
    if claim.volume_name or (storage and storage.waits_for_pod):
        return
    free = cluster.objects(VOLUME).having(_kept_for, "")
    kept = cluster.objects(VOLUME).having(_kept_for, claim.key)
    volume = min(
        (each for each in (*kept, *free) if _suits(each, claim)),
        key=lambda each: (not each.claim_key, each.size, each.name),
        default=None,
    )
    if volume is None:
        if storage is None or storage.provisioner in ("", NO_PROVISIONER):
            return
        name = f"pvc-{claim.namespace}.{claim.name}"
        made = VOLUME.parse({"metadata": {"name": name}})
        volume = replace(
            made,
            storage_class=storage.name,
            access_modes=claim.access_modes,
            size=claim.size,
            node_terms=storage.topologies,
            driver=storage.provisioner,
            handle=name,
        )
    cluster.put(VOLUME, replace(volume, claim_key=claim.key, phase="Bound"))
    annotations = FrozenMap({**claim.annotations, BIND_COMPLETED: "yes"})
    bound = replace(claim, annotations=annotations, volume_name=volume.name, phase="Bound")
    cluster.put(VOLUME_CLAIM, bound)


def _kept_for(volume: Volume) -> str:
    return volume.claim_key


def _suits(volume: Volume, claim: VolumeClaim) -> bool:
    return (
        (volume.storage_class, volume.volume_mode) == (claim.storage_class, claim.volume_mode)
        and volume.phase == "Available"
        and not volume.terminating
        and volume.size >= claim.size
        and volume.access_modes >= claim.access_modes
        and claim.selector.matches(volume.labels)
    )
