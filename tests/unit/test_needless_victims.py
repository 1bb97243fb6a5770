"""Nobody is evicted in vain: costs, pods that are leaving anyway, and limits across nodes."""

import pytest

from pilotage.testing import node, pod
from tests.support.objects import budget, gang, gpu_quota, member, running
from tests.support.rig import Rig

pytestmark = pytest.mark.anyio

URGENT = pod("urgent", gpu=1, priority=9)
YOUNG = "2027-01-15T07:59:00Z"


def on_quota(gpus, *objects, **more):
    return Rig(*objects, enabled=["PoolQuota", "Evictor"], args=gpu_quota(gpus), **more)


async def evicted_for(rig, name):
    before = set(rig.bound)
    assert rig.filter(name) == []
    await rig.wait(1)
    return sorted(before - set(rig.bound))


@pytest.mark.parametrize("proposed", ["rigid", "elastic"])
def test_a_spare_member_goes_before_a_gang_is_broken(proposed):
    rigid = [running(member(f"rigid-{n}", 2, "rigid", gpu=1, node=n), YOUNG) for n in "ab"]
    elastic = [running(member(f"elastic-{n}", 1, "elastic", gpu=1, node=n)) for n in "ab"]
    rig = Rig(node("a", gpu=2), node("b", gpu=2), *rigid, *elastic, URGENT)
    answer = rig.preempt("urgent", a=[f"{proposed}-a"], b=[f"{proposed}-b"])
    assert answer == {"a": ["elastic-a"]}


def test_no_more_members_are_spare_than_the_gang_can_lose():
    elastic = gang("elastic", 2, count=3, gpu=1, node="a")
    rig = Rig(
        node("a", gpu=4), *elastic, pod("lone", gpu=1, node="a"), pod("two", gpu=2, priority=9)
    )
    victims = rig.preempt("two", a=["elastic-0", "elastic-1"])["a"]
    assert (len(victims), "lone" in victims) == (2, True)


@pytest.mark.parametrize("home", ["a", "b"])
def test_a_small_pod_goes_before_a_large_young_one(home):
    small = [running(pod(f"small-{i}", gpu=1, node=home)) for i in range(8)]
    big = running(pod("big", gpu=8, node="a"), YOUNG)
    nodes = [node("a", gpu=16)] if home == "a" else [node("a", gpu=8), node("b", gpu=8)]
    rig = Rig(*nodes, big, *small, URGENT)
    answer = rig.preempt("urgent", **{"b": ["small-7"]} if home == "b" else {}, a=["big"])
    assert answer == {home: ["small-7"]}


def test_one_victim_goes_in_place_of_two_that_hold_as_much():
    sizes = {"four": 4, "two": 2, "another": 2}
    pods = (pod(name, gpu=gpus, node="a") for name, gpus in sizes.items())
    rig = Rig(node("a", gpu=8), *pods, pod("three", gpu=3, priority=9))
    assert rig.preempt("three", a=["two", "another"]) == {"a": ["four"]}


def quota_holders():
    lows = (pod(f"low-{name}", gpu=1, node=name) for name in "ab")
    other = pod("other", gpu=1, node="c", namespace="other")
    return *(node(name, gpu=2) for name in "abc"), *lows, other


async def test_a_quota_is_freed_on_any_node():
    rig = on_quota(2, *quota_holders(), node("d", gpu=2), pod("both", gpu=2, priority=9))
    assert await evicted_for(rig, "both") == ["low-a", "low-b"]
    assert len(rig.filter("both")) == 1


async def test_a_quota_is_freed_for_a_pod_that_kube_scheduler_itself_rejects():
    rig = on_quota(2, *quota_holders(), pod("both", gpu=2, priority=9))
    assert rig.preempt("both", a=["low-a"], b=["low-b"], c=["other"]) == {}
    await rig.wait(1)
    assert list(rig.bound) == ["other"]


async def test_a_quota_is_freed_for_a_gang():
    rig = on_quota(2, *quota_holders(), *gang("job", 2, gpu=1, priority=9))
    for name in "ab":
        rig.add(node(name, gpu=2, unschedulable=True))
    rig.add(node("d", gpu=2))
    assert await evicted_for(rig, "job-0") == ["low-a", "low-b"]


async def test_the_cheaper_holder_of_a_quota_goes_although_its_node_is_of_no_use():
    pods = pod("cheap", gpu=1, node="a"), pod("dear", gpu=1, node="b", priority=5)
    rig = on_quota(2, node("a", gpu=1, unschedulable=True), node("b", gpu=2), *pods, URGENT)
    assert await evicted_for(rig, "urgent") == ["cheap"]


async def test_victims_on_other_nodes_go_all_or_none():
    db = {"app": "db"}
    lows = (pod(f"low-{name}", gpu=1, node=name, labels=db) for name in "ab")
    objects = *(node(name, gpu=2) for name in "ab"), *lows, budget("db", db, 1)
    assert await evicted_for(on_quota(2, *objects, pod("both", gpu=2, priority=9)), "both") == []


async def test_a_pod_waits_for_the_victim_that_holds_its_quota():
    pods = pod("low", gpu=4, node="a"), pod("other", gpu=4, node="a", namespace="other")
    rig = on_quota(5, node("a", gpu=8), *pods, pod("first", gpu=4, priority=9), URGENT)
    assert rig.preempt("first", a=["low"]) == {"a": ["low"]}
    rig.change("low", terminating=True)
    rig.add(node("b", gpu=2), node("c", gpu=2))
    assert await evicted_for(rig, "urgent") == []
    assert rig.preempt("urgent", a=["other"]) == {}
    assert rig.claims["urgent"] == ("nominated", "b")
    rig.delete("low")
    assert (rig.filter("urgent"), rig.filter("first")) == (["b"], ["a"])


@pytest.mark.parametrize("priority", [0, 99])
async def test_a_terminating_pod_counts_as_gone_until_it_is_overdue(priority):
    pods = pod("going", gpu=1, node="a", priority=priority), pod("low", gpu=1, node="b")
    rig = Rig(node("a", gpu=1), node("b", gpu=1), *pods, URGENT)
    rig.change("going", terminating=True)
    assert rig.preempt("urgent", b=["low"]) == {}
    for _ in range(8):
        await rig.wait(10)
    assert (rig.claims, rig.api.patches) == ({"urgent": ("nominated", "a")}, [])
    await rig.wait(11)
    assert rig.api.patches == [("default/urgent", "b"), ("default/urgent", None)]
    assert rig.preempt("urgent", a=["going"], b=["low"]) == {"b": ["low"]}


def test_a_pod_that_was_stuck_before_a_restart_is_not_waited_for():
    stuck = pod("stuck", gpu=1, node="a", terminationGracePeriodSeconds=3600)
    stuck["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:00Z"
    rig = Rig(node("a", gpu=1), node("b", gpu=1), stuck, pod("low", gpu=1, node="b"), URGENT)
    assert rig.preempt("urgent", a=["stuck"], b=["low"]) == {"b": ["low"]}


def test_two_pods_do_not_both_count_on_one_spare_member():
    elastic = [member(f"elastic-{name}", 2, gpu=1, node=name) for name in "abd"]
    nodes = (node(name, gpu=1) for name in "abcd")
    rig = Rig(*nodes, *elastic, running(pod("lone", gpu=1, node="c")), URGENT)
    rig.add(pod("next", gpu=1, priority=9))
    assert rig.preempt("urgent", a=["elastic-a"], c=["lone"]) == {"a": ["elastic-a"]}
    assert rig.preempt("next", b=["elastic-b"], c=["lone"]) == {"c": ["lone"]}


def test_two_pods_share_one_large_victim():
    pods = pod("big", gpu=8, node="a"), pod("dear", gpu=1, node="b", priority=5)
    rig = Rig(node("a", gpu=8), node("b", gpu=1), *pods, URGENT, pod("next", gpu=1, priority=9))
    assert rig.preempt("urgent", a=["big"], b=["dear"]) == {"a": ["big"]}
    assert rig.preempt("next", b=["dear"]) == {}
    assert rig.claims == {"urgent": ("nominated", "a"), "next": ("nominated", "a")}


def test_a_gang_takes_no_victim_for_room_that_is_being_freed():
    lows = (pod(f"low-{name}", gpu=1, node=name, priority=i) for i, name in enumerate("abc"))
    rig = Rig(*(node(name, gpu=1) for name in "abc"), *lows, *gang("job", 2, gpu=1, priority=9))
    rig.change("low-c", terminating=True)
    assert [rig.preempt(f"job-{i}", b=["low-b"]) for i in range(2)] == [{"a": ["low-a"]}, {}]


@pytest.mark.parametrize(("replacements", "can_go", "victims"), [(2, 1, 0), (1, 2, 0), (2, 2, 2)])
def test_replacements_preempt_only_if_the_gang_is_then_whole(replacements, can_go, victims):
    survivor, *others = gang("job", 3, gpu=1, priority=9)
    survivor["spec"]["nodeName"] = "a"
    holders = (
        pod(f"on-{n}", gpu=1, node=n, priority=9 * (i >= can_go)) for i, n in enumerate("bc")
    )
    rig = Rig(*(node(name, gpu=1) for name in "abc"), survivor, *holders, *others[:replacements])
    rig.change("job-0", scheduled=-1)
    answers = [rig.preempt(f"job-{i + 1}", b=["on-b"]) for i in range(replacements)]
    assert sum(map(len, answers)) == victims
