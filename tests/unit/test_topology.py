"""Gangs take the fewest domains, keep their slices, and clear or hold one domain."""

import itertools
import json
import random
from collections import Counter

import pytest

from pilotage.framework import Plugin, Reject
from pilotage.insight.explainer import Explainer
from pilotage.model import BadInput
from pilotage.model.node import HOSTNAME
from pilotage.testing import node, pod
from tests.support.objects import (
    ENDS,
    GANG,
    affinity,
    created,
    gpu_quota,
    manifest,
    member,
    running,
)
from tests.support.rig import Rig

pytestmark = pytest.mark.anyio

KUEUE, KAI = "kueue.x-k8s.io/podset-", "kai.scheduler/"
INDEX = "batch.kubernetes.io/job-completion-index"
IN_A_RACK = {"pilotage/gang-topology": "rack"}


def hosts(**racks):
    """`b1_r2=3` is three nodes of 8 GPUs, `b1-r2-0` and so on, in rack r2 of block b1."""
    return [
        node(f"{block}-{rack}-{i}", cpu=64, gpu=8, labels={"block": block, "rack": rack})
        for key, count in racks.items()
        for block, rack in [key.split("_")]
        for i in range(count)
    ]


def job(size, marks=None, count=None, **each):
    each = {"gpu": 8} | each
    return [
        member(f"job-{i}", size, labels={INDEX: str(i)}, annotations=marks, **each)
        for i in range(count or size)
    ]


def rig_with(*objects, levels=("block", "rack"), args=None, **more):
    args = {"Coscheduling": {"topologyLevels": list(levels)}} | (args or {})
    return Rig(*objects, args=args, **more)


def places(rig, prefix="job"):
    """In the order of the ranks."""
    found = {name: at for name, (_, at) in rig.claims.items() if name.startswith(prefix)}
    return [found[name] for name in sorted(found, key=lambda name: (len(name), name))]


def racks(nodes):
    return [name.rpartition("-")[0] for name in nodes]


def planned(rig, first="job-0"):
    assert rig.filter(first), rig.reasons
    return racks(places(rig))


def refusal(rig, first="job-0"):
    assert not rig.filter(first)
    assert not rig.claims
    (reason,) = rig.reasons
    return reason


@pytest.mark.parametrize(
    ("room", "size", "marks", "expected"),
    [
        ((3, 3, 2, 1), 7, None, (3, 3, 0, 1)),
        (
            (6, 5, 4, 3, 2),
            12,
            {f"{KUEUE}slice-required-topology": "rack", f"{KUEUE}slice-size": "2"},
            (6, 0, 4, 0, 2),
        ),
        ((4, 2, 3), 2, None, (0, 2, 0)),
    ],
)
def test_racks_are_shared_out_as_by_kueues_best_fit(room, size, marks, expected):
    rig = rig_with(*hosts(**{f"b_r{i}": n for i, n in enumerate(room)}), *job(size, marks))
    taken = Counter(planned(rig))
    assert tuple(taken[f"b-r{i}"] for i in range(len(room))) == expected


def test_the_roomiest_blocks_are_not_taken_if_others_need_fewer_racks():
    nodes = hosts(a_1=2, a_2=2, a_3=2, a_4=1, b_1=4, c_1=4)
    assert set(planned(rig_with(*nodes, *job(8)))) == {"b-1", "c-1"}


def test_a_whole_rack_stays_whole():
    busy = [pod(f"busy-{i}", gpu=8, node=f"b-1-{i}") for i in range(2)]
    rig = rig_with(*hosts(a_1=4, b_1=4, b_2=4, b_3=4), *busy, *job(2))
    assert planned(rig) == ["b-1"] * 2


def spans(paths):
    return tuple(len({path[:depth] for path in paths}) for depth in (1, 2, 3))


@pytest.mark.parametrize("seed", range(150))
def test_the_domains_are_as_few_as_brute_force_finds(seed):
    rng = random.Random(seed)
    slots = {
        (f"z{rng.randrange(2)}", f"b{rng.randrange(3)}", f"r{rng.randrange(2)}", i): rng.randrange(
            5
        )
        for i in range(rng.randint(3, 11))
    }
    piece, level = rng.choice([1, 1, 2, 3]), rng.choice([2, 3])
    size = piece * rng.randint(1, max(sum(slots.values()) // piece, 1))
    keys = "zone", "block", "rack"
    nodes = [
        node(
            f"n{path[3]}",
            gpu=2 * room + rng.randrange(2),
            labels=dict(zip(keys, path, strict=False)),
        )
        for path, room in slots.items()
    ]

    def holds(paths):
        room = Counter()
        for path in paths:
            room[path[:level]] += slots[path]
        return sum(each // piece * piece for each in room.values()) >= size

    subsets = (each for n in range(len(slots)) for each in itertools.combinations(slots, n + 1))
    best = min(map(spans, filter(holds, subsets)), default=None)
    marks = {"pilotage/gang-slices": f"{keys[level - 1]}={piece}"} if piece > 1 else None
    rig = rig_with(*nodes, *job(size, marks, gpu=2), levels=keys)
    assert bool(rig.filter("job-0")) == bool(best)
    path_of = {f"n{path[3]}": path for path in slots}
    paths = [path_of[name] for name in places(rig)]
    assert (spans(paths) if paths else None) == best
    for depth in (1, 2, 3):  # Ranks never come back to a domain that they have left.
        runs = [key for key, _ in itertools.groupby(path[:depth] for path in paths)]
        assert len(runs) == len(set(runs))
    for start in range(0, len(paths), piece):
        assert len({path[:level] for path in paths[start : start + piece]}) == 1


def test_ranks_follow_the_indexes_and_not_the_names():
    members = [
        member(f"job-{i}", 4, labels={INDEX: str(at)}, gpu=8) for i, at in enumerate((0, 2, 1, 3))
    ]
    assert planned(rig_with(*hosts(a_1=2, a_2=2), *members)) == ["a-1", "a-2", "a-1", "a-2"]


def test_a_master_that_differs_in_memory_stays_beside_the_first_workers():
    role = "training.kubeflow.org/replica-type"
    workers = [
        member(f"job-{i}", 4, labels={role: "worker", INDEX: str(i)}, gpu=8) for i in range(3)
    ]
    master = member("job-9", 4, labels={role: "master", INDEX: "0"}, gpu=8, memory="1Gi")
    assert planned(rig_with(*hosts(a_1=2, a_2=2), master, *workers)) == ["a-1", "a-2", "a-2", "a-1"]


def test_unlike_members_take_the_rack_that_holds_all_of_them():
    members = [*job(3, count=2), member("job-2", 3, gpu=1)]
    assert planned(rig_with(*hosts(a_1=2, a_2=3, a_3=4), *members)) == ["a-2"] * 3


@pytest.mark.parametrize("marks", [None, IN_A_RACK, {f"{KUEUE}required-topology": "rack"}])
def test_a_launcher_does_not_bind_the_rest(marks):
    launcher = member("launcher", 3, annotations=marks, cpu=1, nodeSelector={"pool": "cpu"})
    nodes = *hosts(a_1=1, a_2=1, b_1=2), node("cpu", labels={"pool": "cpu", "block": "a"})
    rig = rig_with(*nodes, launcher, *job(3, marks, count=2))
    assert rig.filter("launcher") == ["cpu"]
    assert planned(rig) == ["b-1"] * 2


def test_a_group_of_pod_sets_binds_its_launcher():
    marks = {f"{KUEUE}required-topology": "rack", f"{KUEUE}group-name": "all"}
    launcher = member("launcher", 3, annotations=marks, cpu=1, nodeSelector={"rack": "2"})
    rig = rig_with(*hosts(a_1=2, a_2=3), launcher, *job(3, marks, count=2))
    assert planned(rig) == ["a-2"] * 2


def volcano_group(size, **spec):
    return manifest(
        "scheduling.volcano.sh/v1beta1",
        "PodGroup",
        "g",
        "default",
        spec={"minMember": size, **spec},
    )


def of_volcano(size, **labels):
    return [
        pod(
            f"job-{i}",
            gpu=8,
            labels={k: v(i) for k, v in labels.items()},
            annotations={"scheduling.k8s.io/group-name": "g"},
        )
        for i in range(size)
    ]


REQUIRED = {
    "ours": job(3, IN_A_RACK),
    "Kueue": job(3, {f"{KUEUE}required-topology": "rack"}),
    "KAI": job(3, {f"{KAI}topology-required-placement": "rack"}),
    "Volcano": job(3, {"volcano.sh/network-topology-highest-tier": "1"}),
    "a PodGroup": [volcano_group(3, networkTopology={"highestTierAllowed": 1}), *of_volcano(3)],
}
SOFT = {"volcano.sh/network-topology-mode": "soft", "volcano.sh/network-topology-highest-tier": "1"}
PREFERRED = {
    "ours": {"pilotage/gang-topology-preferred": "rack"},
    "Kueue": {f"{KUEUE}preferred-topology": "rack"},
    "KAI": {f"{KAI}topology-preferred-placement": "rack"},
}


@pytest.mark.parametrize("objects", REQUIRED.values(), ids=REQUIRED)
def test_a_required_level_is_never_crossed(objects):
    # Both blocks have a rack called 1.
    rig = rig_with(*hosts(a_1=2, a_2=1, b_1=2), *objects)
    assert refusal(rig).endswith(
        "2 of 3 members fit in one rack, and the next does not: Insufficient nvidia.com/gpu"
    )
    rig.add(*hosts(b_1=3))
    assert planned(rig) == ["b-1"] * 3


@pytest.mark.parametrize("marks", PREFERRED.values(), ids=PREFERRED)
def test_a_preferred_level_needs_no_policy_and_gives_way(marks):
    assert planned(Rig(*hosts(a_1=2, a_2=3), *job(3, marks))) == ["a-2"] * 3
    assert planned(Rig(*hosts(a_1=2, a_2=1, a_3=1), *job(3, marks))) == ["a-1", "a-1", "a-2"]


def test_a_soft_tier_gives_way_and_needs_no_levels():
    assert len(planned(Rig(*hosts(a_1=2, a_2=1), *job(3, SOFT)))) == 3


LAYERS = [{"topology": "block", "size": 4}, {"topology": "rack", "size": "2"}]
SLICED = {
    "ours": job(8, {"pilotage/gang-slices": "block=4, rack=2"}),
    "Kueue": job(8, {f"{KUEUE}slice-required-topology-constraints": json.dumps(LAYERS)}),
}


@pytest.mark.parametrize("objects", SLICED.values(), ids=SLICED)
def test_slices_nest(objects):
    rig = rig_with(*hosts(a_1=3, a_2=3, b_1=3, b_2=1), *objects)
    assert "4 of 8 members fit with each 4 in one block, with each 2 in one rack" in refusal(rig)
    rig.add(*hosts(b_2=2))
    assert planned(rig) == ["a-1", "a-1", "a-2", "a-2", "b-1", "b-1", "b-2", "b-2"]


def test_a_preferred_segment_gives_way():
    marks = {f"{KAI}segment-size": "2", f"{KAI}segment-topology-preferred-placement": "rack"}
    assert (
        planned(rig_with(*hosts(a_1=3, a_2=1, a_3=2), *job(4, marks))) == ["a-1"] * 2 + ["a-3"] * 2
    )
    assert planned(rig_with(*hosts(a_1=3, a_2=1), *job(4, marks))) == ["a-1"] * 3 + ["a-2"]


def test_volcanos_subgroups_each_keep_to_a_rack():
    policy = {
        "labelSelector": {},
        "matchLabelKeys": ["part"],
        "networkTopology": {"highestTierAllowed": 1},
    }
    members = of_volcano(5, part=lambda i: str(i % 2))
    rig = rig_with(*hosts(a_1=4, a_2=2), volcano_group(5, subGroupPolicy=[policy]), *members)
    assert planned(rig) == ["a-1", "a-2", "a-1", "a-2", "a-1"]


def test_kais_subgroups_each_keep_to_a_rack_of_one_block():
    rack = {"minMember": 2, "topologyConstraint": {"requiredTopologyLevel": "rack"}}
    spec = {
        "topologyConstraint": {"requiredTopologyLevel": "block"},
        "subGroups": [{"name": "0", **rack}, {"name": "1", **rack}],
    }
    members = [
        pod(
            f"job-{i}",
            gpu=8,
            labels={f"{KAI}subgroup-name": str(i % 2)},
            annotations={"pod-group-name": "g"},
        )
        for i in range(4)
    ]
    group = manifest("scheduling.run.ai/v2alpha2", "PodGroup", "g", "default", spec=spec)
    args = {"Coscheduling": {"inferGangs": True, "topologyLevels": ["block", "rack"]}}
    rig = Rig(*hosts(a_1=3, a_2=1, b_1=2, b_2=3), group, *members, args=args)
    assert planned(rig) == ["b-1", "b-2", "b-1", "b-2"]


@pytest.mark.parametrize(
    ("marks", "message"),
    [
        ({f"{KUEUE}required-topology": "rakc"}, "level 'rakc' is unknown: no node has that label"),
        ({"pilotage/gang-topology-preferred": "rakc"}, "topologyLevels has block, rack"),
        ({"volcano.sh/network-topology-highest-tier": "3"}, "network tier 3 is unknown"),
        ({"volcano.sh/network-topology-mode": "firm"}, "must be hard or soft"),
        ({"pilotage/gang-slices": "rack=3"}, "slices of 3 do not divide its 4 members"),
        ({"pilotage/gang-slices": "rack=0"}, "must be a whole number above 0"),
        ({"pilotage/gang-slices": "rack"}, "must be like block=32,rack=8"),
        ({f"{KUEUE}slice-required-topology": "rack"}, "podset-slice-size is missing"),
        ({f"{KUEUE}slice-required-topology-constraints": "[{"}, "must be a JSON list"),
        ({f"{KAI}segment-topology-required-placement": "rack"}, "segment-size must be a whole"),
    ],
)
def test_bad_marks_leave_the_gang_pending_with_the_cause(marks, message):
    assert message in refusal(rig_with(*hosts(a_1=8), *job(4, marks)))


def test_slices_that_overlap_are_refused():
    members = job(6, {"pilotage/gang-slices": "block=3,rack=2"})
    assert "overlap" in refusal(rig_with(*hosts(a_1=8), *members))


@pytest.mark.parametrize("levels", [["a", "a"], [HOSTNAME, "rack"], ["not a label"], [""]])
def test_a_policy_with_bad_levels_is_refused(levels):
    with pytest.raises(BadInput, match="topologyLevels"):
        rig_with(levels=levels)


def test_nodes_without_the_labels_come_last():
    plain = [node(f"plain-{i}", gpu=8) for i in range(3)]
    assert planned(rig_with(*plain, *hosts(a_1=1, b_1=1), *job(2))) == ["a-1", "b-1"]
    assert planned(rig_with(*plain, *job(2))) == ["plain"] * 2
    assert "0 of 2 members fit in one rack" in refusal(rig_with(*plain, *job(2, IN_A_RACK)))


def test_one_member_a_host_is_seen_beforehand():
    apart = affinity("podAntiAffinity", {GANG: "job"})
    assert planned(rig_with(*hosts(a_1=2, a_2=3), *job(3, gpu=1, affinity=apart))) == ["a-2"] * 3


@pytest.mark.parametrize("count", [2, 40])
def test_a_rule_that_the_estimates_do_not_know_is_learnt(count):
    class TwoANode(Plugin):
        def filter(self, pod, node):
            return Reject("two are there") if len(node.pods) >= 2 else None

    nodes = hosts(**{f"a_{i}": 2 for i in range(count)}, b_1=3)
    rig = rig_with(*nodes, *job(6, IN_A_RACK, gpu=1), enabled=["TwoANode"], plugins=[TwoANode])
    assert planned(rig) == ["b-1"] * 6


def test_a_quota_is_named_and_not_taken_for_a_full_rack():
    rig = rig_with(
        *hosts(a_1=4, a_2=4), *job(3, IN_A_RACK), enabled=["PoolQuota"], args=gpu_quota(16)
    )
    reason = refusal(rig)
    assert "2 of 3 members fit" in reason
    assert "quota" in reason


def test_spare_members_find_room_beside_the_others():
    rig = rig_with(*hosts(a_1=2, a_2=4), *job(2, count=4))
    assert planned(rig) == ["a-2"] * 2
    assert racks(rig.filter("job-3")) == ["a-2"]


async def test_a_member_waits_to_be_steered_to_its_rack_and_gives_up_if_that_fails():
    rig = rig_with(*hosts(a_1=2, a_2=1, b_1=1), *job(2))
    assert not rig.filter("job-1", ["a-2-0", "b-1-0"])
    await rig.wait(1)
    ((_, steered),) = rig.api.patches
    assert steered == places(rig)[1]
    rig.change("job-1", nominated_node=steered)
    assert not rig.filter("job-1", ["b-1-0", "a-2-0"])
    assert rig.filter("job-1", ["b-1-0", "a-2-0"]) == ["a-2-0"]


async def started(rig, *names):
    await rig.schedule(*names)
    for name in names:
        rig.change(name, scheduled=rig.now, created=rig.now)
    rig.now += 60


async def test_a_replacement_goes_next_to_its_neighbours():
    rig = rig_with(*hosts(a_1=2, a_2=2), *job(4))
    await started(rig, *(f"job-{i}" for i in range(4)))
    rig.delete("job-3")
    rig.add(pod("other", gpu=8, node=({"a-2-0", "a-2-1"} - {*rig.bound.values()}).pop()))
    rig.add(*hosts(a_1=3, a_2=4, a_3=1, b_1=1), *created(rig.now, job(4)[3]))
    assert racks(rig.filter("job-3")) == ["a-2"]


async def test_a_replacement_keeps_to_its_slice():
    members = job(4, {"pilotage/gang-slices": "rack=2"})
    rig = rig_with(*hosts(a_1=3, a_2=2), *members)
    await started(rig, *(f"job-{i}" for i in range(4)))
    vacated = rig.bound["job-3"]
    rig.delete("job-3")
    rig.add(pod("other", gpu=8, node=vacated), *created(rig.now, members[3]))
    assert not rig.filter("job-3")
    rig.delete("other")
    assert rig.filter("job-3") == [vacated]


async def test_a_lost_slice_comes_back_whole():
    members = job(4, {"pilotage/gang-slices": "rack=2"})
    rig = rig_with(*hosts(a_1=3, b_1=2), *members)
    await started(rig, *(f"job-{i}" for i in range(4)))
    rig.delete("job-2")
    rig.delete("job-3")
    rig.add(pod("other", gpu=8, node="b-1-0"), *created(rig.now, *members[2:]))
    assert "the 2 members of a subgroup do not fit" in refusal(rig, "job-2")
    rig.add(*hosts(c_1=2))
    assert racks(rig.filter("job-2") + rig.filter("job-3")) == ["c-1"] * 2


def fillers(nodes, spec=lambda name: {}):
    names = [each["metadata"]["name"] for each in nodes]
    return [pod(f"on-{name}", gpu=8, node=name, **spec(name)) for name in names]


def victims(rig):
    found = rig.parts.preemption.propose(rig.pod("job-0"))
    return sorted(racks(each.node_name for each in found.victims))


def test_preemption_clears_the_cheapest_rack_and_not_the_cheapest_nodes():
    nodes = hosts(a_1=3, a_2=3, b_1=3)
    priorities = {"a-1-0": 0, "a-2-0": 0, "b-1-0": 0, "a-2-1": 2, "a-2-2": 2, "b-1-1": 1}
    full = fillers(nodes, lambda name: {"priority": priorities.get(name, 5)})
    assert victims(rig_with(*nodes, *full, *job(3, priority=10))) == ["a-2"] * 3


def test_preemption_for_a_gang_larger_than_a_rack_takes_the_fewest():
    nodes = hosts(a_1=2, a_2=1, a_3=1, a_4=2, b_1=3, b_2=1)
    full = fillers(nodes, lambda name: {"priority": 99 * (name == "b-1-2")})
    assert victims(rig_with(*nodes, *full, *job(4, priority=10))) == ["a-1"] * 2 + ["a-4"] * 2


def test_nobody_is_preempted_to_gather_workers_that_fit():
    launcher = member("job-9", 3, cpu=8, priority=10, nodeSelector={HOSTNAME: "cpu-0"})
    nodes, taken = hosts(a_1=2, a_2=2), [pod("on-cpu", cpu=8, node="cpu-0")]
    rig = rig_with(
        *nodes, node("cpu-0"), *taken, *fillers(nodes[::2]), launcher, *job(3, count=2, priority=10)
    )
    assert victims(rig) == ["cpu"]


async def test_a_gang_starts_where_it_has_preempted():
    nodes = hosts(a_1=2, a_2=2)
    rig = rig_with(*nodes, *fillers(nodes), *job(2, IN_A_RACK, priority=10), enabled=["Evictor"])
    assert not rig.filter("job-0")
    for _ in range(3):
        await rig.wait(1)
    held = places(rig)
    assert sorted(racks(rig.bound.values())) == ["a-2"] * 2
    await rig.schedule("job-0", "job-1")
    assert [rig.bound["job-0"], rig.bound["job-1"]] == held


async def test_a_reservation_holds_the_rack_that_is_free_soonest():
    nodes = hosts(a_1=2, a_2=2, b_1=2)
    ends = {"a-1-0": 100, "a-2-0": 100, "b-1-0": 500, "b-1-1": 500}
    full = fillers(nodes, lambda name: {"activeDeadlineSeconds": ends.get(name, 900), **ENDS})
    rig = rig_with(*nodes, enabled=["Backfill"], args={"Backfill": {"reserveAfterSeconds": 0}})
    rig.add(*(running(each, "2027-01-15T08:00:00Z") for each in full), *job(2))
    await rig.wait(1)
    assert sorted(rig.queue["job"].reserved) == ["b-1-0", "b-1-1"]


async def test_reclaim_clears_one_rack():
    nodes = hosts(a_1=2, a_2=2, a_3=2)
    queues = [
        {"name": "ours", "namespaces": ["default"], "guarantee": {"nvidia.com/gpu": 16}},
        {"name": "theirs", "namespaces": ["theirs"]},
    ]
    full = fillers(nodes, lambda name: {"namespace": "theirs", "priority": int(name[-1])})
    rig = rig_with(
        *nodes, *full, *job(2), enabled=["FairShare"], args={"FairShare": {"queues": queues}}
    )
    for _ in range(3):
        await rig.wait(1)
    assert sorted(Counter(racks(rig.bound.values())).values()) == [2, 2]


def explained(rig):
    with Explainer(rig.engine).explaining(rig.pod("job-0")) as explanation:
        return explanation.as_json()


def test_explain_gives_the_source_of_the_size_and_how_near_each_domain_comes():
    found = explained(rig_with(*hosts(a_1=2, a_2=1, b_1=2), *job(3, IN_A_RACK)))
    assert found["gang"]["levels"] == [
        {"level": "block", "spans": None, "members": 3, "room": {"a": 3, "b": 2}},
        {"level": "rack", "spans": None, "members": 3, "room": {"a/1": 2, "b/1": 2, "a/2": 1}},
    ]
    assert "has the size 3, from the label pod-group.scheduling" in found["notes"][0]
    room = "2 in 'a/1', 2 in 'b/1', 1 in 'a/2'"
    assert found["notes"][2] == f"of 3 like members, one rack has room for {room}"
    found = explained(rig_with(*hosts(a_1=2, a_2=1, b_1=2), *job(3)))
    assert found["notes"][1] == "the gang's domains: 1 of block, 2 of rack"


def tasks(**counts):
    marks = {"scheduling.k8s.io/group-name": "g"}
    return [
        pod(f"{task}-{i}", gpu=8, annotations=marks | {"volcano.sh/task-spec": task})
        for task, count in counts.items()
        for i in range(count)
    ]


async def test_spare_members_do_not_stand_in_for_a_role():
    group = volcano_group(2, minTaskMember={"worker": 1, "zerver": 1})
    rig = Rig(*hosts(a_1=3), group, *tasks(worker=3))
    assert refusal(rig, "worker-0").endswith("waiting for members: 0 of 1 in the role zerver exist")
    rig.add(*tasks(zerver=1))
    binds = [await rig.start_bind(name, *rig.filter(name)) for name in ("worker-0", "worker-1")]
    assert not rig.filter("worker-2")
    assert not any(each.done() for each in binds)
    await rig.schedule("zerver-0")
    await rig.settle()
    assert sorted(rig.bound) == ["worker-0", "worker-1", "zerver-0"]
