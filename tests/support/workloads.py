"""Controllers, and the pods that they would make."""

import copy

from pilotage.testing import pod
from tests.support.objects import manifest

_VERSIONS = {"Job": "batch/v1", "ReplicationController": "v1"}


def workload(kind, name, replicas=None, **spec):
    labels = {"app": name}
    template = {"metadata": {"labels": labels}, "spec": pod(name)["spec"]}
    if kind == "Job":
        template["spec"]["restartPolicy"] = "Never"
    else:
        spec["selector"] = labels if kind == "ReplicationController" else {"matchLabels": labels}
    if replicas is not None:
        spec["parallelism" if kind == "Job" else "replicas"] = replicas
    version = _VERSIONS.get(kind, "apps/v1")
    return manifest(version, kind, name, "default", spec={"template": template, **spec})


def owned(child, owner):
    child, metadata = copy.deepcopy(child), owner["metadata"]
    reference = {"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": metadata["name"]}
    uid = metadata.get("uid", metadata["name"])
    child["metadata"]["ownerReferences"] = [{**reference, "uid": uid, "controller": True}]
    return child


def replicas(owner, count, start=0, **each):
    name = owner["metadata"]["name"]
    return [owned(pod(f"{name}-{i}", **each), owner) for i in range(start, start + count)]


def preferring(key, value):
    """An `affinity` that draws a pod to the nodes with this label."""
    term = {"matchExpressions": [{"key": key, "operator": "In", "values": [value]}]}
    preferred = [{"weight": 100, "preference": term}]
    return {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": preferred}}
