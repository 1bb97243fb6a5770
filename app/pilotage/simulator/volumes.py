"""What the volume controllers and provisioners do as claims and pods come and go."""

from dataclasses import replace
from operator import attrgetter, itemgetter

from pilotage.cluster import Cluster, NodeInfo
from pilotage.model import HOSTNAME, Pod, Selector
from pilotage.model.selectors import NodeTerm, NodeTerms
from pilotage.model.storage import (
    ATTACHMENT,
    CSI_NODE,
    SELECTED_NODE,
    STORAGE_CAPACITY,
    STORAGE_CLASS,
    VOLUME,
    VOLUME_CLAIM,
    StorageCapacity,
    StorageClass,
    Volume,
    VolumeClaim,
)
from pilotage.model.storage_pools import pools_for
from pilotage.model.volumes import MIGRATED_DRIVERS

NO_PROVISIONER = "kubernetes.io/no-provisioner"

_kept_for, _node_of, _class_of = map(attrgetter, ("claim_key", "node_name", "storage_class"))


def meter_pools(cluster: Cluster) -> None:
    """From here on, new volumes use up the capacity that their drivers report."""
    for pool in list(cluster.objects(STORAGE_CAPACITY).values()):
        cluster.put(STORAGE_CAPACITY, replace(pool, metered=pool.free is not None))


def claims_of(cluster: Cluster, pod: Pod) -> list[VolumeClaim]:
    found = (cluster.objects(VOLUME_CLAIM).get(f"{pod.namespace}/{use.name}") for use in pod.claims)
    return list(filter(None, found))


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
    if volume:
        _bind(cluster, claim, volume)
    elif storage and storage.provisioner not in ("", NO_PROVISIONER):
        if (pools := pools_for(claim, cluster.objects)) is None:
            _bind(cluster, claim, storage.new_volume(claim, storage.topologies))
        elif pools:
            pool, _ = max(pools, key=itemgetter(1))
            _bind(cluster, claim, storage.new_volume(claim, pool.node_terms, pool.key))


def provision(cluster: Cluster, pod: Pod) -> None:
    """Make the volumes that were waiting for this pod's node to be chosen."""
    for claim in claims_of(cluster, pod):
        storage = cluster.objects(STORAGE_CLASS).get(claim.storage_class)
        if storage and not claim.volume_name and SELECTED_NODE in claim.annotations:
            terms = _reach(cluster, storage, claim, cluster.nodes[pod.node_name])
            _bind(cluster, claim, storage.new_volume(claim, terms))


def release(cluster: Cluster, gone: Pod) -> None:
    """Detach the volumes of a pod that has left its node, and delete its ephemeral ones."""
    claims = claims_of(cluster, gone)
    attached = cluster.objects(ATTACHMENT).having(_node_of, gone.node_name)
    if claims and attached and (node := cluster.nodes.get(gone.node_name)):
        in_use = {claim.volume_name for pod in node.pods for claim in claims_of(cluster, pod)}
        unused = {claim.volume_name for claim in claims} - in_use
        for each in [each for each in attached if each.volume_name in unused]:
            cluster.delete(ATTACHMENT, each.key)
    for claim in ephemeral_claims(cluster, gone):
        cluster.delete(VOLUME_CLAIM, claim.key)
        # A volume that is retained is of no use to the next claim either.
        if volume := cluster.objects(VOLUME).get(claim.volume_name):
            cluster.delete(VOLUME, volume.key)
            if volume.deleted_with_claim:
                _give_back(cluster, volume, gone.node_name)


def ephemeral_claims(cluster: Cluster, pod: Pod) -> list[VolumeClaim]:
    names = {use.name for use in pod.claims if use.ephemeral}
    return [claim for claim in claims_of(cluster, pod) if claim.name in names]


def grown(pool: StorageCapacity, size: int) -> StorageCapacity:
    """With more free space. A limit on the size of one volume stays."""
    if pool.free is None:
        return pool
    largest = pool.free + size if pool.largest == pool.free else pool.largest
    return replace(pool, free=pool.free + size, largest=largest)


def _give_back(cluster: Cluster, volume: Volume, node_name: str) -> None:
    labels = node.labels if (node := cluster.nodes.get(node_name)) else {}
    pools = cluster.objects(STORAGE_CAPACITY).having(_class_of, volume.storage_class)
    if pool := next((each for each in pools if each.nodes.matches(labels)), None):
        cluster.put(STORAGE_CAPACITY, grown(pool, volume.size))


def _reach(
    cluster: Cluster, storage: StorageClass, claim: VolumeClaim, node: NodeInfo
) -> NodeTerms | None:
    """Where a volume that is made for this node can be used."""
    drivers = cluster.objects(CSI_NODE).get(node.name)
    driver = MIGRATED_DRIVERS.get(storage.provisioner, storage.provisioner)
    keys = drivers.topology_keys.get(driver) if drivers else None
    if keys is None and claim.access_modes.isdisjoint(("ReadWriteMany", "ReadOnlyMany")):
        keys = (HOSTNAME,)  # Nothing says that it can move.
    segment = {key: node.labels[key] for key in keys or () if key in node.labels}
    return (NodeTerm(Selector.of(segment)),) if segment else storage.topologies


def _bind(cluster: Cluster, claim: VolumeClaim, volume: Volume) -> None:
    cluster.put(VOLUME, replace(volume, claim_key=claim.key, phase="Bound"))
    cluster.put(VOLUME_CLAIM, claim.bound_to(volume))


def _suits(volume: Volume, claim: VolumeClaim) -> bool:
    return (
        (volume.storage_class, volume.volume_mode) == (claim.storage_class, claim.volume_mode)
        and volume.phase == "Available"
        and not volume.terminating
        and volume.size >= claim.size
        and volume.access_modes >= claim.access_modes
        and claim.selector.matches(volume.labels)
    )
