"""PoolQuota and ReplicaShare."""

import pytest

from pilotage.model import BadInput
from pilotage.testing import cluster, node, pod
from tests.support.workloads import owned, preferring, replicas, workload

POOL, SPOT = {"pool": "a100"}, {"capacity": "spot"}
QUOTA = {"name": "q", "namespaces": ["ml", "lab"], "nodeSelector": POOL, "limits": {"cpu": 4}}
RULE = {"name": "spot", "nodeSelector": SPOT, "maxPercent": 30}
EAGER = {"affinity": preferring("capacity", "spot")}


def with_quota(*objects, **changes):
    nodes = node("a", labels=POOL), node("b", labels=POOL), node("outside")
    args = {"PoolQuota": {"quotas": [QUOTA | changes]}}
    return cluster(*nodes, *objects, plugins=["PoolQuota"], args=args)


def with_share(*objects, **changes):
    args = {"ReplicaShare": {"rules": [RULE | changes]}}
    nodes = node("spot", labels=SPOT), node("steady")
    return cluster(*nodes, *objects, plugins=["ReplicaShare"], args=args)


def test_a_quota_adds_up_its_namespaces_within_its_pool():
    world = with_quota(
        pod("one", namespace="ml", cpu=2, node="a"),
        pod("two", namespace="lab", cpu=1, node="b"),
        pod("elsewhere", namespace="ml", cpu=4, node="outside"),
        pod("stranger", cpu=4, node="a"),
        pod("done", namespace="ml", cpu=4, node="b") | {"status": {"phase": "Succeeded"}},
    )
    assert world.fits(pod("p", namespace="ml", cpu=1)) == ["a", "b", "outside"]
    assert world.fits(pod("p", cpu=2)) == ["a", "b", "outside"]
    over = pod("p", namespace="lab", cpu="1001m")
    assert world.fits(over) == ["outside"]
    assert world.explain(over)["nodes"]["a"]["reasons"][0] == {
        "plugin": "PoolQuota",
        "text": "node(s) would exceed quota q for cpu",
        "detail": "needs 1001m, and 3 of 4 held",
    }
    assert world.plugin("PoolQuota").gauges() == {"q:cpu:held": 3000, "q:cpu:limit": 4000}


def test_a_quota_follows_the_labels_of_nodes():
    world, waiting = with_quota(pod("one", namespace="ml", cpu=5, node="outside")), pod("p", cpu=1)
    waiting["metadata"]["namespace"] = "ml"
    assert list(world.plugin("PoolQuota").findings()) == []
    world.add(node("outside", labels=POOL))
    assert world.fits(waiting) == []
    assert len(world.fits(pod("asks-for-none", namespace="ml"))) == 3
    [finding] = world.plugin("PoolQuota").findings()
    assert finding.details == ("quota q holds 5 of 4 cpu on pool=a100",)


def test_a_quota_counts_pods_and_claims():
    world = with_quota(limits={"pods": 2}, nodeSelector={})
    placed = world.schedule(*(pod(f"p{i}", namespace="ml") for i in range(4)))
    assert [each is not None for each in placed] == [True, True, False, False]


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"limits": {"gpu": 1}}, "'gpu' is not a resource"),
        ({"limits": {"requests.cpu": 1}}, "write cpu, not requests.cpu"),
        ({"limits": {"memory": "4GB"}}, "limits.memory: '4GB' is not a quantity"),
        ({"limits": {"cpu": -1}}, "negative"),
        ({"namespaces": []}, "namespaces"),
        ({"nodeSelector": None}, "nodeSelector: is missing"),
    ],
)
def test_a_bad_quota_is_named(changes, words):
    with pytest.raises(BadInput, match=words):
        with_quota(**changes)


def test_two_caps_cannot_share_a_name():
    with pytest.raises(BadInput, match="the name spot is used twice"):
        cluster(plugins=["ReplicaShare"], args={"ReplicaShare": {"rules": [RULE, RULE]}})


@pytest.mark.parametrize(
    ("owner", "allowed"),
    [
        (workload("ReplicaSet", "w", 10), 3),
        (workload("ReplicaSet", "w", 9), 2),
        (workload("ReplicaSet", "w", 3), 0),
        (workload("StatefulSet", "w", 10), 3),
        (workload("ReplicationController", "w", 10), 3),
        (workload("Job", "w", 10), 3),
        (workload("Job", "w", 10, completions=4), 1),
        (workload("DaemonSet", "w"), 5),
    ],
)
def test_a_share_is_of_the_desired_replicas_rounded_down(owner, allowed):
    assert with_share(owner).schedule(*replicas(owner, 5, **EAGER)).count("spot") == allowed


def test_a_fractional_share_is_exact():
    owner = workload("ReplicaSet", "w", 750)
    [note] = with_share(owner, maxPercent=9.2).explain(*replicas(owner, 1))["notes"]
    assert note.endswith("may have 69 (9.2% of 750)")


def test_a_rollout_has_one_share_and_another_workload_its_own():
    web, other = workload("Deployment", "web", 10), workload("ReplicaSet", "other", 10)
    old, new = (owned(workload("ReplicaSet", n, size), web) for n, size in (("old", 8), ("new", 3)))
    world = with_share(web, old, new, other, *replicas(old, 2, node="spot"))
    assert world.schedule(*replicas(new, 2, **EAGER)) == ["spot", "steady"]
    assert world.schedule(*replicas(other, 1, **EAGER)) == ["spot"]
    plugin = world.plugin("ReplicaShare")
    assert plugin.gauges() == {"spot:pods": 4}
    assert [each.severity for each in plugin.findings()] == ["info"]
    world.add(workload("Deployment", "web", 5))
    [finding] = plugin.findings()
    assert finding.details == (
        "Deployment default/web has 3 on capacity=spot, and may have 1 (30% of 5)",
    )


def test_a_pod_that_outruns_its_controller_stays_off_until_that_is_seen():
    owner = workload("ReplicaSet", "w", 10)
    world, [first] = with_share(), replicas(owner, 1)
    assert world.fits(first) == ["steady"]
    world.add(owner)
    assert world.fits(first) == ["spot", "steady"]


def test_a_share_leaves_other_pods_alone():
    owner = workload("ReplicaSet", "w", 1)
    world = with_share(owner, podSelector={"tier": "web"}, namespaces=["default"])
    assert world.fits(*replicas(owner, 1, labels={"tier": "web"})) == ["steady"]
    for free in (
        *replicas(owner, 1),
        *replicas(owner, 1, labels={"tier": "web"}, namespace="other"),
        pod("bare", labels={"tier": "web"}),
    ):
        assert world.fits(free) == ["spot", "steady"]
