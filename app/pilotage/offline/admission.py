"""What LimitRanges and RuntimeClasses add to a new pod.

A pod that reaches a scheduler has these already, so only commands that read manifests load them.
"""

from dataclasses import dataclass

from pilotage.model import Fields, Json, Kind, Meta, Object
from pilotage.model.taints import parse_toleration


@dataclass(frozen=True, slots=True)
class LimitRange(Object):
    """The quantities for a container that gives none."""

    requests: Json
    limits: Json


@dataclass(frozen=True, slots=True)
class RuntimeClass(Object):
    overhead: Json
    node_selector: Json
    tolerations: list[Json]


def _quantities(fields: Fields, key: str) -> Json:
    """As written, once they are known to be readable."""
    fields.milli_map(key)
    return dict(fields.child(key).raw)


def _limit_range(meta: Meta, fields: Fields) -> LimitRange:
    requests: Json = {}
    limits: Json = {}
    for each in fields.child("spec").children("limits"):
        if each.text("type") == "Container":
            limits |= _quantities(each, "max") | _quantities(each, "default")
            requests |= _quantities(each, "min") | limits | _quantities(each, "defaultRequest")
    return LimitRange(*meta, requests, limits)


def _runtime_class(meta: Meta, fields: Fields) -> RuntimeClass:
    scheduling = fields.child("scheduling")
    return RuntimeClass(
        *meta,
        _quantities(fields.child("overhead"), "podFixed"),
        dict(scheduling.text_map("nodeSelector")),
        [parse_toleration(each)._asdict() for each in scheduling.children("tolerations")],
    )


LIMIT_RANGE = Kind("v1", "LimitRange", "limitranges", _limit_range, ("spec",))
RUNTIME_CLASS = Kind(
    "node.k8s.io/v1",
    "RuntimeClass",
    "runtimeclasses",
    _runtime_class,
    ("handler", "overhead", "scheduling"),
    namespaced=False,
)
ADMISSION_KINDS = (LIMIT_RANGE, RUNTIME_CLASS)


def apply_limit_ranges(spec: Fields, ranges: list[LimitRange]) -> None:
    """A container's own limit, as its request, comes before any default."""
    default_limits: Json = {}
    default_requests: Json = {}
    # The API server takes several in no set order. Here the first by name wins.
    for each in sorted(ranges, key=lambda found: found.name, reverse=True):
        default_limits |= each.limits
        default_requests |= each.requests
    for container in spec.children("containers") + spec.children("initContainers"):
        resources = container.child("resources")
        limits, requests = resources.child("limits").raw, resources.child("requests").raw
        container.raw["resources"] = {
            "limits": {**default_limits, **limits},
            "requests": {**default_requests, **limits, **requests},
        }


def apply_runtime_class(spec: Fields, runtime: RuntimeClass) -> None:
    selector = spec.text_map("nodeSelector")
    for key, value in runtime.node_selector.items():
        if selector.get(key, value) != value:
            problem = f"conflicts with RuntimeClass {runtime.name}, which selects {key}={value}"
            raise spec.child("nodeSelector").error(key, problem)
    spec.raw["nodeSelector"] = {**selector, **runtime.node_selector}
    spec.raw["tolerations"] = spec.items("tolerations") + runtime.tolerations
    if runtime.overhead:
        spec.raw["overhead"] = runtime.overhead
