"""Nodes and pods in HAMi's terms, and a stand-in for its device plugin."""

import json
import threading
from collections import Counter

from pilotage.testing import node, pod

REGISTER = "hami.io/node-nvidia-register"
ALLOCATED = "hami.io/vgpu-devices-allocated"
TO_ALLOCATE = "hami.io/vgpu-devices-to-allocate"
LOCK = "hami.io/mutex.lock"


def hami_node(name, devices=1, mib=16000, slots=10, annotations=None, each=None, **more):
    """`each` gives other values for some devices, by index."""
    size = {"count": slots, "devmem": mib, "devcore": 100, "type": "NVIDIA-Tesla T4"}
    cards = [
        {"id": f"GPU-{name}-{i}", "index": i, **size, "health": True, **(each or {}).get(i, {})}
        for i in range(devices)
    ]
    marks = {REGISTER: json.dumps(cards), **(annotations or {})}
    return node(name, **{"cpu": 64, "gpu": devices * slots, "annotations": marks, **more})


def limits(mib=None, cores=None, devices=1, percent=None):
    asked = {"gpu": devices, "gpumem": mib, "gpucores": cores, "gpumem-percentage": percent}
    return {f"nvidia.com/{key}": str(value) for key, value in asked.items() if value}


def share(name, mib=None, cores=None, devices=1, percent=None, **more):
    return pod(name, resources=limits(mib, cores, devices, percent), **more)


def helper(name, mib, sidecar):
    container = {"name": name, "image": "app", "resources": {"limits": limits(mib)}}
    return container | ({"restartPolicy": "Always"} if sidecar else {})


def mib_by_device(annotations):
    used = Counter()
    for each in annotations:
        for device in filter(None, each.get(ALLOCATED, "").replace(";", ":").split(":")):
            name, _, mib, _ = device.split(",")
            used[name] += int(mib)
    return used


class DevicePlugin:
    """Serves the pod that a node's lock names, once it is bound, and then releases the lock.

    The real one needs a GPU and a kubelet. `served` lists the pods in order.
    """

    def __init__(self, plane):
        self.served, self._plane, self._stopped = [], plane, threading.Event()
        self._thread = threading.Thread(target=self._run)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stopped.set()
        self._thread.join()

    def _run(self):
        while not self._stopped.wait(0.03):
            for each in self._plane.call("GET", "/api/v1/nodes")["items"]:
                if lock := each["metadata"].get("annotations", {}).get(LOCK):
                    self._serve(each["metadata"]["name"], *lock.split(",")[1:])

    def _serve(self, node_name, namespace, name):
        found = self._plane.get(pod(name, namespace=namespace))
        if found and found["spec"].get("nodeName") == node_name:
            marks = found["metadata"]["annotations"]
            assert marks[TO_ALLOCATE] == marks[ALLOCATED]
            assert (marks["hami.io/bind-phase"], marks["hami.io/vgpu-node"]) == (
                "allocating",
                node_name,
            )
            done = {"hami.io/bind-phase": "success", TO_ALLOCATE: ";"}
            self._plane.patch(found, {"metadata": {"annotations": done}})
            self.served.append(name)
            self._plane.patch(node(node_name), {"metadata": {"annotations": {LOCK: None}}})
