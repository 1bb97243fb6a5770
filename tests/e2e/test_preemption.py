"""Preemption behind the real kube-scheduler, in both modes."""

import pytest

from pilotage.testing import node, pod
from tests.support.binaries import KUBERNETES_VERSION
from tests.support.objects import budget, gang, priority_class, running
from tests.support.processes import wait_for
from tests.support.serving import RULES

HIGH = {"priorityClassName": "high"}
SLOT = {"resources": {"example.com/slot": 1}}
SLOW = {"terminationGracePeriodSeconds": 300}

recalls = pytest.mark.skipif(
    KUBERNETES_VERSION < "1.33", reason="In 1.32 the end of a nomination wakes no pod"
)


@pytest.fixture(autouse=True)
def classes(plane):
    plane.create(priority_class("high", 1000))


def on(node_name, manifest):
    manifest["spec"]["nodeName"] = node_name
    return manifest


def terminating(plane):
    return sorted(
        name for name, each in plane.pods().items() if "deletionTimestamp" in each["metadata"]
    )


def test_a_lone_pod_is_taken_before_a_gang_is_broken(plane, stack, mode):
    plane.create(*(node(f"n{i}", gpu=1) for i in range(5)))
    # kube-scheduler would take the pod that started last.
    plane.create(running(pod("lone", gpu=1, node="n4"), since="2020-01-01T00:00:00Z"))
    plane.create(
        *(running(on(f"n{i}", member)) for i, member in enumerate(gang("train", 4, gpu=1)))
    )
    stack(mode)
    plane.create(pod("urgent", gpu=1, **HIGH))
    assert plane.wait_bound(1, "urgent") == {"urgent": "n4"}
    assert len(plane.bound("train")) == 4


def test_the_guard_makes_a_budget_binding(plane, stack, mode):
    guarded = budget("db", {"app": "db"}, allowed=0)
    plane.create(
        node("a", gpu=1), guarded, running(pod("db", gpu=1, node="a", labels={"app": "db"}))
    )
    server = stack(mode, ["PreemptionGuard"])
    plane.create(pod("urgent", gpu=1, **HIGH))
    plane.wait_message("no candidate node for preemption", "urgent")
    assert plane.bound() == {"db": "a"}
    assert server.metric("claims") == 0


def test_the_evictor_preempts_for_what_only_pilotage_counts(plane, stack, mode):
    plane.create(node("a", labels={"slots": "1"}), running(pod("low", node="a", **SLOT, **SLOW)))
    server = stack(mode, ["Slots", "Evictor"], load=RULES)
    plane.create(pod("rival", **SLOT))
    plane.wait_message("no free slot", "rival")
    plane.create(pod("urgent", **SLOT, **HIGH))
    wait_for(lambda: terminating(plane) == ["low"], "the eviction")

    def events():
        found = plane.call("GET", "/api/v1/namespaces/default/events")["items"]
        return [
            each
            for each in found
            if each["involvedObject"].get("uid") == plane.pods()["low"]["metadata"]["uid"]
        ]

    assert wait_for(events)[0]["message"] == "Preempted by pod default/urgent on node a"
    assert server.metric("claims", state="nominated") == 1
    plane.delete(pod("low"))
    assert plane.wait_bound(1, "urgent") == plane.bound() == {"urgent": "a"}
    wait_for(lambda: server.metric("claims") == 0)


def test_a_gang_preempts_only_what_it_needs_and_waits_for_slow_victims(plane, stack, mode):
    plane.create(*(node(f"n{i}", gpu=2) for i in range(4)))
    plane.create(*(running(pod(f"low-{i}", gpu=2, node=f"n{i}", **SLOW)) for i in range(4)))
    server = stack(mode)
    plane.create(*gang("job", 4, gpu=1, **HIGH))
    plane.create(pod("rival", gpu=1))
    gone = []
    while len(gone) < 2:
        name = wait_for(lambda: terminating(plane), plane.messages)[0]
        assert plane.bound("job") == {}
        plane.delete(pod(name))
        gone.append(name)
    assert len(set(plane.wait_bound(4, "job").values())) == 2
    assert (len(plane.bound("low")), terminating(plane), plane.bound("rival")) == (2, [], {})
    wait_for(lambda: server.metric("claims") == 0)


def test_a_gang_that_could_not_start_kills_nobody(plane, stack, mode):
    plane.create(node("a", gpu=2), node("b", gpu=2))
    plane.create(pod("low", gpu=2, node="a"), pod("peer", gpu=2, node="b", **HIGH))
    server = stack(mode)
    plane.create(*gang("job", 3, gpu=1, **HIGH))
    plane.wait_message("no candidate node for preemption", "job", count=3)
    assert plane.bound() == {"low": "a", "peer": "b"}
    assert server.metric("claims") == 0


def test_a_held_member_loses_its_claim_and_not_its_life(plane, stack, mode):
    plane.create(node("a", gpu=2))
    server, members = stack(mode), gang("job", 2, gpu=1)
    members[1]["spec"]["schedulerName"] = "asleep"
    plane.create(*reversed(members))
    wait_for(lambda: server.metric("claims", state="binding") == 1)
    plane.create(pod("urgent", gpu=2, **HIGH))
    assert plane.wait_bound(1) == {"urgent": "a"}
    assert sorted(plane.pods()) == ["job-0", "job-1", "urgent"]
    wait_for(lambda: server.metric("claims") == 0)


@recalls
def test_a_pod_preempts_as_soon_as_the_budget_allows(plane, stack):
    db = running(pod("db", gpu=1, node="a", labels={"app": "db"}))
    plane.create(node("a", gpu=1), budget("db", {"app": "db"}, allowed=0), db)
    stack("decide", ["PreemptionGuard"])
    plane.create(pod("urgent", gpu=1, **HIGH))
    plane.wait_message("no candidate node for preemption", "urgent")
    plane.delete(budget("db", {"app": "db"}, allowed=0))
    assert plane.wait_bound(1, "urgent") == plane.bound() == {"urgent": "a"}


@recalls
def test_a_gang_preempts_when_its_last_member_needs_no_victim(plane, stack):
    plane.create(node("a", gpu=1), running(pod("low", gpu=1, node="a")))
    stack("decide")
    worker, launcher = gang("job", 2, gpu=1, **HIGH)[0], gang("job", 2, **HIGH)[1]
    plane.create(worker)
    plane.wait_message("no candidate node for preemption", "job-0")
    plane.create(launcher)
    assert plane.wait_bound(2, "job") == plane.bound()
