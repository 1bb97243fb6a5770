"""The queue's order, its hooks and its gates."""

import asyncio

import pytest

from pilotage.engine.errors import PluginError
from pilotage.engine.queue import queue as walking
from pilotage.framework import ApiError, Plugin, Reject
from pilotage.insight.steps import finish
from pilotage.testing import cluster, node, pod
from tests.support.objects import GATED, created, gang, gpu_quota, priority_class
from tests.support.rig import Rig

pytestmark = pytest.mark.anyio

NOW = 1.8e9
HIGH = priority_class("high", 1000, preemptionPolicy="Never")


class ByDeadline(Plugin):
    def unit_key(self, unit):
        return int(unit.pods[0].annotations.get("due", 99))


class FewestRunning(Plugin):
    def __init__(self):
        self.running = self.cluster.tally(lambda pod: [(pod.namespace, 1)])

    def unit_key(self, unit):
        return sum(self.running.rows(unit.namespace).values())


class Closed(Plugin):
    closed = True

    def admit(self, unit):
        return Reject("the team is closed") if self.closed and "shut" in unit.key else None


def due(name, when, **more):
    return pod(name, gpu=1, annotations={"due": str(when)}, **more)


@pytest.mark.parametrize("gates", [{}, GATED], ids=["ungated", "gated"])
def test_a_plugin_s_order_goes_before_priority_and_age(gates):
    world = cluster(node("a", gpu=2), HIGH, plugins=[ByDeadline])
    pods = due("late", 9, priorityClassName="high", **gates), due("b", 2, **gates), due("a", 1)
    assert world.schedule(*pods) == [None, "a", "a"]
    world.delete(pods[1])
    assert world.schedule(due("later", 10, **gates), pods[0]) == [None, "a"]


@pytest.mark.parametrize("count", [4, 300], ids=["short", "long"])
def test_keys_are_read_again_after_each_admission(count):
    world = cluster(node("a", gpu=6), plugins=[FewestRunning])
    pods = [pod(f"{t}{i}", namespace=t, gpu=1, **GATED) for t in "xyz" for i in range(count)]
    bound = [p["metadata"]["name"] for p, at in zip(pods, world.schedule(*pods), strict=True) if at]
    assert bound == ["x0", "x1", "y0", "y1", "z0", "z1"]


def test_keys_count_in_the_order_of_enabled():
    class ByName(Plugin):
        def unit_key(self, unit):
            return unit.key

    pods = due("b", 1), due("a", 2)
    assert cluster(node("n", gpu=1), plugins=[ByDeadline, ByName]).schedule(*pods) == ["n", None]
    assert cluster(node("n", gpu=1), plugins=[ByName, ByDeadline]).schedule(*pods) == [None, "n"]


def test_keys_of_any_two_types_can_be_compared():
    class Mixed(Plugin):
        def unit_key(self, unit):
            return {"a": None, "b": ("x", 1), "c": "text", "d": 2.5}[unit.pods[0].name]

    world = cluster(node("n", gpu=2), plugins=[Mixed])
    assert world.schedule(*(pod(name, gpu=1) for name in "abcd")) == [None, None, "n", "n"]


def test_a_hook_sees_a_gang_as_one_unit():
    seen = []

    class Watching(Plugin):
        def admit(self, unit):
            seen.append((unit.key, len(unit.pods), unit.requests["nvidia.com/gpu"], unit.since))

    world = cluster(node("a", gpu=8), plugins=[Watching])
    assert world.schedule(*gang("job", 3, gpu=2)) == ["a"] * 3
    assert set(seen) == {("default/job", 3, 6, world.now)}


async def test_the_oldest_gets_freed_room_whichever_pod_is_brought_first():
    old, new = created(NOW - 9, pod("old", gpu=1)), created(NOW - 1, pod("new", gpu=1))
    rig = Rig(node("a", gpu=1), pod("running", gpu=1, node="a"), *new, *old, enabled=["Backfill"])
    await rig.wait(1)
    rig.delete("running")
    assert rig.filter("new") == []
    assert await rig.schedule("old") == {"old": "a"}


async def test_a_unit_that_is_not_admitted_holds_nothing_and_lets_others_by():
    rig = Rig(node("a", gpu=2), pod("shut", gpu=1), enabled=["Closed"], plugins=[Closed])
    rig.add(pod("open", gpu=1))
    assert rig.filter("shut") == []
    assert rig.reasons == {"the team is closed"}
    assert await rig.schedule("open") == {"open": "a"}
    await rig.wait(1)
    assert (rig.api.patches, rig.queue["shut"].reason) == ([], "the team is closed")
    plugin = rig.engine.plugins[-1]
    plugin.closed = False
    plugin.changed()
    await rig.wait(1)
    assert rig.api.patches == [("default/shut", None)]
    assert await rig.schedule("shut") == {"open": "a", "shut": "a"}


async def test_nobody_is_evicted_for_a_unit_that_is_not_admitted():
    full = node("a", gpu=1), pod("low", gpu=1, node="a"), pod("shut", gpu=1, priority=9)
    rig = Rig(*full, enabled=["Closed", "Evictor"], plugins=[Closed])
    assert rig.preempt("shut", a=["low"]) == {}
    assert rig.filter("shut") == []
    for _ in range(3):
        await rig.wait(2)
    assert rig.bound == {"low": "a"}


@pytest.mark.parametrize("hook", ["unit_key", "admit", "make_room"])
@pytest.mark.parametrize("answer", [ZeroDivisionError, object()], ids=["raises", "nonsense"])
async def test_a_failing_hook_stops_only_its_own_profile(hook, answer):
    def broken(self, unit):
        if answer is ZeroDivisionError:
            raise answer
        return answer

    faulty = {"schedulerName": "faulty", "plugins": {"multiPoint": {"enabled": [{"name": "Bad"}]}}}
    rig = Rig(
        node("a", gpu=1),
        pod("first", gpu=2 if hook == "make_room" else 1, schedulerName="faulty", **GATED),
        pod("second", gpu=1, **GATED),
        plugins=[type("Bad", (Plugin,), {hook: broken})],
        profiles=[{}, faulty],
    )
    await rig.wait(1)
    assert rig.gated == ["first"]
    assert "Bad" in rig.queue["first"].reason
    with pytest.raises(PluginError, match="Bad"):
        rig.filter("first")


async def test_a_failing_hook_that_may_be_skipped_is():
    class Bad(Plugin):
        def unit_key(self, unit):
            raise KeyError

        admit = make_room = unit_key

    skipping = [{"name": "Bad", "onError": "skip"}]
    rig = Rig(node("a", gpu=1), pod("job", gpu=1), enabled=skipping, plugins=[Bad])
    assert await rig.schedule("job") == {"job": "a"}


async def test_a_gated_pod_is_sent_to_the_best_node_with_no_queue_plugin():
    rig = Rig(node("small", cpu=2), node("large", cpu=64), pod("job", cpu=1, **GATED))
    await rig.wait(0)
    assert (rig.api.patches, rig.gated) == ([("default/job", "large")], [])
    assert await rig.schedule("job") == {"job": "large"}
    assert rig.queue == {}


async def test_other_gates_and_other_schedulers_pods_are_left_alone():
    both = [{"name": "example.com/hold"}, {"name": "pilotage/queue"}]
    rig = Rig(node("a"), pod("held", schedulingGates=both), pod("far", schedulerName="x", **GATED))
    await rig.wait(60)
    assert (rig.gated, rig.claims, list(rig.queue)) == (["far", "held"], {}, ["held"])
    assert rig.queue["held"].reason == "waiting for scheduling gates: [example.com/hold]"
    rig.add(pod("held", **GATED))
    await rig.wait(1)
    assert rig.gated == ["far"]


async def test_a_gang_keeps_its_gates_until_all_of_it_is_there_and_fits():
    members = created(NOW, *gang("job", 3, gpu=1, **GATED))
    rig = Rig(node("a", gpu=3), pod("running", gpu=1, node="a"), *members[:2])
    await rig.wait(1)
    assert rig.queue["job"].reason == "waiting for members: 2 of 3 exist"
    rig.add(members[2])
    await rig.wait(1)
    assert (len(rig.gated), rig.queue["job"].reason) == (3, "waiting for nvidia.com/gpu")
    rig.delete("running")
    await rig.wait(1)
    assert rig.gated == []
    assert len(await rig.schedule("job-0", "job-1", "job-2")) == 3


async def test_a_gang_that_is_partly_through_loses_its_other_gates_after_a_restart():
    members = [gang("job", 3, gpu=1)[0], *gang("job", 3, gpu=1, **GATED)[1:]]
    rig = Rig(node("a", gpu=2), *created(NOW, *members))
    await rig.wait(1)
    assert (rig.gated, rig.claims) == ([], {})


async def test_a_patch_that_fails_is_sent_again():
    rig = Rig(node("a"), pod("job", **GATED))
    rig.api.patch_errors["job"] = ApiError(500, "etcd is down")
    await rig.wait(0)
    assert rig.gated == ["job"]
    await rig.wait(3)
    assert rig.gated == []


async def test_a_nomination_that_a_killed_server_left_on_a_gated_pod_is_withdrawn():
    rig = Rig(node("a", gpu=1), pod("running", gpu=1, node="a"))
    rig.add(*created(NOW, pod("job", gpu=1, **GATED) | {"status": {"nominatedNodeName": "a"}}))
    await rig.wait(1)
    assert (rig.api.patches, rig.claims, rig.gated) == ([("default/job", None)], {}, ["job"])


async def test_a_pod_that_is_never_brought_loses_its_turn_and_backs_off():
    rig = Rig(node("a", gpu=1), pod("absent", gpu=1, **GATED), pod("next", gpu=1, **GATED))
    await rig.wait(0)
    assert list(rig.claims) == ["absent"]
    await rig.wait(31)
    assert list(rig.claims) == ["next"]
    assert "kube-scheduler did not place it" in rig.queue["absent"].reason


async def test_a_gate_that_cannot_be_removed_is_not_blamed_on_kube_scheduler():
    rig = Rig(node("a", gpu=1), pod("job", gpu=1, **GATED))

    async def forbidden(*_):
        raise ApiError(403, "forbidden")

    rig.api.patch = forbidden
    await rig.wait(0)
    await rig.wait(31)
    assert "Pilotage could not remove its gate" in rig.queue["job"].reason


async def test_a_mistyped_node_selector_is_named():
    rig = Rig(node("a", gpu=1), pod("job", nodeSelector={"pol": "gpu"}, **GATED))
    await rig.wait(1)
    assert rig.queue["job"].reason.startswith("no schedulable node matches its node selector")


async def test_the_first_pods_that_lack_only_nodes_are_shown_to_autoscalers():
    waiting = created(NOW, *(pod(f"job-{i}", gpu=1, **GATED) for i in range(6)))
    capped = created(NOW, pod("capped", namespace="capped", gpu=1, **GATED))
    shut = created(NOW, pod("shut", gpu=1, cpu=1, **GATED))
    rig = Rig(
        *(node("a", gpu=1), pod("running", gpu=1, node="a"), *waiting, *capped, *shut),
        enabled=["PoolQuota", "Closed"],
        args=gpu_quota(0, "capped"),
        plugins=[Closed],
    )
    await rig.wait(1)
    assert len(rig.gated) == 8
    for _ in range(3):
        await rig.wait(10)
    assert rig.gated == ["capped", "job-3", "job-4", "job-5", "shut"]


def test_a_gated_pod_may_still_preempt(simulate):
    full = [node("a", gpu=1), pod("low", gpu=1, node="a")]
    result = simulate(full, [pod("urgent", gpu=1, priority=9, **GATED), pod("b", gpu=1, **GATED)])
    assert (list(result["placed"]), result["preempted"]) == (["default/urgent"], ["default/low"])
    assert result["pending"]["default/b"] == "in the queue: waiting for nvidia.com/gpu"


async def test_a_call_does_not_jump_a_queue_that_is_being_given_room(monkeypatch):
    monkeypatch.setattr(walking, "CALL_WORK", 3 * walking.FILTER_WORK)
    rig = Rig(node("a", gpu=8), *(pod(f"p{i}", gpu=1) for i in range(9)), enabled=["Backfill"])
    assert rig.filter("p8") == []
    assert rig.reasons == {walking.NOT_ITS_TURN.text}
    await rig.wait(0)
    assert sorted(rig.claims) == [f"p{i}" for i in range(8)]


def counting():
    class Counting(Plugin):
        calls = 0

        def pre_filter(self, pod):
            Counting.calls += 1

        def admit(self, unit):
            Counting.calls += 1

    return Counting


async def test_a_walk_costs_by_what_pods_ask_for_and_not_by_their_number():
    plugin, nodes = counting(), [node("a", gpu=1), node("idle", gpu=8, labels={"pool": "other"})]
    where = {"nodeSelector": {"kubernetes.io/hostname": "a"}}
    jobs = [
        pod(f"p{i}", gpu=1, labels={"job": f"j{i}"}, activeDeadlineSeconds=i + 1, **where, **GATED)
        for i in range(1000)
    ]
    rig = Rig(*nodes, pod("running", gpu=1, node="a"), enabled=["Counting"], plugins=[plugin])
    rig.add(*created(NOW, *jobs))
    await rig.wait(0)
    rig.delete("running")
    await rig.wait(0)
    assert list(rig.claims) == ["p0"]
    assert plugin.calls <= 5


def over_quota(count):
    """No two have the same shape, as with the pods of as many Jobs."""
    return [pod(f"p{i}", gpu=1, labels={"job": f"j{i}"}, **GATED) for i in range(count)]


def rig_with_a_spent_quota(*pods, plugins=()):
    enabled = ["PoolQuota", *(each.__name__ for each in plugins)]
    objects = node("a", gpu=8), pod("running", gpu=1, node="a"), *pods
    return Rig(*objects, enabled=enabled, args=gpu_quota(1), plugins=plugins)


async def test_pods_that_are_refused_one_by_one_hold_up_no_other_lane():
    plugin = counting()
    rig = rig_with_a_spent_quota(*over_quota(1000), pod("web", cpu=1, **GATED), plugins=[plugin])
    await rig.wait(0)
    assert list(rig.claims) == ["web"]
    assert plugin.calls < 400


async def test_the_last_of_a_long_lane_is_reached_however_often_room_is_freed():
    class AllButOne(Plugin):
        def filter(self, pod, node):
            return None if pod.name == "p399" else Reject("no")

    rig = Rig(node("a", gpu=8), *over_quota(400), enabled=["AllButOne"], plugins=[AllButOne])
    for _ in range(400 // walking.LEFTOVERS_A_STEP):
        rig.add(pod("brief", node="a"))
        rig.delete("brief")
        await rig.wait(0.1)
    assert list(rig.claims) == ["p399"]


async def test_quota_that_is_freed_during_a_walk_goes_to_the_oldest():
    class Ending(Plugin):
        def admit(self, unit):
            if unit.key == "default/p600" and "running" in rig.bound:
                asyncio.get_running_loop().call_soon(rig.delete, "running")

    rig = rig_with_a_spent_quota(*over_quota(1000), plugins=[Ending])
    for _ in range(30):
        await rig.engine.loop.step(in_slices=True)
        await rig.settle()
    assert list(rig.claims) == ["p0"]


async def test_slow_searches_for_a_reservation_that_find_nothing_take_turns():
    class SlowNo(Plugin):
        def filter(self, pod, node):
            rig.now += 0.1
            return Reject("no")

    running = pod("running", gpu=1, node="a", restartPolicy="Never")
    more = {"args": {"Backfill": {"reserveAfterSeconds": 0}}, "plugins": [SlowNo]}
    rig = Rig(node("a", gpu=1), running, *over_quota(50), enabled=["SlowNo", "Backfill"], **more)
    await rig.wait(0)
    assert NOW < rig.now < NOW + 1


async def test_without_a_queue_plugin_or_a_gate_nothing_is_queued():
    rig = Rig(node("a", gpu=1), pod("old", gpu=1), pod("new", gpu=1))
    await rig.wait(1)
    assert (rig.queue, rig.claims) == ({}, {})
    assert await rig.schedule("new") == {"new": "a"}


def test_queues_lists_the_units_in_order(simulate):
    objects = [
        *(node("a", gpu=4), pod("running", gpu=3, node="a", restartPolicy="Never")),
        *created(1000, pod("huge", gpu=9), *gang("few", 3, count=2, gpu=1)),
        *created(2000, *gang("train", 2, gpu=2)),
        *created(3000, pod("<b>small", gpu=1), pod("cpu")),
    ]
    config = {"profiles": [{"plugins": {"multiPoint": {"enabled": [{"name": "Backfill"}]}}}]}
    listed = simulate(objects, config=config, command="queues")
    assert [(each["unit"][8:], each["reason"], each["reserved"]) for each in listed["waiting"]] == [
        ("cpu", "it has its turn, and room is held for it", []),
        ("huge", "it would not fit even if the nodes that it may use were empty", []),
        ("train", "waiting for nvidia.com/gpu", ["a"]),
        ("<b>small", "the free room is reserved for default/train", []),
        ("few", "waiting for members: 2 of 3 exist", []),
    ]
    train = listed["waiting"][2]
    assert (train["pods"], train["since"], train["expectedStart"]) == (
        2,
        "1970-01-01T00:33:20Z",
        None,
    )
    assert "5 units of 7 pods" in simulate(objects, config=config, command="queues", text=True)
    assert "7 pending pods are not in it" in simulate(objects, command="queues", text=True)


def test_explain_gives_a_pod_s_place_and_what_is_reserved_for_it():
    running = pod("running", gpu=1, node="a", activeDeadlineSeconds=900)
    running["status"] = {"startTime": "2027-01-15T08:00:00Z"}
    big, small = created(NOW - 400, pod("big", gpu=2)), created(NOW, pod("small", gpu=1, **GATED))
    world = cluster(node("a", gpu=2), running, *big, *small, plugins=["Backfill", Closed])
    world.now = NOW
    assert world.explain(*big)["notes"] == [
        "it is number 1 of 2 in Pilotage's queue",
        "room is reserved for it on a, and it will start by 2027-01-15T08:15:00Z",
    ]
    behind = world.explain(*small)
    assert behind["notes"] == ["it is number 2 of 2 in Pilotage's queue, behind default/big"]
    assert behind["nodes"]["a"]["reasons"][0]["detail"] == "it is reserved for default/big"
    assert world.explain(pod("asked", gpu=1, priority=1))["queue"]["place"] == 1
    assert world.explain(pod("asked", gpu=1))["queue"]["ahead"] == ["default/big", "default/small"]
    assert world.reasons(pod("shut")) == {"a": ["the team is closed"]}


async def test_the_front_of_the_queue_is_read_in_steps_while_units_leave():
    waiting = (due(f"p{when}", when) for when in (5, 1, 4, 2, 6, 3))
    rig = Rig(node("a"), *waiting, plugins=[ByDeadline], enabled=["ByDeadline"])
    await rig.wait(1)
    status = rig.engine.status
    assert finish(status.front_of_queue(3)) == list(status.queue())[:3]
    steps = status.front_of_queue(3)
    next(steps)
    rig.delete("p2")
    assert [each.key for each in finish(steps)] == ["default/p1", "default/p3"]
