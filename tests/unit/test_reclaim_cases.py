"""Reclaim where pools overlap, resources differ, gangs are uneven or kube-scheduler disagrees."""

import pytest

from pilotage.testing import node, pod
from tests.support.objects import (
    ENDS,
    affinity,
    created,
    gang,
    member,
)
from tests.support.teams import GPU, pods_of, team
from tests.unit.test_backfill import NOW, old, on, reserved
from tests.unit.test_fair_share import KEPT, held, names, rig_of, shared

pytestmark = pytest.mark.anyio


def evictions(rig):
    victims = []
    rig.engine.on_evicted(victims.append)
    return victims


@pytest.mark.parametrize("size", [1, 2], ids=["pod", "gang"])
async def test_a_taker_that_kube_scheduler_never_brings_does_not_evict_again_and_again(size):
    takers = gang("t", 2, gpu=1) if size == 2 else [pod("t", gpu=1)]
    objects = node("n", gpu=size), *pods_of("a", size, node="n"), *takers
    rig = rig_of(*objects, queues=[team("a"), team("default", size)])
    victims, made = evictions(rig), 0
    for _ in range(720):
        await rig.wait(10)
        rig.add(*pods_of("a", len(victims) - made, start=10 + made))
        made = len(victims)
        for each in [p for p in rig.cluster.pods.values() if p.namespace == "a" and p.pending]:
            if len(rig.engine.filter(each, ["n"]).kept):
                await rig.engine.bind(each.key, each.uid, "n")
    assert len(victims) == size


async def test_nobody_is_reclaimed_for_a_node_that_kube_scheduler_has_turned_down():
    objects = node("x", gpu=1), node("y", gpu=1), pod("out", namespace="o", gpu=1, node="y")
    rig = rig_of(*objects, pod("t", gpu=1), queues=[team("a"), team("default", 1)])
    victims = evictions(rig)
    rig.change("t", nominated_node="x")
    assert rig.filter("t", ["y"]) == []
    rig.change("t", nominated_node="")
    rig.add(*pods_of("a", 1, node="x"))
    for _ in range(10):
        await rig.wait(10)
    assert rig.parts.units.members["default/t"].rejected.tried == {"x"}
    assert victims == []


def test_a_queue_within_its_guarantee_loses_nothing_for_a_share_of_another_resource():
    queues = [team("a", 2), team("b") | {"limit": {"cpu": 100}}]
    objects = node("n", gpu=4, cpu=8), *pods_of("a", 2, cpu=4, node="n")
    world = shared(*objects, queues=queues, reclaim="FairShare")
    world.schedule(*pods_of("b", 1, cpu=4))
    assert held(world) == {"a": 2}


def test_a_guarantee_in_one_pool_is_not_reclaimed_through_a_pool_that_overlaps_it():
    new = {"nodeSelector": {"model": "new"}}
    queues = [team("a"), team("b", 1), team("a-new", 1, **new) | {"namespaces": ["a"]}]
    queues.append(team("b-new", **new) | {"namespaces": ["b"]})
    objects = node("n", gpu=1, labels={"model": "new"}), *pods_of("a", 1, node="n")
    world = shared(*objects, queues=queues)
    world.schedule(*pods_of("b", 1))
    assert held(world) == {"a": 1}


def test_one_spare_pod_goes_before_another_queue_s_whole_gang():
    objects = [node("x", gpu=4), node("y", gpu=4), *pods_of("a", 4, node="x")]
    objects += gang("c", 4, namespace="c", gpu=1, node="y")
    world = shared(*objects, queues=[team("a", 2), team("b", 1), team("c")])
    world.schedule(*pods_of("b", 1))
    assert held(world) == {"a": 3, "b": 1, "c": 4}


def test_a_gang_is_not_taken_below_its_guarantee_while_others_only_borrow():
    objects = [node("x", gpu=4), node("y", gpu=4), *pods_of("c", 4, node="y")]
    objects += [node("w", gpu=4), *gang("a", 4, namespace="a", gpu=1, node="x")]
    objects += pods_of("a", 1, start=9, gpu=4, node="w", **KEPT)
    world = shared(*objects, queues=[team("a", 7), team("b", 4), team("c")])
    world.schedule(*pods_of("b", 1, gpu=4))
    assert held(world) == {"a": 5, "b": 1}


async def test_preemption_takes_no_victims_for_another_unit_s_reservation():
    objects = node("n", gpu=8), *(on("n", f"low-{i}", 1, **ENDS) for i in range(8))
    big = old(pod("big", namespace="b", gpu=6))
    rig = rig_of(*objects, *big, queues=[team("default", 0), team("b")], enabled=["Backfill"])
    await rig.wait(0)
    assert reserved(rig) == {"big": ("n",)}
    rig.add(*created(NOW, pod("urgent", gpu=1, priority=9)))
    assert len(rig.preempt("urgent", n=["low-0"]).get("n", ())) <= 1


def test_a_gang_that_lost_members_reclaims_no_more_than_its_guarantee():
    members = gang("b", 4, namespace="b", gpu=1)
    members[0]["spec"]["nodeName"] = "n"
    objects = node("n", gpu=4), members[0], *pods_of("a", 3, node="n")
    world = shared(*objects, queues=[team("a"), team("b", 2)])
    world.schedule(*members[1:])
    assert held(world) == {"a": 3, "b": 1}


def test_a_gang_with_spare_members_reclaims_no_more_than_its_guarantee():
    sizes = {"b-0": 1, "b-1": 1, "b-2": 3}
    members = [member(name, 2, namespace="b", gpu=gpu) for name, gpu in sizes.items()]
    world = shared(node("n", gpu=4), *pods_of("a", 4, node="n"), queues=[team("a"), team("b", 2)])
    world.schedule(*members)
    assert held(world).get("a") == 2


def test_a_borrowing_gang_with_a_launcher_is_reclaimed():
    launcher = member("a-launcher", 3, namespace="a", cpu=1, node="n")
    workers = [member(f"a-{i}", 3, namespace="a", gpu=1, node="n") for i in range(2)]
    world = shared(node("n", gpu=2), launcher, *workers, queues=[team("a"), team("b", 2)])
    assert world.schedule(*pods_of("b", 1)) == ["n"]


def test_victims_of_two_queues_on_one_node_make_room_together():
    objects = node("n", gpu=4), *pods_of("a", 2, node="n"), *pods_of("c", 2, node="n")
    world = shared(*objects, queues=[team("a", 1), team("b", 2), team("c", 1)])
    world.schedule(*pods_of("b", 1, gpu=2))
    assert held(world) == {"a": 1, "b": 1, "c": 1}


@pytest.mark.parametrize("gpus", [{}, {GPU: 0}])
def test_a_guarantee_of_cpu_does_not_shield_borrowed_gpus(gpus):
    queues = [team("a") | {"guarantee": {"cpu": 4, **gpus}}, team("b", 2)]
    world = shared(node("n", gpu=2), *pods_of("a", 2, cpu=1, node="n"), queues=queues)
    assert world.schedule(*pods_of("b", 1)) == ["n"]


def test_a_guarantee_of_cpu_does_not_let_pods_that_are_not_preemptible_hold_gpus():
    queues = [team("a") | {"guarantee": {"cpu": 4, GPU: 0}}, team("b", 2)]
    world = shared(node("n", gpu=2), queues=queues)
    assert world.schedule(*pods_of("a", 2, cpu=1, **KEPT)) == [None, None]


@pytest.mark.parametrize(
    "hopeless",
    [{"affinity": affinity("podAffinity", {"no": "such"})}, {"preemptionPolicy": "Never"}],
    ids=["affinity", "never preempts"],
)
def test_a_pod_that_cannot_reclaim_does_not_stop_its_team_s_others(hopeless):
    world = shared(node("n", gpu=2), *pods_of("a", 2, node="n"), queues=[team("a"), team("b", 2)])
    world.schedule(*pods_of("b", 1, **hopeless), *pods_of("b", 1, start=1))
    assert "b-1" in names(world)


def test_a_guarantee_in_a_second_pool_is_taken_back_if_the_first_has_no_victims():
    nodes = [node(name, gpu=1, labels={"model": name}) for name in ("old", "new")]
    queues = [
        team(f"{name}-{pool}", gpus, nodeSelector={"model": pool}) | {"namespaces": [name]}
        for pool in ("old", "new")
        for name, gpus in (("a", 0), ("b", 1))
    ]
    running = pod("outside", gpu=1, node="old"), *pods_of("a", 1, node="new")
    assert shared(*nodes, *running, queues=queues).schedule(*pods_of("b", 1)) == ["new"]


async def test_a_gang_that_its_limit_keeps_out_for_ever_reserves_nothing():
    service, waiting = pod("web", gpu=2, node="n"), old(*gang("g", 4, gpu=1, priority=5))
    rig = rig_of(
        node("n", gpu=6), service, *waiting, queues=[team("default", limit=4)], enabled=["Backfill"]
    )
    await rig.wait(1)
    assert reserved(rig) == {}


async def test_reclaim_takes_no_victims_for_another_unit_s_reservation():
    objects = node("n", gpu=4), *pods_of("a", 4, node="n", **ENDS)
    big = old(pod("big", namespace="b", gpu=3, preemptionPolicy="Never"))
    queues = [team("a"), team("b", 3), team("default", 1)]
    rig = rig_of(*objects, *big, queues=queues, enabled=["Backfill"])
    victims = evictions(rig)
    await rig.wait(0)
    rig.add(*created(NOW, pod("taker", gpu=1)))
    await rig.wait(1)
    assert (reserved(rig), victims) == ({"big": ("n",)}, [])
