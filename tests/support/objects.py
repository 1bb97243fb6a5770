"""Builders for the objects that `pilotage.testing` has none for."""

from datetime import UTC, datetime

from pilotage.testing import pod

GANG = "pod-group.scheduling.sigs.k8s.io/name"
SIZE = "pod-group.scheduling.sigs.k8s.io/min-available"
RACK = {"pilotage/gang-topology": "rack"}


def manifest(api_version, kind, name, namespace=None, labels=None, annotations=None, **body):
    metadata = {"name": name, "namespace": namespace, "labels": labels, "annotations": annotations}
    given = {key: value for key, value in metadata.items() if value}
    return {"apiVersion": api_version, "kind": kind, "metadata": given, **body}


def priority_class(name, value, **more):
    return manifest("scheduling.k8s.io/v1", "PriorityClass", name, value=value, **more)


def budget(name, labels, allowed, namespace="default"):
    healthy = {"currentHealthy": 10, "desiredHealthy": 10 - allowed, "expectedPods": 10}
    status = {"disruptionsAllowed": allowed, "observedGeneration": 1, **healthy}
    spec = {"selector": {"matchLabels": labels}, "maxUnavailable": allowed}
    return manifest("policy/v1", "PodDisruptionBudget", name, namespace, spec=spec, status=status)


def gang(name, size, count=None, timeout=None, annotations=None, **each):
    """`count` members named `NAME-0`, `NAME-1` and so on, of a gang that needs `size`."""
    notes = {"gang.scheduling.koordinator.sh/waiting-time": timeout} if timeout else {}
    return [
        pod(
            f"{name}-{i}",
            labels={GANG: name, SIZE: str(size)},
            annotations=notes | (annotations or {}),
            **each,
        )
        for i in range(size if count is None else count)
    ]


def made_by(kind, name, *pods):
    """These pods, as the controller of that name would make them."""
    version = "batch/v1" if kind == "Job" else "apps/v1"
    owner = {"apiVersion": version, "kind": kind, "name": name, "uid": name, "controller": True}
    return [each | {"metadata": each["metadata"] | {"ownerReferences": [owner]}} for each in pods]


def member(name, size, of="job", labels=None, **each):
    """One member of a gang that needs `size`."""
    return pod(name, labels={GANG: of, SIZE: str(size), **(labels or {})}, **each)


def affinity(kind, labels, key="kubernetes.io/hostname"):
    """`kind` is podAffinity or podAntiAffinity."""
    term = {"topologyKey": key, "labelSelector": {"matchLabels": labels}}
    return {kind: {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}


def gpu_quota(gpus, namespace="default"):
    """The arguments of a PoolQuota on all nodes."""
    entry = {"name": "team", "namespaces": [namespace], "nodeSelector": {}}
    entry["limits"] = {"nvidia.com/gpu": gpus}
    return {"PoolQuota": {"quotas": [entry]}}


def running(manifest, since="2026-01-01T00:00:00Z"):
    ready = [{"type": "Ready", "status": "True"}]
    return manifest | {"status": {"phase": "Running", "startTime": since, "conditions": ready}}


def unschedulable(made, message="0/1 nodes are available"):
    condition = {"type": "PodScheduled", "status": "False", "message": message}
    return made | {"status": {"conditions": [condition]}}


GATED = {"schedulingGates": [{"name": "pilotage/queue"}]}
ENDS = {"restartPolicy": "Never"}


def created(moment, *pods):
    """These pods, with that many seconds since the epoch as their creation time."""
    stamp = {"creationTimestamp": datetime.fromtimestamp(moment, UTC).isoformat()}
    return [each | {"metadata": each["metadata"] | stamp} for each in pods]
