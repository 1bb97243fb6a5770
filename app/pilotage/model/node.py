"""A node, as far as scheduling reads it."""

import sys
from dataclasses import dataclass

from pilotage.model.fields import Fields
from pilotage.model.frozen import FrozenMap
from pilotage.model.meta import Kind, Meta, Object
from pilotage.model.taints import Taint, parse_taint

HOSTNAME = "kubernetes.io/hostname"
ZONE = "topology.kubernetes.io/zone"


@dataclass(frozen=True, slots=True)
class Node(Object):
    """`images` gives the size in bytes under each of an image's names."""

    unschedulable: bool
    taints: tuple[Taint, ...]
    capacity: FrozenMap[int]
    allocatable: FrozenMap[int]
    images: FrozenMap[int]


def _build(meta: Meta, fields: Fields) -> Node:
    spec, status = fields.child("spec"), fields.child("status")
    capacity = status.amounts("capacity")
    images = {
        sys.intern(name): image.integer("sizeBytes", bits=64)
        for image in reversed(status.children("images"))
        for name in image.texts("names")
    }
    return Node(
        *meta,
        unschedulable=spec.flag("unschedulable"),
        taints=tuple(map(parse_taint, spec.children("taints"))),
        capacity=capacity,
        allocatable=status.amounts("allocatable") if "allocatable" in status else capacity,
        images=FrozenMap(images),
    )


NODE = Kind(
    "v1",
    "Node",
    "nodes",
    _build,
    ("spec.unschedulable", "spec.taints", "status.capacity", "status.allocatable", "status.images"),
    namespaced=False,
)
