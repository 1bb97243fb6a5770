"""ConfigMaps, for rules whose settings are kept in the cluster."""

from dataclasses import dataclass

from pilotage.model.frozen import FrozenMap
from pilotage.model.meta import Kind, Object


@dataclass(frozen=True, slots=True)
class ConfigMap(Object):
    data: FrozenMap[str]


CONFIG_MAP = Kind(
    "v1",
    "ConfigMap",
    "configmaps",
    lambda meta, fields: ConfigMap(*meta, fields.text_map("data")),
    ("data",),
)
