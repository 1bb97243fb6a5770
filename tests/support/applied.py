"""Builders for what `simulate -f` is given: workloads made from a pod, and their storage."""

from tests.support.objects import manifest


def workload(kind, pod, **spec):
    """A workload with this pod as its template, and of its name."""
    name = pod["metadata"]["name"]
    labels = {"app": name, **pod["metadata"]["labels"]}
    body = {"template": {"metadata": {"labels": labels}, "spec": pod["spec"]}, **spec}
    if kind == "CronJob":
        body = {"schedule": "0 * * * *", "jobTemplate": {"spec": body}}
    elif kind != "Job":
        body["selector"] = {"matchLabels": labels}
    return manifest("batch/v1" if kind.endswith("Job") else "apps/v1", kind, name, spec=body)


def owned(pod, kind="ReplicaSet", name="owner", uid="owner"):
    owner = {"apiVersion": "apps/v1", "kind": kind, "name": name, "uid": uid, "controller": True}
    return pod | {"metadata": pod["metadata"] | {"ownerReferences": [owner]}}


def storage_class(name, provisioner="kubernetes.io/no-provisioner", mode="WaitForFirstConsumer"):
    body = {"provisioner": provisioner, "volumeBindingMode": mode}
    return manifest("storage.k8s.io/v1", "StorageClass", name, **body)


def claim_spec(class_name, size="1Gi", mode="ReadWriteOnce"):
    resources = {"requests": {"storage": size}}
    return {
        "storageClassName": class_name,
        "accessModes": [mode],
        "resources": resources,
    }


def local_volume(name, node_name, class_name="local"):
    here = {"key": "kubernetes.io/hostname", "operator": "In", "values": [node_name]}
    spec = {
        "storageClassName": class_name,
        "accessModes": ["ReadWriteOnce"],
        "capacity": {"storage": "1Gi"},
        "local": {"path": "/data"},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [here]}]}},
    }
    return manifest("v1", "PersistentVolume", name, spec=spec)


def where(result):
    """The node of each pod that `simulate` placed, by its name."""
    return {key.partition("/")[2]: each["node"] for key, each in result["placed"].items()}
