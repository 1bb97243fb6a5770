"""Jobs that shrink, restart or opt out in part, and layouts that must not keep a gang out."""

import json

import pytest

from pilotage.model import ZONE
from pilotage.testing import cluster, node
from tests.support import operators as made
from tests.support.objects import RACK, created, member
from tests.support.operators import INFER, YUNIKORN, replicated
from tests.unit.test_dialects import said, split, started, world_of

SLICES = "pilotage/gang-slices"


def in_phase(manifest, phase, on="a"):
    return manifest | {"spec": manifest["spec"] | {"nodeName": on}, "status": {"phase": phase}}


def racks(*sizes):
    return [node(f"n{i}", gpu=size, labels={"rack": f"r{i}"}) for i, size in enumerate(sizes)]


def test_spark_that_starts_with_no_executors_gets_them_later():
    driver, *executors = made.spark("x", 3)
    groups = [{"name": "lead", "minMember": 1}]
    driver["metadata"]["annotations"][f"{YUNIKORN}task-groups"] = json.dumps(groups)
    assert started(*world_of([driver, *executors], 3)) == 3


def test_spark_that_has_scaled_down_to_none_can_scale_up_by_one():
    world, (driver, *executors) = world_of(made.spark("x", 4), 4)
    assert started(world, [driver, *executors]) == 4
    for each in executors:
        world.delete(each)
    world.now += 600
    assert started(world, executors[:1]) == 0
    world.now += 6
    assert started(world, executors[:1]) == 1


def test_slices_count_the_leader_that_went_first():
    objects = made.leader_worker_set("x", 4, {SLICES: "rack=2"}, startupPolicy="LeaderReady")
    owners, (leader, *workers) = split(objects)
    world = cluster(*racks(2, 2), *owners, args=INFER)
    assert started(world, [leader]) == 1
    first, second, third = world.schedule(*workers)
    assert None not in (first, second)
    assert second == third


def test_slices_do_not_tie_the_first_pods_of_exclusive_jobs_together():
    marks = {"alpha.jobset.sigs.k8s.io/exclusive-topology": "rack", SLICES: "rack=4"}
    owners, pods = split(made.job_set_of("x", replicated("node", 2, 4), annotations=marks))
    leaders = [each for each in pods if each["metadata"]["name"].endswith("-0")]
    world = cluster(*racks(1, 1), *owners, args=INFER)
    assert sorted(world.schedule(*leaders)) == ["n0", "n1"]


@pytest.mark.parametrize(("gpus", "expected"), [(3, 1), (4, 4)])
@pytest.mark.parametrize("make", [made.training, made.ray])
def test_a_role_that_opts_out_does_not_block_the_others(make, gpus, expected):
    world, pods = world_of(make("x", 4), gpus)
    pods[0]["metadata"]["labels"]["pilotage/gang"] = "false"
    assert started(world, pods) == expected


def test_a_replacement_in_kueues_group_starts_after_the_others_have_succeeded():
    *done, again = made.kueue("x", 3)
    world = cluster(node("a", gpu=1), *(in_phase(each, "Succeeded") for each in done), args=INFER)
    assert started(world, [again]) == 1


def test_a_new_leader_waits_for_the_workers_of_the_old_one_to_go():
    world, (leader, *workers) = world_of(made.leader_worker_set("x", 4), 4)
    assert started(world, [leader, *workers]) == 4
    world.delete(leader)
    world.now += 600
    assert started(world, [leader]) == 0
    assert "earlier leader" in said(world, leader)
    for each in workers:
        world.delete(each)
    assert started(world, [leader]) == 0
    assert started(world, created(world.now, *workers)) == 3


def levels(*keys):
    return {"Coscheduling": {"topologyLevels": list(keys)}}


def test_a_required_label_outside_the_levels_goes_above_those_that_it_contains():
    gpus = [node(f"g{i}", gpu=1, zone="a", labels={"block": str(i)}) for i in range(2)]
    world = cluster(*gpus, node("b", zone="b"), node("c", zone="c"), args=levels("block"))
    marks = {"pilotage/gang-topology": ZONE}
    assert started(world, [member(f"m{i}", 2, gpu=1, annotations=marks) for i in range(2)]) == 2


def test_levels_do_not_keep_out_a_gang_whose_first_rank_is_too_large():
    members = [member(f"m{i}", 2, gpu=gpus) for i, gpus in enumerate((8, 1, 1))]
    assert started(cluster(*racks(4), args=levels("rack")), members) == 2


def test_a_launcher_that_asks_for_no_gpus_by_name_does_not_bind_the_rest():
    nodes = *racks(2), node("cpu", labels={"rack": "other", "pool": "cpu"})
    launcher = member("l", 3, gpu=0, annotations=RACK, nodeSelector={"pool": "cpu"})
    workers = [member(f"w{i}", 3, gpu=1, annotations=RACK) for i in range(2)]
    assert started(cluster(*nodes, args=levels("rack")), [launcher, *workers]) == 3


def test_kueues_required_topology_holds_for_a_template_without_gpus():
    marks = {"kueue.x-k8s.io/podset-required-topology": "rack"}
    servers = [member(f"ps{i}", 3, cpu=5, annotations=marks) for i in range(2)]
    world = cluster(*racks(1, 1), args=levels("rack"))
    assert started(world, [*servers, member("w", 3, gpu=1)]) == 0
    world.add(node("more", labels={"rack": "r1"}))
    assert sorted(world.schedule(*servers)) == ["more", "n1"]
