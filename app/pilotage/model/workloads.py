"""The objects that group pods: namespaces, services, controllers, budgets and priority classes."""

import math
import re
from dataclasses import dataclass
from typing import NamedTuple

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
    """Something that keeps a number of replicas running.

    An `ordered` StatefulSet makes a pod only when those before it are ready. `node_name` is that
    of its template, whose pods then pass by every scheduler.
    """

    selector: Selector
    replicas: int
    ordered: bool = False
    node_name: str = ""


def _template_node(spec: Fields) -> str:
    return spec.child("template").child("spec").text("nodeName")


def _controller(meta: Meta, fields: Fields) -> Controller:
    spec = fields.child("spec")
    ordered = spec.text("podManagementPolicy") == "OrderedReady"
    selector, replicas = parse_selector(spec, "selector"), spec.integer("replicas", 1)
    return Controller(*meta, selector, replicas, ordered, _template_node(spec))


def _replication_controller(meta: Meta, fields: Fields) -> Controller:
    spec = fields.child("spec")
    selector, replicas = Selector.of(spec.text_map("selector")), spec.integer("replicas", 1)
    return Controller(*meta, selector, replicas, node_name=_template_node(spec))


# Not the template's node: a recording that lacks a saved field is taken to lack the whole kind.
_SAVED = ("spec.selector", "spec.replicas")
REPLICA_SET = Kind("apps/v1", "ReplicaSet", "replicasets", _controller, _SAVED)
STATEFUL_SET = Kind(
    "apps/v1", "StatefulSet", "statefulsets", _controller, (*_SAVED, "spec.podManagementPolicy")
)
REPLICATION_CONTROLLER = Kind(
    "v1", "ReplicationController", "replicationcontrollers", _replication_controller, _SAVED
)
# By the apiVersion and kind of an owner reference.
CONTROLLERS = {
    (kind.api_version, kind.name): kind
    for kind in (REPLICA_SET, STATEFUL_SET, REPLICATION_CONTROLLER)
}


@dataclass(frozen=True, slots=True)
class Job(Object):
    """Its pods are stopped `deadline_seconds` after it has `started`.

    `retries_left` is how many more evictions it would survive. `wave` is how many pods it runs at
    once from now on, which near its end is less than its `parallelism`.
    """

    deadline_seconds: int | None
    started: float | None
    retries_left: float
    parallelism: int = 1
    wave: int = 1


def _job(meta: Meta, fields: Fields) -> Job:
    spec, status = fields.child("spec"), fields.child("status")
    left: float = spec.integer("backoffLimit", 6) - status.integer("failed")
    if "backoffLimitPerIndex" in spec:
        left = spec.integer("backoffLimitPerIndex")
    for rule in spec.child("podFailurePolicy").children("rules"):
        conditions = rule.children("onPodConditions")
        if any(each.text("type") == "DisruptionTarget" for each in conditions):
            left = {"Ignore": math.inf, "Count": left}.get(rule.text("action"), 0)
            break
    deadline = spec.integer("activeDeadlineSeconds", bits=64) or None
    parallelism = spec.integer("parallelism", 1)
    wave = max(min(parallelism, _completions_left(spec, status)), 0)
    return Job(*meta, deadline, status.time("startTime"), left, parallelism, wave)


def _completions_left(spec: Fields, status: Fields) -> int:
    succeeded = status.integer("succeeded")
    if "completions" not in spec:  # A work queue makes no more pods after its first success.
        return 0 if succeeded else spec.integer("parallelism", 1)
    ranges = re.findall(r"([0-9]{1,10})(?:-([0-9]{1,10}))?", status.text("failedIndexes"))
    given_up = sum(int(last or first) - int(first) + 1 for first, last in ranges)
    return spec.integer("completions") - succeeded - given_up


JOB = Kind(
    "batch/v1",
    "Job",
    "jobs",
    _job,
    (
        *("spec.activeDeadlineSeconds", "spec.backoffLimit", "spec.backoffLimitPerIndex"),
        *("spec.podFailurePolicy", "status.startTime", "status.failed"),
        *("spec.parallelism", "spec.completions", "status.succeeded", "status.failedIndexes"),
    ),
)


class PodCount(NamedTuple):
    """A number of pods, or a percentage of them."""

    number: int
    percent: bool = False

    def of(self, total: int, *, round_up: bool = True) -> int:
        return (self.number * total + 99 * round_up) // 100 if self.percent else self.number


def parse_pod_count(parent: Fields, key: str) -> PodCount | None:
    """`None` if the field is absent, or is neither a number nor a percentage."""
    found = re.fullmatch(r"([0-9]{1,10})(%?)", str(parent.raw.get(key)))
    return PodCount(int(found[1]), bool(found[2])) if found else None


@dataclass(frozen=True, slots=True)
class Budget(Object):
    """A PodDisruptionBudget. `disrupted` names the pods that `allowed` already accounts for.

    `healthy` and `desired` are `None` where the status does not give them. A `stale` status is
    that of an earlier spec.
    """

    selector: Selector
    allowed: int
    disrupted: frozenset[str]
    min_available: PodCount | None = None
    max_unavailable: PodCount | None = None
    always_allows_unready: bool = False
    has_status: bool = True
    healthy: int | None = None
    desired: int | None = None
    stale: bool = False

    def covers(self, pod: Object) -> bool:
        """Whether removing the pod would use up one of the disruptions that are allowed."""
        return (
            pod.namespace == self.namespace
            and not pod.terminating
            and pod.name not in self.disrupted
            and self.selector.matches(pod.labels)
        )


def _budget(meta: Meta, fields: Fields) -> Budget:
    spec, status = fields.child("spec"), fields.child("status")
    generation = fields.child("metadata").integer("generation", bits=64)
    has_status = "disruptionsAllowed" in status
    return Budget(
        *meta,
        parse_selector(spec, "selector"),
        status.integer("disruptionsAllowed"),
        frozenset(status.child("disruptedPods").raw),
        min_available=parse_pod_count(spec, "minAvailable"),
        max_unavailable=parse_pod_count(spec, "maxUnavailable"),
        always_allows_unready=spec.text("unhealthyPodEvictionPolicy") == "AlwaysAllow",
        has_status=has_status,
        healthy=status.integer("currentHealthy") if "currentHealthy" in status else None,
        desired=status.integer("desiredHealthy") if "desiredHealthy" in status else None,
        stale=has_status and status.integer("observedGeneration", bits=64) < generation,
    )


BUDGET = Kind(
    "policy/v1",
    "PodDisruptionBudget",
    "poddisruptionbudgets",
    _budget,
    (
        *("metadata.generation", "spec", "status.disruptionsAllowed", "status.disruptedPods"),
        *("status.currentHealthy", "status.desiredHealthy", "status.observedGeneration"),
    ),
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
