"""A plan holds room and owns its work: when it stands, when it ends, and what ends with it."""

import asyncio
import json
import math

import pytest

from pilotage.engine.errors import AttemptError
from pilotage.engine.placement.shapes import SAVED_PLAN
from pilotage.framework import ApiError, Plugin, Reject
from pilotage.model import NODE, POD
from pilotage.testing import node, pod
from tests.support.diagnosis import engine_of
from tests.support.objects import affinity, gang, gpu_quota, member
from tests.support.rig import Rig
from tests.support.serving import RULES

pytestmark = pytest.mark.anyio

SLOT = {"resources": {"example.com/slot": 1}}
ONE_SLOT = {"labels": {"slots": "1"}}
EVICTING = {"enabled": ["Slots", "Evictor"], "load": RULES}


async def held_in_dry_run():
    rig = Rig(node("a", **ONE_SLOT), node("b"), pod("low", node="a", **SLOT), **EVICTING)
    rig.add(pod("urgent", priority=9, **SLOT))
    evict, answered = rig.api.evict, asyncio.Event()

    async def slow(victim, *, dry_run):
        await answered.wait()
        await evict(victim, dry_run=dry_run)

    rig.api.evict = slow
    rig.filter("urgent")
    await rig.wait(1)
    assert rig.claims == {"urgent": ("nominated", "a")}
    return rig, answered


async def unseen(*_):
    """The API server knows of a deletion that the watch has yet to show."""


MEANWHILE = {
    "deleted": lambda rig: rig.delete("urgent"),
    "deleted, and not seen yet": lambda rig: setattr(rig.api, "read", unseen),
    "terminating": lambda rig: rig.change("urgent", terminating=True),
    "bound elsewhere": lambda rig: rig.change("urgent", node_name="b"),
    "given another node": lambda rig: (rig.add(node("b", **ONE_SLOT)), rig.filter("urgent")),
    "room came free": lambda rig: rig.add(node("b", **ONE_SLOT)),
    "the Lease changed hands": lambda rig: rig.engine.stand_down("handover"),
    "the Lease cannot be read": lambda rig: setattr(rig.engine.lead, "held", lambda: False),
    "the node was cordoned": lambda rig: rig.add(node("a", **ONE_SLOT, unschedulable=True)),
    "another pod took the room": lambda rig: rig.add(pod("static", node="a", priority=9, **SLOT)),
}


@pytest.mark.parametrize("change", [None, *MEANWHILE])
async def test_nobody_is_evicted_for_a_plan_that_ended_during_the_dry_run(change):
    rig, answered = await held_in_dry_run()
    if change:
        MEANWHILE[change](rig)
    answered.set()
    await rig.settle()
    assert ("low" in rig.bound) == bool(change)
    assert len(rig.parts.tasks) == 0
    assert (rig.claims.get("urgent") == ("nominated", "a")) == (not change)


async def test_a_plugin_of_ones_own_is_stopped_with_its_plan():
    steps = []

    class Own(Plugin):
        async def post_filter(self, pod, room):
            steps.append([each.name for each in room.plan()])
            await asyncio.sleep(0.01)
            steps.append("evicted")

    rig = Rig(node("a", cpu=1), pod("low", cpu=1, node="a"), enabled=["Own"], plugins=[Own])
    rig.add(pod("urgent", cpu=1, priority=9))
    rig.filter("urgent")
    await rig.wait(1)
    rig.delete("urgent")
    await rig.engine.finish(5)
    assert steps == [["low"]]


@pytest.mark.parametrize("mark", ["labels", "annotations"])
async def test_members_that_differ_only_in_a_mark_are_each_tried(mark):
    class NoChiefs(Plugin):
        def filter(self, pod, node):
            return Reject("no chiefs") if "role" in pod.annotations else None

    guard = pod("guard", node="a", affinity=affinity("podAntiAffinity", {"role": "chief"}))
    members = member("job-0", 2, **{mark: {"role": "chief"}}), *gang("job", 2, count=3)[1:]
    rig = Rig(node("a"), guard, *members, enabled=["NoChiefs"], plugins=[NoChiefs])
    assert set(await rig.schedule("job-0", "job-1", "job-2")) == {"guard", "job-1", "job-2"}


@pytest.mark.parametrize("deleted", ["job-1", "job-2"])
@pytest.mark.parametrize("spare_came", [True, False])
async def test_a_plan_stands_while_enough_members_remain(deleted, spare_came):
    rig = Rig(node("a", gpu=3), *gang("job", 2, count=3, gpu=1))
    held = await rig.start_bind("job-0", *rig.filter("job-0"))
    if spare_came:
        rig.filter("job-2")
    rig.delete(deleted)
    await rig.settle()
    (other,) = {"job-1", "job-2"} - {deleted}
    assert not held.done()
    assert set(rig.claims) == {"job-0", other}
    await rig.schedule(other)
    await held
    assert set(rig.bound) == {"job-0", other}


def test_asking_whether_a_member_needs_victims_changes_nothing():
    rig = Rig(node("a", gpu=2), node("b", gpu=1), pod("low", gpu=1, node="b"))
    rig.add(*gang("job", 2, count=1, gpu=1, priority=9))
    assert rig.filter("job-0") == []
    rig.add(gang("job", 2, gpu=1, priority=9)[1])
    ties = rig.parts.evaluator.random.getstate()
    assert rig.preempt("job-0", b=["low"]) == {}
    assert rig.claims == rig.parts.planner.plans == {}
    assert rig.parts.evaluator.random.getstate() == ties


@pytest.mark.parametrize(("gpus", "left"), [(1, ["job-0", "job-1"]), (2, [])])
def test_a_bind_by_someone_else_voids_a_plan_that_it_leaves_no_room_for(gpus, left):
    rig = Rig(node("a", gpu=3), *gang("job", 2, gpu=1))
    rig.filter("job-0")
    rig.add(pod("foreign", gpu=gpus, node="a", schedulerName="other"))
    assert sorted(rig.claims) == left


@pytest.mark.parametrize("change", [pod("static", gpu=1, node="a"), node("a", gpu=0), None])
async def test_a_gang_is_not_bound_if_a_held_members_room_has_gone(change):
    rig = Rig(node("a", gpu=1), node("b", gpu=1), *gang("job", 2, gpu=1))
    held = await rig.start_bind("job-0", *rig.filter("job-0", ["a"]))
    rig.add(change) if change else rig.cluster.delete(NODE, "a")
    await asyncio.gather(rig.schedule("job-1"), return_exceptions=True)
    with pytest.raises(AttemptError, match=r"taken its place|no longer fits on a"):
        await held
    assert not {"job-0", "job-1"} & set(rig.bound)


async def test_two_plans_on_one_quota_do_not_cancel_each_other():
    lows = (pod(f"low-{name}", gpu=1, node=name) for name in "ab")
    highs = (pod(f"high-{name}", gpu=1, priority=9) for name in "ab")
    nodes = (node(name, gpu=2) for name in "ab")
    rig = Rig(*nodes, *lows, *highs, enabled=["PoolQuota", "Evictor"], args=gpu_quota(2))
    evict, answered = rig.api.evict, asyncio.Event()

    async def slow(victim, *, dry_run):
        await answered.wait()
        await (evict(victim, dry_run=True) if dry_run else asyncio.sleep(0))
        rig.change(victim.name, terminating=not dry_run)

    rig.api.evict = slow
    rig.filter("high-a"), rig.filter("high-b")
    await rig.wait(1)
    answered.set()
    await rig.settle()
    assert [rig.pod(f"low-{name}").terminating for name in "ab"] == [True, True]
    assert sorted(rig.claims) == ["high-a", "high-b"]


async def preempted_and_restarted(seconds=0):
    rig = Rig(node("a"), pod("low", cpu=8, node="a"), pod("urgent", cpu=8, priority=9))
    assert rig.preempt("urgent", a=["low"]) == {"a": ["low"]}
    assert await rig.engine.save_plan(rig.pod("urgent"))
    rig.change("low", terminating=True)
    rig.now += seconds
    rig.restart()
    rig.add(pod("sneak", cpu=8))
    return rig


async def test_a_plan_that_evicts_holds_its_room_after_a_restart():
    rig = await preempted_and_restarted()
    saved = json.loads(rig.pod("urgent").annotations[SAVED_PLAN])
    assert saved == {
        "version": 1,
        "nodes": {"default/urgent": "a"},
        "victims": ["default/low"],
        "expires": rig.now + 30 + 60 + 300,
    }
    for _ in range(4):
        await rig.wait(10)
    rig.delete("low")
    assert (rig.filter("sneak"), rig.filter("urgent")) == ([], ["a"])


async def test_free_room_is_held_for_a_minute_after_a_restart():
    rig = await preempted_and_restarted()
    rig.delete("low")
    for seconds, kept in ((0, []), (59, []), (2, ["a"])):
        await rig.wait(seconds)
        assert rig.filter("sneak") == kept


async def test_no_gang_is_planned_in_the_background_where_no_scheduler_would_come():
    first, second = gang("job", 2)
    engine = engine_of(node("a"), first)
    assert not engine.filter(engine.cluster.pods["default/job-0"], ["a"]).kept.size
    engine.add_gang_member(POD.parse(second))
    engine._parts.clock.now = lambda: engine.now() + 1
    await engine.loop.step()
    assert (engine.status.starting_gangs, engine.loop.next_due) == (0, math.inf)


async def test_a_saved_plan_expires():
    rig = await preempted_and_restarted(seconds=400)
    rig.delete("low")
    assert rig.filter("sneak") == ["a"]


async def test_a_gang_finishes_its_plan_after_a_restart_halfway():
    lows = (pod(f"low-{name}", gpu=1, node=name) for name in "ab")
    rig = Rig(node("a", gpu=1), node("b", gpu=1), *lows, *gang("job", 2, gpu=1, priority=9))
    (first,) = rig.preempt("job-0", a=["low-a"])
    await rig.engine.save_plan(rig.pod("job-0"))
    rig.delete(f"low-{first}")
    rig.restart()
    rig.add(pod("sneak", gpu=1))
    assert rig.filter("sneak") == []
    (second,) = {"a", "b"} - {first}
    assert rig.preempt("job-1", a=["low-a"], b=["low-b"]) == {second: [f"low-{second}"]}


@pytest.mark.parametrize(
    "text",
    [
        "not JSON",
        '{"version": 2}',
        '{"version":1,"nodes":{"default/tenant":"a"},"victims":["default/peer"],"expires":1e10}',
        '{"version":1,"nodes":{"default/other":"b"},"victims":[],"expires":1e10}',
        '{"version":1,"nodes":{"default/tenant":"nowhere"},"victims":[],"expires":1e10}',
    ],
)
def test_a_written_plan_gives_a_pod_nothing_that_it_could_not_have(text):
    pods = pod("peer", cpu=8, node="a"), pod("tenant", cpu=8, annotations={SAVED_PLAN: text})
    rig = Rig(node("a"), node("b"), *pods, pod("other", cpu=8), pod("asking"))
    rig.filter("asking")
    assert list(rig.claims) == ["asking"]


@pytest.mark.parametrize(("status", "stands"), [(404, False), (403, True)])
async def test_only_a_missing_pod_stops_a_plan_that_cannot_be_saved(status, stands):
    rig = Rig(node("a"), pod("low", cpu=8, node="a"), pod("urgent", cpu=8, priority=9))

    async def refuse(*_):
        raise ApiError(status, "no")

    rig.api.patch = refuse
    rig.preempt("urgent", a=["low"])
    assert await rig.engine.save_plan(rig.pod("urgent")) is stands
