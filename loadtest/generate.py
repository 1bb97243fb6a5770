"""A cluster of any size, and pods to place on it, shaped like those of a real API server.

python -m loadtest.generate NODES PODS > cluster.json
"""

import argparse
import random
import sys
import uuid
from collections.abc import Iterator
from typing import Any, BinaryIO

import orjson

Json = dict[str, Any]

ZONE, HOST = "topology.kubernetes.io/zone", "kubernetes.io/hostname"
REPLICAS = 30
NAMESPACES = 50
CREATED = "2026-01-01T00:00:00Z"
SHAPES = ("plain", "spread", "selective", "gpu")


def node_name(i: int) -> str:
    return f"ip-10-{i // 250}-{i % 250}-{i * 7 % 251}.ec2.internal"


def uid(text: str) -> str:
    return str(uuid.uuid5(uuid.NAMESPACE_DNS, text))


def node(i: int) -> Json:
    """One node in ten has GPUs. A rack has 20 nodes."""
    name, gpus = node_name(i), i % 10 == 0
    amounts = {"cpu": "64", "memory": "256Gi", "ephemeral-storage": "500Gi", "pods": "110"}
    amounts |= {"nvidia.com/gpu": "8"} if gpus else {}
    labels = {HOST: name, ZONE: f"zone-{i // 20 % 3}", "rack": f"rack-{i // 20}"}
    labels |= {
        "kubernetes.io/os": "linux",
        "kubernetes.io/arch": "amd64",
        "pool": "gpu" if gpus else "cpu",
    }
    images = [{"names": [_image((i + k) % 200)], "sizeBytes": 10**8 * (k + 1)} for k in range(10)]
    ready = {"type": "Ready", "status": "True", "lastHeartbeatTime": CREATED}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "spec": {},
        "metadata": {
            "name": name,
            "uid": uid(name),
            "creationTimestamp": CREATED,
            "labels": labels,
        },
        "status": {
            "capacity": amounts,
            "allocatable": amounts,
            "images": images,
            "conditions": [ready],
        },
    }


def pod(name: str, app: int, shape: str = "plain") -> Json:
    """A pending replica of the workload numbered `app`."""
    labels = {"app": f"app-{app}", "pod-template-hash": f"{app * 7919:010x}"}
    requests = {"cpu": f"{100 + app % 8 * 100}m", "memory": f"{256 + app % 5 * 256}Mi"}
    limits = {"memory": "2Gi"} | ({"nvidia.com/gpu": "1"} if shape == "gpu" else {})
    token = f"kube-api-access-{uid(name)[:5]}"
    container = {
        "name": "main",
        "image": _image(app % 200),
        "ports": [{"containerPort": 8080, "protocol": "TCP"}],
        "env": [{"name": f"SETTING_{k}", "value": f"value-{k}"} for k in range(6)],
        "resources": {"requests": limits | requests, "limits": limits},
        "volumeMounts": [
            {"name": token, "mountPath": "/var/run/secrets/kubernetes.io/serviceaccount"}
        ],
    }
    spec = {
        "containers": [container],
        "priority": 0,
        "schedulerName": "default-scheduler",
        "serviceAccountName": "default",
        "volumes": [
            {"name": token, "projected": {"sources": [{"serviceAccountToken": {"path": "token"}}]}}
        ],
        "tolerations": [
            {
                "key": f"node.kubernetes.io/{key}",
                "operator": "Exists",
                "effect": "NoExecute",
                "tolerationSeconds": 300,
            }
            for key in ("not-ready", "unreachable")
        ],
        **_placement(shape, {"matchLabels": {"app": labels["app"]}}),
    }
    metadata = {
        "name": name,
        "namespace": f"team-{app % NAMESPACES}",
        "uid": uid(name),
        "labels": labels,
    }
    metadata |= {"creationTimestamp": CREATED}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": metadata,
        "spec": spec,
        "status": {"phase": "Pending"},
    }


def running_pod(i: int, nodes: int) -> Json:
    """Workloads of 30 replicas, of which one in five is spread. Each has a ReplicaSet."""
    app = i // REPLICAS
    made = pod(f"app-{app}-{i:x}", app, "spread" if app % 5 == 0 else "plain")
    made["metadata"]["ownerReferences"] = [_owner(app)]
    made["spec"]["nodeName"] = node_name(i * 7919 % nodes)
    resources = made["spec"]["containers"][0]["resources"]
    conditions = (
        "PodReadyToStartContainers",
        "Initialized",
        "Ready",
        "ContainersReady",
        "PodScheduled",
    )
    state = {
        "name": "main",
        "ready": True,
        "restartCount": 0,
        "image": _image(app % 200),
        "imageID": "",
    }
    state |= {
        "containerID": f"containerd://{uid(str(i))}",
        "state": {"running": {"startedAt": CREATED}},
    }
    made["status"] = {
        "phase": "Running",
        "startTime": CREATED,
        "podIP": f"10.{i >> 16}.{i >> 8 & 255}.{i & 255}",
        "conditions": [
            {"type": each, "status": "True", "lastTransitionTime": CREATED} for each in conditions
        ],
        "containerStatuses": [
            state | {"resources": resources, "allocatedResources": resources["requests"]}
        ],
    }
    return made


def mixed_pod(name: str, dice: random.Random) -> Json:
    """Mostly plain, some spread, and a few with a node selector or a GPU."""
    app = dice.randrange(200)
    return pod(name, app, random.Random(app).choices(SHAPES, (60, 25, 10, 5))[0])


def cluster(nodes: int, pods: int) -> Iterator[Json]:
    yield from map(node, range(nodes))
    for app in range(-(-pods // REPLICAS)):
        selector = {"matchLabels": {"app": f"app-{app}"}}
        metadata = {**_owner(app), "namespace": f"team-{app % NAMESPACES}"}
        yield {
            "apiVersion": "apps/v1",
            "kind": "ReplicaSet",
            "metadata": {key: metadata[key] for key in ("name", "namespace", "uid")},
            "spec": {"replicas": REPLICAS, "selector": selector},
        }
    yield from (running_pod(i, nodes) for i in range(pods))


def write_snapshot(out: BinaryIO, objects: Iterator[Json]) -> None:
    out.write(b'{"apiVersion":"v1","kind":"List","items":[')
    for i, each in enumerate(objects):
        out.write(b",\n" * bool(i) + orjson.dumps(each))
    out.write(b"]}\n")


def _placement(shape: str, selector: Json) -> Json:
    if shape == "selective":
        return {"nodeSelector": {"pool": "cpu", ZONE: "zone-1"}}
    if shape != "spread":
        return {}
    apart = {"weight": 100, "podAffinityTerm": {"topologyKey": HOST, "labelSelector": selector}}
    constraint = {"maxSkew": 1, "topologyKey": ZONE, "whenUnsatisfiable": "DoNotSchedule"}
    return {
        "topologySpreadConstraints": [constraint | {"labelSelector": selector}],
        "affinity": {
            "podAntiAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [apart]}
        },
    }


def _owner(app: int) -> Json:
    name = f"app-{app}"
    return {
        "apiVersion": "apps/v1",
        "kind": "ReplicaSet",
        "name": name,
        "uid": uid(name),
        "controller": True,
    }


def _image(number: int) -> str:
    return f"registry.example.com/app-{number}:1.0"


def main() -> None:
    parser = argparse.ArgumentParser(
        "python -m loadtest.generate", description="Write a snapshot to standard output."
    )
    parser.add_argument("nodes", type=int, help="how many nodes, at least 1")
    parser.add_argument("pods", type=int, help="how many running pods")
    options = parser.parse_args()
    if options.nodes < 1 or options.pods < 0:
        parser.error("there must be at least 1 node, and 0 or more pods")
    write_snapshot(sys.stdout.buffer, cluster(options.nodes, options.pods))


if __name__ == "__main__":
    main()
