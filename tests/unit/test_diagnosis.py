"""Each finding has a cluster that shows it, and a like cluster that does not."""

import math

import pytest

from pilotage.framework import Device, Finding, Plugin
from pilotage.insight.diagnosis import diagnose, finish
from pilotage.model import NODE, POD
from pilotage.testing import node, pod
from tests.support.diagnosis import engine_of, owned, report_of
from tests.support.gpus import hami_node
from tests.support.objects import gang

GPU = "nvidia.com/gpu"
QUOTA = {"name": "team", "namespaces": ["default"], "nodeSelector": {"pool": "x"}}


class Measured(Plugin):
    """Takes the millicores in use from an annotation."""

    def pod_usage(self, pod):
        return {"cpu": float(pod.annotations["uses"])} if "uses" in pod.annotations else None

    node_usage = pod_usage


def offering(manifest, **allocatable):
    manifest["status"]["allocatable"] |= allocatable
    return manifest


def made(manifest, minute):
    manifest["metadata"]["creationTimestamp"] = f"2026-01-01T00:{minute:02}:00Z"
    return manifest


def refused(manifest, message="0/1 nodes are available."):
    condition = {"type": "PodScheduled", "status": "False", "message": message}
    return manifest | {"status": {"phase": "Pending", "conditions": [condition]}}


def replicas(*nodes, **owner):
    return [owned(pod(f"web-{i}", node=name), "web", **owner) for i, name in enumerate(nodes)]


def using(millicores, cpu):
    return [node("a"), pod("p", cpu=cpu, node="a", annotations={"uses": str(millicores)})]


def halves(*more):
    """Two nodes with three of eight CPUs free."""
    return [node("a"), node("b"), pod("x", cpu=5, node="a"), pod("y", cpu=5, node="b"), *more]


def gpu_node(cpu_taken):
    trainer = pod("train", cpu=1, gpu=1, node="g")
    return [node("g", gpu=4), trainer, pod("hog", cpu=cpu_taken, node="g")]


def capped(cpu):
    return [node("a", labels={"pool": "x"}), pod("p", cpu=cpu, node="a")]


def findings(objects):
    args = {"PoolQuota": {"quotas": [QUOTA | {"limits": {"cpu": 4}}]}}
    pooled = any(each["metadata"]["labels"].get("pool") for each in objects)
    options = {"plugins": ["PoolQuota"], "args": args} if pooled else {"plugins": [Measured]}
    return report_of(*objects, **options)["findings"]


def checks(objects):
    return [each["check"] for each in findings(objects)]


ZONES = [node("a", zone="z1"), node("b", zone="z1"), node("c", zone="z2")]
# The check, the words that it must say, a cluster that has the fault, and a healthy one.
CASES = [
    (
        "pending",
        "Fix for default/p: tolerate team=ml (opens 1 node: a)",
        [node("a", taints=["team=ml"]), pod("p")],
        [node("a"), pod("p")],
    ),
    (
        "fragmentation",
        "default/p: needs 4; 6 is free on 2 nodes that would take it, but at most 3 on one",
        halves(pod("p", cpu=4)),
        halves(pod("p", cpu=3)),
    ),
    (
        "overdue",
        "default/p: would go to a",
        [node("a"), made(pod("p"), 0), made(pod("q", node="a"), 6)],
        [node("a"), made(pod("p"), 2), made(pod("q", node="a"), 6)],
    ),
    (
        "overdue",
        "default/p: would go to a; its scheduler last said: 0/1 nodes are available.",
        [node("a"), refused(pod("p"))],
        [node("a"), pod("p")],
    ),
    (
        "gated",
        "default/p: queue/admission",
        [node("a"), pod("p", cpu=99, schedulingGates=[{"name": "queue/admission"}])],
        [node("a"), pod("p", schedulingGates=[])],
    ),
    (
        "gangs",
        "gang default/g is waiting for members: 2 of 3 exist",
        [node("a"), *gang("g", 3, count=2)],
        [node("a"), *gang("g", 3)],
    ),
    (
        "gangs",
        "gang default/g: 2 of 3 members fit, and the next does not: Insufficient cpu",
        [node("a"), *gang("g", 3, cpu=3)],
        [node("a"), *gang("g", 3, cpu=2, node="a")],
    ),
    (
        "stranded-gpus",
        "g has 1 cpu free for 3 idle GPUs, and a GPU needs about 1: 2 stranded",
        gpu_node(cpu_taken=6),
        gpu_node(cpu_taken=4),
    ),
    (
        "stranded-gpus",
        "g has 1Gi memory free for 2 idle GPUs, and a GPU needs about 8Gi: 2 stranded",
        [node("g", gpu=2), pod("hog", memory="31Gi", node="g")],
        [node("g", gpu=2), pod("hog", memory="31Gi", gpu=2, node="g")],
    ),
    (
        "allocatable",
        "a offers 16Gi of 32Gi memory (50%)",
        [offering(node("a"), memory="16Gi")],
        [offering(node("a"), memory="26Gi")],
    ),
    (
        "allocatable",
        "a offers 7 of 8 nvidia.com/gpu (88%)",
        [offering(node("a", gpu=8), **{GPU: "7"})],
        [offering(node("a", resources={"hugepages-1Gi": "16Gi"}), memory="15Gi")],
    ),
    ("requests-high", "Pod default/p asks for 4 cpu and uses 500m", using(500, 4), using(2000, 4)),
    ("requests-low", "Pod default/p asks for 1 cpu and uses 3", using(3000, 1), using(900, "1m")),
    (
        "requests-low",
        "Node a asks for 1 cpu and uses 6",
        [node("a", annotations={"uses": "6000"}), pod("p", cpu=1, node="a")],
        [node("a", annotations={"uses": "6000"}), pod("p", cpu=5, node="a")],
    ),
    ("PoolQuota", "holds 4 of 4 cpu", capped(4), capped(3)),
    (
        "one-node",
        "ReplicaSet default/web: 2 replicas on a",
        ZONES + replicas("a", "a"),
        ZONES + replicas("a", "a", "c"),
    ),
    (
        "one-zone",
        "StatefulSet default/web: 2 replicas in z1",
        ZONES + replicas("a", "b", kind="StatefulSet"),
        ZONES + replicas("a", "c", kind="StatefulSet"),
    ),
]


@pytest.mark.parametrize(("check", "words", "sick", "healthy"), CASES, ids=[c[0] for c in CASES])
class TestEachFinding:
    def test_is_shown_with_advice(self, check, words, sick, healthy):
        (found,) = (each for each in findings(sick) if each["check"] == check)
        assert words in "\n".join(found["details"])
        assert found["advice"]

    def test_is_not_shown_of_a_healthy_cluster(self, check, words, sick, healthy):
        assert findings(healthy) == []


@pytest.mark.parametrize(
    "objects",
    [
        pytest.param([], id="nothing at all"),
        pytest.param([node("a"), *replicas("a", "a")], id="there is no other node"),
        pytest.param(ZONES[:2] + replicas("a", "b"), id="there is no other zone"),
        pytest.param(ZONES + replicas("a"), id="one replica"),
        pytest.param(ZONES + replicas("a", "a", kind="Job", api_version="batch/v1"), id="a job"),
        pytest.param(
            [node("big", cpu=96, gpu=2), pod("p", cpu=90, gpu=2, node="big"), node("g", gpu=4)],
            id="an empty GPU node that is smaller than the others' pods",
        ),
    ],
)
def test_nothing_to_report(objects):
    assert findings(objects) == []


@pytest.mark.parametrize(
    "objects",
    [
        pytest.param(halves(pod("p", cpu=7)), id="too little is free in all"),
        pytest.param([node("a"), node("b"), pod("p", cpu=9)], id="larger than any node"),
        pytest.param(halves(pod("p", cpu=4, memory="64Gi")), id="memory is short too"),
        pytest.param(halves(pod("p", cpu=4, nodeSelector={"x": "y"})), id="selector"),
        pytest.param(
            [
                *(node(name, labels={"pool": "x"}) for name in "ab"),
                *(pod(name, cpu=5, node=name, namespace="other") for name in "ab"),
                pod("p", cpu=5),
            ],
            id="over a quota as well",
        ),
    ],
)
def test_fragmentation_is_blamed_only_if_it_is_the_whole_reason(objects):
    assert checks(objects) == ["pending"]


def test_room_counts_only_nodes_that_would_take_a_pod():
    report = report_of(
        *halves(),
        node("cordoned", cpu=64, unschedulable=True),
        node("full", cpu=32, resources={"pods": 1}),
        pod("z", node="full"),
        node("tainted", cpu=16, memory="1Gi", taints=["x"]),
    )
    assert report["resources"]["cpu"] == {
        "allocatable": 128_000,
        "requested": 10_000,
        "used": None,
        "free": 22_000,
        "largestPod": {"amount": 16_000, "node": "tainted", "beside": {"memory": 2**30}},
        "largestUntainted": 3000,
    }


def test_the_worst_comes_first():
    small = offering(node("d"), cpu="2")
    found = findings([*ZONES, small, *replicas("a", "b"), pod("p", cpu=99)])
    assert [each["severity"] for each in found] == ["error", "warning", "info"]


def test_pods_of_one_cause_share_a_finding_and_like_pods_a_group():
    indexed = [
        pod(f"db-{i}", cpu=9, labels={"apps.kubernetes.io/pod-index": str(i)}) for i in range(3)
    ]
    report = report_of(node("a"), *indexed, pod("other", cpu=10), pod("fat", memory="1Ti"))
    assert [group["count"] for group in report["pending"]] == [3, 1, 1]
    assert [each["title"] for each in report["findings"]] == [
        "4 pods fit nowhere: Insufficient cpu",
        "1 pod fits nowhere: Insufficient memory",
    ]


def test_a_cluster_without_nodes_is_the_cause():
    assert findings([pod("p")])[0]["title"] == "1 pod fits nowhere: the cluster has no nodes"


def test_beyond_the_limit_the_highest_priorities_are_explained_and_the_rest_counted():
    engine = engine_of(node("a"), *(pod(f"p{i}", cpu=9, priority=i) for i in range(30)))
    report = finish(diagnose(engine, most_groups=2)).as_json()
    groups = [(group["pods"][0], group["count"], group["state"]) for group in report["pending"]]
    assert groups == [
        ("default/p29", 1, "blocked"),
        ("default/p28", 1, "blocked"),
        ("default/p0", 28, "unexamined"),
    ]
    assert report["findings"][-1]["title"] == "28 more pods are pending, and not examined"


def test_long_lists_keep_the_worst_and_count_the_rest():
    (found,) = findings([offering(node(f"n{i}"), cpu=f"{5000 - i}m") for i in range(130)])
    assert (len(found["details"]), found["omitted"]) == (100, 30)
    assert found["details"][0].startswith("n129 ")


def test_a_deployment_is_one_workload_across_its_replica_sets():
    def replica(name, template, where):
        manifest = pod(name, node=where, labels={"pod-template-hash": template})
        return owned(manifest, f"web-{template}")

    old = [replica("p", "abc", "a"), replica("q", "abc", "a")]
    assert findings(ZONES + old)[0]["details"] == ("Deployment default/web: 2 replicas on a",)
    assert findings([*ZONES, *old, replica("r", "def", "c")]) == []


def test_gangs_are_listed_with_those_that_wait_first():
    report = report_of(node("a"), *gang("up", 2, node="a"), *gang("short", 4, count=3))
    keys = "gang", "state", "size", "running", "pending"
    assert [tuple(each[key] for key in keys) for each in report["gangs"]] == [
        ("default/short", "waiting", 4, 0, 3),
        ("default/up", "running", 2, 2, 0),
    ]


def test_a_quick_report_takes_the_schedulers_word_for_a_large_gang():
    engine = engine_of(node("a"), *(refused(each, "no room") for each in gang("g", 40, cpu=1)))
    quick, full = (finish(diagnose(engine, quick=each)).gangs[0] for each in (True, False))
    assert (quick.state, quick.why) == ("waiting", "gang default/g: no room")
    assert "8 of 40 members fit" in full.why


def test_a_plugins_devices_stand_in_for_the_nodes_count():
    class Sliced(Plugin):
        def devices(self, node):
            shares = (("default/p", 0.2),)
            return [Device("0", shares=shares), Device("1"), Device("2", healthy=False)]

    room = report_of(node("a", gpu=30), plugins=[Sliced])["resources"][GPU]
    assert (room["allocatable"], room["requested"], room["free"]) == (2, 1, 1)


@pytest.mark.parametrize("answer", [lambda: 1 / 0, lambda: ["x"], lambda: {"cpu": math.nan}])
def test_a_plugin_that_reports_nonsense_is_named_and_spoils_nothing_else(answer):
    class Broken(Plugin):
        def findings(self, *_):
            return answer()

        devices = node_usage = pod_usage = findings

    class Sound(Plugin):
        def findings(self):
            yield Finding("Mind the gap", advice="Step over it.", severity="error")

    report = report_of(node("a", gpu=2), pod("p", node="a"), plugins=[Broken, Sound])
    assert [each["check"] for each in report["findings"]] == ["Sound", "Broken"]
    assert report["resources"][GPU]["free"] == 2
    assert report["resources"]["cpu"]["used"] is None


def test_looking_changes_nothing():
    engine = engine_of(*halves(pod("p", cpu=4), pod("q", cpu=1)), *gang("g", 2, cpu=1))

    def state():
        nodes = engine.cluster.nodes.items()
        room = {name: (each.node, dict(each.requested)) for name, each in nodes}
        return room, dict(engine._parts.ledger.claims), engine._parts.evaluator.random.getstate()

    before, steps = state(), 0
    for _ in diagnose(engine):
        steps += 1
        assert state() == before
    assert steps > 10


def test_the_cluster_may_empty_between_any_two_steps():
    objects = [*halves(pod("p", cpu=4)), *gang("g", 2, cpu=4), *gpu_node(6), *replicas("a", "a")]
    for moment in range(sum(1 for _ in diagnose(engine_of(*objects)))):
        engine = engine_of(*objects)
        steps = diagnose(engine)
        for _ in range(moment + 1):
            next(steps)
        engine.cluster.replace(POD, {})
        engine.cluster.replace(NODE, {})
        assert finish(steps).as_json()["summary"]["nodes"] == 0


@pytest.mark.parametrize("make", [lambda name: node(name, gpu=2), lambda name: hami_node(name, 2)])
@pytest.mark.parametrize(
    ("asked", "scattered"), [({}, True), ({"cpu": 99}, False), ({"gpu": 3}, False)]
)
def test_gpus_that_a_plugin_counts_can_be_fragmented_too(make, asked, scattered):
    halves = (pod(f"on-{name}", gpu=1, node=name) for name in "ab")
    waiting = pod("p", **{"gpu": 2, **asked})
    report = report_of(make("a"), make("b"), *halves, waiting, plugins=["GPUShare"])
    details = [each["details"] for each in report["findings"] if each["check"] == "fragmentation"]
    said = "default/p: needs 2; 2 is free on 2 nodes that would take it, but at most 1 on one"
    assert details == [(said,)] * scattered


@pytest.mark.parametrize(
    ("waiting", "advice"),
    [
        (pod("p", annotations={"pilotage/strategy": "pakc"}), "Mend that cause"),
        (pod("p", cpu=99, nodeSelector={"a": "b"}), "Several things stand in the way"),
    ],
)
def test_the_advice_without_a_fix_suits_the_cause(waiting, advice):
    assert report_of(node("a"), waiting)["findings"][0]["advice"].startswith(advice)
