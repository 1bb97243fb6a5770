"""Claims, and what each answer to a Binding does to them."""

import asyncio

import pytest

from pilotage.engine.errors import AttemptError
from pilotage.framework import ApiError, Plugin, Reject
from pilotage.testing import node, pod
from tests.support.objects import gang
from tests.support.rig import Rig

pytestmark = pytest.mark.anyio


@pytest.fixture
def rig():
    return Rig(node("a", cpu=1), pod("first", cpu=1), pod("second", cpu=1))


async def test_a_reservation_counts_until_it_expires(rig):
    assert (rig.filter("first"), rig.filter("first"), rig.filter("second")) == (["a"], ["a"], [])
    await rig.wait(31)
    assert rig.filter("second") == ["a"]
    with pytest.raises(AttemptError, match="no longer fits on a: Insufficient cpu"):
        await rig.bind("first", "a")


async def test_a_bind_counts_until_the_watch_shows_it(rig):
    rig.api.lagging = True
    await rig.bind("first", "a")
    await rig.wait(100)
    assert (rig.claims, rig.filter("second")) == ({"first": ("binding", "a")}, [])
    rig.api.catch_up()
    assert (rig.claims, rig.filter("second")) == ({}, [])


async def test_a_bind_that_the_watch_never_shows_is_not_held_for_ever(rig):
    rig.api.lagging = True
    await rig.bind("first", "a")
    rig.api.unseen.clear()
    await rig.wait(31)
    assert rig.claims == {}


@pytest.mark.parametrize("status", [0, 403, 404, 409, 429, 500])
async def test_a_bind_that_failed_frees_its_room_at_once(rig, status):
    rig.api.faults["first"] = ApiError(status, "no"), False
    with pytest.raises(AttemptError, match="binding default/first to a failed: no"):
        await rig.bind("first", *rig.filter("first"))
    assert rig.filter("second") == ["a"]


@pytest.mark.parametrize("status", [0, 409, 500, 504])
async def test_a_bind_that_landed_despite_its_answer_succeeds(rig, status):
    rig.api.lagging, rig.api.faults["first"] = True, (ApiError(status, "lost"), True)
    await rig.bind("first", "a")
    assert rig.filter("second") == []


async def test_a_bind_in_doubt_keeps_its_room_until_the_pod_can_be_read(rig):
    rig.api.read_error = ApiError(0, "down")
    rig.api.faults["first"] = rig.api.read_error, False
    with pytest.raises(AttemptError):
        await rig.bind("first", "a")
    await rig.wait(2)
    assert rig.filter("second") == []
    with pytest.raises(AttemptError, match="still being confirmed"):
        rig.filter("first")
    rig.api.read_error = None
    await rig.wait(2)
    assert rig.filter("second") == ["a"]


async def test_a_late_handler_cannot_free_a_newer_claim():
    rig = Rig(node("a"), *gang("job", 2))
    old = await rig.start_bind("job-0", *rig.filter("job-0"))
    rig.filter("job-0")
    with pytest.raises(AttemptError, match="a newer attempt"):
        await old
    assert rig.claims == {"job-0": ("reserved", "a"), "job-1": ("planned", "a")}


async def test_deleting_a_held_pod_answers_its_bind():
    rig = Rig(node("a"), *gang("job", 2))
    held = await rig.start_bind("job-0", "a")
    rig.delete("job-0")
    with pytest.raises(AttemptError, match="deleted"):
        await held
    assert rig.claims == {}


async def test_a_caller_that_hangs_up_drops_its_bind():
    rig, hung_up = Rig(node("a"), *gang("job", 2)), asyncio.Future()
    held = asyncio.create_task(rig.engine.bind("default/job-0", "", "a", lambda: hung_up))
    await rig.settle()
    hung_up.set_result(None)
    with pytest.raises(AttemptError, match="stopped waiting"):
        await held
    assert rig.claims == rig.bound == {}


async def test_a_higher_priority_displaces_a_plan_and_an_equal_one_does_not():
    rig = Rig(
        node("a", gpu=3),
        *gang("job", 3, gpu=1),
        pod("peer", gpu=1),
        pod("urgent", gpu=1, priority=5),
    )
    rig.filter("job-0")
    assert rig.filter("peer") == []
    assert rig.filter("urgent") == ["a"]
    assert rig.claims == {"urgent": ("reserved", "a")}


async def test_a_nomination_in_the_cluster_counts_against_equal_and_lower_priorities():
    nominated = pod("next", cpu=8, priority=5) | {"status": {"nominatedNodeName": "a"}}
    rig = Rig(
        node("a"), nominated, *(pod(f"p{i}", cpu=1, priority=i) for i in (5, 6)), mode="advise"
    )
    assert (rig.filter("p5"), rig.filter("p6"), rig.filter("next")) == ([], ["a"], ["a"])
    rig.add(pod("next", cpu=8, priority=5))
    assert rig.filter("p5") == ["a"]


async def test_a_rejected_pod_is_woken_once_and_only_when_it_fits(rig):
    await rig.bind("first", "a")
    rig.filter("second")
    await rig.wait(1)
    assert rig.api.patches == []
    rig.delete("first")
    for name in ("b", "c"):
        rig.add(node(name))
        await rig.wait(1)
    assert rig.api.patches == [("default/second", None)]


async def test_each_node_is_steered_to_once_and_nobody_is_preempted_meanwhile():
    class Closed(Plugin):
        def filter(self, pod, node):
            return Reject("closed") if node.name == "closed" else None

    nodes = [node(name) for name in ("closed", "x", "y", "full")]
    objects = *nodes, pod("low", cpu=8, node="full"), pod("web", cpu=1, priority=5)
    rig = Rig(*objects, enabled=["Closed"], plugins=[Closed])
    for _ in range(2):
        rig.filter("web", ["closed"])
        assert rig.preempt("web", full=["low"]) == {}
        await rig.wait(1)
        rig.add(objects[-1] | {"status": {"nominatedNodeName": rig.api.patches[-1][1]}})
    rig.filter("web", ["closed"])
    assert sorted(node for _, node in rig.api.patches) == ["x", "y"]
    assert rig.preempt("web", full=["low"]) == {"full": ["low"]}
