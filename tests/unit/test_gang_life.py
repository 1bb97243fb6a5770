"""Gangs over their whole life: unlike members, retries, rollouts, second runs and broken gangs."""

from datetime import UTC, datetime

import pytest

from pilotage.engine.errors import AttemptError
from pilotage.insight.diagnosis import diagnose, finish
from pilotage.model import HOSTNAME, ZONE
from pilotage.testing import cluster, node, pod
from tests.support.objects import GANG, affinity, budget, gang, made_by, member, unschedulable
from tests.support.rig import Rig

pytestmark = pytest.mark.anyio

LEADER = {"role": "leader"}


def names(prefix, count):
    return [f"{prefix}-{i}" for i in range(count)]


def job(name, count=3, size=3, start=0, kind="Job", **each):
    each = {"gpu": 1} | each
    pods = (member(f"{name}-{i}", size, **each) for i in range(start, start + count))
    return made_by(kind, name, *pods)


@pytest.mark.parametrize("first", ["head", "job-0"])
async def test_a_head_of_higher_priority_starts_with_its_gang(first):
    workers = gang("job", 3, cpu=4)
    rig = Rig(*(node(name, cpu=4) for name in "abc"), node("d", cpu=1), *workers)
    rig.add(member("head", 3, cpu=1, priority=9))
    order = dict.fromkeys([first, "head", *names("job", 3)])
    assert len(await rig.schedule(*order)) == 4


async def test_the_head_is_among_those_that_start_if_not_all_fit():
    rig = Rig(*(node(name, cpu=4) for name in "abc"), *gang("job", 3, cpu=4))
    rig.add(member("head", 3, cpu=1, priority=9))
    assert sorted(await rig.schedule(*names("job", 3), "head")) == ["head", "job-0", "job-1"]


async def test_a_member_never_takes_a_fellows_planned_place():
    rig = Rig(*(node(name, cpu=4) for name in "ab"), *gang("job", 2, cpu=4))
    rig.filter("job-0")
    rig.add(member("head", 2, cpu=1, priority=9))
    assert (rig.filter("head"), rig.preempt("head", a=["job-0"], b=["job-0"])) == ([], {})
    assert sorted(rig.claims) == names("job", 2)


def lonely(worker):
    return unschedulable(worker, "1 node(s) didn't match pod affinity rules")


def with_leader(workers=2, key=HOSTNAME, name="leader", size=None, **each):
    size, role = size or workers + 1, {"role": name}
    near = affinity("podAffinity", role, key)
    followers = (member(f"{name}s-{i}", size, gpu=1, affinity=near, **each) for i in range(workers))
    return [member(name, size, labels=role, cpu=1, **each), *followers]


async def test_a_leader_is_bound_first_where_its_workers_sleep_until_then():
    leader, *workers = with_leader()
    rig = Rig(node("a", gpu=2), leader, *map(lonely, workers), pod("rival", gpu=1))
    assert await rig.schedule("leader", "rival") == {"leader": "a"}
    assert len(await rig.schedule(*names("leaders", 2))) == 3


@pytest.mark.parametrize("doubt", ["another reason", "a resource claim"])
async def test_a_leader_waits_for_workers_that_its_bind_may_not_help(doubt):
    claims = [{"name": "gpu", "resourceClaimName": "gpu"}] if doubt == "a resource claim" else []
    leader, *workers = with_leader(resourceClaims=claims)
    rig = Rig(node("a", gpu=2), leader, *map(lonely if claims else unschedulable, workers))
    held = await rig.start_bind("leader", *rig.filter("leader"))
    await rig.wait(61)
    with pytest.raises(AttemptError, match="only 1 of 3 members arrived"):
        await held


async def test_a_leader_waits_for_workers_that_have_not_been_tried_yet():
    leader, *workers = with_leader()
    rig = Rig(node("a", gpu=2), leader, *workers)
    held = await rig.start_bind("leader", *rig.filter("leader"))
    rig.add(lonely(workers[0]))
    await rig.settle()
    assert rig.bound == {}
    rig.add(lonely(workers[1]))
    await held
    assert rig.bound == {"leader": "a"}


@pytest.mark.parametrize("key", [HOSTNAME, ZONE])
def test_each_domain_is_tried_where_affinity_ties_the_members(key):
    roomy = (node(f"cpu-{i}", cpu=64, gpu=1, zone=f"z{i}") for i in range(5))
    world = cluster(*roomy, node("gpu", cpu=2, gpu=2, zone="x"))
    assert world.schedule(*with_leader(key=key)) == ["gpu"] * 3


def test_members_that_must_share_a_zone_find_the_one_that_takes_all():
    near = affinity("podAffinity", {GANG: "job"}, ZONE)
    small = (node(f"s{i}", cpu=2, gpu=1, zone="b") for i in range(3))
    world = cluster(node("big", cpu=64, gpu=2, zone="a"), *small)
    assert sorted(world.schedule(*gang("job", 3, cpu=1, gpu=1, affinity=near))) == [
        "s0",
        "s1",
        "s2",
    ]


def test_sets_of_members_that_are_tied_apart_each_find_a_domain():
    world = cluster(node("cpu", cpu=64), node("a", cpu=2, gpu=2), node("b", cpu=2, gpu=2))
    placed = world.schedule(*with_leader(name="x", size=6), *with_leader(name="y", size=6))
    assert sorted([placed[:3], placed[3:]]) == [["a"] * 3, ["b"] * 3]


def test_a_tied_gang_preempts_in_the_domain_that_can_take_it():
    nodes = node("cpu", cpu=64), node("gpu", cpu=2, gpu=2)
    rig = Rig(*nodes, pod("low", gpu=2, node="gpu"), *with_leader(priority=9))
    assert [each.name for each in rig.engine.what_if.preemption(rig.pod("leader")).victims] == [
        "low"
    ]


async def started(*pods, gpus=3, **options):
    rig = Rig(node("a", gpu=gpus), *pods, **options)
    assert len(await rig.schedule(*(each["metadata"]["name"] for each in pods))) == len(pods)
    rig.now += 100
    return rig


def now(rig, pods):
    """Add pods that are created at the rig's time."""
    stamp = {"creationTimestamp": datetime.fromtimestamp(rig.now, UTC).isoformat()}
    rig.add(*(each | {"metadata": each["metadata"] | stamp} for each in pods))


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize("done", ["deleted", "in a sister Job", "deleted from a sister Job"])
async def test_a_retry_starts_although_the_other_members_have_succeeded(done, restart):
    others = job("sister", 2) if "sister" in done else job("run", 2, start=1)
    rig = await started(*job("run", 1), *others)
    for each in others:
        rig.change(each["metadata"]["name"], phase="Succeeded")
        if "deleted" in done:
            rig.delete(each["metadata"]["name"])
    rig.change("run-0", phase="Failed")
    now(rig, job("run", 1, start=9))
    if restart:
        rig.restart()
        rig.now += 6
    assert "run-9" in await rig.schedule("run-9")


def test_a_retry_starts_at_once_beside_a_sisters_successes():
    done = (each | {"status": {"phase": "Succeeded"}} for each in job("sister", 2, node="a"))
    assert cluster(node("a", gpu=3), *done).schedule(*job("run", 1)) == ["a"]


async def test_a_retry_starts_when_no_pod_of_its_job_was_left():
    rig = await started(*job("run"))
    for name, phase in zip(names("run", 3), ("Failed", "Succeeded", "Succeeded"), strict=True):
        rig.change(name, phase=phase)
        rig.delete(name)
    rig.now += 600
    rig.engine.loop.sweep()
    now(rig, job("run", 1, start=9))
    assert await rig.schedule("run-9") == {"run-9": "a"}
    rig.delete("run-9")
    rig.now += 1000
    rig.engine.loop.sweep()
    assert rig.parts.groups.by_key == {}


@pytest.mark.parametrize("end", [{"phase": "Failed"}, {"phase": "Succeeded", "terminating": True}])
async def test_a_gang_that_ended_whole_starts_again_whole(end):
    rig = await started(*job("run"))
    for name in names("run", 3):
        rig.change(name, **end)
    now(rig, job("run", 2, start=3))
    rig.now += 60
    assert rig.filter("run-3") == []
    assert rig.reasons == {"gang default/job is waiting for members: 2 of 3 exist"}


@pytest.mark.parametrize(("before", "after"), [(2, 3), (3, 2)])
async def test_a_rollout_may_change_the_size(before, after):
    rig = await started(*job("old", before, before, kind="ReplicaSet"), gpus=4)
    now(rig, job("new", 1, after, kind="ReplicaSet"))
    assert "new-0" in await rig.schedule("new-0")


async def test_a_rollout_proceeds_while_the_old_revision_is_pending_too():
    rig = Rig(node("a", gpu=3), *job("old", 2, 4, kind="ReplicaSet"))
    now(rig, job("new", 1, 3, kind="ReplicaSet"))
    assert len(await rig.schedule("new-0", "old-0", "old-1")) == 3


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize("first", ["running", "partly done", "partly deleted", "done"])
async def test_a_second_run_under_the_same_name_starts_whole_or_waits(first, restart):
    rig = await started(*job("one"), gpus=4)
    ended = {"running": 0, "partly done": 1, "partly deleted": 2, "done": 3}[first]
    for name in names("one", ended):
        rig.change(name, phase="Succeeded")
        if first == "partly deleted":
            rig.delete(name)
    rig.add(pod("filler", gpu=ended, node="a"))
    for count, reason in ((1, "1 of 3 exist"), (3, "1 of 3 members fit")):
        now(rig, job("two", count))
        rig.now += 60
        if restart:
            rig.restart()
        assert rig.filter("two-0") == []
        assert reason in rig.reasons.pop()
    rig.add(node("a", gpu=6))
    assert set(await rig.schedule(*names("two", 3))) >= set(names("two", 3))


async def test_two_runs_that_both_wait_are_not_mixed():
    rig = Rig(node("a", gpu=4), *job("one"), *job("two"))
    mixed = [name for pair in zip(names("two", 3), names("one", 3), strict=True) for name in pair]
    assert sorted(await rig.schedule(*mixed)) == names("two", 3)


async def test_a_replacement_does_not_wait_for_a_later_run():
    rig = await started(*job("one"))
    now(rig, job("two"))
    rig.delete("one-0")
    now(rig, job("one", 1, start=3))
    assert sorted(await rig.schedule("two-0", "one-3")) == ["one-1", "one-2", "one-3"]


@pytest.mark.parametrize("late", ["another role", "a Job made again", "a spare Job"])
async def test_a_late_job_that_is_no_run_of_its_own_joins_the_one_that_runs(late):
    rig = await started(*job("x", 2), *job("y", 1), gpus=4)
    if late == "a Job made again":
        rig.change("y-0", phase="Failed")
    now(rig, job("late", 1, gpu=0 if late == "another role" else 1))
    assert rig.filter("late-0") == []
    await rig.wait(6)
    assert rig.api.patches == [("default/late-0", None)]
    assert "late-0" in await rig.schedule("late-0")


async def broken(**options):
    rig = await started(*gang("job", 3, gpu=1), **options)
    rig.add(pod("urgent", gpu=1, priority=9))
    assert rig.preempt("urgent", a=["job-0"]) == {"a": ["job-0"]}
    rig.delete("job-0")
    await rig.schedule("urgent")
    return rig


TEARING_DOWN = {"enabled": ["Evictor"], "args": {"Evictor": {"brokenGangSeconds": 60}}}


@pytest.mark.parametrize("options", [{}, {"enabled": ["Evictor"]}])
async def test_the_survivors_of_a_broken_gang_are_reported_and_stay(options):
    rig = await broken(**options)
    await rig.wait(3600)
    report = finish(diagnose(rig.engine)).as_json()
    assert [(each["state"], each["running"]) for each in report["gangs"]] == [("short", 2)]
    assert [list(each["details"]) for each in report["findings"] if each["check"] == "gangs"] == [
        ["gang default/job: only 2 of 3 members run (job-1, job-2), and hold 2 nvidia.com/gpu"]
    ]


@pytest.mark.parametrize(
    ("meanwhile", "left"),
    [("nothing", 0), ("a replacement", 3), ("a budget", 2), ("a standby", 2)],
)
async def test_the_evictor_may_take_the_survivors_after_a_grace_period(meanwhile, left):
    rig = await broken(**TEARING_DOWN)
    await rig.wait(59)
    assert len(rig.bound) == 3
    if meanwhile == "a replacement":
        rig.add(node("b", gpu=1), member("job-3", 3, gpu=1))
        await rig.schedule("job-3")
    elif meanwhile == "a budget":
        rig.add(budget("job", {GANG: "job"}, 1))
    elif meanwhile == "a standby":
        rig.engine.lead.held = lambda: False
    await rig.wait(2)
    assert len(rig.bound) == 1 + left


async def test_a_gang_that_is_short_for_another_reason_is_not_evicted():
    rig = await started(*gang("job", 3, gpu=1), **TEARING_DOWN)
    rig.delete("job-0")
    await rig.wait(3600)
    assert len(rig.bound) == 2
