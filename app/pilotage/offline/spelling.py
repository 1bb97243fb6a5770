"""Slips in a manifest that would change the answer without a word.

Only keys that scheduling reads are known here, so the fields of later Kubernetes releases pass.
"""

import difflib
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property, lru_cache

from pilotage.model import Fields
from pilotage.model.affinity import PREFERRED, REQUIRED
from pilotage.model.errors import did_you_mean
from pilotage.model.pod_spec import CONTAINER_KEYS, SPEC_KEYS


@dataclass
class Shape:
    """The keys that are read of an object. `strays` says where keys belong that land here."""

    plain: tuple[str, ...] = ()
    nested: Mapping[str, "Shape"] = field(default_factory=dict)
    strays: Mapping[str, str] = field(default_factory=dict)

    @cached_property
    def keys(self) -> tuple[str, ...]:
        return (*self.plain, *self.nested)

    def check(self, fields: Fields) -> None:
        for key, value in fields.raw.items():
            if key in self.nested:
                for each in fields.children(key) if type(value) is list else [fields.child(key)]:
                    self.nested[key].check(each)
            elif key in self.strays:
                raise fields.error(key, f"unknown field. It belongs {self.strays[key]}.")
            elif key not in self.plain and (meant := nearly(str(key), self.keys)):
                raise fields.error(key, f"unknown field. Did you mean {meant!r}?")


@lru_cache(maxsize=1024)
def nearly(word: str, known: tuple[str, ...], likeness: float = 0.87) -> str | None:
    """The known word that this one is a slip for: one much like it, or its letters jumbled."""
    word, by_lower = word[:100].lower(), {each.lower(): each for each in known}
    close = difflib.get_close_matches(word, by_lower, n=1, cutoff=likeness)
    close += (each for each in by_lower if sorted(each) == sorted(word))
    return by_lower[close[0]] if close else None


_PLACEMENT = ("nodeSelector", "affinity", "tolerations", "topologySpreadConstraints")
_PLACEMENT_TOO = ("nodeName", "priorityClassName", "runtimeClassName", "schedulerName")
_OF_THE_POD = dict.fromkeys(_PLACEMENT + _PLACEMENT_TOO, "in the pod's spec")
_STANDARD_RESOURCES = ("cpu", "memory", "ephemeral-storage")

_METADATA = Shape(("name", "namespace", "labels", "annotations"))
_RESOURCES = Shape(
    ("requests", "limits"),
    strays=dict.fromkeys((*_STANDARD_RESOURCES, "nvidia.com/gpu"), "under requests or limits"),
)
_CONTAINER = Shape(
    CONTAINER_KEYS,
    {"resources": _RESOURCES, "ports": Shape(("containerPort", "hostPort", "protocol"))},
    _OF_THE_POD | dict.fromkeys(_RESOURCES.plain, "under resources"),
)
_NODE_TERM = Shape(("matchExpressions", "matchFields"))
_NODE_AFFINITY = Shape(
    nested={
        REQUIRED: Shape(nested={"nodeSelectorTerms": _NODE_TERM}),
        PREFERRED: Shape(("weight",), {"preference": _NODE_TERM}),
    },
    strays={"nodeSelectorTerms": f"under {REQUIRED}"},
)
_POD_TERM = Shape(
    (
        *("labelSelector", "topologyKey", "namespaces", "namespaceSelector"),
        *("matchLabelKeys", "mismatchLabelKeys"),
    ),
    strays=dict.fromkeys(("matchLabels", "matchExpressions"), "under labelSelector"),
)
_POD_AFFINITY = Shape(
    nested={REQUIRED: _POD_TERM, PREFERRED: Shape(("weight",), {"podAffinityTerm": _POD_TERM})}
)
_AFFINITY = Shape(
    nested={
        "nodeAffinity": _NODE_AFFINITY,
        "podAffinity": _POD_AFFINITY,
        "podAntiAffinity": _POD_AFFINITY,
    }
)
_SPREAD = Shape(
    (
        *("maxSkew", "minDomains", "topologyKey", "whenUnsatisfiable", "labelSelector"),
        *("matchLabelKeys", "nodeAffinityPolicy", "nodeTaintsPolicy"),
    ),
    strays=_POD_TERM.strays,
)
_POD_SPEC = Shape(
    (*SPEC_KEYS, *_PLACEMENT_TOO),
    {
        "containers": _CONTAINER,
        "initContainers": _CONTAINER,
        "resources": _RESOURCES,
        "affinity": _AFFINITY,
        "tolerations": Shape(("key", "operator", "value", "effect")),
        "topologySpreadConstraints": _SPREAD,
        "volumes": Shape(("persistentVolumeClaim", "ephemeral")),
    },
    dict.fromkeys(_AFFINITY.nested, "under affinity"),
)
POD_SHAPE = Shape(nested={"metadata": _METADATA, "spec": _POD_SPEC}, strays=_OF_THE_POD)
_CONTROLLER_SPEC = Shape(
    ("replicas", "selector", "parallelism", "completions", "ordinals", "volumeClaimTemplates"),
    {"template": POD_SHAPE},
    _OF_THE_POD,
)
WORKLOAD_SHAPE = Shape(
    nested={
        "metadata": _METADATA,
        "spec": Shape(
            _CONTROLLER_SPEC.plain,
            {"template": POD_SHAPE, "jobTemplate": Shape(nested={"spec": _CONTROLLER_SPEC})},
            _OF_THE_POD,
        ),
    }
)


def check_resource_names(spec: Fields) -> None:
    """The API server refuses a name such as `gpu`, and kube-scheduler would not count it."""
    for container in spec.children("containers") + spec.children("initContainers"):
        for part in _RESOURCES.plain:
            amounts = container.child("resources").child(part)
            for name in map(str, amounts.raw):
                if not (
                    "/" in name or name in _STANDARD_RESOURCES or name.startswith("hugepages-")
                ):
                    hint = did_you_mean(name, _STANDARD_RESOURCES)
                    hint = " Did you mean 'nvidia.com/gpu'?" if "gpu" in name.lower() else hint
                    raise amounts.error(name, f"is not a resource.{hint}")
