"""The four verbs behind the real kube-scheduler."""

from collections import Counter

from pilotage.testing import node, pod
from tests.support.objects import priority_class
from tests.support.processes import wait_for
from tests.support.serving import RULES, policy

CLOSED = {"closed": "yes"}


def test_pods_are_filtered_scored_and_bound(plane, stack, mode):
    best = {"favourite": "yes"}
    plane.create(
        node("big", cpu=64), node("closed", labels=CLOSED | best), node("liked", labels=best)
    )
    server = stack(mode, ["NoClosedNodes", {"name": "Favourite", "weight": 10}], load=RULES)
    plane.create(*(pod(f"web-{i}", cpu=1) for i in range(3)))
    assert set(plane.wait_bound(3).values()) == {"liked"}
    wait_for(lambda: server.metric("decisions_total", verb="bind", outcome="bound") == 3)
    assert server.metric("decisions_total", verb="prioritize") == (3 if mode == "advise" else 0)
    wait_for(lambda: server.metric("claims") == 0)


def test_a_burst_fills_nodes_exactly(plane, stack, mode):
    plane.create(*(node(f"n{i}", cpu=4) for i in range(10)))
    server = stack(mode)
    plane.create_many(pod(f"p{i}", cpu="500m") for i in range(90))
    plane.wait_bound(80)
    plane.wait_message("Insufficient cpu", count=10)
    assert set(Counter(plane.bound().values()).values()) == {8}
    assert server.metric("decisions_total", outcome="error") == 0


def test_a_choice_counts_before_the_watch_reports_it(plane, stack, mode):
    plane.create(node("a", labels={"slots": "2"}), node("b", labels={"slots": "3"}))
    server = stack(mode, ["Slots"], load=RULES)
    plane.create_many(pod(f"p{i}", resources={"example.com/slot": 1}) for i in range(20))
    plane.wait_bound(5)
    plane.wait_message("no free slot", count=15)
    assert Counter(plane.bound().values()) == {"a": 2, "b": 3}
    assert server.metric("decisions_total", verb="bind") == 5


def test_preemption_goes_only_where_the_pod_is_welcome(plane, stack, mode):
    plane.create(priority_class("high", 1000), priority_class("middle", 10))
    plane.create(node("closed", cpu=2, labels=CLOSED), node("open", cpu=2))
    # Left to itself, kube-scheduler would take the victim of lower priority.
    plane.create(pod("cheap", cpu=2, node="closed"))
    plane.create(pod("dear", cpu=2, node="open", priorityClassName="middle"))
    stack(mode, ["NoClosedNodes"], load=RULES)
    plane.create(pod("urgent", cpu=2, priorityClassName="high"))
    plane.wait_bound(1, "urgent")
    assert plane.bound() == {"cheap": "closed", "urgent": "open"}


def test_nobody_dies_for_a_pod_that_would_be_rejected(plane, stack, mode):
    plane.create(priority_class("high", 1000), node("closed", cpu=2, labels=CLOSED))
    plane.create(pod("cheap", cpu=2, node="closed"))
    server = stack(mode, ["NoClosedNodes"], load=RULES)
    plane.create(pod("urgent", cpu=2, priorityClassName="high"))
    plane.wait_message("no candidate node for preemption", "urgent")
    assert plane.bound() == {"cheap": "closed"}
    assert server.metric("claims") == 0


def test_a_rejected_pod_is_woken_when_the_reason_ends(plane, stack, mode, tmp_path):
    gate = tmp_path / "open"
    (tmp_path / "gate.py").write_text(
        "import os\n"
        "from pilotage.framework import Plugin, Reject\n"
        "class Gate(Plugin):\n"
        "    refresh_seconds = 0.05\n"
        "    open = False\n"
        "    def refresh(self):\n"
        f"        self.open = os.path.exists({str(gate)!r})\n"
        "        self.changed()\n"
        "    def filter(self, pod, node):\n"
        "        return None if self.open else Reject('the gate is shut')\n"
    )
    plane.create(priority_class("high", 1000), *(node(f"n{i}") for i in range(6)))
    # With these about, kube-scheduler tries to preempt after each rejection.
    plane.create(*(pod(f"low-{i}", node=f"n{i}") for i in range(6)))
    server = stack(mode, ["Gate"], load=["gate.py"])
    plane.create(pod("web", priorityClassName="high"))
    plane.wait_message("the gate is shut", "web")
    wait_for(lambda: server.metric("plugin_calls_total", hook="refresh") > 60)
    assert server.metric("decisions_total", verb="filter") <= 4
    assert server.metric("actions_total") == 0
    gate.touch()
    plane.wait_bound(1, "web")
    assert server.metric("actions_total", action="wake") == 1


def test_whole_nodes_work_too(plane, serve, scheduler):
    plane.create(
        priority_class("high", 1000),
        node("closed", labels=CLOSED),
        node("a", cpu=2),
        node("b", cpu=2),
    )
    server = serve(
        "--kubeconfig", plane.kubeconfig, config=policy("advise", ["NoClosedNodes"], load=RULES)
    )
    config = server.scheduler_config()
    for extender in config["extenders"]:
        extender["nodeCacheCapable"] = False
    scheduler(config)
    plane.create(pod("low-0", cpu=2), pod("low-1", cpu=2))
    assert sorted(plane.wait_bound(2).values()) == ["a", "b"]
    plane.create(pod("urgent", cpu=2, priorityClassName="high"))
    assert plane.wait_bound(1, "urgent")["urgent"] != "closed"
    assert len(plane.bound()) == 2


def test_a_pod_is_steered_to_the_only_node_outside_the_sample(plane, stack, mode):
    plane.create_many(node(f"n{i}", labels={} if i == 777 else CLOSED) for i in range(1000))
    server = stack(mode, ["NoClosedNodes"], load=RULES, percentageOfNodesToScore=10)
    plane.create_many(pod(f"p{i}") for i in range(20))
    assert set(plane.wait_bound(20).values()) == {"n777"}
    assert server.metric("actions_total", action="steer") >= 1
    wait_for(lambda: server.metric("claims") == 0)
