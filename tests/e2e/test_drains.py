"""`simulate --drain`, against real drains on a control plane with its controllers.

`DRAIN_SEEDS=10-30` runs other seeds.
"""

import json
import os
import time
from collections import Counter
from contextlib import ExitStack

import pytest

from tests.support.control_plane import ControlPlane, path_of
from tests.support.controllers import start_controllers
from tests.support.kubelet import Kubelet, is_ready
from tests.support.processes import wait_for
from tests.support.random_drains import random_drain
from tests.support.serving import pilotage, start_scheduler

FIRST, _, LAST = os.environ.get("DRAIN_SEEDS", "1").partition("-")
BUDGETS = "/apis/policy/v1/poddisruptionbudgets"
# Nothing shows that the scheduler will not retry a pod, but that its back-off has passed.
QUIET_SECONDS = 2.5


@pytest.fixture
def managed(tmp_path):
    """A control plane of its own with the controllers and the scheduler, and its kubelet."""
    with ExitStack() as stack:
        plane = ControlPlane(tmp_path)
        stack.callback(plane.stop)
        stack.callback(start_controllers(plane).stop)
        stack.callback(start_scheduler(plane, {"podMaxBackoffSeconds": 1}).stop)
        yield plane, stack.enter_context(Kubelet(plane))


def pods_of(app, pods):
    return [each for each in pods.values() if each["metadata"]["labels"]["app"] == app.name]


def is_rejected(pod):
    return any(
        each.get("reason") == "Unschedulable" for each in pod["status"].get("conditions", ())
    )


def settle(plane, apps, lost=()):
    """The pods, once every controller has done its part and the scheduler has answered for all."""
    seen = {"state": None, "since": 0, "busy": []}

    def quiet():
        pods, budgets = plane.pods(), plane.call("GET", BUDGETS)["items"]
        state = [each["metadata"]["resourceVersion"] for each in (*pods.values(), *budgets)]
        if state != seen["state"]:
            seen.update(state=state, since=time.monotonic())
        seen["busy"] = [app.name for app in apps if busy(app, pods_of(app, pods))]
        return not seen["busy"] and time.monotonic() > seen["since"] + QUIET_SECONDS and pods

    def busy(app, pods):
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
    print(
        f"seed {seed}: {len(said['lost'] + said['evicted'])} to evict, {len(refused)} refused, {stranded.total()} stranded"
    )
    assert refused or stranded
