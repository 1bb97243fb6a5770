"""Reservations, and the pods that may use their room meanwhile."""

import math
import random
from dataclasses import replace

import pytest

from pilotage.framework import Plugin, WaitFor
from pilotage.model import POD
from pilotage.testing import cluster, node, pod
from tests.support.gpus import hami_node, share
from tests.support.objects import (
    ENDS,
    GATED,
    RACK,
    affinity,
    created,
    gang,
    gpu_quota,
    made_by,
    manifest,
    member,
)
from tests.support.rig import FlakyApi, Rig

pytestmark = pytest.mark.anyio

NOW = 1.8e9
STARTED = "2027-01-15T08:00:00Z"  # NOW


def backfill(*objects, **args):
    return Rig(*objects, enabled=["Backfill"], args={"Backfill": args})


def on(node_name, name, gpu, **spec):
    return pod(name, gpu=gpu, node=node_name, **spec) | {"status": {"startTime": STARTED}}


def old(*pods, age=1000):
    return created(NOW - age, *pods)


def reserved(rig):
    return {name: unit.reserved for name, unit in rig.queue.items() if unit.reserved}


async def test_a_unit_reserves_only_once_it_has_waited():
    rig = backfill(node("a", gpu=2), on("a", "x", 1, **ENDS), *old(pod("big", gpu=2), age=100))
    await rig.wait(0)
    assert (reserved(rig), rig.engine.loop.next_due) == ({}, NOW + 200)
    await rig.wait(200)
    rig.add(*created(rig.now, pod("small", gpu=1)))
    assert rig.filter("small") == []
    assert rig.reasons == {"node(s) were reserved for pods ahead in Pilotage's queue"}
    rig.delete("x")
    assert rig.filter("small") == []
    assert await rig.schedule("big") == {"big": "a"}


async def test_a_reservation_is_there_before_the_first_answer_after_a_restart():
    waiting = *old(pod("big", gpu=2)), *old(pod("small", gpu=1), age=1)
    rig = backfill(node("a", gpu=2), on("a", "x", 1, **ENDS), *waiting)
    rig.restart()
    assert rig.filter("small") == []


JOB = manifest(
    "batch/v1", "Job", "j", "default", spec={"activeDeadlineSeconds": 500},
    status={"startTime": STARTED},
)  # fmt: skip
DEADLINES = {
    "own": lambda made: made(activeDeadlineSeconds=500),
    "Kueue's": lambda made: made(labels={"kueue.x-k8s.io/max-exec-time-seconds": "500"}),
    "the Job's": lambda made: made_by("Job", "j", made(**ENDS))[0],
}


@pytest.mark.parametrize("source", DEADLINES)
@pytest.mark.parametrize(("until", "passes"), [(501, True), (499, False)])
async def test_a_pod_backfills_if_it_will_end_in_time(source, until, passes):
    short = DEADLINES[source](lambda **more: pod("short", gpu=1, **more))
    running = on("a", "x", 1, activeDeadlineSeconds=until)
    rig = backfill(node("a", gpu=2), JOB, running, *old(pod("big", gpu=2)))
    rig.add(*old(pod("endless", gpu=1, **ENDS), age=2), *old(short, age=1))
    assert rig.filter("endless") == []
    assert rig.queue["big"].expected_start == NOW + until
    assert ("short" in await rig.schedule("short")) == passes
    await rig.wait(1)
    assert (reserved(rig), rig.queue["big"].expected_start) == ({"big": ("a",)}, NOW + until)


async def test_nobody_backfills_while_the_start_is_unknown():
    short = old(pod("short", gpu=1, activeDeadlineSeconds=1), age=1)
    rig = backfill(node("a", gpu=2), on("a", "x", 1, **ENDS), *old(pod("big", gpu=2)), *short)
    assert (rig.filter("short"), rig.queue["big"].expected_start) == ([], None)


async def test_a_pod_that_was_given_reserved_room_keeps_it_while_it_is_on_its_way():
    running, short = on("a", "x", 1, activeDeadlineSeconds=100), pod("s", gpu=1, **GATED)
    short["spec"]["activeDeadlineSeconds"] = 99
    rig = backfill(node("a", gpu=2), running, *old(pod("big", gpu=2)), *old(short, age=1))
    await rig.wait(0)
    await rig.wait(5)
    assert "s" in await rig.schedule("s")


@pytest.mark.parametrize(
    "hopeless",
    [
        pod("first", gpu=9),
        pod("first", gpu=4, nodeSelector={"kubernetes.io/hostname": "serving"}),
        pod("first", gpu=4, volumes=[{"name": "v", "persistentVolumeClaim": {"claimName": "no"}}]),
    ],
    ids=["too large", "behind a Deployment", "its volume is missing"],
)
async def test_a_unit_that_no_end_would_help_holds_nothing_and_the_next_reserves(hopeless):
    nodes = node("serving", gpu=4), on("serving", "web", 1), node("b", gpu=4)
    rig = backfill(*nodes, on("b", "x", 1, **ENDS), *old(hopeless, age=2000))
    rig.add(*old(pod("second", gpu=4)), *old(pod("small", gpu=1), age=1))
    assert rig.filter("small") == ["serving"]
    assert reserved(rig) == {"second": ("b",)}


async def test_it_takes_the_nodes_that_are_free_soonest_and_moves_to_better_ones():
    nodes = [node(name, gpu=4) for name in "abcd"]
    running = [
        on("a", "a1", 4, activeDeadlineSeconds=900),
        on("b", "b1", 4, activeDeadlineSeconds=300),
        *(on("c", "c1", 3, **ENDS), on("c", "c2", 1, **ENDS)),
        on("d", "d1", 3, **ENDS),
    ]
    rig = backfill(*nodes, *running, *old(*gang("job", 2, gpu=4)))
    await rig.wait(0)
    assert (reserved(rig), rig.queue["job"].expected_start) == ({"job": ("a", "b")}, NOW + 900)
    rig.add(*old(pod("small", gpu=2), age=1))
    rig.delete("d1")
    assert rig.filter("small") == []
    assert (reserved(rig), rig.queue["job"].expected_start) == ({"job": ("b", "d")}, NOW + 300)


async def test_without_deadlines_it_takes_the_node_where_least_must_end():
    running = on("a", "a1", 3, **ENDS), on("b", "b1", 1, **ENDS), on("c", "c1", 2, **ENDS)
    rig = backfill(*(node(name, gpu=4) for name in "abc"), *running, *old(pod("big", gpu=4)))
    await rig.wait(0)
    assert reserved(rig) == {"big": ("b",)}


async def test_a_gang_reserves_within_one_domain():
    racks = {"a": "r1", "b": "r1", "c": "r2", "d": "r2"}
    nodes = [node(name, gpu=4, labels={"rack": rack}) for name, rack in racks.items()]
    ends = {"a": 10, "b": 900, "c": 200, "d": 300}
    running = [on(name, f"{name}1", 4, activeDeadlineSeconds=end) for name, end in ends.items()]
    rig = backfill(*nodes, *running, *old(*gang("job", 2, gpu=4, annotations=RACK)))
    await rig.wait(0)
    assert reserved(rig) == {"job": ("c", "d")}


@pytest.mark.parametrize(("most", "holders"), [(0, ""), (1, "pr"), (2, "pqr")])
async def test_the_limit_is_for_each_set_of_nodes_that_units_contend_for(most, holders):
    pools = {"a": "x", "b": "x", "c": "x", "d": "y"}
    nodes = [node(name, gpu=2, labels={"pool": pool}) for name, pool in pools.items()]
    wanted = {"p": "x", "q": "x", "r": "y", "s": "x"}
    waiting = [pod(name, gpu=2, nodeSelector={"pool": pool}) for name, pool in wanted.items()]
    running = [on(name, f"{name}1", 1, **ENDS) for name in pools]
    rig = backfill(*nodes, *running, *old(*waiting), maxReservations=most)
    await rig.wait(0)
    assert "".join(reserved(rig)) == holders


async def test_a_unit_that_is_ahead_may_use_the_room_or_take_the_reservation():
    rig = backfill(node("a", gpu=4), on("a", "x", 2, **ENDS), *old(pod("big", gpu=4)))
    await rig.wait(0)
    rig.add(*old(pod("urgent", gpu=1, priority=5), age=0))
    assert "urgent" in await rig.schedule("urgent")
    rig.add(*old(pod("large", gpu=3, priority=5)))
    await rig.wait(0)
    assert reserved(rig) == {"large": ("a",)}


async def test_the_room_is_let_go_when_the_holder_or_its_node_goes():
    waiting = *old(pod("big", gpu=2)), *old(pod("small", gpu=1), age=1)
    rig = backfill(node("a", gpu=2), on("a", "x", 1, **ENDS), *waiting)
    assert rig.filter("small") == []
    rig.add(node("a", gpu=2, unschedulable=True))
    await rig.wait(1)
    assert rig.claims == {}
    rig.add(node("a", gpu=2))
    await rig.wait(1)
    rig.delete("big")
    await rig.wait(1)
    assert rig.api.patches == [("default/small", None)]


async def test_a_pod_that_never_ends_and_is_bound_there_by_others_ends_the_reservation():
    rig = backfill(node("a", gpu=4), on("a", "x", 1, **ENDS), *old(pod("big", gpu=4)))
    await rig.wait(0)
    rig.add(on("a", "web", 1))
    await rig.wait(1)
    assert rig.claims == {}


async def test_a_rule_whose_function_fails_reserves_nothing():
    class Broken(Plugin):
        def make_room(self, unit):
            return WaitFor(lambda pod: math.nan)

    objects = node("a", gpu=2), on("a", "x", 1), pod("big", gpu=2), pod("small", gpu=1)
    rig = Rig(*objects, enabled=["Broken"], plugins=[Broken])
    assert "small" in await rig.schedule("small")
    assert rig.engine.profiles.hooks("make_room")[0].failures["result"]


def test_it_works_in_a_test_cluster():
    running = pod("x", gpu=1, node="a", **ENDS)
    world = cluster(node("a", gpu=2), running, plugins=["Backfill"])
    big = pod("big", gpu=2)
    assert world.schedule(big) == [None]
    world.now += 301
    assert world.fits(pod("small", gpu=1)) == []
    assert world.schedule(pod("small", gpu=1)) == [None]
    world.delete(running)
    assert world.schedule(big) == ["a"]


@pytest.mark.parametrize("seed", range(12))
async def test_with_exact_deadlines_a_planned_start_is_always_kept(seed):
    dice, promised = random.Random(seed), {}
    rig = backfill(*(node(f"n{i}", gpu=4) for i in range(4)), reserveAfterSeconds=0)
    for step in range(120):
        for each in list(rig.cluster.pods.values()):
            if each.node_name and each.started + each.spec.deadline_seconds <= rig.now:
                rig.cluster.put(POD, replace(each, phase="Succeeded"))
                rig.delete(each.name)
        spec = {"activeDeadlineSeconds": dice.choice([10, 30, 200]), **dice.choice([{}, GATED])}
        size, name = dice.choice([0, 0, 1, 1, 2, 4, 8, 12]), f"j{step}"
        made = gang(name, size // 4, gpu=4, **spec) if size > 4 else [pod(name, gpu=size, **spec)]
        rig.add(*created(rig.now, *made))
        await rig.wait(0)
        await rig.schedule(*(each for each, (state, _) in rig.claims.items() if state != "held"))
        await rig.wait(0)
        for name, unit in rig.queue.items():
            if unit.expected_start:
                promised[name] = min(unit.expected_start, promised.get(name, math.inf))
            assert promised.get(name, math.inf) > rig.now, unit
        for each in rig.cluster.nodes.values():
            assert (
                sum(p.requests.get("nvidia.com/gpu", 0) for p in each.pods if not p.reserved) <= 4
            )
        rig.now += 10
    assert len(promised) > 3


async def test_a_running_gang_s_replacement_is_not_kept_out_by_those_who_wait_for_its_end():
    first, second = gang("job", 2, gpu=1, node="a", **ENDS)
    rig = backfill(node("a", gpu=2), first, second, *old(pod("big", gpu=2)))
    rig.delete("job-1")
    rig.add(*created(NOW, gang("job", 2, count=3, gpu=1, **ENDS)[2]))
    assert "job-2" in await rig.schedule("job-2")
    await rig.wait(1)
    assert reserved(rig) == {"big": ("a",)}


@pytest.mark.parametrize("gates", [{}, GATED], ids=["ungated", "gated"])
async def test_a_spare_member_that_cannot_fit_does_not_strand_the_next(gates):
    huge, small = member("huge", 1, gpu=8, **gates), member("small", 1, gpu=1, **gates)
    rig = backfill(node("n", gpu=4), member("first", 1, gpu=1, node="n"), *old(huge, age=5))
    rig.add(*old(small, age=4))
    await rig.wait(1)
    assert rig.claims.get("small") == ("planned", "n")


async def test_a_gang_over_its_quota_reserves_nothing():
    objects = node("n", gpu=8), *old(*gang("g", 4, gpu=1))
    rig = Rig(*objects, enabled=["Backfill", "PoolQuota"], args=gpu_quota(2))
    await rig.wait(1)
    assert reserved(rig) == {}


async def test_a_pod_long_past_kueue_s_deadline_is_not_waited_for():
    stays = on("a", "x", 1, labels={"kueue.x-k8s.io/max-exec-time-seconds": "10"})
    rig = backfill(node("a", gpu=2), stays, *old(pod("big", gpu=2)))
    await rig.wait(86400)
    assert reserved(rig) == {}


async def test_kueue_s_label_is_read_from_the_job():
    label = {"kueue.x-k8s.io/max-exec-time-seconds": "500"}
    job = manifest("batch/v1", "Job", "j", "default", label, spec={}, status={"startTime": STARTED})
    running = made_by("Job", "j", on("a", "x", 1, **ENDS))
    rig = backfill(node("a", gpu=2), job, *running, *old(pod("big", gpu=2)))
    await rig.wait(0)
    assert rig.queue["big"].expected_start == NOW + 500


async def test_with_gpu_shares_the_node_that_is_free_soonest_is_reserved(monkeypatch):
    monkeypatch.setattr(FlakyApi, "live", False)  # So there is no node lock to take.
    rig = Rig(hami_node("a", 1), hami_node("b", 1), enabled=["Backfill", "GPUShare"])
    for name, seconds in (("a", 90000), ("b", 100)):
        rig.add(share(f"on-{name}", percent=60, activeDeadlineSeconds=seconds))
        await rig.bind(f"on-{name}", rig.filter(f"on-{name}", [name])[0])
    rig.add(*old(share("big", percent=100)))
    await rig.wait(0)
    assert reserved(rig) == {"big": ("b",)}


async def test_a_reservation_satisfies_nobody_s_affinity():
    big = old(pod("big", gpu=2, labels={"app": "big"}))
    rig = backfill(node("a", gpu=2), on("a", "x", 1, **ENDS), *big)
    await rig.wait(0)
    rig.add(*created(NOW, pod("f", affinity=affinity("podAffinity", {"app": "big"}), **GATED)))
    await rig.wait(1)
    assert rig.gated == ["f"]
