"""Claims, volumes, and the objects that say where storage can be had."""

from dataclasses import dataclass, replace

from pilotage.model.fields import Fields
from pilotage.model.frozen import EMPTY, FrozenMap
from pilotage.model.meta import Kind, Meta, Object
from pilotage.model.selectors import (
    NodeTerm,
    NodeTerms,
    Requirement,
    Selector,
    parse_node_terms,
    parse_selector,
)
from pilotage.model.volumes import DISK_PATHS, MIGRATED_DRIVERS, Disk, parse_disk

BIND_COMPLETED = "pv.kubernetes.io/bind-completed"
SELECTED_NODE = "volume.kubernetes.io/selected-node"
_STORAGE = "storage.k8s.io/v1"


@dataclass(frozen=True, slots=True)
class _Storage(Object):
    """What a claim asks of a volume, and a volume offers."""

    storage_class: str
    access_modes: frozenset[str]
    volume_mode: str
    attributes_class: str
    phase: str


_SHARED_PATHS = (
    *("spec.storageClassName", "spec.accessModes", "spec.volumeMode"),
    *("spec.volumeAttributesClassName", "status.phase"),
)


def _shared(fields: Fields, default_phase: str) -> tuple[str, frozenset[str], str, str, str]:
    spec = fields.child("spec")
    annotations = fields.child("metadata").child("annotations")
    return (
        annotations.text("volume.beta.kubernetes.io/storage-class", spec.text("storageClassName")),
        frozenset(spec.texts("accessModes")),
        spec.text("volumeMode", "Filesystem"),
        spec.text("volumeAttributesClassName"),
        fields.child("status").text("phase", default_phase),
    )


@dataclass(frozen=True, slots=True)
class VolumeClaim(_Storage):
    size: int
    volume_name: str
    selector: Selector

    @property
    def bound(self) -> bool:
        return bool(self.volume_name) and BIND_COMPLETED in self.annotations

    def bound_to(self, volume: "Volume") -> "VolumeClaim":
        annotations = FrozenMap({**self.annotations, BIND_COMPLETED: "yes"})
        return replace(self, annotations=annotations, volume_name=volume.name, phase="Bound")


def _claim(meta: Meta, fields: Fields) -> VolumeClaim:
    spec = fields.child("spec")
    return VolumeClaim(
        *meta,
        *_shared(fields, "Pending"),
        spec.child("resources").child("requests").amount("storage"),
        spec.text("volumeName"),
        parse_selector(spec, "selector") if "selector" in spec else Selector(),
    )


VOLUME_CLAIM = Kind(
    "v1",
    "PersistentVolumeClaim",
    "persistentvolumeclaims",
    _claim,
    (*_SHARED_PATHS, "spec.resources", "spec.volumeName", "spec.selector"),
)


@dataclass(frozen=True, slots=True)
class Volume(_Storage):
    """`claim_key` and `claim_uid` name the claim that the volume is kept for, if any.

    A volume that a simulation made names in `pool` the CSIStorageCapacity that it was taken from.
    """

    size: int
    node_terms: NodeTerms | None
    claim_key: str
    claim_uid: str
    driver: str
    handle: str
    disk: Disk | None
    deleted_with_claim: bool = False
    pool: str = ""


def _volume(meta: Meta, fields: Fields) -> Volume:
    spec = fields.child("spec")
    claim, csi = spec.child("claimRef"), spec.child("csi")
    return Volume(
        *meta,
        *_shared(fields, "Available"),
        spec.child("capacity").amount("storage"),
        parse_node_terms(spec.child("nodeAffinity"), "required"),
        f"{claim.text('namespace')}/{claim.text('name')}" if "claimRef" in spec else "",
        claim.text("uid"),
        csi.text("driver"),
        csi.text("volumeHandle"),
        parse_disk(spec),
        spec.text("persistentVolumeReclaimPolicy") == "Delete",
    )


_VOLUME_PATHS = (
    *("capacity", "nodeAffinity", "claimRef", "csi.driver", "csi.volumeHandle"),
    "persistentVolumeReclaimPolicy",
)
VOLUME = Kind(
    "v1",
    "PersistentVolume",
    "persistentvolumes",
    _volume,
    (*_SHARED_PATHS, *(f"spec.{path}" for path in (*_VOLUME_PATHS, *DISK_PATHS))),
    namespaced=False,
)


@dataclass(frozen=True, slots=True)
class StorageClass(Object):
    provisioner: str
    waits_for_pod: bool
    topologies: NodeTerms | None

    def new_volume(self, claim: VolumeClaim, terms: NodeTerms | None, pool: str = "") -> Volume:
        """What the provisioner would make for the claim."""
        name = f"pvc-{claim.namespace}.{claim.name}"
        return replace(
            VOLUME.parse({"metadata": {"name": name}}),
            storage_class=self.name,
            access_modes=claim.access_modes,
            volume_mode=claim.volume_mode,
            attributes_class=claim.attributes_class,
            phase="Bound",
            size=claim.size,
            node_terms=terms,
            claim_key=claim.key,
            driver=MIGRATED_DRIVERS.get(self.provisioner, self.provisioner),
            handle=name,
            pool=pool,
        )


def _storage_class(meta: Meta, fields: Fields) -> StorageClass:
    def term(topology: Fields) -> NodeTerm:
        requirements = (
            Requirement(each.required("key"), "In", frozenset(each.texts("values")))
            for each in topology.children("matchLabelExpressions")
        )
        return NodeTerm(Selector(tuple(requirements)))

    mode = fields.choice("volumeBindingMode", ("Immediate", "WaitForFirstConsumer"), "Immediate")
    topologies = tuple(map(term, fields.children("allowedTopologies")))
    return StorageClass(*meta, fields.text("provisioner"), mode != "Immediate", topologies or None)


STORAGE_CLASS = Kind(
    _STORAGE,
    "StorageClass",
    "storageclasses",
    _storage_class,
    ("provisioner", "volumeBindingMode", "allowedTopologies"),
    namespaced=False,
)


@dataclass(frozen=True, slots=True)
class CSINode(Object):
    """`limits` is how many volumes each driver can attach to the node of the same name.

    `topology_keys` are the node labels by which each driver says where a volume can be used.
    """

    limits: FrozenMap[int]
    topology_keys: FrozenMap[tuple[str, ...]] = EMPTY


def _csi_node(meta: Meta, fields: Fields) -> CSINode:
    drivers = fields.child("spec").children("drivers")
    limits = {
        driver.text("name"): driver.child("allocatable").integer("count")
        for driver in drivers
        if "count" in driver.child("allocatable")
    }
    keys = {driver.text("name"): driver.texts("topologyKeys") for driver in drivers}
    return CSINode(*meta, FrozenMap(limits), FrozenMap(keys))


CSI_NODE = Kind(_STORAGE, "CSINode", "csinodes", _csi_node, ("spec.drivers",), namespaced=False)


@dataclass(frozen=True, slots=True)
class CSIDriver(Object):
    reports_capacity: bool


CSI_DRIVER = Kind(
    _STORAGE,
    "CSIDriver",
    "csidrivers",
    lambda meta, fields: CSIDriver(*meta, fields.child("spec").flag("storageCapacity")),
    ("spec.storageCapacity",),
    namespaced=False,
)


@dataclass(frozen=True, slots=True)
class StorageCapacity(Object):
    """The largest volume that a class can provision for some nodes, and the space that is `free`.

    kube-scheduler reads only `largest`. A simulation stands in for the provisioner too, and marks
    the pool as `metered`: the volumes that it makes must then fit into `free` together.
    """

    storage_class: str
    nodes: Selector
    largest: int | None
    free: int | None = None
    metered: bool = False

    @property
    def node_terms(self) -> NodeTerms | None:
        """The node affinity of a volume that is made here."""
        return (NodeTerm(self.nodes),) if self.nodes.requirements else None


def _capacity(meta: Meta, fields: Fields) -> StorageCapacity:
    sizes = (fields.amount(key) for key in ("maximumVolumeSize", "capacity") if key in fields)
    nodes = parse_selector(fields, "nodeTopology")
    free = fields.amount("capacity") if "capacity" in fields else None
    return StorageCapacity(*meta, fields.text("storageClassName"), nodes, next(sizes, None), free)


STORAGE_CAPACITY = Kind(
    _STORAGE,
    "CSIStorageCapacity",
    "csistoragecapacities",
    _capacity,
    ("storageClassName", "nodeTopology", "maximumVolumeSize", "capacity"),
)


@dataclass(frozen=True, slots=True)
class Attachment(Object):
    driver: str
    node_name: str
    volume_name: str


def _attachment(meta: Meta, fields: Fields) -> Attachment:
    spec = fields.child("spec")
    volume_name = spec.child("source").text("persistentVolumeName")
    return Attachment(*meta, spec.text("attacher"), spec.text("nodeName"), volume_name)


ATTACHMENT = Kind(
    _STORAGE,
    "VolumeAttachment",
    "volumeattachments",
    _attachment,
    ("spec.attacher", "spec.nodeName", "spec.source.persistentVolumeName"),
    namespaced=False,
)
