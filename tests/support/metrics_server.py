"""A stand-in for metrics-server, which needs kubelets, behind the real API server's aggregator."""

import time
from datetime import UTC, datetime

from tests.support.http_stub import HttpStub
from tests.support.objects import manifest
from tests.support.processes import wait_for

VERSION = "metrics.k8s.io/v1beta1"
ROOT = f"/apis/{VERSION}"


def moment(seconds):
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def usage(cores, gibibytes=1):
    return {"cpu": f"{round(cores * 1e9)}n", "memory": f"{round(gibibytes * 2**20)}Ki"}


class Metrics:
    """What metrics-server would answer. Samples keep their time until they are set again."""

    def __init__(self):
        self.nodes, self.pods, self.down = {}, [], False

    def set(self, name, cores, gibibytes=1, at=None, window="20.04s"):
        self.nodes[name] = {
            "metadata": {"name": name},
            "timestamp": moment(at or time.time()),
            "window": window,
            "usage": usage(cores, gibibytes),
        }

    def answer(self, path):
        if path == ROOT:
            resources = [
                {"name": "nodes", "namespaced": False, "kind": "NodeMetrics", "verbs": ["list"]},
                {"name": "pods", "namespaced": True, "kind": "PodMetrics", "verbs": ["list"]},
            ]
            return 200, {"kind": "APIResourceList", "groupVersion": VERSION, "resources": resources}
        lists = {f"{ROOT}/nodes": list(self.nodes.values()), f"{ROOT}/pods": self.pods}
        if path not in lists:
            return 404, "not found"
        if self.down:
            return 500, {"kind": "Status", "message": "no kubelet answers", "code": 500}
        return 200, {"apiVersion": VERSION, "items": lists[path]}


def aggregate(plane, metrics):
    """Serve `metrics` as an APIService. Returns the stub, for the caller to stop."""
    stub = HttpStub(metrics.answer, plane.authority.issue("metrics-server"))
    address = {"type": "ExternalName", "externalName": "127.0.0.1"}
    spec = {
        "service": {"namespace": "default", "name": "metrics-server", "port": stub.port},
        "group": "metrics.k8s.io",
        "version": "v1beta1",
        "insecureSkipTLSVerify": True,
        "groupPriorityMinimum": 100,
        "versionPriority": 100,
    }
    plane.create(
        manifest("v1", "Service", "metrics-server", "default", spec=address),
        manifest("apiregistration.k8s.io/v1", "APIService", "v1beta1.metrics.k8s.io", spec=spec),
    )

    def nodes():
        return plane.http.get(f"{ROOT}/nodes")

    wait_for(lambda: nodes().is_success, lambda: f"the aggregator: {nodes().text}")
    return stub
