"""Telling which pods filters cannot tell apart."""

from collections.abc import Hashable

from pilotage.model import Pod
from pilotage.model.frozen import FrozenMap

# What Pilotage itself writes on a pending pod.
WOKEN_AT = "pilotage/woken-at"
SAVED_PLAN = "pilotage/plan"
SAVED_MOVE = "pilotage/move"
OWN_ANNOTATIONS = frozenset({WOKEN_AT, SAVED_PLAN, SAVED_MOVE})


def shape_of(pod: Pod) -> Hashable:
    """Equal for pods that differ only in their names. Use it while the pod exists."""
    annotations = pod.annotations
    if not OWN_ANNOTATIONS.isdisjoint(annotations):
        annotations = FrozenMap({k: v for k, v in annotations.items() if k not in OWN_ANNOTATIONS})
    # Replicas share one spec, and hashing it would be slow.
    return id(pod.spec), pod.namespace, pod.labels, annotations, pod.owner, pod.claims, pod.disks


def same_spec(a: Pod, b: Pod) -> bool:
    """Whether they take the same room. A rule may still tell them apart, say by a label."""
    return (a.spec, a.claims, a.disks) == (b.spec, b.claims, b.disks)
