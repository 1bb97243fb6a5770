"""`simulate -f` and `explain -f` of workloads that run already."""

import pytest

from pilotage.model import BadInput
from pilotage.testing import node, pod
from tests.support.applied import deployed, where, workload
from tests.support.serving import policy
from tests.support.workloads import preferring

RULE = {"name": "spot", "nodeSelector": {"pool": "spot"}, "maxPercent": 50}
HALF_ON_SPOT = policy("decide", ["ReplicaShare"], {"ReplicaShare": {"rules": [RULE]}})
POOLS = [node("spot", labels={"pool": "spot"}), node("firm")]
FULL = [node("a", cpu=2), node("b", cpu=2)]


def web(kind="Deployment", cpu=1, image="v1", **spec):
    template = pod("web", cpu=cpu, affinity=preferring("pool", "spot"))
    template["spec"]["containers"][0]["image"] = image
    return workload(kind, template, **spec)


def rolling(**limits):
    return {"rollingUpdate": limits}


@pytest.mark.parametrize("image", ["v1", "v2"])
@pytest.mark.parametrize(
    ("kind", "size"),
    [("Deployment", "replicas"), ("ReplicaSet", "replicas"), ("Job", "parallelism")],
)
def test_explain_counts_the_share_that_the_running_pods_hold(simulate, kind, size, image):
    cluster = [*POOLS, *deployed(web(kind, **{size: 4}), ["spot", "spot", "firm", "firm"])]
    applied = [web(kind, image=image, **{size: 4})]
    (answer,) = simulate(cluster, applied, config=HALF_ON_SPOT, command="explain")
    assert answer["chosen"] == "firm"
    assert f"{kind} default/web has 2 on" in answer["nodes"]["spot"]["reasons"][0]["detail"]


@pytest.mark.parametrize("kind", ["Deployment", "StatefulSet"])
def test_scaling_and_rolling_keep_to_one_share(simulate, kind):
    cluster = [*POOLS, *deployed(web(kind, replicas=4), ["spot", "spot", "firm", "firm"])]
    scaled = simulate(cluster, [web(kind, replicas=6)], config=HALF_ON_SPOT)
    assert sorted(where(scaled).values()) == ["firm", "spot"]
    rolled = simulate(cluster, [web(kind, image="v2", replicas=4)], config=HALF_ON_SPOT)
    assert len(rolled["removed"]) == len(rolled["placed"]) == 4
    assert list(where(rolled).values()).count("spot") in (1, 2)


def test_a_share_grows_as_fill_adds_replicas(simulate):
    result = simulate(POOLS, [web(replicas=2)], "--fill", config=HALF_ON_SPOT)
    assert result["fill"]["replicas"] == {"Deployment default/web": 16}


@pytest.mark.parametrize(
    ("applied", "placed", "pending", "removed"),
    [
        (web(replicas=4), 0, 0, 0),
        (web(), 0, 0, 0),
        (web(replicas=5), 0, 1, 0),
        (web(replicas=1), 0, 0, 3),
        (web(image="v2", replicas=4), 4, 0, 4),
        (web(image="v2"), 4, 0, 4),
        (web(image="v2", replicas=4, paused=True), 0, 0, 0),
        (web(image="v2", replicas=4, strategy=rolling(maxUnavailable=0)), 0, 1, 0),
        (web(cpu=3, replicas=4), 0, 2, 1),
        (web(cpu=2, replicas=4, strategy={"type": "Recreate"}), 2, 2, 4),
        (web("StatefulSet", replicas=4), 0, 0, 0),
        (web("StatefulSet", replicas=2), 0, 0, 2),
        (web("StatefulSet", image="v2", replicas=4), 4, 0, 4),
        (web("StatefulSet", cpu=2, replicas=4), 0, 1, 1),
        (web("StatefulSet", image="v2", replicas=4, updateStrategy=rolling(partition=3)), 1, 0, 1),
        (web("StatefulSet", image="v2", replicas=4, updateStrategy={"type": "OnDelete"}), 0, 0, 0),
        (web("Job", parallelism=4), 0, 0, 0),
        (web("ReplicaSet", image="v2", replicas=5), 0, 1, 0),
    ],
)
def test_a_full_cluster_takes_what_the_controller_would_do(
    simulate, applied, placed, pending, removed
):
    kind = applied["kind"]
    running = web(kind, **{"parallelism" if kind == "Job" else "replicas": 4})
    result = simulate([*FULL, *deployed(running, "aabb")], [applied])
    counts = [len(result.get(key, ())) for key in ("placed", "pending", "removed")]
    assert counts == [placed, pending, removed]
    assert f"{kind} default/web" in result["notes"][0]


@pytest.mark.parametrize(
    ("applied", "placed", "pending"),
    [
        (web("DaemonSet", cpu=2), ["c"], 0),
        (web("DaemonSet", cpu=2, image="v2"), ["a", "b", "c"], 0),
        (
            web(
                "DaemonSet", cpu=2, image="v2", updateStrategy=rolling(maxSurge=1, maxUnavailable=0)
            ),
            ["c"],
            1,
        ),
        (web("DaemonSet", cpu=3), ["c"], 1),
    ],
)
def test_a_daemon_set_keeps_one_pod_on_each_node(simulate, applied, placed, pending):
    result = simulate([*FULL, node("c"), *deployed(web("DaemonSet", cpu=2), "ab")], [applied])
    assert (sorted(where(result).values()), len(result["pending"])) == (placed, pending)


def test_new_replicas_are_spread_among_those_of_their_revision(simulate):
    rule = {
        "maxSkew": 1,
        "topologyKey": "kubernetes.io/hostname",
        "whenUnsatisfiable": "DoNotSchedule",
    }
    rule |= {
        "labelSelector": {"matchLabels": {"app": "web"}},
        "matchLabelKeys": ["pod-template-hash"],
    }
    two, four = (
        workload("Deployment", pod("web", topologySpreadConstraints=[rule]), replicas=n)
        for n in (2, 4)
    )
    result = simulate([*FULL, *deployed(two, "aa")], [four])
    assert list(where(result).values()) == ["b", "b"]


def test_fill_counts_the_replicas_that_run(simulate):
    result = simulate([*FULL, *deployed(web(replicas=3), "aab")], [web(replicas=3)], "--fill")
    assert result["fill"]["replicas"] == {"Deployment default/web": 4}


def test_a_limit_that_is_no_number_is_named(simulate):
    with pytest.raises(BadInput, match=r"rollingUpdate\.maxSurge: must be a number"):
        simulate(FULL, [web(strategy=rolling(maxSurge="a few"))])
