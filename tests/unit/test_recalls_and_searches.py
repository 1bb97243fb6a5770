"""Work on behalf of waiting pods must neither loop, nor starve or undo other work."""

import pytest

from pilotage.framework import ApiError, Plugin, Reject
from pilotage.testing import node, pod
from tests.support.objects import budget, gang, unschedulable
from tests.support.rig import Rig, slow_rig
from tests.support.serving import RULES

pytestmark = pytest.mark.anyio

SLOT = {"resources": {"example.com/slot": 1}}
EVICTING = {"enabled": ["Slots", "Evictor"], "load": RULES}


def fail_once(api, method, at):
    real, calls = getattr(api, method), []

    async def failing(*args, **options):
        calls.append(args)
        if len(calls) == at:
            raise ApiError(503, "try again")
        await real(*args, **options)

    setattr(api, method, failing)


async def test_a_gang_that_recalls_do_not_help_seldom_holds_room():
    """kube-scheduler never asks about the worker, which alone needs a victim."""
    launcher, worker = gang("job", 2, cpu=1, priority=9)[0], gang("job", 2, gpu=1, priority=9)[1]
    worker["spec"]["containers"][0]["resources"]["requests"]["cpu"] = "1"
    nodes = node("cpu", cpu=1), node("gpu", cpu=1, gpu=1)
    rig = Rig(*nodes, pod("low", cpu=1, gpu=1, node="gpu"), launcher, worker)
    patches, seconds_held = -1, 0
    for _ in range(240):
        if len(rig.api.patches) > patches:
            patches = len(rig.api.patches)
            rig.filter("job-0", ["cpu"])
            assert not rig.preempt("job-0", gpu=["low"])
        rig.parts.clock.changed_outside()
        await rig.wait(5)
        seconds_held += 5 * ("job-0" in rig.claims)
    assert 0 < patches <= 20
    assert 0 < seconds_held < 200


async def test_a_recall_does_not_undo_a_steer():
    class Closed(Plugin):
        def filter(self, _pod, node):
            return Reject("closed") if node.name == "closed" else None

    db = {"app": "db"}
    pods = pod("db", cpu=8, node="a", labels=db), pod("urgent", cpu=8, priority=9)
    enabled = {"enabled": ["PreemptionGuard", "Closed"], "plugins": [Closed]}
    rig = Rig(node("a"), node("closed"), *pods, budget("db", db, 0), **enabled)
    assert not rig.filter("urgent", ["closed"])
    assert not rig.preempt("urgent", a=["db"])
    await rig.wait(2)
    rig.add(node("new"), budget("db", db, 1))
    await rig.wait(2)
    assert rig.api.patches == [("default/urgent", "new")]


async def test_a_recall_that_failed_halfway_leaves_no_nomination():
    first, second = gang("job", 2, gpu=1, priority=9)
    lows = (pod(f"low-{name}", gpu=1, node=name) for name in "ab")
    rig = Rig(node("a", gpu=1), node("b", gpu=1), *lows, first)
    rig.preempt("job-0", a=["low-a"])
    rig.add(second)
    rig.preempt("job-1", a=["low-a"])
    fail_once(rig.api, "patch", at=2)
    for _ in range(3):
        await rig.wait(2)
    assert [bool(name) for _, name in rig.api.patches] == [True, True, False]


async def test_an_urgent_pod_s_search_goes_before_the_backlog():
    hopeless = [pod(f"job-{i}", priority=9, **SLOT) for i in range(50)]
    running = pod("low", node="a"), pod("holder", node="a", priority=9, **SLOT)
    urgent = pod("urgent", priority=99, **SLOT)
    rig = slow_rig(node("a", labels={"slots": "1"}), *running, *hopeless, urgent, **EVICTING)
    for i in range(50):
        rig.filter(f"job-{i}")
    await rig.wait(1)
    rig.filter("urgent")
    for _ in range(3):
        await rig.wait(10)
    assert "holder" not in rig.bound


async def test_a_passing_failure_does_not_cost_a_dearer_victim_its_life():
    nodes = (node(name, labels={"slots": "1"}) for name in "ab")
    running = pod("cheap", node="a", **SLOT), pod("dear", node="b", priority=8, **SLOT)
    rig = Rig(*nodes, *running, pod("urgent", priority=9, **SLOT), **EVICTING)
    fail_once(rig.api, "evict", at=1)
    rig.filter("urgent")
    for _ in range(9):
        await rig.wait(1)
    assert list(rig.bound) == ["dear"]


async def test_after_a_restart_the_members_that_the_scheduler_brings_are_planned():
    rig = Rig(node("a", gpu=2), *map(unschedulable, gang("job", 2, count=4, gpu=1)))
    rig.engine.loop.inherit()
    await rig.wait(1)
    rig.filter("job-2"), rig.filter("job-3")
    for _ in range(2):
        await rig.wait(61)
    assert rig.filter("job-2") == rig.filter("job-3") == ["a"]


@pytest.mark.parametrize("plan_has_ended", [False, True])
async def test_a_declined_gang_does_not_keep_an_old_nomination(plan_has_ended):
    low = pod("low", gpu=1, node="a")
    rig = Rig(node("a", gpu=2), low, *gang("job", 3, gpu=1, priority=9))
    assert rig.filter("job-0") == []
    rig.change("job-0", nominated_node="a")
    assert rig.claims == {"job-0": ("nominated", "a")}
    if plan_has_ended:
        rig.engine.cancel_plans("the gang no longer fits")
    assert rig.preempt("job-1", a=["low"]) == {}
    rig.add(pod("unrelated", node="a"))
    await rig.wait(10)
    assert rig.api.patches == [("default/job-0", None)]
