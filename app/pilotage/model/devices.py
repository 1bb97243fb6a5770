"""What drivers publish for dynamic resource allocation (DRA): ResourceSlices and DeviceClasses."""

import sys
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from pilotage.model.fields import Fields
from pilotage.model.meta import Kind, Meta, Object
from pilotage.model.selectors import NodeTerms, parse_node_terms

API_VERSION = "resource.k8s.io/v1"
GPU = "nvidia.com/gpu"
# The name of NVIDIA's driver, and of its class for whole GPUs.
NVIDIA = "gpu.nvidia.com"
# With a class's name after it, this is an extended resource that the class serves.
CLASS_RESOURCE = "deviceclass.resource.kubernetes.io/"

# A version or a quantity is bytes, which no other attribute can be: see the two functions below.
Value = str | int | bool | bytes | None

# A device's fields that decide whether it can be had, and that Pilotage does not model.
_NOT_MODELLED = ("consumesCounters", "allowMultipleAllocations", "taints", "bindingConditions")


class Key(NamedTuple):
    """`section` is `attributes` or `capacity`."""

    section: str
    domain: str
    name: str


class SliceDevice(NamedTuple):
    """`values` go with `keys`, which like devices share. `unmodelled` names a field that it has."""

    name: str
    keys: tuple[Key, ...]
    values: tuple[Value, ...]
    unmodelled: str

    def value(self, key: Key) -> Value:
        return self.values[self.keys.index(key)] if key in self.keys else None


@dataclass(frozen=True, slots=True)
class ResourceSlice(Object):
    """Without a `node_name`, its devices serve the `nodes`, or all nodes if that is `None`.

    `gpus` and `shareable` have a bit for each device. One that several claims may share at once is
    not among the `gpus`, which are those that count as `nvidia.com/gpu`.
    """

    driver: str
    pool: str
    generation: int
    slices_in_pool: int
    node_name: str
    nodes: NodeTerms | None
    devices: tuple[SliceDevice, ...]
    gpus: int
    shareable: int
    has_binding_conditions: bool


@dataclass(frozen=True, slots=True)
class DeviceClass(Object):
    selectors: tuple[str, ...]
    extended_resource: str


def version_value(text: str) -> bytes:
    return b"v" + text.partition("+")[0].encode()


def quantity_value(milli: int) -> bytes:
    return b"q%d" % milli


def attribute_key(qualified_name: str, driver: str = "", section: str = "attributes") -> Key:
    domain, _, name = qualified_name.rpartition("/")
    return Key(section, domain or driver, name)


def parse_device_selectors(parent: Fields) -> tuple[str, ...]:
    return tuple(each.child("cel").required("expression") for each in parent.children("selectors"))


@lru_cache(maxsize=256)
def _keys(driver: str, attributes: tuple[str, ...], capacity: tuple[str, ...]) -> tuple[Key, ...]:
    return (
        *(attribute_key(str(each), driver) for each in attributes),
        *(attribute_key(str(each), driver, "capacity") for each in capacity),
    )


def _attribute(fields: Fields) -> Value:
    """`None` stands for a type of a later release, such as a list."""
    if "string" in fields:
        return sys.intern(fields.text("string"))
    if "version" in fields:
        return version_value(fields.text("version"))
    if "int" in fields:
        return fields.integer("int", bits=64)
    return fields.flag("bool") if "bool" in fields else None


def _device(driver: str, fields: Fields, unmodelled: str) -> SliceDevice:
    attributes, capacity = fields.child("attributes"), fields.child("capacity")
    values = (
        *(_attribute(attributes.child(name)) for name in attributes.raw),
        *(quantity_value(capacity.child(name).milli("value")) for name in capacity.raw),
    )
    found = (name for name in _NOT_MODELLED if fields.raw.get(name))
    return SliceDevice(
        sys.intern(fields.required("name")),
        _keys(driver, tuple(attributes.raw), tuple(capacity.raw)),
        values,
        next(found, "a list as an attribute" if None in values else unmodelled),
    )


def _slice(meta: Meta, fields: Fields) -> ResourceSlice:
    spec = fields.child("spec")
    driver, pool = sys.intern(spec.required("driver")), spec.child("pool")
    node_name, listed = sys.intern(spec.text("nodeName")), spec.children("devices")
    unmodelled = "perDeviceNodeSelection" if spec.flag("perDeviceNodeSelection") else ""
    # Before v1beta2, all but a device's name stood under `basic`.
    listed = [Fields(each.raw | each.child("basic").raw, each.path) for each in listed]
    devices = tuple(_device(driver, each, unmodelled) for each in listed)
    shareable = sum(each.flag("allowMultipleAllocations") << i for i, each in enumerate(listed))
    kind = attribute_key("type", NVIDIA)
    whole = sum((each.value(kind) in ("gpu", None)) << i for i, each in enumerate(devices))
    return ResourceSlice(
        *meta,
        driver=driver,
        pool=sys.intern(pool.required("name")),
        generation=pool.integer("generation", bits=64),
        slices_in_pool=pool.integer("resourceSliceCount", 1, bits=64),
        node_name=node_name,
        nodes=parse_node_terms(spec, "nodeSelector"),
        devices=devices,
        gpus=whole & ~shareable if driver == NVIDIA and node_name else 0,
        shareable=shareable,
        has_binding_conditions=any(each.items("bindingConditions") for each in listed),
    )


def _class(meta: Meta, fields: Fields) -> DeviceClass:
    spec = fields.child("spec")
    return DeviceClass(*meta, parse_device_selectors(spec), spec.text("extendedResourceName"))


RESOURCE_SLICE = Kind(
    API_VERSION,
    "ResourceSlice",
    "resourceslices",
    _slice,
    (
        *(f"spec.{key}" for key in ("driver", "pool", "devices", "perDeviceNodeSelection")),
        *(f"spec.{key}" for key in ("nodeName", "nodeSelector", "allNodes")),
    ),
    namespaced=False,
    optional=True,
)
DEVICE_CLASS = Kind(
    API_VERSION,
    "DeviceClass",
    "deviceclasses",
    _class,
    ("spec.selectors", "spec.extendedResourceName"),
    namespaced=False,
    optional=True,
)
