"""The Events that tell pods why they wait, and who took their room."""

import pytest

from pilotage.engine.notices import EVERY_SECONDS
from pilotage.engine.shadow import ShadowEngine
from pilotage.framework import ApiError
from pilotage.testing import node, pod
from tests.support.objects import ENDS, GATED, created, gang, running
from tests.support.rig import Rig

pytestmark = pytest.mark.anyio

FULL = node("a", gpu=8), pod("old", gpu=8, node="a")


async def told(rig, seconds):
    """The Events of the next seconds."""
    for _ in range(int(seconds / EVERY_SECONDS)):
        await rig.wait(EVERY_SECONDS)
        await rig.engine.loop.record_event()
    events, rig.api.events = rig.api.events, []
    return events


async def test_a_gang_is_told_when_its_reason_changes_though_kube_scheduler_never_calls():
    members = gang("job", 2, gpu=4)
    rig = Rig(*FULL, members[0], pod("alone", gpu=1))
    few = "gang default/job is waiting for members: 1 of 2 exist"
    assert await told(rig, 10) == [("job-0", "Waiting", few)]
    rig.add(members[1])
    full = (
        "gang default/job: 0 of 2 members fit, and the next does not: Insufficient nvidia.com/gpu"
    )
    assert await told(rig, 10) == [(f"job-{i}", "Waiting", full) for i in range(2)]
    assert await told(rig, 100) == []
    assert not rig.api.patches
    assert not rig.claims
    rig.now += 3000  # The API server would soon drop them.
    assert len(await told(rig, 10)) == 2


async def test_a_short_wait_gets_no_event():
    rig = Rig(*FULL)
    rig.add(*created(rig.now, *gang("job", 2, count=1)))
    assert await told(rig, 2) == []
    assert len(await told(rig, 5)) == 1


async def test_a_gated_pod_is_told_its_place_its_reason_and_its_start():
    ending = pod("old", gpu=8, node="a", activeDeadlineSeconds=3600, **ENDS)
    waiting = [pod(name, gpu=8, priority=2 - i, **GATED) for i, name in enumerate(("x", "y"))]
    args = {"Backfill": {"reserveAfterSeconds": 0}}
    objects = FULL[0], running(ending, "2027-01-15T08:00:00Z"), *waiting
    first, second = await told(Rig(*objects, enabled=["Backfill"], args=args), 8)
    start = "it is number 1 of 2 in Pilotage's queue; waiting for nvidia.com/gpu; room is reserved"
    assert first[2].startswith(f"{start} for it on a, and it will start by 2027-01-15T09:00:")
    assert second[::2] == (
        "y",
        "it is number 2 of 2 in Pilotage's queue; waiting for nvidia.com/gpu",
    )


async def test_a_long_queue_is_told_from_the_front_and_a_newcomer_there_does_not_wait():
    rig = Rig(*FULL, *(pod(f"p-{i}", gpu=1, priority=-i, **GATED) for i in range(300)))
    assert [name for name, *_ in await told(rig, 5)] == [f"p-{i}" for i in range(20)]
    rig.add(pod("urgent", gpu=1, priority=1, preemptionPolicy="Never", **GATED))
    assert "urgent" in [name for name, *_ in await told(rig, 3)]


async def test_a_queue_that_moves_tells_only_those_whose_place_has_halved():
    rig = Rig(*FULL, *(pod(f"p-{i}", gpu=1, priority=-i, **GATED) for i in range(20)))
    assert len(await told(rig, 9)) == 20
    rig.delete("p-0")
    assert sorted(name for name, *_ in await told(rig, 40)) == ["p-1", "p-15", "p-3", "p-7"]


async def test_a_victim_learns_who_took_its_room_and_the_taker_whom_it_waits_for():
    rig = Rig(*FULL, pod("urgent", gpu=8, priority=9))
    assert rig.preempt("urgent", a=["old"]) == {"a": ["old"]}
    rig.change("old", preempted=True)
    rig.change("old", terminating=True)
    assert await told(rig, 5) == [
        ("old", "Preempted", "Preempted by pod default/urgent on node a"),
        ("urgent", "Waiting", "room is held for it while pods leave: default/old"),
    ]


async def test_a_victim_of_the_evictor_is_told_once():
    rig = Rig(*FULL, pod("urgent", gpu=8, priority=9), enabled=["Evictor"])
    assert not rig.filter("urgent")
    assert [each[:2] for each in await told(rig, 5)] == [("old", "Preempted")]


def test_the_policy_and_shadow_mode_switch_them_off():
    rig = Rig(mode="shadow")
    shadow = ShadowEngine(rig.engine.policy, rig.cluster, rig.api)._parts
    engines = Rig().parts, Rig(recordEvents=False).parts, shadow
    assert [each.notices.enabled for each in engines] == [True, False, False]


async def test_a_standby_and_another_schedulers_pods_are_silent():
    rig = Rig(*FULL, *gang("theirs", 2, count=1, schedulerName="other"), *gang("ours", 2, count=1))
    rig.engine.lead.held = lambda: False
    assert await told(rig, 5) == []
    rig.engine.lead.held = lambda: True
    assert [name for name, *_ in await told(rig, 5)] == ["ours-0"]


async def test_a_role_without_the_right_is_tried_again_later():
    rig = Rig(*FULL, *gang("job", 2, count=1))
    rig.api.event_error = ApiError(403, 'User "x" cannot create resource "events"')
    await told(rig, 1)
    rig.api.event_error = None
    assert await told(rig, 10) == []
    rig.now += 300
    assert len(await told(rig, 3)) == 1


async def test_a_pod_that_reaches_the_front_is_told_at_once():
    rig = Rig(*FULL, *created(1.7e9, *(pod(f"p-{i:02}", gpu=8, **GATED) for i in range(100))))
    assert len(await told(rig, 30)) == 100
    for i in range(99):
        rig.delete(f"p-{i:02}")
    ((name, _, message),) = await told(rig, 8)
    assert (name, message.partition(" in ")[0]) == ("p-99", "it is number 1 of 1")


async def test_an_event_that_is_throttled_is_sent_later():
    rig = Rig(*FULL, pod("p", gpu=8, **GATED))
    rig.api.event_error = ApiError(429, "slow down")
    assert await told(rig, 10) == []
    rig.api.event_error = None
    assert len(await told(rig, 10)) == 1


async def test_another_schedulers_gang_is_no_work():
    rig = Rig(*FULL, *gang("job", 2, gpu=4, schedulerName="volcano"))
    assert await told(rig, 10) == []
    assert not rig.engine.loop.has_work_for_a_leader
    assert rig.parts.units.gangs["default/job"].notice is None
