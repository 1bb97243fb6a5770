"""Restarts, races and busy clusters, where gangs, preemption and waking meet."""

import asyncio

import pytest

from pilotage.engine.engine import Victims
from pilotage.engine.errors import AttemptError
from pilotage.framework import ApiError, Plugin, Reject
from pilotage.insight.explainer import Explainer
from pilotage.model import POD
from pilotage.testing import cluster, node, pod
from tests.support.objects import budget, gang, manifest, unschedulable
from tests.support.rig import Rig, slow_rig
from tests.support.serving import RULES

pytestmark = pytest.mark.anyio

SLOT = {"resources": {"example.com/slot": 1}}
DB = {"labels": {"app": "db"}}


async def test_pods_that_were_rejected_before_a_restart_are_woken():
    members = gang("job", 2, cpu=1)
    foreign = pod("foreign", schedulerName="other")
    rig = Rig(node("a"), *map(unschedulable, (members[0], foreign, pod("huge", cpu=99))))
    rig.engine.loop.inherit()
    await rig.wait(1)
    assert rig.api.patches == []
    rig.add(members[1])
    rig.filter("job-1")
    await rig.wait(1)
    assert rig.api.patches == [("default/job-0", None)]


async def test_a_declined_pod_is_recalled_once_when_its_victim_may_go():
    objects = node("a"), pod("db", cpu=8, node="a", **DB), pod("urgent", cpu=8, priority=9)
    rig = Rig(*objects, budget("db", DB["labels"], 0), enabled=["PreemptionGuard"])
    assert rig.preempt("urgent", a=["db"]) == {}
    await rig.wait(2)
    assert rig.api.patches == []
    for allowed in (1, 2):
        rig.add(budget("db", DB["labels"], allowed))
        await rig.wait(2)
    assert rig.api.patches == [("default/urgent", "a"), ("default/urgent", None)]


async def test_declined_members_are_recalled_for_their_part_of_the_plan():
    members = gang("job", 2, gpu=1, priority=9)
    lows = (pod(f"low-{name}", gpu=1, node=name) for name in "ab")
    rig = Rig(node("a", gpu=1), node("b", gpu=1), *lows, members[0])
    assert rig.preempt("job-0", a=["low-a"]) == {}
    await rig.wait(2)
    rig.add(members[1])
    assert len(rig.preempt("job-1", a=["low-a"])) == 1
    await rig.wait(2)
    assert [key for key, _ in rig.api.patches] == ["default/job-0"] * 2


@pytest.mark.parametrize("verb", ["filter", "preempt"])
def test_members_share_a_slow_refusal_although_the_cluster_is_busy(verb):
    objects = node("a", gpu=4), pod("low", gpu=2, node="a"), *gang("job", 8, gpu=1, priority=9)
    rig = slow_rig(*objects)

    def ask(name):
        return rig.filter(name) if verb == "filter" else rig.preempt(name, a=["low"])

    assert not ask("job-0")
    once = rig.judged
    for i in range(1, 8):
        rig.add(pod(f"noise-{i}"))
        assert not ask(f"job-{i}")
    assert rig.judged == once
    rig.add(node("a", gpu=8))
    assert ask("job-0") if verb == "preempt" else not ask("job-0")
    assert rig.judged > once


def test_preempt_does_not_lay_out_again_a_gang_that_filter_has_refused():
    rig = slow_rig(node("a", gpu=4), *gang("job", 8, gpu=1, preemptionPolicy="Never"))
    rig.filter("job-0")
    once = rig.judged
    for i in range(1, 8):
        assert not rig.filter(f"job-{i}") + list(rig.preempt(f"job-{i}", a=[]))
    assert rig.judged == once


async def test_a_gang_that_was_refused_slowly_is_woken_when_it_fits():
    rig = slow_rig(node("a", gpu=2), *gang("job", 3, gpu=1))
    assert [rig.filter(f"job-{i}") for i in range(3)] == [[]] * 3
    rig.add(node("a", gpu=3))
    await rig.wait(0.2)
    assert len(rig.api.patches) == 3


def test_a_remainder_that_does_not_fit_is_not_planned_again_for_every_other_pod():
    bound, *rest = gang("job", 4, gpu=1)
    bound["spec"]["nodeName"] = "a"
    rig = slow_rig(node("a", gpu=3), bound, *rest, *(pod(f"web-{i}") for i in range(5)))
    rig.filter("web-0")
    once = rig.judged
    assert [rig.filter(f"web-{i}") for i in range(1, 5)] == [["a"]] * 4
    assert rig.judged == once > 0


async def test_fruitless_searches_for_victims_leave_time_for_decisions():
    objects = node("a", labels={"slots": "1"}), pod("low", node="a")
    holder = pod("holder", node="a", priority=9, **SLOT)
    waiters = [pod(f"job-{i}", priority=9, **SLOT) for i in range(5)]
    rig = slow_rig(*objects, holder, *waiters, enabled=["Slots", "Evictor"], load=RULES)
    evictor = rig.engine.profiles.of(rig.pod("low")).hooks("post_filter")[0]
    for i in range(5):
        rig.filter(f"job-{i}")
    await rig.wait(1)
    assert evictor.calls == 1
    for _ in range(4):
        await rig.wait(30)
    assert evictor.calls == 5


async def test_the_evictor_stops_when_the_scheduler_will_not_take_the_room():
    nodes = [node("seen"), *(node(name, labels={"slots": "1"}) for name in "xyz")]
    urgent = pod("urgent", priority=9, **SLOT)
    lows = (pod(f"low-{name}", node=name, **SLOT) for name in "xyz")
    rig = Rig(*nodes, *lows, urgent, enabled=["Slots", "Evictor"], load=RULES)
    for _ in range(6):
        rig.filter("urgent", ["seen"])
        for seconds in (1, 1, 20, 1):
            await rig.wait(seconds)
        steered = [name for _, name in rig.api.patches if name]
        rig.add(urgent | {"status": {"nominatedNodeName": steered[-1]}})
        rig.filter("urgent", ["seen"])
        rig.add(urgent)
    assert len(rig.bound) == 2


def test_nobody_is_preempted_for_a_replacement_that_can_be_steered_to_a_free_node():
    class Closed(Plugin):
        def filter(self, pod, node):
            return Reject("closed") if node.name == "closed" else None

    first, second = gang("job", 1, count=2, cpu=8, priority=9)
    first["spec"]["nodeName"] = "own"
    nodes = [node(name) for name in ("own", "closed", "free", "full")]
    objects = *nodes, first, second, pod("low", cpu=8, node="full")
    rig = Rig(*objects, enabled=["Closed"], plugins=[Closed])
    rig.filter("job-1", ["closed"])
    assert rig.preempt("job-1", full=["low"]) == {}


def test_a_proposed_victim_is_spared_if_an_added_one_makes_it_needless():
    victims = pod("small", cpu=2, node="a"), pod("holder", cpu=6, node="a", **SLOT)
    urgent = pod("urgent", cpu=2, priority=9, **SLOT)
    rig = Rig(node("a", labels={"slots": "1"}), *victims, urgent, enabled=["Slots"], load=RULES)
    assert rig.preempt("urgent", a=["small"]) == {"a": ["holder"]}


@pytest.mark.parametrize("change", ["cordoned", "taken"])
def test_no_more_victims_die_once_the_gang_can_no_longer_fit(change):
    lows = [pod(f"low-{name}", gpu=1, node=name) for name in "ab"]
    rig = Rig(node("a", gpu=1), node("b", gpu=1), *lows, *gang("job", 2, gpu=1, priority=9))
    (first,) = rig.preempt("job-0", a=["low-a"])
    rig.delete(f"low-{first}")
    if change == "cordoned":
        rig.add(node(first, gpu=1, unschedulable=True))
    else:
        rig.add(pod("urgent", gpu=1, priority=99))
        assert rig.filter("urgent") == [first]
    assert rig.preempt("job-1", a=["low-a"], b=["low-b"]) == {}
    assert not any(name.startswith("job") for name in rig.claims)


async def test_a_late_preempt_for_a_bound_pod_kills_nobody_and_loses_no_pod():
    objects = pod("low", cpu=8, node="b"), pod("web", cpu=8, priority=9, node="a")
    rig = Rig(node("a"), node("b"), *objects)
    assert rig.engine.preempt(rig.pod("web").on(""), {"b": Victims(["default/low"], 0)}) == {}
    await rig.wait(100)
    assert rig.cluster.nodes["a"].free("cpu") == 0


async def test_a_pod_that_is_bound_while_it_is_read_stays_on_its_node():
    rig, pending = Rig(node("a"), node("b")), POD.parse(pod("web", cpu=8))

    async def read(kind, key):
        rig.add(pod("web", cpu=8, node="a"))
        return pending

    rig.api.read = read
    with pytest.raises(AttemptError, match="already bound to a"):
        await rig.engine.bind("default/web", pending.uid, "b")
    assert (rig.cluster.nodes["a"].free("cpu"), rig.claims) == (0, {})


@pytest.mark.parametrize("refused", [False, True])
async def test_a_binding_under_way_keeps_its_room_until_it_is_answered(refused):
    rig = Rig(node("a"), pod("first", cpu=8), pod("second", cpu=8))
    answer, hung_up = asyncio.Future(), asyncio.Future()
    rig.api.bind = lambda *_: answer
    bind = asyncio.create_task(rig.engine.bind("default/first", "", "a", lambda: hung_up))
    await rig.settle()
    hung_up.set_result(None)
    await rig.settle()
    if refused:
        answer.set_exception(ApiError(403, "no"))
    await rig.wait(0 if refused else 60)
    assert rig.filter("second") == (["a"] if refused else [])
    bind.cancel()
    await asyncio.gather(bind, return_exceptions=True)


async def test_a_spare_member_is_not_bound_alone_when_the_plan_ends_during_its_permit():
    permitted = asyncio.Event()

    class Gate(Plugin):
        async def permit(self, pod, node_name):
            await permitted.wait()

    rig = Rig(node("a"), *gang("job", 2, count=3), enabled=["Gate"], plugins=[Gate])
    rig.filter("job-0")
    held = await rig.start_bind("job-2", "a")
    rig.delete("job-0")
    rig.delete("job-1")
    permitted.set()
    await rig.settle()
    assert rig.bound == {}
    with pytest.raises(AttemptError, match="was released"):
        await held


async def test_the_members_that_the_scheduler_brings_are_the_ones_planned():
    rig = Rig(node("a", gpu=2), *gang("job", 2, count=4, gpu=1))
    for name in ("job-2", "job-3"):
        rig.filter(name)
    for seconds in (61, 4):
        await rig.wait(seconds)
    assert (rig.filter("job-2"), rig.filter("job-3")) == (["a"], ["a"])


def test_a_member_of_high_priority_does_not_lend_it_to_the_others():
    members = [gang("job", 3, gpu=1, priority=each)[i] for i, each in enumerate((0, 9, 0))]
    rig = Rig(node("a", gpu=4), *gang("peer", 2, gpu=1, priority=5), *members)
    rig.filter("peer-0")
    assert rig.filter("job-1") == []
    assert sorted(rig.claims) == ["peer-0", "peer-1"]


@pytest.mark.parametrize("found_by", ["wake", "bind"])
async def test_a_member_that_was_deleted_before_its_filter_holds_nothing(found_by):
    rig = Rig(node("a", gpu=2), *gang("job", 2, gpu=1))
    ghost = rig.pod("job-1")
    rig.delete("job-1")
    if found_by == "wake":
        rig.engine.filter(ghost, [])

        async def patch(*_):
            raise ApiError(404, "not found")

        rig.api.patch = patch
        await rig.wait(1)
    else:
        rig.engine.filter(ghost, ["a"])

        async def bind(pod, *_, **__):
            if pod.uid == ghost.uid:
                raise ApiError(404, "not found")

        rig.api.bind = bind
        binds = rig.bind("job-0", "a"), rig.engine.bind(ghost.key, ghost.uid, "a")
        await asyncio.gather(*binds, return_exceptions=True)
    await rig.wait(4)
    assert (rig.filter("job-0"), rig.claims) == ([], {})
    assert rig.reasons == {"gang default/job is waiting for members: 1 of 2 exist"}


def test_a_pod_that_is_only_asked_about_is_judged_with_its_gang_and_does_not_join_it():
    members = gang("job", 3, gpu=1)
    rig = Rig(node("a", gpu=2), *members[:2])
    with Explainer(rig.engine).explaining(POD.parse(members[2])) as explanation:
        assert "2 of 3 members fit" in explanation.as_json()["message"]
    rig.filter("job-0")
    assert rig.reasons == {"gang default/job is waiting for members: 2 of 3 exist"}


def test_a_member_may_be_explained_without_its_gang():
    world = cluster(node("a"), *gang("job", 3, count=2))
    assert world.fits(pod("job-0")) == ["a"]


def local_volume(name, node_name):
    on = {"key": "kubernetes.io/hostname", "operator": "In", "values": [node_name]}
    spec = {
        "storageClassName": "local",
        "capacity": {"storage": "1Gi"},
        "accessModes": ["ReadWriteOnce"],
        "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [on]}]}},
    }
    return manifest("v1", "PersistentVolume", name, spec=spec, status={"phase": "Available"})


@pytest.mark.parametrize(("homes", "planned"), [("ab", ["a", "b"]), ("aa", ["a", "a"]), ("a", [])])
def test_each_member_is_planned_onto_a_local_volume_of_its_own(homes, planned):
    storage = manifest(
        "storage.k8s.io/v1",
        "StorageClass",
        "local",
        provisioner="kubernetes.io/no-provisioner",
        volumeBindingMode="WaitForFirstConsumer",
    )
    wish = {"storageClassName": "local", "accessModes": ["ReadWriteOnce"]}
    wish |= {"resources": {"requests": {"storage": "1Gi"}}}
    rig = Rig(node("a", cpu=64), node("b", cpu=2), storage)
    rig.add(*(local_volume(f"disk-{i}", home) for i, home in enumerate(homes)))
    for i, member in enumerate(gang("job", 2, cpu=1)):
        use = {"name": "data", "persistentVolumeClaim": {"claimName": f"data-{i}"}}
        member["spec"]["volumes"] = [use]
        rig.add(manifest("v1", "PersistentVolumeClaim", f"data-{i}", "default", spec=wish), member)
    rig.filter("job-0")
    assert sorted(name for _, name in rig.claims.values()) == planned
