"""The PodGroup of scheduler-plugins, and Koordinator's, which is that under its earlier name."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from pilotage.framework import ClusterView, Pod
from pilotage.model import Fields, Kind
from pilotage_plugins.gangs.dialect import Dialect, Inferred
from pilotage_plugins.gangs.min_resources import parse_min_resources
from pilotage_plugins.gangs.resources import Resource, custom_kind, require

KOORDINATOR_LABEL = "pod-group.scheduling.sigs.k8s.io"


class PodGroupSpec(NamedTuple):
    size: int
    timeout: int
    min_resources: Mapping[str, int]


def _parse(fields: Fields) -> PodGroupSpec:
    spec = fields.child("spec")
    timeout = max(spec.integer("scheduleTimeoutSeconds"), 0)
    return PodGroupSpec(spec.integer("minMember"), timeout, parse_min_resources(spec))


_SAVED = ("spec.minMember", "spec.scheduleTimeoutSeconds", "spec.minResources")
POD_GROUP = custom_kind("scheduling.x-k8s.io/v1alpha1", "PodGroup", _parse, *_SAVED)
KOORDINATOR_GROUP = custom_kind("scheduling.sigs.k8s.io/v1alpha1", "PodGroup", _parse, *_SAVED)


def read_pod_group(
    cluster: ClusterView, pod: Pod, name: str, kind: Kind[Resource[PodGroupSpec]] = POD_GROUP
) -> Inferred:
    group, spec = require(cluster, kind, pod, name)
    source = f"minMember of PodGroup {name} ({kind.group})"
    return Inferred(
        spec.size, source, group, timeout_seconds=spec.timeout, min_resources=spec.min_resources
    )


class Koordinator(Dialect):
    kinds = (KOORDINATOR_GROUP,)

    def name(self, pod: Pod) -> str | None:
        return pod.labels.get(KOORDINATOR_LABEL) or None

    def read(self, pod: Pod, _members: Collection[Pod]) -> Inferred:
        return read_pod_group(self.cluster, pod, pod.labels[KOORDINATOR_LABEL], KOORDINATOR_GROUP)
