"""The objects that group pods: namespaces, services, controllers, budgets and priority classes."""

from dataclasses import dataclass

from pilotage.model.fields import Fields
from pilotage.model.frozen import FrozenMap
from pilotage.model.meta import Kind, Meta, Object
from pilotage.model.selectors import Selector, parse_selector

NAMESPACE = Kind("v1", "Namespace", "namespaces", lambda meta, _: Object(*meta), namespaced=False)


@dataclass(frozen=True, slots=True)
class Service(Object):
    selector: FrozenMap[str]


SERVICE = Kind(
    "v1",
    "Service",
    "services",
    lambda meta, fields: Service(*meta, fields.child("spec").text_map("selector")),
    ("spec.selector",),
)


@dataclass(frozen=True, slots=True)
class Controller(Object):
    """Something that keeps a number of replicas running."""

    selector: Selector
    replicas: int


def _controller(meta: Meta, fields: Fields) -> Controller:
    spec = fields.child("spec")
    return Controller(*meta, parse_selector(spec, "selector"), spec.integer("replicas", 1))


def _replication_controller(meta: Meta, fields: Fields) -> Controller:
    spec = fields.child("spec")
    return Controller(*meta, Selector.of(spec.text_map("selector")), spec.integer("replicas", 1))


_SAVED = ("spec.selector", "spec.replicas")
REPLICA_SET = Kind("apps/v1", "ReplicaSet", "replicasets", _controller, _SAVED)
STATEFUL_SET = Kind("apps/v1", "StatefulSet", "statefulsets", _controller, _SAVED)
REPLICATION_CONTROLLER = Kind(
    "v1", "ReplicationController", "replicationcontrollers", _replication_controller, _SAVED
)
# By the apiVersion and kind of an owner reference.
CONTROLLERS = {
    (kind.api_version, kind.name): kind
    for kind in (REPLICA_SET, STATEFUL_SET, REPLICATION_CONTROLLER)
}


@dataclass(frozen=True, slots=True)
class Budget(Object):
    """A PodDisruptionBudget. `disrupted` names the pods that `allowed` already accounts for."""

    selector: Selector
    allowed: int
    disrupted: frozenset[str]

    def covers(self, pod: Object) -> bool:
        """Whether removing the pod would use up one of the disruptions that are allowed."""
        return (
            pod.namespace == self.namespace
            and not pod.terminating
            and pod.name not in self.disrupted
            and self.selector.matches(pod.labels)
        )


def _budget(meta: Meta, fields: Fields) -> Budget:
    status = fields.child("status")
    return Budget(
        *meta,
        parse_selector(fields.child("spec"), "selector"),
        status.integer("disruptionsAllowed"),
        frozenset(status.child("disruptedPods").raw),
    )


BUDGET = Kind(
    "policy/v1",
    "PodDisruptionBudget",
    "poddisruptionbudgets",
    _budget,
    ("spec", "status.disruptionsAllowed", "status.disruptedPods"),
)


@dataclass(frozen=True, slots=True)
class PriorityClass(Object):
    value: int
    is_default: bool
    preemption_policy: str


PRIORITY_CLASS = Kind(
    "scheduling.k8s.io/v1",
    "PriorityClass",
    "priorityclasses",
    lambda meta, fields: PriorityClass(
        *meta,
        fields.integer("value"),
        fields.flag("globalDefault"),
        fields.text("preemptionPolicy", "PreemptLowerPriority"),
    ),
    ("value", "globalDefault", "preemptionPolicy"),
    namespaced=False,
)
