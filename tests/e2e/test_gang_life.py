"""Gangs over their whole life, behind the real kube-scheduler and in both modes.

No controller runs here: the tests make the pods that a Job or a ReplicaSet would.
"""

import pytest

from pilotage.testing import node, pod
from tests.support.objects import (
    GANG,
    affinity,
    budget,
    gang,
    made_by,
    member,
    priority_class,
    running,
)
from tests.support.processes import wait_for
from tests.support.readings import settled
from tests.support.serving import pilotage

HIGH = {"priorityClassName": "high"}


def job(name, count=3, size=3, start=0, kind="Job"):
    pods = (member(f"{name}-{i}", size, gpu=1) for i in range(start, start + count))
    return made_by(kind, name, *pods)


def end(plane, name, phase):
    plane.patch(pod(name), {"status": {"phase": phase}}, "status")


def test_members_that_a_running_pod_does_not_repel_start(plane, stack, mode):
    repelling = affinity("podAntiAffinity", {"role": "chief"})
    plane.create(node("a"), pod("guard", node="a", affinity=repelling))
    server = stack(mode)
    plane.create(member("job-0", 2, labels={"role": "chief"}), *gang("job", 2, count=3)[1:])
    assert sorted(plane.wait_bound(2, "job")) == ["job-1", "job-2"]
    settled(server)


def test_a_plan_outlives_a_spare_member(plane, stack, mode):
    plane.create(node("a", gpu=3))
    server, members = stack(mode), gang("job", 2, count=3, gpu=1)
    members[1]["spec"]["schedulerName"] = "asleep"
    plane.create(members[1], members[0])
    wait_for(lambda: server.metric("claims", state="binding") == 1)
    plane.create(member("job-3", 2, gpu=1, schedulerName="asleep"))
    plane.delete(members[1])
    plane.create(members[2])
    assert sorted(plane.wait_bound(2)) == ["job-0", "job-2"]
    assert server.metric("decisions_total", verb="bind", outcome="error") == 0


def test_a_small_head_of_higher_priority_starts_with_its_gang(plane, stack, mode):
    plane.create(priority_class("high", 1000), node("a", cpu=4), node("b", cpu=4), node("c", cpu=5))
    plane.create(member("head", 3, cpu=1, **HIGH), *gang("job", 3, cpu=4))
    server = stack(mode)
    assert plane.wait_bound(4)["head"] == "c"
    settled(server)


def test_workers_with_affinity_to_their_leader_start(plane, stack, mode):
    plane.create(node("roomy", cpu=64, gpu=1), node("gpu", cpu=2, gpu=2))
    server, leader = stack(mode), {"role": "leader"}
    plane.create(*gang("job", 3, count=2, gpu=1, affinity=affinity("podAffinity", leader)))
    plane.wait_message("didn't match pod affinity rules", count=2)
    plane.create(member("leader", 3, labels=leader, cpu=1))
    assert set(plane.wait_bound(3).values()) == {"gpu"}
    settled(server)


@pytest.mark.parametrize("others", ["deleted", "in a sister Job"])
def test_a_retry_starts_when_the_others_have_succeeded(plane, stack, mode, others):
    plane.create(node("a", gpu=3))
    server = stack(mode)
    done = job("run", 2, start=1) if others == "deleted" else job("sister", 2)
    plane.create(*job("run", 1), *done)
    plane.wait_bound(3)
    for each in done:
        end(plane, each["metadata"]["name"], "Succeeded")
        if others == "deleted":
            plane.delete(each)
    end(plane, "run-0", "Failed")
    plane.create(*job("run", 1, start=9))
    plane.wait_bound(1, "run-9")
    settled(server)


def test_a_rollout_raises_the_minimum(plane, stack, mode):
    plane.create(node("a", gpu=4))
    server, old = stack(mode), job("old", 2, size=2, kind="ReplicaSet")
    plane.create(*old)
    plane.wait_bound(2)
    for number, replaced in enumerate([*old, None]):
        plane.create(*job("new", 1, start=number, kind="ReplicaSet"))
        plane.wait_bound(number + 1, "new")
        if replaced:
            plane.delete(replaced)
    settled(server)


def test_a_second_run_starts_whole_or_waits(plane, stack, mode):
    plane.create(node("a", gpu=4))
    server = stack(mode)
    plane.create(*job("one"))
    plane.wait_bound(3)
    plane.create(*job("two", 1))
    plane.wait_message("waiting for members: 1 of 3 exist", "two")
    plane.create(*job("two", 1, start=1))
    plane.wait_message("waiting for members: 2 of 3 exist", "two-1")
    plane.create(*job("two", 1, start=2))
    plane.wait_message("1 of 3 members fit", "two-2")
    assert plane.bound("two") == {}
    for i in range(3):
        end(plane, f"one-{i}", "Succeeded")
    plane.wait_bound(3, "two")
    settled(server)


def test_a_broken_gang_is_reported_and_may_be_evicted(plane, stack, mode, tmp_path):
    plane.create(priority_class("high", 1000), *(node(f"n{i}", gpu=8) for i in range(3)))
    plane.create(*(running(member(f"job-{i}", 3, gpu=8, node=f"n{i}")) for i in range(3)))
    server = stack(mode, ["Evictor"], {"Evictor": {"brokenGangSeconds": 1}})
    guarded = budget("job", {GANG: "job"}, allowed=1)
    plane.create(guarded, pod("urgent", gpu=8, **HIGH))
    plane.wait_bound(1, "urgent")
    report = pilotage("diagnose", "--kubeconfig", plane.kubeconfig, folder=tmp_path).stdout.decode()
    assert "only 2 of 3 members run" in report
    assert "hold 16 nvidia.com/gpu" in " ".join(report.split())
    plane.delete(guarded)
    wait_for(lambda: list(plane.pods()) == ["urgent"], plane.bound)
    wait_for(lambda: server.metric("actions_total", action="evict") == 2)
