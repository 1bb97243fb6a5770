"""`simulate`, against real drains and rollouts on a control plane with its controllers.

`DRAIN_SEEDS=10-30` runs other seeds.
"""

import json
import os
import re
import time
from collections import Counter

import pytest

from pilotage import testing
from tests.support.applied import workload
from tests.support.control_plane import path_of
from tests.support.controllers import managed_plane
from tests.support.kubelet import is_ready
from tests.support.processes import wait_for
from tests.support.random_drains import App, random_drain
from tests.support.serving import pilotage, start_scheduler

FIRST, _, LAST = os.environ.get("DRAIN_SEEDS", "1").partition("-")
BUDGETS = "/apis/policy/v1/poddisruptionbudgets"
# Nothing shows that the scheduler will not retry a pod, but that its back-off has passed.
QUIET_SECONDS = 2.5
PASSING = "ephemeral volume controller|not found|being deleted|not owner"


@pytest.fixture
def managed(tmp_path):
    """A control plane of its own with the controllers and the scheduler, and its kubelet."""
    with managed_plane(tmp_path) as (plane, kubelet):
        scheduler = start_scheduler(plane, {"podMaxBackoffSeconds": 1})
        yield plane, kubelet
        scheduler.stop()


def pods_of(app, pods):
    return [each for each in pods.values() if each["metadata"]["labels"]["app"] == app.name]


def is_rejected(pod):
    """For a lasting reason, and not while a controller has yet to make or delete its claim."""
    return any(
        each.get("reason") == "Unschedulable" and not re.search(PASSING, each["message"])
        for each in pod["status"].get("conditions", ())
    )


def is_counted(budget, pods):
    """Whether the disruption controller has counted these pods, or found that it cannot."""
    status = budget["status"]
    failed = any(each["reason"] == "SyncFailed" for each in status.get("conditions", ()))
    counted = "observedGeneration" in status and not status.get("disruptedPods")
    return failed or (counted and status["currentHealthy"] == sum(map(is_ready, pods)))


def settle(plane, apps, lost=()):
    """The pods, once every controller has done its part and the scheduler has answered for all."""
    seen = {"state": None, "since": 0, "busy": []}

    def quiet():
        pods, budgets = plane.pods(), plane.call("GET", BUDGETS)["items"]
        state = [each["metadata"]["resourceVersion"] for each in (*pods.values(), *budgets)]
        if state != seen["state"]:
            seen.update(state=state, since=time.monotonic())
        seen["busy"] = [app.name for app in apps if busy(app, pods_of(app, pods), budgets)]
        return not seen["busy"] and time.monotonic() > seen["since"] + QUIET_SECONDS and pods

    def busy(app, pods, budgets):
        # Of two budgets over one pod, the controller keeps only one up to date.
        own = [each for each in budgets if each["metadata"]["name"].startswith(f"{app.name}-")]
        if len(own) == 1 and not is_counted(own[0], pods):
            return True
        waits = app.ordered and not all(map(is_ready, pods))
        gone = sum(name.startswith(f"{app.name}-") for name in lost)
        return (len(pods) < app.replicas - gone and not waits) or any(
            "deletionTimestamp" in each["metadata"]
            or not ("startTime" in each["status"] or is_rejected(each))
            for each in pods
        )

    return wait_for(quiet, lambda: f"{seen['busy']} to settle: {plane.messages()}", 90)


def evict(plane, pod):
    body = {
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": pod["metadata"]["name"]},
    }
    response = plane.http.post(f"{path_of(pod)}/eviction", json=body)
    assert response.status_code in (201, 429, 500), response.text
    return response.is_success


def drain(plane, apps, nodes, order):
    """Ask again and again, as kubectl does. Returns the pods that are refused, and all pods."""
    for name in nodes:
        plane.call("PATCH", f"/api/v1/nodes/{name}", {"spec": {"unschedulable": True}})
    pods, lost = plane.pods(), []
    left = [each for each in pods.values() if each["spec"].get("nodeName") in nodes]
    left.sort(key=lambda each: order.index(f"default/{each['metadata']['name']}"))
    while True:
        refused, closed = [], set()
        for pod in left:
            # A budget that opens again within the round must not let a later pod go first.
            turn = pod["metadata"]["labels"]["app"], is_ready(pod), pod["status"]["phase"]
            if turn in closed or not evict(plane, pod):
                refused.append(pod)
                closed.add(turn)
            elif "ownerReferences" not in pod["metadata"]:
                lost.append(pod["metadata"]["name"])
        if len(refused) == len(left):
            return refused, pods, lost
        left, pods = refused, settle(plane, apps, lost)


@pytest.mark.parametrize("seed", range(int(FIRST), int(LAST or FIRST) + 1))
def test_a_simulated_drain_blocks_and_strands_what_a_real_one_does(managed, tmp_path, seed):
    (plane, kubelet), (nodes, drained, apps) = managed, random_drain(seed)
    plane.create(*nodes, *(each for app in apps for each in app.objects))
    pods = settle(plane, apps)
    assert all(map(is_ready, pods.values()))
    for app in apps:
        for pod, phase in zip(pods_of(app, pods), app.sick, strict=False):
            kubelet.report(pod, phase, ready=False)
    plane.create(*(each for app in apps for each in app.budgets))
    pods = settle(plane, apps)
    app_of = {f"default/{name}": each["metadata"]["labels"]["app"] for name, each in pods.items()}

    live = "--kubeconfig", plane.kubeconfig
    assert pilotage("snapshot", "saved.json", *live, folder=tmp_path).returncode == 0
    answer, from_snapshot = (
        json.loads(
            pilotage(
                "simulate", "--drain", ",".join(drained), "-ojson", *source, folder=tmp_path
            ).stdout
        )
        for source in (live, ("--snapshot", "saved.json"))
    )
    assert from_snapshot == answer
    said = answer["drain"]

    refused, pods, lost = drain(plane, apps, drained, said["lost"] + said["evicted"])
    assert set(said["refused"]) == {f"default/{each['metadata']['name']}" for each in refused}
    blocked = {each["metadata"]["labels"]["app"] for each in refused}
    assert {each["name"] for each in said["budgets"] if each["blocks"]} == {
        f"default/{each['metadata']['name']}"
        for app in apps
        if app.name in blocked
        for each in app.budgets
    }
    bound = Counter(
        each["metadata"]["labels"]["app"] for each in pods.values() if each["spec"].get("nodeName")
    )
    gone = Counter(app_of[f"default/{name}"] for name in lost)
    stranded = Counter({app.name: app.replicas for app in apps}) - bound - gone
    assert Counter(map(app_of.get, said["stranded"])) == stranded
    asked = len(said["lost"] + said["evicted"])
    print(f"seed {seed}: {asked} to evict, {len(refused)} refused, {stranded.total()} stranded")
    assert refused or stranded


def rolling(**limits):
    return {"rollingUpdate": limits}


# The kind, how many places each of the new pods takes, and the rest of the new spec.
ROLLOUTS = [
    *((kind, None, {}) for kind in ("Deployment", "StatefulSet", "DaemonSet")),
    ("Deployment", None, {"replicas": 5}),
    ("Deployment", 1, {}),
    ("Deployment", 1, {"strategy": rolling(maxUnavailable=0)}),
    ("Deployment", 3, {}),
    ("Deployment", 3, {"strategy": rolling(maxSurge=0, maxUnavailable="60%")}),
    ("Deployment", 2, {"strategy": {"type": "Recreate", "rollingUpdate": None}}),
    ("StatefulSet", 1, {"updateStrategy": rolling(partition=2)}),
    ("StatefulSet", 2, {}),
    ("DaemonSet", 2, {}),
    ("DaemonSet", 3, {}),
    ("DaemonSet", 2, {"updateStrategy": rolling(maxSurge=1, maxUnavailable=0)}),
]


def test_simulated_rollouts_end_where_real_ones_do(managed, tmp_path):
    plane, apps, applied = managed[0], [], []
    for number, (kind, places, spec) in enumerate(ROLLOUTS):
        app = App(f"w{number}", 2 if kind == "DaemonSet" else 4, {}, [])
        size = {} if kind == "DaemonSet" else {"replicas": 4}
        old, new = (testing.pod(app.name, resources={app.resource: n or 1}) for n in (1, places))
        new["spec"]["containers"][0]["image"] += ":2" if places else ""
        app.objects.append(workload(kind, old, **size))
        applied.append(workload(kind, new, **size | spec))
        apps.append(app)
    plane.create(*(testing.node(n, resources={app.resource: 2 for app in apps}) for n in "ab"))
    plane.create(*(app.objects[0] for app in apps))
    before = settle(plane, apps)

    flags = "--kubeconfig", plane.kubeconfig, "-f-", "-ojson"
    done = pilotage("simulate", *flags, folder=tmp_path, stdin=json.dumps(applied).encode())
    answer = json.loads(done.stdout)
    said = {
        part: Counter(key.removeprefix("default/").partition("-")[0] for key in answer[part])
        for part in ("placed", "pending", "removed")
    }
    for each in applied:
        plane.patch(each, {"spec": each["spec"]})

    def count(pods, others, bound):
        uids = {each["metadata"]["uid"] for each in others.values()}
        return Counter(
            each["metadata"]["labels"]["app"]
            for each in pods.values()
            if each["metadata"]["uid"] not in uids and ("nodeName" in each["spec"]) == bound
        )

    def happened():
        after = settle(plane, apps)
        return {
            "placed": count(after, before, bound=True),
            "pending": count(after, before, bound=False),
            "removed": count(before, after, bound=True),
        }

    wait_for(lambda: happened() == said, lambda: f"{said}, not {happened()}")
