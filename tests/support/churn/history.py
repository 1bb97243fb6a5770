"""What the API server's watches showed, as the states that the cluster went through."""

import json
import threading
import time
from typing import NamedTuple

import httpx

from tests.support.objects import GANG, SIZE

GPU, GPU_MEMORY = "nvidia.com/gpu", "nvidia.com/gpumem"
TOPOLOGY = "pilotage/gang-topology"
WATCHED = ("/api/v1/pods", "/api/v1/nodes", "/apis/apps/v1/replicasets")


class Pod(NamedTuple):
    """`size` is that of its gang, or 0. A `victim` was preempted or evicted."""

    name: str
    namespace: str
    owner: str
    asks: dict
    selector: dict
    priority: int
    size: int = 0
    topology: str = ""
    node: str = ""
    nominated: str = ""
    phase: str = "Pending"
    terminating: bool = False
    victim: bool = False
    message: str = ""
    created: str = ""
    restarts: bool = True
    ungated: bool = True

    @property
    def holds(self):
        return bool(self.node) and self.phase not in ("Succeeded", "Failed")

    @property
    def waits(self):
        return not self.node and self.phase == "Pending" and not self.terminating

    @property
    def stays(self):
        return self.holds and not (self.terminating or self.victim)


class Node(NamedTuple):
    """`labels` are all that a Node of this name has had. An `open` one exists, with no taint.

    One that has `returned` was registered a second time.
    """

    offers: dict
    labels: dict
    open: bool
    uid: str = ""
    returned: bool = False


class State(NamedTuple):
    """`changed` names the pod whose event led here. `succeeded` has pods' names by owner."""

    time: float
    pods: dict
    nodes: dict
    replicas: dict
    succeeded: dict
    changed: str = ""


def _amounts(quantities):
    """The churn writes only whole numbers, which the API server shortens to the likes of 4k."""
    known = quantities.keys() & {"cpu", GPU, GPU_MEMORY}
    return {name: int(quantities[name].replace("k", "000")) for name in known}


def _read_pod(raw):
    metadata, spec, status = raw["metadata"], raw["spec"], raw["status"]
    conditions = {each["type"]: each for each in status.get("conditions", ())}
    labels = metadata.get("labels", {})
    return Pod(
        metadata["name"],
        metadata["namespace"],
        labels["app"],
        _amounts(spec["containers"][0]["resources"]["requests"]),
        spec.get("nodeSelector", {}),
        spec["priority"],
        int(labels[SIZE]) if GANG in labels else 0,
        metadata.get("annotations", {}).get(TOPOLOGY, ""),
        spec.get("nodeName", ""),
        status.get("nominatedNodeName", ""),
        status["phase"],
        "deletionTimestamp" in metadata,
        conditions.get("DisruptionTarget", {}).get("status") == "True",
        conditions.get("PodScheduled", {}).get("message", ""),
        metadata["creationTimestamp"],
        spec["restartPolicy"] == "Always",
        not spec.get("schedulingGates"),
    )


def _after(state, seen, raw, deleted):
    name, state = raw["metadata"]["name"], state._replace(time=seen, changed="")
    if raw["kind"] == "ReplicaSet":
        replicas = 0 if deleted else raw["spec"]["replicas"]
        return state._replace(replicas=state.replicas | {name: replicas})
    if raw["kind"] == "Node":
        labels = (state.nodes[name].labels if name in state.nodes else {}) | raw["metadata"][
            "labels"
        ]
        offers = _amounts(raw["status"]["allocatable"])
        if register := raw["metadata"].get("annotations", {}).get("hami.io/node-nvidia-register"):
            [card] = json.loads(register)
            offers[GPU_MEMORY] = card["devmem"]
        uid = state.nodes[name].uid if name in state.nodes else raw["metadata"]["uid"]
        is_open = not (deleted or raw["spec"].get("taints"))
        node = Node(offers, labels, is_open, uid, returned=uid != raw["metadata"]["uid"])
        return state._replace(nodes=state.nodes | {name: node})
    pod = _read_pod(raw)
    state = state._replace(pods=state.pods | {name: pod}, changed=name)
    if pod.phase == "Succeeded":
        done = {*state.succeeded.get(pod.owner, ()), name}
        state = state._replace(succeeded=state.succeeded | {pod.owner: done})
    if deleted:
        del state.pods[name]
    return state


class History:
    """Start it on an empty cluster. Its threads end with the API server."""

    def __init__(self, plane):
        self.events, self._states, self._applied = [], [State(0, {}, {}, {}, {})], []
        self._threads = []
        for path in WATCHED:
            version = plane.call("GET", path)["metadata"]["resourceVersion"]
            thread = threading.Thread(target=self._watch, args=(plane, path, version), daemon=True)
            thread.start()
            self._threads.append(thread)

    def states(self):
        """In the order of etcd's revisions, which is one order for all kinds."""
        assert all(each.is_alive() for each in self._threads), "a watch has ended"
        events = sorted(self.events, key=lambda each: each[0])
        same = [new is old for new, old in zip(events, self._applied, strict=False)]
        kept = [*same, False].index(False)
        self._states, self._applied = self._states[: kept + 1], events
        for _, seen, raw, deleted in events[kept:]:
            self._states.append(_after(self._states[-1], seen, raw, deleted))
        return self._states

    def _watch(self, plane, path, version):
        try:
            while True:
                params = {"watch": "true", "resourceVersion": version}
                with plane.http.stream("GET", path, params=params, timeout=None) as response:
                    for event in map(json.loads, response.iter_lines()):
                        assert event["type"] != "ERROR", event
                        version = event["object"]["metadata"]["resourceVersion"]
                        deleted = event["type"] == "DELETED"
                        self.events.append((int(version), time.time(), event["object"], deleted))
        except httpx.TransportError:
            return
