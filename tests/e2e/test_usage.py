"""The usage plugins behind the real kube-scheduler, reading through the real aggregator."""

import time
from collections import Counter

import pytest

from pilotage.testing import node, pod
from tests.support.metrics_server import Metrics, aggregate
from tests.support.objects import priority_class
from tests.support.processes import wait_for
from tests.support.readings import gauge, wait_refreshes
from tests.support.workloads import owned, workload

TOO_BUSY = "node(s) had cpu usage above the threshold"


@pytest.fixture
def metrics(plane):
    source = Metrics()
    with aggregate(plane, source):
        yield source


@pytest.fixture
def sampled(plane, stack, metrics):
    """Starts a plugin on nodes of 10 CPUs, once it has read that they use these many."""

    def start(mode, plugin="LoadAware", cpu=10, **cores):
        for name, used in cores.items():
            plane.create(node(name, cpu=cpu))
            metrics.set(name, used)
        server = stack(mode, [{"name": plugin, "weight": 100}], {plugin: {"intervalSeconds": 0.2}})
        wait_for(lambda: gauge(server, "source_up") == 1)
        return server

    return start


def test_a_burst_between_two_samples_does_not_land_on_the_idlest_node(plane, sampled, mode):
    sampled(mode, cpu=100, idle=1, a=5, b=5, c=5, d=5)
    plane.create_many(pod(f"p{i}", cpu=1) for i in range(50))
    counts = Counter(plane.wait_bound(50).values())
    assert len(counts) == 5
    assert counts["idle"] <= 25


def test_the_threshold_holds_under_a_burst(plane, sampled, mode):
    sampled(mode, a=1, b=1, busy=9)
    plane.create_many(pod(f"p{i}", cpu=1) for i in range(20))
    plane.wait_bound(12)
    plane.wait_message(TOO_BUSY, count=8)
    # 1 + 6 x 0.85 is the most that stays within 6.5.
    assert Counter(plane.bound().values()) == {"a": 6, "b": 6}


def test_a_rejected_pod_waits_quietly_and_starts_with_the_sample(plane, sampled, metrics, mode):
    plane.create(priority_class("high", 1000))
    server = sampled(mode, a=9, b=8)
    plane.create(pod("low", node="a"), pod("web", cpu=1, priorityClassName="high"))
    plane.wait_message(TOO_BUSY, "web")
    wait_refreshes(server, 8)  # The arrival of `low` may earn the pod a second try.
    calls = server.metric("decisions_total")
    for step in range(10):
        metrics.set("a", 9 - step / 10)
        wait_refreshes(server)
    assert server.metric("decisions_total") == calls
    assert server.metric("actions_total") == 0

    metrics.set("b", 1)
    assert plane.wait_bound(1, "web") == {"web": "b"}
    wait_for(lambda: server.metric("actions_total", action="wake") == 1)
    assert "low" in plane.bound()


@pytest.mark.parametrize("fault", ["down", "stale", "empty"])
def test_a_failing_source_never_blocks_a_pod(plane, sampled, metrics, fault):
    server = sampled("advise", a=9)
    plane.create(pod("web", cpu=1))
    plane.wait_message(TOO_BUSY, "web")
    if fault == "down":
        metrics.down = True
    elif fault == "stale":
        metrics.set("a", 9, at=time.time() - 200)
    else:
        metrics.nodes = {}
    plane.wait_bound(1)
    assert gauge(server, "source_up") == (fault != "down")
    assert gauge(server, "nodes_without_sample") == 1
    assert server.metric("plugin_failures_total") == 0


def test_pods_start_in_a_cluster_without_metrics_server(plane, stack):
    plane.create(node("a"))
    server = stack("advise", ["LoadAware"])
    plane.create(pod("web", cpu=7))
    plane.wait_bound(1)
    assert gauge(server, "source_up") == 0


def test_daemons_and_unmeasured_nodes_are_exempt(plane, sampled):
    sampled("decide", busy=9)
    plane.create(owned(pod("agent"), workload("DaemonSet", "agent")), pod("web"))
    plane.wait_message(TOO_BUSY, "web")
    assert plane.wait_bound(1) == {"agent": "busy"}
    plane.create(node("new"))
    assert plane.wait_bound(1, "web") == {"web": "new"}


def test_pods_are_packed_up_to_the_target(plane, sampled, mode):
    sampled(mode, "TargetLoadPacking", idle=0, warm=2, hot=6)
    for number in range(3):
        plane.create(pod(f"p{number}", cpu="600m"))
        plane.wait_bound(number + 1)
    # Each counts as 9%, so the third would take the warm node from 38% past 40%.
    assert plane.bound() == {"p0": "warm", "p1": "warm", "p2": "idle"}
