"""The Defragmenter at work, with controllers and a kube-scheduler that the test plays."""

import pytest

from pilotage.engine.placement.shapes import SAVED_MOVE
from pilotage.framework import Move, Plugin
from pilotage.testing import node, pod
from tests.support.objects import GATED, budget, created, gang, made_by, running
from tests.support.rig import Rig
from tests.unit.test_defragment import fixed, served

pytestmark = pytest.mark.anyio

NOW = 1.8e9


def rig_of(*objects, mode="decide", also=(), **args):
    args = {"Defragmenter": {"afterSeconds": 60} | args}
    rig = Rig(*objects, mode=mode, enabled=["Defragmenter", *also], args=args)
    rig.evicted = []
    rig.engine.on_evicted(lambda victim: rig.evicted.append(victim.name))
    return rig


def waiting(name="big", seconds=100, gpu=4, **more):
    return created(NOW - seconds, pod(name, gpu=gpu, **more))[0]


def cluster(*smalls):
    """The small pods are on a, and b has room for two."""
    smalls = smalls or [served("small", "a")]
    return node("a", gpu=4), node("b", gpu=4), *smalls, fixed("stays", "b", 2)


def replacement(of, gpu=1, **more):
    return made_by("ReplicaSet", of, pod(f"{of}-new", gpu=gpu, **more))[0]


async def run(rig, seconds=1):
    """Let time pass, and wait for a search that has begun, whose solver has a thread."""
    for step in (seconds, 0, 0):
        await rig.wait(step)
        await rig.engine.finish(10)


@pytest.mark.parametrize("mode", ["advise", "decide"])
async def test_a_pod_moves_to_its_held_place_and_then_the_unit_starts(mode):
    rig = rig_of(*cluster(), node("c", gpu=3), waiting(), mode=mode)
    await run(rig)
    assert rig.evicted == ["small"]
    assert rig.api.events[0][:2] == ("small", "Moved")
    assert "to node b to make room for default/big" in rig.api.events[0][2]

    rig.add(pod("thief", gpu=2, priority=1000), replacement("small"))
    assert rig.filter("thief", ["a", "b"]) == []
    assert rig.filter("big") == []
    assert rig.filter("small-new") == ["b"]
    rig.delete("thief")
    await rig.bind("small-new", "b")
    await run(rig)
    assert (await rig.schedule("big"))["big"] == "a"
    await run(rig, 3600)
    assert (rig.evicted, rig.claims, rig.engine.status.moves()) == (["small"], {}, [])


async def test_a_gated_gang_keeps_its_gates_until_the_moves_are_done():
    members = created(NOW, *gang("job", 2, gpu=4, **GATED))
    rig = rig_of(*cluster(), node("c", gpu=4), *members, afterSeconds=0)
    await run(rig)
    assert (rig.evicted, rig.gated) == (["small"], ["job-0", "job-1"])
    assert "pods are moved" in rig.queue["job"].reason
    rig.add(replacement("small"))
    await rig.schedule("small-new")
    await run(rig)
    assert rig.gated == []
    bound = await rig.schedule("job-0", "job-1")
    assert sorted((bound["job-0"], bound["job-1"])) == ["a", "c"]


async def test_nothing_moves_before_the_unit_has_waited_and_the_pod_has_run():
    young = running(served("small", "a"), "2027-01-15T08:00:00Z")  # That is NOW.
    rig = rig_of(*cluster(young), waiting(seconds=0), minRuntimeSeconds=300)
    for _ in range(29):
        await run(rig, 10)
    assert rig.evicted == []
    await run(rig, 70)
    assert rig.evicted == ["small"]
    rig = rig_of(*cluster(), waiting(seconds=0))
    await run(rig, 59)
    assert rig.evicted == []
    await run(rig, 2)
    assert rig.evicted == ["small"]


async def test_a_budget_stops_a_move_until_it_allows_one():
    small = served("small", "a", labels={"app": "web"})
    rig = rig_of(*cluster(small), waiting(), budget("web", {"app": "web"}, 0))
    await run(rig)
    assert (rig.evicted, rig.claims) == ([], {})
    rig.add(budget("web", {"app": "web"}, 1))
    await run(rig, 11)
    assert rig.evicted == ["small"]


async def test_a_plan_over_the_limit_is_not_begun():
    rig = rig_of(*cluster(served("p", "a"), served("q", "a")), waiting(), maxMoves=1)
    await run(rig)
    assert (rig.evicted, rig.claims) == ([], {})


async def two_moves(**args):
    rig = rig_of(*cluster(served("p", "a"), served("q", "a")), waiting(), **args)
    await run(rig)
    (first,) = rig.evicted
    return rig, first, "q" if first == "p" else "p"


async def test_the_next_pod_goes_only_once_the_last_has_its_node():
    rig, first, second = await two_moves()
    await run(rig, 30)
    assert rig.evicted == [first]
    assert [each.state for each in rig.engine.status.moves()] == ["moving", "planned"]
    rig.add(replacement(first))
    await rig.schedule(f"{first}-new")
    await run(rig)
    assert rig.evicted == [first, second]


async def test_a_replacement_that_never_comes_ends_the_plan():
    rig, first, _ = await two_moves()
    for _ in range(20):
        await run(rig, 30)
    assert (rig.evicted, rig.claims) == ([first], {})
    rig.add(replacement(first))
    assert f"{first}-new" in await rig.schedule(f"{first}-new")


async def test_a_replacement_that_no_longer_fits_goes_back_and_ends_the_plan():
    rig, first, _ = await two_moves()
    rig.add(node("b", gpu=4, unschedulable=True), replacement(first))
    await run(rig)
    assert (await rig.schedule(f"{first}-new"))[f"{first}-new"] == "a"
    await run(rig, 600)
    assert (rig.evicted, rig.claims) == ([first], {})


@pytest.mark.parametrize("why", ["deleted", "room"])
async def test_a_plan_that_is_no_longer_needed_stops(why):
    rig, first, _ = await two_moves()
    rig.delete("big") if why == "deleted" else rig.add(node("new", gpu=4))
    rig.add(replacement(first))
    assert (await rig.schedule(f"{first}-new"))[f"{first}-new"] == "b"
    await run(rig)
    assert rig.evicted == [first]
    if why == "room":
        assert (await rig.schedule("big"))["big"] == "new"
    assert rig.claims == {}


async def test_after_a_restart_the_replacement_still_has_a_place():
    rig = rig_of(*cluster(), waiting())
    await run(rig)
    assert SAVED_MOVE in rig.pod("big").annotations
    rig.add(replacement("small"), waiting("older", 500, gpu=2))
    rig.restart()
    await run(rig)
    assert (await rig.schedule("older", "big", "small-new"))["small-new"] == "b"


async def test_after_a_restart_the_place_waits_for_a_replacement_that_is_still_to_come():
    """A Job makes it only after a back-off. Meanwhile others would take all the room."""
    twin = served("twin", "b", of="small")
    rig = rig_of(*cluster()[:-1], twin, fixed("stays", "b"), waiting())
    await run(rig)
    rig.add(waiting("late", 0, gpu=2))
    rig.restart()
    await run(rig)
    bound = await rig.schedule("big", "late")
    assert (bound["big"], bound.get("late")) == ("a", None)
    rig.add(replacement("small"))
    assert (await rig.schedule("small-new"))["small-new"] == "b"


async def test_a_move_that_was_over_before_the_restart_holds_nothing():
    rig = rig_of(*cluster(), waiting())
    await run(rig)
    rig.add(replacement("small", node="b"))
    rig.restart()
    await run(rig)
    assert list(rig.claims) == ["big"]


async def test_a_workload_cools_down_between_plans():
    rig = rig_of(*cluster(), waiting(), coolDownSeconds=900, minRuntimeSeconds=0)
    await run(rig)
    rig.add(replacement("small"))
    await rig.schedule("small-new")
    await run(rig)
    await rig.schedule("big")
    rig.delete("big"), rig.delete("stays")
    rig.add(fixed("stays-2", "a", 2), waiting("next"))
    await run(rig, 800)
    assert rig.evicted == ["small"]
    await run(rig, 200)
    assert rig.evicted == ["small", "small-new"]


async def test_moves_come_before_preemption():
    rig = rig_of(*cluster(), waiting(seconds=0, priority=100))
    assert rig.preempt("big", a=["small"]) == {}
    await run(rig)
    assert [each.destination for each in rig.engine.status.moves()] == ["b"]


async def test_preemption_goes_ahead_where_moves_would_not_do():
    rig = rig_of(*cluster(served("small", "a", kind="Job")), waiting(seconds=0, priority=100))
    rig.preempt("big", a=["small"])
    await run(rig)
    assert rig.preempt("big", a=["small"]) == {"a": ["small"]}


async def test_losing_the_lead_frees_every_place():
    rig, first, _ = await two_moves()
    rig.engine.stand_down("the Lease was lost")
    assert (rig.claims, rig.engine.status.moves(), rig.evicted) == ({}, [], [first])


async def test_a_plugin_of_ones_own_can_ask_for_moves():
    class OnlyQ(Plugin):
        def make_room(self, _unit):
            return Move(lambda each: each.name == "q")

    objects = node("a", gpu=4), node("b", gpu=4), served("p", "a"), served("q", "b", 2), waiting()
    rig = Rig(*objects, enabled=["OnlyQ"], plugins=[OnlyQ])
    await run(rig)
    assert [(each.pod, each.destination) for each in rig.engine.status.moves()] == [
        ("default/q", "a")
    ]
