"""Nobody is evicted in vain, behind the real kube-scheduler and in both modes."""

import threading

import pytest

from pilotage.testing import node, pod
from tests.support.objects import gpu_quota, manifest, member, priority_class, running
from tests.support.processes import wait_for
from tests.support.serving import RULES

HIGH = {"priorityClassName": "high"}
SLOT = {"resources": {"example.com/slot": 1}}
SLOW = {"terminationGracePeriodSeconds": 300}
YOUNG = "2026-06-01T00:00:00Z"


@pytest.fixture(autouse=True)
def classes(plane):
    plane.create(priority_class("high", 1000))


def terminating(plane):
    return sorted(n for n, each in plane.pods().items() if "deletionTimestamp" in each["metadata"])


def test_a_spare_member_goes_before_a_gang_is_broken(plane, stack, mode):
    plane.create(node("a", gpu=2), node("b", gpu=2))
    plane.create(*(running(member(f"rigid-{n}", 2, "rigid", gpu=1, node=n), YOUNG) for n in "ab"))
    plane.create(*(running(member(f"elastic-{n}", 1, "elastic", gpu=1, node=n)) for n in "ab"))
    stack(mode)
    plane.create(pod("urgent", gpu=1, **HIGH))
    plane.wait_bound(1, "urgent")
    assert (len(plane.bound("rigid")), len(plane.bound("elastic"))) == (2, 1)


def test_a_small_pod_goes_before_a_large_young_one(plane, stack, mode):
    plane.create(node("a", gpu=8), node("b", gpu=8), running(pod("big", gpu=8, node="a"), YOUNG))
    plane.create(*(running(pod(f"small-{i}", gpu=1, node="b")) for i in range(8)))
    stack(mode)
    plane.create(pod("urgent", gpu=1, **HIGH))
    assert plane.wait_bound(1, "urgent") == {"urgent": "b"}
    assert (len(plane.bound("big")), len(plane.bound("small"))) == (1, 7)


@pytest.mark.parametrize("gpus", [2, 4], ids=["full nodes", "roomy nodes"])
def test_a_quota_is_freed_on_two_nodes(plane, stack, mode, gpus):
    plane.create(*(node(name, gpu=gpus) for name in "ab"))
    plane.create(
        *(running(pod(f"low-{name}", gpu=1, node=name)) for name in "ab"), pod("bystander")
    )
    stack(mode, ["PoolQuota", "Evictor"], gpu_quota(2))
    plane.create(pod("urgent", gpu=2, **HIGH))
    plane.wait_bound(1, "urgent")
    assert sorted(plane.pods()) == ["bystander", "urgent"]


def test_a_pod_waits_for_the_victim_that_holds_its_quota(plane, stack, mode):
    plane.create(manifest("v1", "Namespace", "other"), node("a", gpu=8))
    plane.create(running(pod("low", gpu=4, node="a", **SLOW)))
    plane.create(running(pod("other", namespace="other", gpu=4, node="a")))
    server = stack(mode, ["PoolQuota", "Evictor"], gpu_quota(5))
    plane.create(pod("first", gpu=4, **HIGH))
    wait_for(lambda: terminating(plane) == ["low"], plane.messages)
    plane.create(node("b", gpu=2), node("c", gpu=2), pod("second", gpu=1, **HIGH))
    wait_for(lambda: server.metric("claims", state="nominated") == 2, plane.messages)
    plane.delete(pod("low"))
    assert sorted(plane.wait_bound(3)) == ["first", "other", "second"]


def test_replacements_preempt_only_if_the_gang_is_then_whole(plane, stack, mode):
    plane.create(*(node(name, gpu=1) for name in "abc"))
    members = [member(f"job-{i}", 3, gpu=1, **HIGH) for i in range(5)]
    stack(mode)
    plane.create(*members[:3])
    _, lost, taken = (node_name for _, node_name in sorted(plane.wait_bound(3).items()))
    plane.delete(members[1])
    plane.delete(members[2])
    plane.create(pod("low", gpu=1, node=lost), pod("peer", gpu=1, node=taken, **HIGH), *members[3:])
    plane.wait_message("no candidate node for preemption", "job", count=2)
    assert "low" in plane.bound()
    plane.delete(pod("peer"))
    plane.wait_bound(3, "job")


def test_a_preemptor_keeps_its_room_when_pilotage_is_killed(plane, stack, mode):
    plane.create(node("a", gpu=1), running(pod("low", gpu=1, node="a", **SLOW)))
    server = stack(mode)
    plane.create(pod("urgent", gpu=1, **HIGH))
    wait_for(lambda: plane.pods()["urgent"]["status"].get("nominatedNodeName"), plane.messages)
    server.process.stop()
    plane.delete(pod("low"))
    plane.wait_message("connection refused", "urgent")
    assert "nominatedNodeName" not in plane.pods()["urgent"]["status"]
    server.restart()
    (sneak,) = plane.create(pod("sneak", gpu=1, schedulerName="asleep"))
    assert server.post("filter", {"Pod": sneak, "NodeNames": ["a"]})["NodeNames"] == []
    assert plane.wait_bound(1) == {"urgent": "a"}


@pytest.mark.parametrize("change", ["deleted", "bound elsewhere", "the Lease is lost"])
def test_no_eviction_follows_a_dry_run_that_the_plan_did_not_outlast(
    plane, stack, proxies, mode, change
):
    lease = manifest("coordination.k8s.io/v1", "Lease", "lead", spec={"holderIdentity": "one"})
    plane.create(lease, node("a", labels={"slots": "1"}), node("b"))
    plane.create(running(pod("low", node="a", **SLOT)))
    proxy, answer = proxies(), threading.Event()

    def evictions():
        return [each.params.get("dryRun") for each in proxy.seen if each.path.endswith("/eviction")]

    def hold_evictions(seen):
        if seen.path.endswith("/eviction"):
            answer.wait(60)

    proxy.fault = hold_evictions
    kubeconfig = plane.write_kubeconfig("proxied", server=proxy.url)
    flags = {"kubeconfig": kubeconfig, "flags": ("--lease", "default/lead")}
    server = stack(mode, ["Slots", "Evictor"], load=RULES, **flags)
    (urgent,) = plane.create(pod("urgent", **SLOT, **HIGH))
    wait_for(evictions, plane.messages)
    # Pilotage's watch stays behind, so it has to ask.
    proxy.flowing.clear()
    if change == "deleted":
        plane.delete(urgent)
    elif change == "bound elsewhere":
        binding = manifest("v1", "Binding", "urgent", target={"name": "b"})
        plane.call("POST", "/api/v1/namespaces/default/pods/urgent/binding", binding)
    else:
        # It would call again at once, and to be called is to lead.
        server.scheduler.stop()
        plane.patch(lease, {"spec": {"holderIdentity": "two"}})
    answer.set()
    wait_for(lambda: server.metric("claims") == 0)
    assert (evictions(), terminating(plane), plane.bound("low")) == (["All"], [], {"low": "a"})
