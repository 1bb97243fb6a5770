"""Kubernetes objects as scheduling reads them: immutable, with no I/O."""

from pilotage.model.config_map import CONFIG_MAP, ConfigMap
from pilotage.model.devices import GPU
from pilotage.model.errors import BadInput
from pilotage.model.fields import Fields, Json
from pilotage.model.meta import Kind, Meta, Object, Owner
from pilotage.model.node import HOSTNAME, NODE, ZONE, Node
from pilotage.model.pod import POD, Pod
from pilotage.model.quantity import format_amount, parse_amount
from pilotage.model.selectors import Selector
from pilotage.model.taints import Taint, Toleration

__all__ = [
    "CONFIG_MAP",
    "GPU",
    "HOSTNAME",
    "NODE",
    "POD",
    "ZONE",
    "BadInput",
    "ConfigMap",
    "Fields",
    "Json",
    "Kind",
    "Meta",
    "Node",
    "Object",
    "Owner",
    "Pod",
    "Selector",
    "Taint",
    "Toleration",
    "format_amount",
    "parse_amount",
]
