"""The churn's policy, nodes and workloads, and the things that happen to them."""

import itertools
import random
import time

from pilotage.testing import node, pod
from tests.support.churn import checks
from tests.support.churn.history import GPU, TOPOLOGY
from tests.support.control_plane import path_of
from tests.support.gpus import LOCK, hami_node, limits
from tests.support.objects import GANG, GATED, SIZE, manifest, priority_class
from tests.support.secrets import SECRET
from tests.support.serving import policy
from tests.support.workloads import preferring, workload

PLUGINS = (
    *("PoolQuota", "ReplicaShare", "Evictor", "PreemptionGuard", "GPUShare", "GPUPacking"),
    *("LoadAware", "TargetLoadPacking", "DataLocality"),
)
PRIORITIES = {"low": 0, "medium": 100, "high": 1000}
SHARED, STEADY = {"pool": "shared"}, {"dataset.pilotage/images": "true"}
UNINITIALIZED = {"key": "node.cloudprovider.kubernetes.io/uninitialized", "effect": "NoSchedule"}
MAX_WORKLOADS = 12


def churn_policy(mode, queue):
    quota = {"name": "a100", "namespaces": [checks.QUOTA_NAMESPACE]}
    quota |= {"nodeSelector": checks.QUOTA_NODES, "limits": {GPU: checks.QUOTA_GPUS}}
    share = {"name": "spot", "namespaces": [checks.SHARE_NAMESPACE]}
    share |= {"nodeSelector": checks.SHARE_NODES, "maxPercent": checks.SHARE_PERCENT}
    args = {
        "PoolQuota": {"quotas": [quota]},
        "ReplicaShare": {"rules": [share]},
        # Thresholds rest on estimates, which the history does not show.
        "LoadAware": {"usageThresholds": {"cpu": 0, "memory": 0}},
    }
    queueing = {"Backfill": {"reserveAfterSeconds": 2}} if queue else {}
    return policy(mode, [*PLUGINS, *queueing], args | queueing, podMaxBackoffSeconds=2)


class World:
    """The methods that take `dice` are the things that may happen."""

    def __init__(self, seed, plane, kubelet, history, server, metrics, queue):
        self._plane, self._kubelet, self._history = plane, kubelet, history
        self._server, self._metrics, self._queue = server, metrics, queue
        self._dice, self._numbers = random.Random(seed), itertools.count()
        self._nodes, self._workloads, self._returning = {}, {}, {}
        plane.create(*(priority_class(name, value) for name, value in PRIORITIES.items()))
        plane.create(*(manifest("v1", "Namespace", name) for name in ("ml", "shop")))
        plane.create(
            *(hami_node(f"shared-{i}", cpu=4, labels=SHARED | {"rack": "c"}) for i in "01")
        )
        for labels, gpus in [(checks.QUOTA_NODES, 4)] * 3 + [(checks.SHARE_NODES, 0)] * 2:
            self._add_node(labels, gpus)
        self._add_node(STEADY, 0)

    def step(self, number):
        """Says what it did. Every ten steps have a kill, and a node that goes or comes back."""
        fixed = {3: self.register_node_again, 5: self.kill_pilotage, 8: self.replace_node}
        others = [self.add_workload] * 4 + [self.scale, self.finish_job, self.delete_pod]
        action = fixed.get(number % 10) or self._dice.choice(others)
        if number < 3:
            action = self.add_workload
        for name in list(self._returning):
            next(self._returning[name], None)
        # Its own dice, so that what the cluster happens to hold does not change later steps.
        return f"{action.__name__} {action(random.Random(self._dice.random())) or ''}"

    def tend(self):
        """Do as HAMi's device plugin does: unlock a node once the lock's pod has arrived."""
        for each in self._plane.call("GET", "/api/v1/nodes", labelSelector="pool=shared")["items"]:
            if lock := each["metadata"]["annotations"].get(LOCK):
                name = lock.rpartition(",")[2]
                if any(name == bound.name for _, bound in checks.binds(self._history.states())):
                    same = {"resourceVersion": each["metadata"]["resourceVersion"]}
                    self._plane.http.patch(
                        path_of(node(each["metadata"]["name"])),
                        json={"metadata": same | {"annotations": {LOCK: None}}},
                        headers={"Content-Type": "application/merge-patch+json"},
                    )

    def bring_nodes_back(self):
        while self._returning:
            list(self._returning.popitem()[1])

    def add_workload(self, dice):
        if len(self._workloads) >= MAX_WORKLOADS:
            oldest = self._workloads.pop(next(iter(self._workloads)))
            self._plane.call("DELETE", path_of(oldest), propagationPolicy="Background")
        names = [self._add_workload(dice) for _ in range(1 + (len(self._workloads) < 8))]
        return " ".join(names)

    def scale(self, dice):
        if sets := [each for each in self._workloads.values() if each["kind"] == "ReplicaSet"]:
            chosen, replicas = dice.choice(sets), dice.randint(1, 7)
            self._plane.patch(chosen, {"spec": {"replicas": replicas}})
            return f"{chosen['metadata']['name']} to {replicas}"
        return None

    def finish_job(self, dice):
        if jobs := [name for name, each in self._workloads.items() if each["kind"] == "Job"]:
            name = dice.choice(jobs)
            for each in self._plane.pods().values():
                if (each["metadata"]["labels"]["app"], each["status"]["phase"]) == (
                    name,
                    "Running",
                ):
                    self._kubelet.report(each, "Succeeded", ready=False)
            return name
        return None

    def delete_pod(self, dice):
        if pods := list(self._plane.pods().values()):
            self._plane.delete(chosen := dice.choice(pods), grace=30)
            return chosen["metadata"]["name"]
        return None

    def kill_pilotage(self, dice):
        """Just after a new workload has come, so that it is likely to be in the midst of it."""
        name = self.add_workload(dice)
        time.sleep(dice.random() * 0.5)
        self._server.process.stop()
        self._server.process.start()
        return f"after adding {name}"

    def replace_node(self, dice):
        """The machine is gone, and its pods are deleted as the pod garbage collector would."""
        self.bring_nodes_back()
        name = dice.choice(sorted(self._nodes))
        self._plane.delete(node(name))
        for each in self._plane.pods().values():
            if each["spec"].get("nodeName") == name:
                self._plane.delete(each)
        return f"{name} by {self._add_node(*self._nodes.pop(name)[1:])}"

    def register_node_again(self, dice):
        name = dice.choice(sorted(self._nodes))
        self._plane.delete(node(name))
        self._returning[name] = self._come_back(self._nodes[name][0], dice.randint(0, 2))
        return name

    def _come_back(self, made, steps_away):
        """Under its running pods, and at first with no labels and a taint."""
        yield from range(steps_away)
        name = made["metadata"]["name"]
        bare = {"metadata": node(name)["metadata"], "spec": {"taints": [UNINITIALIZED]}}
        self._plane.create(made | bare)
        yield from range(2)
        self._plane.patch(made, {"metadata": made["metadata"], "spec": {"taints": None}})

    def _add_node(self, labels, gpus):
        number = next(self._numbers)
        name = f"{'gpu' if gpus else 'cpu'}-{number}"
        made = node(name, cpu=8, gpu=gpus or None, labels=labels | {"rack": "ab"[number % 2]})
        self._nodes[name] = made, labels, gpus
        self._plane.create(made)
        self._metrics.set(name, cores=number % 4)
        return name

    def _add_workload(self, dice):
        sort = dice.choice(["web", "web", "train", "train", "batch", "infer"])
        priority = dice.choice(list(PRIORITIES))
        name = f"{sort}-{priority}-{next(self._numbers)}"
        kind = "ReplicaSet" if sort in ("web", "infer") else dice.choice(["Job", "ReplicaSet"])
        count, labels, notes = dice.randint(2, 5), {"app": name}, {}
        namespace, asks = "default", {"cpu": dice.randint(1, 4)}
        if sort == "web":
            namespace, notes = "shop", {"pilotage/datasets": "images"}
            asks["affinity"] = preferring("capacity", "spot")
        elif sort == "train":
            namespace = dice.choice(["ml", "ml", "default"])
            asks = {"cpu": 1, "gpu": dice.choice([1, 1, 2, 3]), "nodeSelector": checks.QUOTA_NODES}
        elif sort == "infer":
            memory = limits(mib=dice.choice([4000, 6000, 10000]))
            asks = {"cpu": 1, "resources": memory, "nodeSelector": SHARED}
        if sort in ("train", "batch") and dice.random() < 0.65:
            labels |= {GANG: name, SIZE: str(max(count - dice.choice([0, 0, 1]), 2))}
            notes = {TOPOLOGY: "rack"} if dice.random() < 0.25 else {}
        made = workload(kind, name, count)
        made["metadata"]["namespace"] = namespace
        template = made["spec"]["template"]
        template["metadata"] = {"labels": labels, "annotations": notes | SECRET}
        template["spec"] |= pod(name, priorityClassName=priority, **asks)["spec"]
        if self._queue and dice.random() < 0.5:
            template["spec"] |= GATED
        if kind == "Job":
            made["spec"] |= {"completions": count, "backoffLimit": 1000}
        [self._workloads[name]] = self._plane.create(made)
        return name
