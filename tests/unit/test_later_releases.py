"""What only Kubernetes 1.35 and later do. No such control plane has been run: the requests and the
expected figures are written from its source.
"""

import pytest

from pilotage.framework import Plugin, Reject
from pilotage.framework.policy import parse_policy
from pilotage.framework.policy_warnings import warnings_about
from pilotage.framework.scheduler_config import scheduler_config
from pilotage.model import BadInput
from pilotage.model.version import VERSION, version_object
from pilotage.testing import cluster, node, pod
from tests.support.objects import budget, gang, gpu_quota, manifest
from tests.support.rig import Rig

NATIVE = {"schedulingGroup": {"podGroupName": "train"}}
BALANCE = "NodeResourcesBalancedAllocation"


def release(minor):
    return manifest("pilotage/v2", "KubernetesVersion", "cluster", version=f"v1.{minor}.2-eks-1a")


def test_a_cluster_that_does_not_say_is_1_34():
    assert Rig(node("a")).cluster.version == (1, 34)
    assert Rig(release(37)).cluster.version == (1, 37)
    with pytest.raises(BadInput, match=r"version: 'new' is not like v1\.34"):
        Rig(release(37) | {"version": "new"})


def test_an_emulated_release_counts():
    reply = {"gitVersion": "v1.37.0", "emulationMajor": "1", "emulationMinor": "35"}
    assert VERSION.parse(version_object(reply)).version == (1, 35)


def test_from_1_36_the_balance_is_scored_by_its_change_and_an_upgrade_is_followed():
    nodes = [node(name, cpu=10, memory="10Gi") for name in "ab"]
    kit = cluster(*nodes, pod("heavy", memory="5Gi", node="b"))
    asked = pod("new", cpu=3, memory="1Gi")
    for _ in range(4):  # Until its answers are cached.
        assert kit.scores(asked, BALANCE) == {"a": 90, "b": 85}
    kit.add(release(36))
    assert kit.scores(asked, BALANCE) == {"a": 70, "b": 80}


@pytest.mark.parametrize(("minor", "expected"), [(35, 0), (36, 100), (37, 49)])
def test_image_volumes_count_from_1_36(minor, expected):
    cached = node("a")
    cached["status"]["images"] = [{"names": ["weights:1"], "sizeBytes": 1000 * 2**20}]
    asked = pod("new", volumes=[{"name": "model", "image": {"reference": "weights:1"}}])
    assert cluster(release(minor), cached).scores(asked, "ImageLocality") == {"a": expected}


def cpu(amount):
    return {"requests": {"cpu": amount}}


def resized(spec, statuses=(), infeasible=False, **status):
    conditions = [{"type": "PodResizePending", "status": "True", "reason": "Infeasible"}]
    listed = [
        {"name": name, "allocatedResources": {"cpu": n}, "resources": cpu(n)}
        for name, n in dict(statuses).items()
    ]
    status |= {"phase": "Running", "containerStatuses": listed}
    made = pod("old", node="a", cpu=1)
    made["spec"] |= spec
    return made | {"status": status | {"conditions": conditions * infeasible}}


TWO = [{"name": "x", "resources": cpu(4)}, {"name": "y", "resources": cpu(1)}]
INIT = {"name": "i", "allocatedResources": {"cpu": 6}, "resources": cpu(6)}
RESIZES = {
    "the pod shrinks": (resized({"resources": cpu(2)}, resources=cpu(6)), (2, 6, 6)),
    "it cannot grow": (
        resized({"resources": cpu(7)}, infeasible=True, resources=cpu(2)),
        (7, 2, 2),
    ),
    "containers swap": (resized({"containers": TWO}, {"x": 1, "y": 4}), (8, 8, 5)),
    "an init container": (
        resized(
            {"initContainers": [{"name": "i", "resources": cpu(2)}]},
            {"main": 1},
            initContainerStatuses=[INIT],
        ),
        (2, 2, 6),
    ),
}


@pytest.mark.parametrize(("running", "held"), RESIZES.values(), ids=RESIZES)
def test_a_resize_is_counted_as_by_each_release(running, held):
    rig = Rig(node("a"), running)
    for minor, cores in zip((35, 36, 37, 34), (*held, held[0]), strict=True):
        rig.add(release(minor))
        assert rig.cluster.nodes["a"].requested["cpu"] == cores * 1000


@pytest.mark.parametrize(
    ("operator", "own", "taint", "tolerated"),
    [
        ("Gt", "900", "950", True),
        ("Gt", "950", "950", False),
        ("Lt", "0", "-1", True),
        ("Lt", "900", "950", False),
        ("Gt", "900", "0950", False),
        ("Gt", "900", "high", False),
        ("Gt", "1", str(2**63), False),
    ],
)
def test_tolerations_compare_numbers(operator, own, taint, tolerated):
    asked = pod("new", tolerations=[{"key": "sla", "operator": operator, "value": own}])
    assert bool(cluster(node("a", taints=[f"sla={taint}:NoSchedule"])).fits(asked)) == tolerated


@pytest.mark.parametrize(("minor", "fitting"), [(37, ["a", "b"]), (38, ["b"])])
def test_an_empty_spread_selector_counts_every_pod_from_1_38(minor, fitting):
    spread = {"maxSkew": 1, "topologyKey": "kubernetes.io/hostname", "labelSelector": {}}
    kit = cluster(release(minor), node("a"), node("b"), pod("old", node="a"))
    assert kit.fits(pod("new", topologySpreadConstraints=[spread])) == fitting


def test_a_gang_label_wins_over_a_native_group():
    rig = Rig(node("a", cpu=1), *gang("job", 3, cpu=1, **NATIVE))
    assert not rig.filter("job-0")


def test_a_native_groups_dry_run_reserves_nothing():
    rig = Rig(node("a", cpu=2), *(pod(f"m-{i}", cpu=1, **NATIVE) for i in range(2)))
    assert rig.filter("m-0") == rig.filter("m-1") == ["a"]
    assert not rig.claims


@pytest.mark.anyio
async def test_a_native_group_may_count_on_its_victims_but_is_not_bound_beside_them():
    rig = Rig(node("a", cpu=2), pod("victim", cpu=2, node="a"), pod("m", cpu=2, **NATIVE))
    assert rig.filter("m") == ["a"]
    with pytest.raises(Exception, match="no longer fits on a: Insufficient cpu"):
        await rig.bind("m", "a")
    rig.delete("victim")
    assert await rig.schedule("m") == {"m": "a"}


def test_a_native_group_is_still_judged_by_what_kube_scheduler_does_not_know():
    class NotB(Plugin):
        def filter(self, pod, node):
            return Reject("not b") if node.name == "b" else None

    nodes = node("a", cpu=2), node("b"), node("c", cpu=2, labels={"for": "job"})
    members = gang("job", 2, cpu=1, nodeSelector={"for": "job"})
    objects = *nodes, *members, pod("victim", cpu=2, node="a"), pod("m", cpu=2, **NATIVE)
    for taken_over, fitting in (([], ["a"]), (["NodeResourcesFit"], [])):
        rig = Rig(*objects, enabled=["NotB"], plugins=[NotB], takeOver=taken_over)
        assert rig.filter("job-0") == ["c"]
        assert rig.filter("m") == fitting


def test_a_simulation_runs_every_filter_for_a_native_group():
    kit = cluster(node("tainted", cpu=64, taints=["a=b:NoSchedule"]), node("a", cpu=4))
    assert kit.schedule(*(pod(f"m-{i}", cpu=2, **NATIVE) for i in range(3))) == ["a", "a", None]


def test_a_victim_group_that_spans_nodes_is_not_broken():
    victims = [pod(f"v-{name}", cpu=8, node=name, **NATIVE) for name in "ab"]
    alone = pod("w", cpu=8, node="c", priority=5)
    rig = Rig(*map(node, "abc"), *victims, alone, pod("new", cpu=8, priority=9))
    assert rig.preempt("new", a=["v-a", "v-b"]) == {}
    assert rig.preempt("new", a=["v-a", "v-b"], c=["w"]) == {"c": ["w"]}


@pytest.mark.parametrize(
    "asked", [[pod("job-0", gpu=1, priority=9)], gang("job", 1, gpu=1, priority=9)]
)
def test_a_candidate_with_no_victims_costs_nobody(asked):
    holder = pod("old", gpu=1, node="a", labels={"app": "old"})
    objects = node("a", gpu=8), holder, budget("old", {"app": "old"}, 0), *asked
    rig = Rig(*objects, enabled=["PoolQuota"], args=gpu_quota(1))
    assert not rig.filter("job-0")
    assert rig.preempt("job-0", a=[]) == {}
    assert not rig.claims


def test_plugins_and_points_of_later_releases_are_passed_on_with_a_note():
    plugins = {
        "multiPoint": {
            "enabled": [{"name": "GangScheduling"}, {"name": "Tomorrow", "weight": 2}],
            "disabled": [{"name": "NodeDeclaredFeatures"}],
        },
        "filter": {"enabled": [{"name": "NodeDeclaredFeatures"}]},
        "placementScore": {"enabled": [{"name": "NodeResourcesFit"}, {"name": "Unheard"}]},
        "podGroupPostFilter": {"disabled": [{"name": "*"}]},
    }
    profile = {"plugins": plugins, "pluginConfig": [{"name": "Tomorrow", "args": {"x": 1}}]}
    policy = parse_policy({"passOn": ["Tomorrow"], "profiles": [profile]})
    (written,) = scheduler_config(policy, "http://127.0.0.1", {"default-scheduler": ()})["profiles"]
    assert written == {"schedulerName": "default-scheduler", **profile}
    (note,) = warnings_about(policy)
    assert "passes GangScheduling, NodeDeclaredFeatures, Tomorrow" in note


@pytest.mark.parametrize(
    ("point", "name", "message"),
    [
        ("multiPoint", "GangSchedulin", "Did you mean 'GangScheduling'"),
        ("placementScore", "GPUPacking", "cannot run at placementScore"),
    ],
)
def test_a_slip_is_still_refused(point, name, message):
    with pytest.raises(BadInput, match=message):
        parse_policy({"profiles": [{"plugins": {point: {"enabled": [{"name": name}]}}}]})


def test_a_users_plugin_keeps_a_name_that_a_later_release_takes():
    class GangScheduling(Plugin):
        def filter(self, pod, node):
            return Reject("ours")

    rig = Rig(node("a"), pod("new"), enabled=["GangScheduling"], plugins=[GangScheduling])
    assert not rig.filter("new")
    assert not rig.engine.policy.profiles[0].passed_on
