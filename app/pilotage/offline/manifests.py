"""What the API server would do to a manifest before storing it."""

from collections.abc import Iterator
from dataclasses import replace

from pilotage.cluster import ClusterView
from pilotage.model import BadInput, Fields, Json, Pod
from pilotage.model.affinity import PREFERRED, REQUIRED
from pilotage.model.errors import did_you_mean
from pilotage.model.storage import BIND_COMPLETED, STORAGE_CLASS, VolumeClaim
from pilotage.model.workloads import PRIORITY_CLASS

_SYSTEM_PRIORITIES = {
    "system-cluster-critical": 2_000_000_000,
    "system-node-critical": 2_000_001_000,
}
_WAITED_OUT = ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")


def is_manifest(raw: Json) -> bool:
    """Whether a person wrote the object, as opposed to an API server."""
    metadata = raw.get("metadata")
    return not (isinstance(metadata, dict) and metadata.get("uid"))


def admit_pod(raw: Json) -> None:
    """Add to a written pod what admission would."""
    fields = Fields(raw)
    spec, labels = fields.child("spec"), fields.child("metadata").text_map("labels")
    if not spec.items("containers"):
        raise spec.error("containers", "is missing")
    for term in _pod_terms(spec.child("affinity")):
        _merge_label_keys(term, labels)
    covered = {
        each.text("key")
        for each in spec.children("tolerations")
        if each.text("effect") in ("", "NoExecute")
    }
    added = [
        {"key": key, "operator": "Exists", "effect": "NoExecute"}
        for key in _WAITED_OUT
        if not covered & {key, ""}
    ]
    spec.raw["tolerations"] = spec.items("tolerations") + added


def admit_claim(raw: Json) -> None:
    """A written claim that names its volume stands for one that is bound to it."""
    fields = Fields(raw)
    if fields.child("spec").text("volumeName") and "metadata" in fields:
        metadata = fields.child("metadata")
        metadata.raw["annotations"] = {BIND_COMPLETED: "yes", **metadata.child("annotations").raw}


def with_priority(pod: Pod, cluster: ClusterView) -> Pod:
    """For a pod that gives no priority: that of its class, or of the default class."""
    classes, name = cluster.objects(PRIORITY_CLASS), pod.spec.priority_class
    defaults = (each for each in classes.values() if each.is_default)
    if found := classes.get(name) if name else min(defaults, key=lambda c: c.value, default=None):
        may_preempt = pod.spec.may_preempt and found.preemption_policy != "Never"
        return pod.with_spec(
            priority=found.value, priority_class=found.name, may_preempt=may_preempt
        )
    if name in _SYSTEM_PRIORITIES:
        return pod.with_spec(priority=_SYSTEM_PRIORITIES[name])
    if name:
        problem = f"there is no PriorityClass {name!r}.{did_you_mean(name, classes)}"
        raise BadInput(f"Pod {pod.key}: spec.priorityClassName: {problem}")
    return pod


def with_storage_class(claim: VolumeClaim, cluster: ClusterView) -> VolumeClaim:
    """For a claim that gives no class: the newest default one."""
    defaults = [
        each
        for each in cluster.objects(STORAGE_CLASS).values()
        if each.annotations.get("storageclass.kubernetes.io/is-default-class") == "true"
    ]
    if not defaults or claim.storage_class:
        return claim
    return replace(claim, storage_class=min(defaults, key=lambda c: (-c.created, c.name)).name)


def _pod_terms(affinity: Fields) -> Iterator[Fields]:
    for side in (affinity.child("podAffinity"), affinity.child("podAntiAffinity")):
        yield from side.children(REQUIRED)
        yield from (each.child("podAffinityTerm") for each in side.children(PREFERRED))


def _merge_label_keys(term: Fields, labels: dict[str, str]) -> None:
    added = [
        {"key": key, "operator": operator, "values": [labels[key]]}
        for field, operator in (("matchLabelKeys", "In"), ("mismatchLabelKeys", "NotIn"))
        for key in term.texts(field)
        if key in labels
    ]
    if added and "labelSelector" in term:
        selector = term.child("labelSelector")
        selector.raw["matchExpressions"] = selector.items("matchExpressions") + added
