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


def claim_template(class_name, size="1Gi", name="data"):
    return {"metadata": {"name": name}, "spec": claim_spec(class_name, size)}


def tracked_class(name="fast", mode="WaitForFirstConsumer"):
    """A storage class, and its driver, which reports capacity."""
    driver = manifest("storage.k8s.io/v1", "CSIDriver", "lvm.csi", spec={"storageCapacity": True})
    return [storage_class(name, "lvm.csi", mode), driver]


def pool(value, capacity="100Gi", key="kubernetes.io/hostname", **more):
    """The capacity of the class `fast` on the nodes that have this label."""
    body = {"storageClassName": "fast", "nodeTopology": {"matchLabels": {key: value}}, **more}
    return manifest("storage.k8s.io/v1", "CSIStorageCapacity", value, capacity=capacity, **body)


def csi_node(name, **driver):
    drivers = [{"name": "lvm.csi", "nodeID": name, **driver}]
    return manifest("storage.k8s.io/v1", "CSINode", name, spec={"drivers": drivers})


def bound_claim(name, size="1Gi", key=None, value=None, mode="ReadWriteOnce", **more):
    """A claim of the class `fast`, and its volume, which is on the nodes with this label."""
    asked = claim_spec("fast", size, mode)
    spec = {
        "storageClassName": "fast",
        "accessModes": [mode],
        "capacity": {"storage": size},
        "claimRef": {"namespace": "default", "name": name},
        "csi": {"driver": "lvm.csi", "volumeHandle": name},
        **more,
    }
    if key:
        here = {"key": key, "operator": "In", "values": [value]}
        spec["nodeAffinity"] = {"required": {"nodeSelectorTerms": [{"matchExpressions": [here]}]}}
    return [
        manifest("v1", "PersistentVolumeClaim", name, spec=asked | {"volumeName": name}),
        manifest("v1", "PersistentVolume", name, spec=spec, status={"phase": "Bound"}),
    ]


def mounting(claim_name):
    return [{"name": "v", "persistentVolumeClaim": {"claimName": claim_name}}]


def deployed(made, nodes):
    """What a cluster has of a workload that runs a pod on each of these nodes."""
    kind, name, spec = made["kind"], made["metadata"]["name"], made["spec"]
    labels, objects = spec["template"]["metadata"]["labels"], [made]
    if kind == "Deployment":
        labels = labels | {"pod-template-hash": "abc"}
        body = {"replicas": len(nodes), "selector": {"matchLabels": labels}}
        replica_set = manifest("apps/v1", "ReplicaSet", f"{name}-abc", spec=body)
        objects.append(owned(replica_set, kind, name))
        kind, name = "ReplicaSet", f"{name}-abc"
    for number, node_name in enumerate(nodes):
        pod_spec = spec["template"]["spec"] | {"nodeName": node_name}
        each = manifest("v1", "Pod", f"{name}-{number}", labels=labels, spec=pod_spec)
        objects.append(owned(each, kind, name))
        objects[-1]["metadata"]["ownerReferences"][0]["apiVersion"] = made["apiVersion"]
    return objects
