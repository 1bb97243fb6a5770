"""The volumes of a pod that limit where it can run."""

from typing import NamedTuple

from pilotage.model.fields import Fields

# Volume sources that are attached to a node, and the field that identifies the disk.
DISK_ID_FIELDS = {
    "gcePersistentDisk": "pdName",
    "awsElasticBlockStore": "volumeID",
    "azureDisk": "diskURI",
    "cinder": "volumeID",
    "portworxVolume": "volumeID",
    "iscsi": "iqn",
    "rbd": "image",
}
DISK_PATHS = tuple(
    f"{source}.{key}"
    for source, identity in DISK_ID_FIELDS.items()
    for key in (identity, "readOnly", *(("pool", "monitors") if source == "rbd" else ()))
)
# Built-in volume sources that a CSI driver serves: the source, its provisioner and the driver.
_MIGRATED = (
    ("awsElasticBlockStore", "kubernetes.io/aws-ebs", "ebs.csi.aws.com"),
    ("gcePersistentDisk", "kubernetes.io/gce-pd", "pd.csi.storage.gke.io"),
    ("azureDisk", "kubernetes.io/azure-disk", "disk.csi.azure.com"),
    ("cinder", "kubernetes.io/cinder", "cinder.csi.openstack.org"),
)
MIGRATED_DRIVERS = {name: driver for *names, driver in _MIGRATED for name in names}
_SOURCES = frozenset({"persistentVolumeClaim", "ephemeral", *DISK_ID_FIELDS})


class ClaimUse(NamedTuple):
    """A PersistentVolumeClaim in the pod's namespace. An ephemeral one is made for the pod."""

    name: str
    ephemeral: bool


class Disk(NamedTuple):
    """A disk that is named directly, by one of Kubernetes' built-in volume sources."""

    source: str
    identity: str
    read_only: bool
    monitors: frozenset[str]


def parse_volumes(pod_name: str, spec: Fields) -> tuple[tuple[ClaimUse, ...], tuple[Disk, ...]]:
    if all(type(raw) is dict and _SOURCES.isdisjoint(raw) for raw in spec.items("volumes")):
        return (), ()
    claims, disks = [], []
    for volume in spec.children("volumes"):
        if "persistentVolumeClaim" in volume:
            name = volume.child("persistentVolumeClaim").required("claimName")
            claims.append(ClaimUse(name, ephemeral=False))
        elif "ephemeral" in volume:
            claims.append(ClaimUse(f"{pod_name}-{volume.text('name')}", ephemeral=True))
        elif disk := parse_disk(volume):
            disks.append(disk)
    return tuple(claims), tuple(disks)


def has_local_storage(spec: Fields) -> bool:
    for raw in spec.items("volumes"):
        if isinstance(raw, dict) and ("hostPath" in raw or "emptyDir" in raw):
            source = raw.get("emptyDir")
            if not (isinstance(source, dict) and source.get("medium")):
                return True
    return False


def parse_disk(volume: Fields) -> Disk | None:
    for source, key in DISK_ID_FIELDS.items():
        if source in volume:
            fields = volume.child(source)
            identity = fields.text(key)
            if source == "rbd":
                identity = f"{fields.text('pool', 'rbd')}/{identity}"
            monitors = frozenset(fields.texts("monitors"))
            return Disk(source, identity, fields.flag("readOnly"), monitors)
    return None
