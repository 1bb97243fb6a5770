"""The GPUs of resource claims count wherever `nvidia.com/gpu` does."""

import asyncio
import json
import random

import pytest

from pilotage.model.devices import RESOURCE_SLICE
from pilotage.model.resource_claims import CLAIM_TEMPLATE, ENTRY, RESOURCE_CLAIM
from pilotage.testing import cluster, node, pod
from tests.support.devices import (
    GPU,
    OF_GPU,
    allocated,
    ask,
    claim,
    device,
    device_class,
    gpu_node,
    gpus,
    holder,
    naming,
    resource_slice,
    template,
    using,
)
from tests.support.objects import ENDS, RACK, created, gang, gpu_quota, made_by, unschedulable
from tests.support.rig import Rig
from tests.support.serving import pilotage, policy

BASICS = [device_class(), *(template(f"x{n}", ask(n)) for n in (1, 2, 4))]
TWO_NODES = [*BASICS, *gpu_node("a", 4), *gpu_node("b", 4)]
NO_DEVICES = "0/1 nodes are available: 1 cannot allocate all claims."


def jobs(count, prefix="job", size=1, **more):
    return [pod(f"{prefix}-{i}", **using(f"x{size}"), **more) for i in range(count)]


def started(nodes):
    return sum(map(bool, nodes))


@pytest.mark.parametrize("seed", range(6))
def test_the_order_in_which_objects_arrive_changes_nothing(seed):
    mig = [device("gpu-4", type="mig")]
    objects = [
        *(device_class("own"), template("t", ask(2, of="own")), node("a")),
        *(resource_slice("a", gpus(4) + mig), *holder("old", "a", [0, 4])),
        *(pod("twin", node="a", **naming("old")), pod("new", **using("t"))),
    ]
    random.Random(seed).shuffle(objects)
    rig = Rig(*objects)
    info = rig.cluster.nodes["a"]
    assert (info.allocatable[GPU], info.requested[GPU], rig.pod("new").requests[GPU]) == (4, 1, 2)


def test_replicas_go_on_sharing_one_spec():
    rig = Rig(*TWO_NODES, *jobs(2))
    assert rig.pod("job-0").spec is rig.pod("job-1").spec


def test_a_shared_claim_counts_until_its_last_pod_has_left_in_a_trial_too():
    sharers = [pod(name, node="a", **naming("c")) for name in "pq"]
    rig = Rig(*BASICS, *gpu_node("a", 2), allocated("c", "a", [0, 1], "pq"), *sharers, *jobs(1))
    info = rig.cluster.nodes["a"]

    def state():
        return info.requested.get(GPU, 0), rig.engine.what_if.fits(rig.pod("job-0"), info)

    with rig.cluster.trial():
        rig.cluster.lift("default/p")
        assert state() == (2, False)
        rig.cluster.lift("default/q")
        assert state() == (0, True)
    assert state() == (2, False)
    rig.delete("p")
    assert (state(), rig.pod("q").requests[GPU]) == ((2, False), 2)
    rig.delete("q")
    assert state() == (0, True)


def test_a_node_that_was_decided_on_counts_once_before_and_after_the_allocation():
    rig = Rig(*BASICS, *gpu_node("a", 2), claim("c", ask(1)), pod("first", **naming("c")))
    rig.add(*jobs(2))
    assert rig.filter("first") == ["a"]
    rig.add(allocated("c", "a", [1], ["first"]))
    assert (rig.filter("job-0"), rig.filter("job-1")) == (["a"], [])


def test_a_gang_starts_whole_or_not_at_all():
    world = cluster(*TWO_NODES, *holder("old", "a", [0]))
    assert started(world.schedule(*gang("large", 4, **using("x2")))) == 0
    assert sorted(world.schedule(*gang("small", 3, **using("x2")))) == ["a", "b", "b"]


@pytest.mark.anyio
async def test_a_gang_holds_nothing_while_a_members_claim_is_not_made():
    def made(member):
        name = member["metadata"]["name"]
        statuses = [{"name": "t0", "resourceClaimName": name}]
        return claim(name, ask(2)), member | {"status": {"resourceClaimStatuses": statuses}}

    first, second, last = gang("train", 3, **using("x2"))
    rig = Rig(*TWO_NODES, *made(first), *made(second), last)
    assert (rig.filter("train-0"), rig.claims) == ([], {})
    assert rig.reasons == {"gang default/train: waiting for the resource claims of train-2"}

    for each in made(last):
        await rig.wait(1)
        assert rig.api.patches == []
        rig.add(each)
    await rig.wait(1)
    assert [key for key, _ in rig.api.patches] == ["default/train-0"]
    assert len(await rig.schedule("train-0", "train-1", "train-2")) == 3


def test_a_gang_that_shares_a_claim_needs_its_gpus_once():
    objects = *BASICS, *gpu_node("a", 4), *gpu_node("b", 2), claim("c", ask(4))
    world = cluster(*objects, plugins=["PoolQuota", "Backfill"], args=gpu_quota(4))
    assert world.schedule(*gang("train", 3, **naming("c"))) == ["a"] * 3
    assert world.schedule(*jobs(1)) == [None]


@pytest.mark.parametrize("roomy", "abc")
def test_a_gang_finds_the_rack_that_has_enough_of_other_devices(roomy):
    objects = [device_class("nic", 'device.driver == "nic"'), template("t", ask(of="nic"))]
    for name in "abc":
        cards = resource_slice(name, gpus(3 if name == roomy else 1), driver="nic")
        objects += node(name, labels={"rack": name}), cards
    members = gang("train", 3, annotations=RACK, **using("t"))
    assert cluster(*objects).schedule(*members) == [roomy] * 3


def test_small_claims_are_packed():
    assert len(set(cluster(*TWO_NODES).schedule(*jobs(4, cpu=1)))) == 2
    assert len(set(cluster(*TWO_NODES, plugins=["GPUPacking"]).schedule(*jobs(4, cpu=1)))) == 1


def test_most_allocated_packs_claims_too():
    strategy = {"type": "MostAllocated", "resources": [{"name": GPU}]}
    world = cluster(*TWO_NODES, args={"NodeResourcesFit": {"scoringStrategy": strategy}})
    assert len(set(world.schedule(*jobs(4)))) == 1


def test_one_cap_covers_claims_and_device_plugins():
    world = cluster(*TWO_NODES, node("c", gpu=4), plugins=["PoolQuota"], args=gpu_quota(3))
    assert started(world.schedule(pod("classic", gpu=1), *jobs(4))) == 3


def capped(plugin, most):
    queue = {"name": "team", "namespaces": ["default"], "limit": {GPU: most}}
    args = gpu_quota(most) if plugin == "PoolQuota" else {plugin: {"queues": [queue]}}
    return {"enabled": [plugin], "args": args}


@pytest.mark.parametrize("plugin", ["PoolQuota", "FairShare"])
@pytest.mark.parametrize("asked", [ask("All"), [ask(4), ask(2)]], ids=["all", "alternatives"])
def test_a_cap_counts_what_the_claim_would_get_on_each_node(asked, plugin):
    objects = *TWO_NODES, *gpu_node("c", 2), *gpu_node("d", 2), template("t", asked)
    rig = Rig(*objects, **capped(plugin, 3))
    rig.add(pod("p", **using("t")), pod("q", **using("t")))
    assert rig.filter("p") in (["c"], ["d"])
    assert rig.filter("q") == []


@pytest.mark.parametrize("plugin", ["PoolQuota", "FairShare"])
def test_a_cap_holds_whichever_pod_of_a_shared_claim_comes_first(plugin):
    sharers = [pod(name, **naming("c")) for name in "pq"]
    rig = Rig(*TWO_NODES, claim("c", ask(2)), *sharers, **capped(plugin, 1))
    assert (rig.filter("q"), rig.filter("p")) == ([], [])


def test_parts_of_gpus_and_other_devices_are_no_gpus():
    mig = resource_slice("a", gpus(2, type="mig"))
    parts = device_class("mig", f"{OF_GPU}.type == 'mig'"), template("t", ask(2, of="mig"))
    world = cluster(node("a"), mig, *parts, plugins=["PoolQuota"], args=gpu_quota(1))
    assert world.schedule(pod("job", **using("t"))) == ["a"]


def test_a_queue_takes_its_guarantee_back_from_claims():
    queues = [{"name": n, "namespaces": [n], "guarantee": {GPU: 4}} for n in ("default", "other")]
    world = cluster(*TWO_NODES, plugins=["FairShare"], args={"FairShare": {"queues": queues}})
    theirs = template("x1", ask(1))
    theirs["metadata"]["namespace"] = "other"
    world.add(theirs)
    assert started(world.schedule(*jobs(8, "borrower", namespace="other"))) == 8
    assert started(world.schedule(*jobs(6))) == 4


def lent(guarantee, *objects, others=0):
    """The namespace `other` has the objects, and `default` is guaranteed that many GPUs."""
    queues = [
        {"name": name, "namespaces": [name], "guarantee": {GPU: amount}}
        for name, amount in (("default", guarantee), ("other", others))
    ]
    world = cluster(*TWO_NODES, plugins=["FairShare"], args={"FairShare": {"queues": queues}})
    moved = [each | {"metadata": each["metadata"] | {"namespace": "other"}} for each in objects]
    world.add(*(each for each in moved if each["kind"] != "Pod"))
    assert all(world.schedule(*(each for each in moved if each["kind"] == "Pod")))
    return world


def running_in(world, namespace):
    pods = world.plugin("FairShare").cluster.pods.values()
    return sum(each.namespace == namespace and bool(each.node_name) for each in pods)


@pytest.mark.parametrize("asked", [ask("All"), [ask(4), ask(1)]])
@pytest.mark.parametrize(
    ("guarantee", "members", "evicted"), [(3, 1, 0), (4, 1, 1), (7, 2, 0), (8, 2, 2)]
)
def test_a_claim_takes_back_no_more_than_the_guarantee(asked, guarantee, members, evicted):
    world = lent(guarantee, template("x4", ask(4)), *jobs(2, "borrower", 4))
    world.add(template("greedy", asked))
    assert started(world.schedule(*gang("train", members, **using("greedy")))) == evicted
    assert running_in(world, "other") == 2 - evicted


@pytest.mark.parametrize(("others", "taken"), [(0, 2), (4, 1), (8, 0)])
def test_a_shared_claim_is_taken_back_from_all_of_its_pods(others, taken):
    sharers = [pod(f"{name}-{i}", **naming(name)) for name in "cd" for i in range(3)]
    world = lent(8, claim("c", ask(4)), claim("d", ask(4)), *sharers, others=others)
    assert started(world.schedule(*jobs(2, size=4))) == taken
    assert running_in(world, "other") == 6 - 3 * taken


@pytest.mark.anyio
async def test_nobody_is_reclaimed_for_a_pod_whose_claim_is_not_made():
    queues = [
        {"name": "ours", "namespaces": ["default"], "guarantee": {GPU: 4}},
        {"name": "theirs", "namespaces": ["other"]},
    ]
    borrower = holder("borrower", "a", [0])
    for each in borrower:
        each["metadata"]["namespace"] = "other"
    borrower[0]["status"]["reservedFor"][0]["uid"] = "other/borrower"
    objects = *BASICS, *gpu_node("a", 4), *borrower, pod("new", **using("x4"))
    rig = Rig(*objects, enabled=["FairShare"], args={"FairShare": {"queues": queues}})
    for _ in range(5):
        await rig.wait(10)
    assert rig.bound == {"borrower": "a"}

    made = claim("new-t0", ask(4))
    owner = {"apiVersion": "v1", "kind": "Pod", "name": "new", "uid": "default/new"}
    made["metadata"]["ownerReferences"] = [owner | {"controller": True}]
    made["metadata"]["annotations"] = {ENTRY: "t0"}
    rig.add(made)
    for _ in range(2):
        await rig.wait(1)
    assert await rig.schedule("new") == {"new": "a"}


def test_a_gang_that_shares_a_claim_takes_its_gpus_back_once():
    world = lent(4, template("x2", ask(2)), *jobs(4, "borrower", 2))
    world.add(claim("c", ask(4)))
    assert world.schedule(*gang("train", 3, **naming("c"))) in (["a"] * 3, ["b"] * 3)
    assert running_in(world, "other") == 2


@pytest.mark.anyio
async def test_a_gang_that_shares_a_claim_evicts_for_its_cap():
    objects = *TWO_NODES, claim("c", ask(4)), *holder("low", "a", [0])
    rig = Rig(*objects, enabled=["PoolQuota", "Evictor"], args=gpu_quota(4))
    rig.add(*gang("train", 3, priority=9, **naming("c")))
    assert rig.filter("train-0") == []
    for _ in range(3):
        await rig.wait(1)
    assert sorted(await rig.schedule("train-0", "train-1", "train-2")) == [
        f"train-{i}" for i in range(3)
    ]


def test_a_reservation_keeps_devices_for_a_large_claim():
    world = cluster(*BASICS, *gpu_node("a", 4), plugins=["Backfill"])
    assert world.schedule(*jobs(1, "old", **ENDS)) == ["a"]
    assert world.schedule(*created(world.now - 3600, *jobs(1, "large", 4))) == [None]
    assert world.schedule(*jobs(1, "small")) == [None]


def crowded(more=None, enabled=("Evictor",)):
    """kube-scheduler has found no devices for an urgent pod, and so has made no call."""
    listed = resource_slice("a", gpus(3, more=more))
    low = [each for i in range(3) for each in holder(f"low-{i}", "a", [i], priority=i)]
    rig = Rig(*BASICS, node("a"), listed, *low, enabled=enabled)
    rig.add(unschedulable(pod("urgent", priority=9, **using("x2")), NO_DEVICES))

    async def run():
        for _ in range(10):
            await rig.wait(3)

    asyncio.run(run())
    return rig


def test_evictor_frees_just_the_devices_that_are_needed():
    rig = crowded()
    assert list(rig.bound) == ["low-2"]
    assert rig.filter("urgent") == ["a"]


def test_nobody_else_is_evicted_for_a_pod_that_did_not_come():
    rig = crowded()

    async def run():
        await rig.wait(60)
        rig.add(*holder("next", "a", [0]))
        for _ in range(40):
            await rig.wait(30)
            rig.change("urgent", failure=f"{NO_DEVICES} {rig.now}")

    asyncio.run(run())
    assert sorted(rig.bound) == ["low-2", "next"]


def test_a_role_without_templates_judges_the_claims_that_exist():
    rig = Rig(device_class(), *gpu_node("a", 1), claim("c", ask(2)), pod("p", **naming("c")))
    rig.add(*jobs(1))
    rig.cluster.set_access(CLAIM_TEMPLATE, forbidden=True)
    assert (rig.filter("p"), rig.filter("job-0")) == ([], ["a"])
    rig.cluster.set_access(RESOURCE_SLICE, forbidden=True)
    assert (GPU in rig.pod("p").requests, rig.filter("p")) == (False, ["a"])


def test_explain_lets_a_gang_from_a_file_share_a_claim(tmp_path):
    applied = [claim("c", ask(4)), *gang("train", 3, **naming("c"))]
    found = command(tmp_path, TWO_NODES, "explain", applied=applied)
    assert all(any(not each["reasons"] for each in one["nodes"].values()) for one in found)


def test_nobody_is_evicted_for_devices_that_are_not_understood():
    assert len(crowded({"taints": [{"key": "broken", "effect": "NoSchedule"}]}).bound) == 3


@pytest.mark.parametrize("plugin", ["Evictor", "FairShare"])
@pytest.mark.parametrize(("more", "evicts"), [({}, True), ({"taints": [{"key": "x"}]}, False)])
def test_nor_does_a_simulation_evict_for_them(plugin, more, evicts, tmp_path):
    queues = [{"name": "ours", "namespaces": ["ours"], "guarantee": {GPU: 1}}]
    queues += [{"name": "default", "namespaces": ["default"]}]
    args = {"FairShare": {"queues": queues}} if plugin == "FairShare" else {}
    ours = template("t", ask(1))
    ours["metadata"]["namespace"] = "ours"
    listed = resource_slice("a", gpus(1, more=more))
    files = {
        "snapshot": [device_class(), ours, node("a"), listed, *holder("old", "a", [0])],
        "config": policy(enabled=[plugin], args=args),
        "filename": pod("new", namespace="ours", priority=9, **using("t")),
    }
    for name, content in files.items():
        (tmp_path / name).write_text(json.dumps(content))
    flags = "--snapshot", "snapshot", "--config", "config", "-f", "filename"
    result = pilotage("simulate", *flags, folder=tmp_path)
    assert result.returncode == 0, result.stderr
    assert (b"Preempted 1 pod" in result.stdout) == evicts


def test_kube_scheduler_is_not_expected_to_preempt_for_devices():
    rig = crowded(enabled=())
    assert rig.engine.what_if.preemption(rig.pod("urgent")) is None


@pytest.mark.parametrize(("more", "held"), [({"bindingConditions": ["ready"]}, True), ({}, False)])
def test_a_node_stays_reserved_while_binding_conditions_may_be_awaited(more, held):
    rig = Rig(*BASICS, node("a"), resource_slice("a", gpus(1, more=more)), *jobs(1))
    rig.filter("job-0")
    asyncio.run(rig.wait(590))
    assert bool(rig.claims) == held


def test_a_simulated_bind_allocates_the_claim():
    world = cluster(*BASICS, *gpu_node("a", 4), *holder("old", "a", [1]), claim("c", ask(2)))
    world.schedule(pod("job", **naming("c")))
    found = world.plugin("DynamicResources").cluster.objects(RESOURCE_CLAIM)["default/c"]
    assert [each.name for each in found.allocation.devices] == ["gpu-0", "gpu-2"]


def command(folder, objects, *words, applied=None):
    (folder / "cluster.json").write_text(json.dumps({"kind": "List", "items": objects}))
    (folder / "new.json").write_text(json.dumps({"kind": "List", "items": applied or []}))
    flags = "--snapshot", folder / "cluster.json", *(("-f", folder / "new.json") if applied else ())
    result = pilotage(*words, *flags, "-o", "json", folder=folder)
    assert result.stdout, result.stderr
    return json.loads(result.stdout)


def test_simulate_reads_templates_and_copies_a_nodes_devices(tmp_path):
    applied = [template("t", ask(3)), *(pod(f"job-{i}", **using("t")) for i in range(4))]
    found = command(tmp_path, TWO_NODES, "simulate", "--add-node", "a=1", applied=applied)
    assert (len(found["placed"]), len(found["pending"])) == (3, 1)


def test_a_drain_finds_new_devices_for_a_pod(tmp_path):
    made = allocated("job-0-gpu", "a", [0, 1], ["job-0"])
    (running,) = made_by("ReplicaSet", "job", *jobs(1, size=2, node="a"))
    running["status"] = {
        "resourceClaimStatuses": [{"name": "t0", "resourceClaimName": "job-0-gpu"}]
    }
    objects = [*TWO_NODES, *gpu_node("c", 1), made, running]
    found = command(tmp_path, objects, "simulate", "--drain", "a")
    assert [each["node"] for each in found["placed"].values()] == ["b"]


def test_diagnose_counts_devices_and_sees_that_they_lie_in_pieces(tmp_path):
    used = [*holder("p", "a", [0]), *holder("q", "b", [0]), allocated("idle", "b", [1])]
    text = json.dumps(command(tmp_path, [*TWO_NODES, *used, *jobs(1, size=4)], "diagnose"))
    assert "needs 4; 5 is free on 2 nodes" in text
    assert "default/idle: b/gpu-1" in text
