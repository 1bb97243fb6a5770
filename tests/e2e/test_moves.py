"""The Defragmenter with the real kube-scheduler, and the ReplicaSet and disruption controllers."""

import json
from contextlib import ExitStack

import pytest

from pilotage.testing import node, pod
from tests.support.applied import workload
from tests.support.chart import account
from tests.support.controllers import managed_plane
from tests.support.kubelet import is_ready
from tests.support.objects import manifest
from tests.support.processes import wait_for
from tests.support.serving import pilotage, policy, start_scheduler

BUDGETS = "/apis/policy/v1/namespaces/default/poddisruptionbudgets"
AT_ONCE = {"Defragmenter": {"afterSeconds": 0, "minRuntimeSeconds": 0, "coolDownSeconds": 0}}


@pytest.fixture
def world(tmp_path, serve):
    """`web` runs on a. Scores would send it to c, but its planned place is on b, the fullest."""
    with ExitStack() as stack:
        plane, _ = stack.enter_context(
            managed_plane(tmp_path, ("replicaset", "disruption"), linger=1)
        )

        roles = account(plane, policy("decide", ["Defragmenter"]))

        def start(mode):
            config = policy(mode, ["Defragmenter"], AT_ONCE)
            server = serve("--kubeconfig", roles, config=config)
            server.scheduler = start_scheduler(plane, server.scheduler_config(), kubeconfig=roles)
            stack.callback(server.scheduler.stop)
            stack.callback(server.stop)
            return server

        yield plane, start


def deploy(plane, allowed):
    spec = {"selector": {"matchLabels": {"app": "web"}}, "maxUnavailable": allowed}
    plane.create(node("a", gpu=4), workload("ReplicaSet", pod("web", gpu=1, cpu=1), replicas=1))
    plane.create(manifest("policy/v1", "PodDisruptionBudget", "web", "default", spec=spec))
    wait_for(lambda: any(map(is_ready, plane.pods().values())), "web to run")
    wait_for(lambda: plane.call("GET", f"{BUDGETS}/web")["status"]["currentHealthy"], "the budget")
    plane.create(node("b", gpu=4), node("c", gpu=3), pod("stays", gpu=2, cpu=4, node="b"))
    return next(name for name in plane.pods() if name.startswith("web"))


def nodes_of(plane):
    return {name: each["spec"].get("nodeName") for name, each in plane.pods().items()}


def events(plane, reason):
    return plane.call("GET", "/api/v1/events", fieldSelector=f"reason={reason}")["items"]


def test_a_budget_stops_a_move_and_then_one_pod_moves_once(world, mode, tmp_path):
    plane, start = world
    server = start(mode)
    web = deploy(plane, 0)
    plane.create(pod("big", gpu=4))

    def plan():
        flags = "--kubeconfig", plane.kubeconfig, "-o", "json"
        return json.loads(pilotage("defragment", *flags, folder=tmp_path).stdout)

    wait_for(lambda: server.metric("actions_total", action="move_search"), "a search")
    assert "budget default/web allows no eviction" in plan()["pending"]["default/big"]
    assert nodes_of(plane) == {web: "a", "stays": "b", "big": None}

    plane.call("PATCH", f"{BUDGETS}/web", {"spec": {"maxUnavailable": 1}})
    wait_for(lambda: nodes_of(plane)["big"], lambda: f"big to start: {plane.messages()}", 60)
    after = nodes_of(plane)
    (replacement,) = after.keys() - {"stays", "big"}
    assert (replacement != web, after[replacement], after["big"]) == (True, "b", "a")
    (moved,) = events(plane, "Moved")
    assert moved["involvedObject"]["name"] == web
    assert "to node b to make room for default/big" in moved["message"]

    searches = server.metric("actions_total", action="move_search")
    plane.create(pod("too-wide", gpu=4))
    wait_for(lambda: server.metric("actions_total", action="move_search") > searches, "a search")
    assert nodes_of(plane) == after | {"too-wide": None}
    assert server.metric("actions_total", action="move") == 1
    assert server.metric("claims") == 0


def test_after_a_restart_in_mid_plan_the_moved_pod_runs_in_its_place(world):
    plane, start = world
    server = start("decide")
    web = deploy(plane, 1)
    plane.create(pod("big", gpu=4, schedulingGates=[{"name": "example.com/test"}]))
    server.scheduler.stop()
    plane.call("PATCH", "/api/v1/namespaces/default/pods/big", {"spec": {"schedulingGates": []}})
    wait_for(lambda: web not in (pods := plane.pods()) and len(pods) == 3, "web to be replaced")
    server.stop()

    start("decide")
    wait_for(lambda: all(nodes_of(plane).values()), lambda: f"all to run: {plane.messages()}", 60)
    assert sorted(nodes_of(plane).values()) == ["a", "b", "b"]
    assert len(events(plane, "Moved")) == 1
