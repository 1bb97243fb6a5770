"""Full GPU nodes, and one-pod Jobs that wait for them."""

import time
from collections.abc import Iterator
from datetime import UTC, datetime

from loadtest import generate
from loadtest.generate import Json
from tests.support.objects import created
from tests.support.serving import policy

GPU, GPUS_A_NODE = "nvidia.com/gpu", 8
BACKFILL = policy("decide", ["Backfill"])


def gated(pod: Json) -> Json:
    """As the API server stores it."""
    condition = {"type": "PodScheduled", "status": "False", "reason": "SchedulingGated"}
    pod["spec"]["schedulingGates"] = [{"name": "pilotage/queue"}]
    pod["status"]["conditions"] = [condition]
    return pod


def holders(nodes: list[Json]) -> Iterator[Json]:
    """Running pods that take every GPU. Neighbours in the list are on different nodes."""
    names = [each["metadata"]["name"] for each in nodes if _has_gpus(each)]
    started = datetime.now(UTC).isoformat(timespec="seconds")
    for i, name in enumerate(names * GPUS_A_NODE):
        made = _job_pod(f"holder-{i}", i)
        made["spec"] |= {"nodeName": name, "activeDeadlineSeconds": 7200}
        yield made | {"status": {"phase": "Running", "startTime": started}}


def waiting(count: int, *, gates: bool) -> Iterator[Json]:
    """Oldest first, a second apart, and from each namespace in turn."""
    first = int(time.time()) - count
    for i in range(count):
        [made] = created(first + i, _job_pod(f"waiting-{i:05}", i % generate.NAMESPACES))
        yield gated(made) if gates else made


def whole_node() -> Json:
    """It is older than all that wait, and wants every GPU of a node."""
    [made] = created(int(time.time()) - 10**6, _job_pod("whole-node", 0))
    for amounts in made["spec"]["containers"][0]["resources"].values():
        amounts[GPU] = str(GPUS_A_NODE)
    return gated(made)


def job_of(pod: Json) -> Json:
    [owner] = pod["metadata"]["ownerReferences"]
    metadata = {"name": owner["name"], "uid": owner["uid"]}
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": metadata | {"namespace": pod["metadata"]["namespace"]},
        "spec": {
            "selector": {"matchLabels": {"batch.kubernetes.io/controller-uid": owner["uid"]}},
            "template": {"metadata": {"labels": pod["metadata"]["labels"]}, "spec": pod["spec"]},
        },
        "status": {"active": 1, "startTime": pod["metadata"]["creationTimestamp"]},
    }


def _job_pod(job: str, app: int) -> Json:
    made, uid = generate.pod(f"{job}-0", app, "gpu"), generate.uid(job)
    labels = {"job-name": job, "controller-uid": uid}
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": job, "uid": uid, "controller": True}
    made["metadata"] |= {
        "labels": labels | {f"batch.kubernetes.io/{key}": each for key, each in labels.items()},
        "ownerReferences": [owner],
    }
    made["spec"]["restartPolicy"] = "Never"
    return made


def _has_gpus(node: Json) -> bool:
    return GPU in node["status"]["allocatable"]
