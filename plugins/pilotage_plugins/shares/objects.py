"""Queues that other schedulers keep in the cluster: ElasticQuota, and Volcano's and KAI's Queue."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from pilotage.framework import Pod
from pilotage.model import BadInput, Fields, Kind, Meta, Object, Selector
from pilotage_plugins.gpu.needs import GPU
from pilotage_plugins.shares.amounts import Amounts, amount_of, shown

_VOLCANO_MARKS = ("scheduling.volcano.sh/queue-name", "volcano.sh/queue-name")
_KAI_LABEL = "kai.scheduler/queue"
# KAI counts millicores, millions of bytes and GPUs.
_KAI_RESOURCES = {"cpu": ("cpu", 1), "memory": ("memory", 10**6), "gpu": (GPU, 1000)}


@dataclass(frozen=True)
class Definition:
    """A queue, wherever it is written. `mark` is how pods name it, if they do."""

    name: str
    parent: str = ""
    namespaces: tuple[str, ...] = ()
    mark: tuple[str, str] | None = None
    pool: Selector = field(default_factory=lambda: Selector.of({}))
    guarantee: Amounts = field(default_factory=dict)
    limit: Amounts = field(default_factory=dict)
    weight: float = 1
    reclaimable: bool = True


@dataclass(frozen=True, slots=True)
class QueueObject(Object):
    """It has a `definition`, or else a `problem`."""

    definition: Definition | None
    problem: str


def mark_of(pod: Pod) -> tuple[str, str] | None:
    if name := pod.labels.get(_KAI_LABEL):
        return "KAI", name
    name = next(filter(None, map(pod.annotations.get, _VOLCANO_MARKS)), "")
    return ("Volcano", name) if name else None


def _amounts(parent: Fields, key: str) -> dict[str, int]:
    try:
        return {name: amount_of(name, each) for name, each in parent.child(key).raw.items()}
    except BadInput as error:
        raise parent.error(key, str(error)) from None


def _number(parent: Fields, key: str, default: float) -> float:
    value = parent.raw.get(key, default)
    if not isinstance(value, int | float) or not -1 <= value < 2**50:
        raise parent.error(key, "must be a number, -1 or more")
    return value


def _elastic_quota(namespace: str, name: str, spec: Fields) -> Definition:
    least, most = _amounts(spec, "min"), _amounts(spec, "max")
    return Definition(name, namespaces=(namespace,), guarantee=least, limit=most)


def _volcano(_namespace: str, name: str, spec: Fields) -> Definition:
    parent, kept = spec.text("parent"), _amounts(spec.child("guarantee"), "resource")
    deserved = _amounts(spec, "deserved")
    return Definition(
        name,
        parent="" if parent == "root" else parent,
        mark=("Volcano", name),
        guarantee=deserved | {r: max(each, deserved.get(r, 0)) for r, each in kept.items()},
        limit=_amounts(spec, "capability"),
        weight=max(_number(spec, "weight", 1), 0),
        reclaimable=spec.raw.get("reclaimable") is not False,
    )


def _kai(_namespace: str, name: str, spec: Fields) -> Definition:
    """To KAI, -1 is no limit, and a limit that is left out is 0."""
    guarantee, limit, resources = {}, {}, spec.child("resources")
    for key, (resource, unit) in _KAI_RESOURCES.items():
        quota, most = (_number(resources.child(key), each, 0) for each in ("quota", "limit"))
        if quota > 0 or (resource == GPU and quota == 0):
            guarantee[resource] = round(quota * unit)
        if most >= 0:
            limit[resource] = round(most * unit)
    weight = max(_number(resources.child("gpu"), "overQuotaWeight", 0), 0)
    parent = spec.text("parentQueue")
    return Definition(
        name, parent, (), ("KAI", name), guarantee=guarantee, limit=limit, weight=weight
    )


def _kind(
    api_version: str, name: str, read: Callable[[str, str, Fields], Definition], **more: Any
) -> Kind[QueueObject]:
    def build(meta: Meta, fields: Fields) -> QueueObject:
        try:
            found = read(meta[1], meta[2], fields.child("spec"))
        except BadInput as error:
            return QueueObject(*meta, None, str(error))
        problem = _problem(found)
        return QueueObject(*meta, None if problem else found, problem)

    return Kind(api_version, name, f"{name.lower()}s", build, ("spec",), optional=True, **more)


def _problem(queue: Definition) -> str:
    for resource, amount in (*queue.guarantee.items(), *queue.limit.items()):
        if amount < 0:
            return f"its amount of {resource} is negative"
        if amount > (most := queue.limit.get(resource, amount)):
            least = f"{shown(resource, amount)} {resource}"
            return f"its guarantee of {least} is above its limit of {shown(resource, most)}"
    return ""


KINDS = (
    _kind("scheduling.x-k8s.io/v1alpha1", "ElasticQuota", _elastic_quota),
    _kind("scheduling.volcano.sh/v1beta1", "Queue", _volcano, namespaced=False),
    _kind("scheduling.run.ai/v2", "Queue", _kai, namespaced=False),
)
