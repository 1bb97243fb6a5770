"""A plan of moves beside other plugins and other plans, and when things go wrong halfway."""

import pytest

from pilotage.framework import ApiError, Plugin
from pilotage.insight.diagnosis import diagnose, finish
from pilotage.insight.explainer import Explainer
from pilotage.testing import node, pod
from tests.support.gpus import hami_node, mib_by_device, share
from tests.support.objects import ENDS, GATED, budget, created, made_by, manifest, member, running
from tests.support.recording import RecordedRig
from tests.support.rig import Rig
from tests.support.teams import team
from tests.unit.test_defragment import fixed, served
from tests.unit.test_moves import NOW, cluster, replacement, rig_of, run, waiting

pytestmark = pytest.mark.anyio


def states(rig):
    return [(each.destination, each.state) for each in rig.engine.status.moves()]


async def replace_all(rig, **sizes):
    """Play the controllers and kube-scheduler until no further pod is evicted."""
    for name in rig.evicted:
        rig.add(replacement(name, sizes.get(name, 1)))
        await rig.schedule(f"{name}-new")
        await run(rig)


async def test_a_pod_may_move_into_room_that_is_held_for_the_unit_until_another_has_left():
    """Only a has the CPUs for `big`. `one` goes there first, so that `three` fits on b."""
    rig = rig_of(
        node("a", gpu=6, cpu=64),
        node("b", gpu=3, cpu=2),
        served("three", "a", 3),
        served("one", "b"),
        waiting(gpu=5, cpu=32),
    )
    await run(rig)
    await replace_all(rig, three=3)
    assert await rig.schedule("big") == {"one-new": "a", "three-new": "b", "big": "a"}


async def test_a_preemptor_does_not_take_a_held_place():
    rig = rig_of(*cluster(), waiting())
    await run(rig)
    rig.add(pod("urgent", gpu=4, priority=100))
    rig.filter("urgent")
    assert rig.preempt("urgent", b=["stays"]) == {}
    assert rig.claims["small"] == ("planned", "b")


async def test_a_replacement_keeps_its_place_while_pods_beside_it_are_preempted():
    rig = rig_of(*cluster(), waiting())
    await run(rig)
    rig.add(pod("urgent", gpu=3, priority=100))
    rig.filter("urgent")
    assert rig.preempt("urgent", b=["stays"]) == {"b": ["stays"]}
    await replace_all(rig)
    assert (rig.bound["small-new"], rig.claims["big"][1]) == ("b", "a")


async def test_a_later_reservation_takes_no_place_and_ends_no_plan():
    ends = running(pod("ends", gpu=2, node="b", activeDeadlineSeconds=10**8, **ENDS))
    objects = *cluster(served("p", "a"), served("q", "a"))[:-1], ends, waiting()
    rig = rig_of(*objects, also=["Backfill"])
    await run(rig)
    rig.add(waiting("older", 1000, gpu=2))
    await run(rig)
    assert rig.claims["older"] == ("held", "b")
    await replace_all(rig)
    bound = await rig.schedule("big")
    assert (bound.get("p-new"), bound.get("q-new"), bound.get("big")) == ("b", "b", "a")


def with_queues(*objects, queues):
    args = {"FairShare": {"queues": queues}}
    rig = Rig(*objects, enabled=["Defragmenter", "FairShare"], args=args)
    rig.evicted = []
    rig.engine.on_evicted(lambda victim: rig.evicted.append(victim.name))
    return rig


async def test_a_queues_limit_is_kept_for_the_replacement():
    big = waiting(namespace="other")
    rig = with_queues(*cluster(), big, queues=[team("default", limit=3), team("other", 4)])
    await run(rig)
    assert rig.evicted == ["small"]
    rig.add(pod("thief", gpu=1))
    await run(rig)
    assert "thief" not in await rig.schedule("thief")
    await replace_all(rig)
    assert rig.bound["small-new"] == "b"


async def test_the_units_room_is_not_reclaimed_halfway():
    rig = with_queues(*cluster(), waiting(), queues=[team("default", 3), team("owner", 4)])
    await run(rig)
    rig.add(pod("owed", gpu=4, namespace="owner"))
    await run(rig)
    assert rig.claims["big"] == ("nominated", "a")


async def test_a_placeholder_holds_a_device_of_its_new_node():
    def on(name, node_name, device, mib):
        marks = {"hami.io/vgpu-devices-allocated": f"GPU-{node_name}-{device},NVIDIA,{mib},0:;"}
        return running(share(name, mib, node=node_name, annotations=marks))

    nodes = hami_node("a"), hami_node("b")
    small = made_by("ReplicaSet", "small", on("small", "a", 0, 4000))
    big = created(NOW - 100, share("big", 15000))
    rig = rig_of(*nodes, *small, on("stays", "b", 0, 8000), *big, also=["GPUShare"])
    await run(rig)
    held = [each.pod.annotations for each in rig.parts.ledger.claims.values()]
    assert mib_by_device(held) == {"GPU-a-0": 15000, "GPU-b-0": 4000}
    rig.add(*made_by("ReplicaSet", "small", share("small-new", 4000)))
    assert rig.filter("small-new") == ["b"]


async def test_a_gang_is_not_torn_down_because_a_member_is_being_moved():
    marks = {"pilotage/movable": "true"}
    moved = running(member("small", 2, labels=marks, gpu=1, node="a"))
    fellow = running(member("fellow", 2, gpu=2, node="b"))
    objects = *cluster(*made_by("ReplicaSet", "small", moved))[:-1], fellow, waiting()
    args = {"Evictor": {"brokenGangSeconds": 10}}
    rig = Rig(*objects, enabled=["Defragmenter", "Evictor"], args=args)
    await run(rig)
    await run(rig, 60)
    assert (rig.bound, states(rig)) == ({"fellow": "b"}, [("b", "moving")])


@pytest.mark.parametrize("why", ["budget", "mark"])
async def test_no_pod_goes_once_a_later_one_can_no_longer_move(why):
    smalls = [served(name, "a", labels={"app": name}) for name in "pqr"]
    rig = rig_of(node("a", gpu=4), node("b", gpu=3), *smalls, waiting())
    await run(rig)
    last = rig.engine.status.moves()[2].pod.partition("/")[2]
    if why == "budget":
        rig.add(budget("guard", {"app": last}, 0))
    else:
        rig.add(served(last, "a", annotations={"pilotage/movable": "false"}))
    await replace_all(rig)
    await run(rig, 150)
    assert (len(rig.evicted), rig.claims) == (1, {})


async def test_a_plan_that_has_begun_waits_a_while_for_a_pod_that_cannot_move_just_now():
    smalls = [served(name, "a", labels={"app": "web"}) for name in "pq"]
    rig = rig_of(*cluster(*smalls), waiting())
    await run(rig)
    rig.add(budget("web", {"app": "web"}, 0))
    await replace_all(rig)
    await run(rig, 30)
    rig.add(budget("web", {"app": "web"}, 1))
    await run(rig)
    assert sorted(rig.evicted) == ["p", "q"]


async def test_an_eviction_whose_answer_is_lost_still_has_its_place():
    rig = rig_of(*cluster(), waiting())
    evict = rig.api.evict

    async def times_out(victim, *, dry_run=False):
        await evict(victim, dry_run=dry_run)
        if not dry_run:
            raise ApiError(0, "no answer")

    rig.api.evict = times_out
    await run(rig)
    rig.add(waiting("late", 0, gpu=2))
    await run(rig)
    await rig.schedule("big", "late")
    rig.add(replacement("small"))
    assert (await rig.schedule("small-new")).get("small-new") == "b"


async def test_a_filter_that_fails_halfway_ends_the_plan():
    class Breaks(Plugin):
        def filter(self, each, _node):
            if each.name == "big" and rig.bound.keys() & {"p-new", "q-new"}:
                raise RuntimeError("no data")

    objects = *cluster(served("p", "a"), served("q", "a")), waiting()
    rig = Rig(*objects, enabled=["Defragmenter", "Breaks"], plugins=[Breaks])
    await run(rig)
    first = rig.engine.status.moves()[0].pod.partition("/")[2]
    rig.add(replacement(first))
    await rig.schedule(f"{first}-new")
    await run(rig)
    assert (rig.claims, states(rig)) == ({}, [])


async def test_a_gated_replacement_may_be_turned_down_while_the_old_pod_is_there():
    """kube-scheduler counts a terminating pod for anti-affinity and for a volume's access mode."""
    rig = rig_of(*cluster(), node("c", gpu=0), waiting())

    async def lingers(victim, *, dry_run=False):
        if not dry_run:
            rig.change(victim.name, terminating=True)

    rig.api.evict = lingers
    await run(rig)
    rig.add(replacement("small", **GATED))
    await run(rig)
    rig.change("small-new", nominated_node="b")
    assert rig.filter("small-new", ["c"]) == []
    await run(rig)
    rig.delete("small")
    await run(rig)
    assert rig.api.patches[-1] == ("default/small-new", "b")
    assert rig.filter("small-new") == ["b"]


async def test_nothing_is_moved_again_for_a_unit_that_did_not_take_its_room():
    """kube-scheduler has a reason against the node that Pilotage does not know."""
    rig = rig_of(*cluster(), waiting(), minRuntimeSeconds=0)
    await run(rig)
    await replace_all(rig)
    await run(rig, 60)
    assert rig.filter("big", ["b"]) == []
    rig.add(served("next", "a"))
    for _ in range(5):
        await run(rig, 60)
    assert rig.evicted == ["small"]


async def test_a_pod_whose_template_names_its_node_stays():
    spec = {"selector": {"matchLabels": {"app": "x"}}, "template": {"spec": {"nodeName": "a"}}}
    rig = rig_of(*cluster(), manifest("apps/v1", "ReplicaSet", "small", "default", spec=spec))
    rig.add(waiting())
    await run(rig)
    assert rig.evicted == []


async def test_a_recording_of_moves_is_replayed_without_a_change(tmp_path):
    rig = RecordedRig(tmp_path, *cluster(), node("c", gpu=3), waiting(), enabled=["Defragmenter"])
    await run(rig)
    rig.add(pod("thief", gpu=2, priority=1000))
    assert rig.filter("thief", ["a", "b"]) == rig.filter("big") == []
    rig.delete("thief")
    rig.add(replacement("small"))
    assert (await rig.schedule("small-new"))["small-new"] == "b"
    await run(rig)
    assert (await rig.schedule("big"))["big"] == "a"
    assert (await rig.replay())["changed"] == []


async def test_nothing_moves_for_a_unit_that_would_then_exceed_its_queues_limit():
    """It is admitted because it could preempt within its queue."""
    objects = *cluster(served("p", "a"), served("q", "a")), waiting(priority=5)
    rig = with_queues(*objects, queues=[team("default", limit=7)])
    await run(rig)
    assert rig.evicted == []


async def test_no_pod_goes_to_a_place_that_only_a_terminating_pod_would_free():
    rig = rig_of(*cluster(served("p", "a"), served("q", "a")), waiting())
    await run(rig)
    rig.change("stays", terminating=True)
    rig.add(fixed("foreign", "b"))
    await replace_all(rig)
    assert len(rig.evicted) == 1


async def test_diagnose_does_not_count_a_held_place_as_a_replica():
    zones = ("a", "z1", 4), ("b", "z1", 4), ("c", "z2", 0)
    nodes = [node(name, zone=zone, gpu=gpus) for name, zone, gpus in zones]
    rig = rig_of(*nodes, served("p", "a"), served("q", "a"), fixed("stays", "b", 2), waiting())
    await run(rig)
    report = finish(diagnose(rig.engine)).as_json()
    assert "one-zone" not in [each["check"] for each in report["findings"]]


async def test_explain_offers_no_preemption_while_pods_are_moved():
    rig = rig_of(*cluster(served("p", "a"), served("q", "a")), waiting(priority=5))
    await run(rig)
    with Explainer(rig.engine).explaining(rig.pod("big")) as explanation:
        (note,) = explanation.as_json()["notes"]
    assert "while pods are moved" in note


async def test_explain_does_not_count_a_pods_held_place_against_it():
    rig = rig_of(*cluster(served("p", "a"), served("q", "a")), waiting())
    await run(rig)
    (to_go,) = {"p", "q"} - {*rig.evicted}
    with Explainer(rig.engine).explaining(rig.pod(to_go)) as explanation:
        assert explanation.as_json()["chosen"] == "b"
    assert rig.cluster.nodes["b"].free("nvidia.com/gpu") == 0


async def test_a_plan_ends_if_the_replacement_that_it_waits_for_is_scaled_away():
    rig = rig_of(*cluster(*(served(name, "a", of="web") for name in "pq")), waiting())
    await run(rig)
    rig.add(replacement("web"))
    await rig.schedule("web-new")
    rig.change("web-new", ready=False)
    await run(rig)
    assert states(rig) == [("b", "done"), ("b", "planned")]
    rig.delete("web-new")
    await run(rig)
    assert (len(rig.evicted), states(rig), rig.claims) == (1, [], {})
