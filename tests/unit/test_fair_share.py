"""Guarantees, limits, lending and taking back."""

import re
from collections import Counter
from dataclasses import replace

import pytest
import yaml

from pilotage.engine.engine import Victims
from pilotage.framework.policy import parse_policy
from pilotage.model import POD, BadInput
from pilotage.testing import TestCluster, cluster, node, pod
from tests.support.binaries import ROOT
from tests.support.gpus import hami_node, share
from tests.support.objects import GATED, budget, gang, made_by, manifest, running
from tests.support.rig import Rig
from tests.support.serving import policy
from tests.support.teams import GPU, elastic_quota, pods_of, team

KEPT = {"annotations": {"pilotage/preemptible": "false"}}


def shared(*objects, queues=(), plugins=(), **args):
    args = {"FairShare": {"queues": list(queues), **args}}
    return cluster(*objects, plugins=["FairShare", *plugins], args=args)


def names(world):
    return sorted(p.name for p in world.plugin("FairShare").cluster.pods.values() if p.node_name)


def held(world):
    return dict(Counter(name.partition("-")[0] for name in names(world)))


def reports(world):
    return {each.name: each for each in world.plugin("FairShare").queues()}


def findings(world):
    return {each.title: each.details for each in world.plugin("FairShare").findings()}


@pytest.mark.parametrize("gates", [{}, GATED], ids=["ungated", "gated"])
def test_idle_room_is_lent_and_taken_back(gates):
    world = shared(node("n", gpu=8), queues=[team("a", 4), team("b", 4)])
    world.schedule(*pods_of("a", 8, **gates))
    assert held(world) == {"a": 8}
    world.schedule(*pods_of("b", 6, **gates))
    assert held(world) == {"a": 4, "b": 4}
    world.schedule(*pods_of("a", 4, start=8, **gates))
    assert held(world) == {"a": 4, "b": 4}


def test_the_surplus_goes_by_weight_from_the_root_down():
    queues = [
        {"name": "research", "weight": 3},
        team("a", parent="research", guarantee=0),
        team("b", parent="research", weight=2),
        team("c"),
    ]
    world = shared(node("n", gpu=16, cpu=99), queues=queues)
    world.schedule(*(each for name in "cba" for each in pods_of(name, 16)))
    assert held(world) == {"a": 4, "b": 8, "c": 4}
    research = reports(world)["research"]
    assert (research.held, research.share, research.demand) == ({GPU: 12}, {GPU: 12}, {GPU: 32})


def test_the_worked_example_of_the_docs():
    page = (ROOT / "docs" / "queues.md").read_text()
    world = TestCluster(yaml.safe_load(re.search("```yaml\n(.*?)```", page, re.DOTALL)[1]))
    world.add(*(node(f"n{i}", gpu=8) for i in range(8)))
    rows = re.findall(r"^\| [\w ]+ \| (\d+) \| (\d*) ?\| (\d*) ?\|", page, re.MULTILINE)[:4]
    seen = []
    for name in ("vision", "shop", "speech", None):
        for each in () if name else [n for n in names(world) if n.startswith("vision")][:16]:
            world.delete(pod(each, namespace="vision"))
        world.schedule(*pods_of(name, 90, **GATED) if name else ())
        seen.append(tuple(str(held(world).get(team, "")) for team in ("vision", "speech", "shop")))
    assert seen == rows


def test_a_limit_holds_for_a_queue_for_its_parent_and_for_a_whole_gang():
    queues = [
        {"name": "p", "limit": {GPU: 5}},
        team("a", limit=3, parent="p"),
        team("b", parent="p"),
    ]
    world = shared(node("n", gpu=16), queues=queues)
    assert world.schedule(*gang("a", 4, namespace="a", gpu=1)) == [None] * 4
    world.schedule(*pods_of("a", 4, start=10))
    world.schedule(*pods_of("b", 4), pod("free", gpu=8))
    assert held(world) == {"a": 3, "b": 2, "free": 1}
    reasons = world.reasons(pods_of("b", 1, start=9)[0])
    assert set(reasons["n"]) == {f"queue p would exceed its limit of {GPU}"}


@pytest.mark.parametrize(
    ("reclaim", "expected"), [("Never", 0), ("Guarantee", 1), ("FairShare", 4)]
)
def test_how_much_is_taken_back(reclaim, expected):
    world = shared(node("n", gpu=8), queues=[team("a", 1), team("b", 1)], reclaim=reclaim)
    world.schedule(*pods_of("a", 12))
    world.schedule(*pods_of("b", 12))
    assert held(world).get("b", 0) == expected


def test_a_gang_reclaims_only_if_all_of_it_then_fits():
    objects = node("x", gpu=2), node("y", gpu=2), *pods_of("a", 2, node="x")
    world = shared(*objects, pod("outside", gpu=1, node="y"), queues=[team("a"), team("b", 4)])
    members = gang("b", 2, namespace="b", gpu=2)
    assert (world.schedule(*members), held(world)["a"]) == ([None, None], 2)
    world.delete(pod("outside"))
    assert sorted(world.schedule(*members)) == ["x", "y"]


def test_spare_members_go_before_a_whole_gang_and_a_broken_gang_goes_whole():
    elastic = gang("spare", 1, count=2, namespace="a", gpu=1, node="n")
    rigid = gang("rigid", 3, namespace="a", gpu=1, node="n")
    world = shared(node("n", gpu=5), *elastic, *rigid, queues=[team("a"), team("b", 5)])
    world.schedule(*pods_of("b", 1))
    assert held(world) == {"b": 1, "spare": 1, "rigid": 3}
    world.schedule(*pods_of("b", 1, start=1, gpu=2))
    assert held(world) == {"b": 2, "spare": 1}


IGNORING = {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}


@pytest.mark.parametrize(
    "sturdy", [{}, {"backoffLimit": 0, "podFailurePolicy": {"rules": [IGNORING]}}]
)
@pytest.mark.parametrize("order", [1, -1])
def test_a_job_that_can_bear_the_retry_goes_first(sturdy, order):
    specs = {"fragile": {"backoffLimit": 0}, "sturdy": sturdy}
    jobs = [manifest("batch/v1", "Job", name, "a", spec=spec) for name, spec in specs.items()]
    pods = [made_by("Job", name, pod(name, namespace="a", gpu=1, node="n"))[0] for name in specs]
    world = shared(node("n", gpu=2), *jobs, *pods[::order], queues=[team("a"), team("b", 2)])
    assert findings(world) == {"An eviction would fail some Jobs that borrow room": ("a/fragile",)}
    world.schedule(*pods_of("b", 1))
    assert names(world) == ["b-0", "fragile"]


@pytest.mark.parametrize(
    "spared",
    [
        [pod("x", namespace="a", gpu=1, node="n", **KEPT)],
        [pod("x", namespace="a", gpu=1, node="n", schedulerName="other")],
        [pod("x", namespace="a", gpu=1, node="n", priorityClassName="system-node-critical")],
        [pod("x", namespace="nobody", gpu=1, node="n")],
        [pod("x", namespace="c", gpu=1, node="n")],
        [
            pod("x", namespace="a", gpu=1, node="n", labels={"a": "b"}),
            budget("p", {"a": "b"}, 0, "a"),
        ],
    ],
    ids=["not preemptible", "another scheduler's", "critical", "no queue", "guaranteed", "budget"],
)
def test_who_is_never_reclaimed(spared):
    world = shared(node("n", gpu=1), *spared, queues=[team("a"), team("b", 1), team("c", 1)])
    assert (world.schedule(*pods_of("b", 1)), names(world)) == ([None], ["x"])


def test_a_borrower_of_higher_priority_is_reclaimed_once_it_has_run_long_enough():
    borrower = running(pod("x", namespace="a", gpu=1, node="n", priority=9), "2027-01-15T08:00:00Z")
    world = shared(
        node("n", gpu=1), borrower, queues=[team("a"), team("b", 1)], minRuntimeSeconds=60
    )
    world.now = 1.8e9 + 59
    assert world.schedule(*pods_of("b", 1)) == [None]
    world.now += 1
    assert world.schedule(*pods_of("b", 1)) == ["n"]


def test_a_pod_that_is_not_preemptible_runs_only_within_the_guarantee():
    world = shared(node("n", gpu=8), queues=[team("a", 2), team("b")])
    world.schedule(*pods_of("a", 3, **KEPT), *pods_of("b", 1, **KEPT), *pods_of("a", 1, start=7))
    assert names(world) == ["a-0", "a-1", "a-7"]


def test_a_sibling_is_reclaimed_and_a_parent_s_guarantee_serves_its_children():
    queues = [{"name": "p", "guarantee": {GPU: 4}}, team("a", 2, parent="p"), team("b", parent="p")]
    world = shared(node("n", gpu=8), *pods_of("c", 8, node="n"), queues=[*queues, team("c", 4)])
    world.schedule(*pods_of("b", 6))
    assert held(world) == {"b": 4, "c": 4}
    world.schedule(*pods_of("a", 6))
    assert held(world) == {"a": 2, "b": 2, "c": 4}


def test_a_guarantee_is_taken_back_under_a_parent_s_limit_although_nodes_are_free():
    queues = [{"name": "p", "limit": {GPU: 4}}, team("a", 2, parent="p"), team("b", parent="p")]
    world = shared(node("x", gpu=4), node("y", gpu=4), *pods_of("b", 4, node="x"), queues=queues)
    world.schedule(*pods_of("a", 3))
    assert held(world) == {"a": 2, "b": 2}


def test_each_pool_has_queues_of_its_own():
    nodes = [node(name, gpu=4, labels={"model": name}) for name in ("old", "new")]
    queues = [
        team("a", limit=1, nodeSelector={"model": "new"}),
        team("a-old", limit=2, nodeSelector={"model": "old"}) | {"namespaces": ["a"]},
    ]
    world = shared(*nodes, queues=queues)
    assert Counter(world.schedule(*pods_of("a", 5))) == {"new": 1, "old": 2, None: 2}
    world.add(node("other", gpu=1))
    world.schedule()
    assert held(world) == {"a": 4}


def test_gpu_shares_count_as_fractions():
    world = shared(hami_node("n", 2), queues=[team("a", limit=1)], plugins=["GPUShare"])
    quarters = [share(f"a-{i}", percent=25, namespace="a") for i in range(6)]
    world.schedule(*quarters)
    report = reports(world)["a"]
    assert (held(world), report.held, report.demand) == ({"a": 4}, {GPU: 1}, {GPU: 1.5})


def rig_of(*objects, queues, enabled=()):
    return Rig(*objects, enabled=["FairShare", *enabled], args={"FairShare": {"queues": queues}})


@pytest.mark.parametrize(("guarantee", "victims"), [(1, 1), (2, 0)])
def test_preemption_never_takes_a_queue_below_its_guarantee(guarantee, victims):
    queues = [team("a", guarantee), team("default")]
    rig = rig_of(
        node("n", gpu=2), *pods_of("a", 2, node="n"), pod("u", gpu=1, priority=9), queues=queues
    )
    rig.engine.preempt(rig.pod("u"), {"n": Victims(["a/a-0"], 0)})
    assert len(rig.engine.status.waits_for(rig.pod("u")) or ()) == victims


@pytest.mark.anyio
async def test_a_queue_at_its_limit_may_preempt_its_own_pods():
    objects = node("n", gpu=8), pod("low", gpu=1, node="n"), pod("u", gpu=1, priority=9)
    rig = rig_of(*objects, queues=[team("default", limit=1)], enabled=["Evictor"])
    assert rig.filter("u") == []
    await rig.wait(1)
    assert await rig.schedule("u") == {"u": "n"}


@pytest.mark.anyio
async def test_reserved_room_is_not_usage():
    objects = node("n", gpu=2), pod("x", gpu=1, node="n", restartPolicy="Never")
    rig = rig_of(*objects, pod("big", gpu=2), queues=[team("default", 0)], enabled=["Backfill"])
    for seconds in (0, 301):
        await rig.wait(seconds)
    (report,) = rig.engine.status.queues()
    assert (rig.queue["big"].reserved, report.held, report.demand) == (("n",), {GPU: 1}, {GPU: 3})


@pytest.mark.anyio
async def test_a_restart_while_the_victim_leaves_costs_no_second_one():
    rig = rig_of(
        node("n", gpu=2), *pods_of("a", 2, node="n"), queues=[team("a"), team("default", 1)]
    )
    rig.cluster.put(POD, replace(rig.cluster.pods["a/a-1"], terminating=True))
    rig.add(pod("taker", gpu=1, **GATED))
    rig.restart()
    await rig.wait(1)
    assert (sorted(rig.bound), rig.gated) == (["a-0", "a-1"], ["taker"])
    rig.cluster.delete(POD, "a/a-1")
    rig.add(*pods_of("a", 1, start=2, priority=9, **GATED))
    await rig.wait(1)
    assert sorted(await rig.schedule("taker")) == ["a-0", "taker"]


def test_an_elastic_quota_is_a_queue_from_the_moment_it_is_there():
    world = shared(node("n", gpu=4), *pods_of("a", 4, node="n"), elastic_quota("a", 1))
    assert world.schedule(*pods_of("b", 4)) == [None] * 4
    world.add(elastic_quota("b", 2, 2))
    world.schedule()
    assert (held(world), reports(world)["b"].limit) == ({"a": 2, "b": 2}, {GPU: 2})


@pytest.mark.parametrize("faulty", [elastic_quota("a", 3, 1), elastic_quota("a", "lots")])
def test_a_faulty_object_keeps_its_last_good_form_and_evicts_nobody(faulty):
    objects = node("n", gpu=4), *pods_of("a", 4, node="n"), elastic_quota("a", 1)
    world = shared(*objects, queues=[team("b", 2)])
    assert reports(world)["a"].guarantee == {GPU: 1}
    world.add(faulty)
    assert world.schedule(*pods_of("b", 1)) == [None]
    assert reports(world)["a"].guarantee == {GPU: 1}
    (detail,) = findings(world)["Some queue objects are faulty"]
    assert detail.startswith("elasticquotas.scheduling.x-k8s.io/a/a: ")
    assert "b is owed 1 more" in findings(world)["A guarantee cannot be taken back"][0]


def test_volcano_s_and_kai_s_queues_are_read():
    def kai(name, quota, parent=None):
        gpu = {"quota": quota, "limit": -1, "overQuotaWeight": 1}
        resources = {"gpu": gpu, "cpu": {"quota": -1, "limit": -1}, "memory": {"limit": -1}}
        spec = {"resources": resources} | ({"parentQueue": parent} if parent else {})
        return manifest("scheduling.run.ai/v2", "Queue", name, spec=spec)

    spec = {"deserved": {GPU: 3}, "capability": {GPU: 3}, "parent": "root"}
    volcano = manifest("scheduling.volcano.sh/v1beta1", "Queue", "v", spec=spec)
    world = shared(
        node("n", gpu=4), volcano, kai("dept", 1), kai("k", 1, "dept"), kai("o", 1, "gone")
    )
    world.schedule(*pods_of("k", 4, labels={"kai.scheduler/queue": "k"}))
    world.schedule(*pods_of("v", 4, annotations={"scheduling.volcano.sh/queue-name": "v"}))
    assert held(world) == {"k": 1, "v": 3}
    assert {q.name: q.parent for q in reports(world).values()} == {
        "v": None,
        "dept": None,
        "k": "dept",
    }
    assert "the parent gone is missing" in findings(world)["Some queue objects are faulty"][0]


def test_diagnose_reports_guarantees_beyond_the_pool():
    world = shared(node("n", gpu=4), queues=[team("a", 3), team("b", 3)])
    (detail,) = findings(world)["Guarantees add up to more than there is"]
    assert detail.startswith(f"queues are guaranteed 6 {GPU}, and the pool")
    assert findings(shared(node("n", gpu=6), queues=[team("a", 3), team("b", 3)])) == {}


def test_queues_and_explain_show_what_a_team_holds_and_is_owed(simulate):
    objects = [node("n", gpu=4), *pods_of("a", 4, node="n"), *pods_of("b", 3)]
    config = policy(
        "decide", ["FairShare"], {"FairShare": {"queues": [team("a", 1), team("b", 1)]}}
    )
    listed = simulate(objects, config=config, command="queues")
    amounts = {"held": 0, "guarantee": 1, "share": 2, "demand": 3}
    expected = {"name": "b", "parent": None, "limit": {}} | {
        k: {GPU: n} for k, n in amounts.items()
    }
    assert listed["queues"][1] == expected
    assert [each["queue"] for each in listed["waiting"]] == ["b"] * 3
    text = simulate(objects, [], "b/b-0", config=config, command="explain", text=True)
    assert f"its queue b holds 0 of the 3 {GPU} that it wants" in " ".join(text.split())
    assert "queue b takes back its guarantee, by evicting: a/a-" in text


@pytest.mark.parametrize(
    ("queues", "message"),
    [
        ([team("a", parent="b"), team("b", parent="a")], "queue a: its parents form a cycle"),
        ([team("a", parent="reserch"), team("research")], "queue a: there is no parent 'reserch'"),
        ([team("a"), team("b") | {"namespaces": ["a"]}], "queue b: namespace a is in a too"),
        ([team("a", 3, 2)], "queue a: its guarantee of 3 nvidia.com/gpu is above its limit of 2"),
        ([team("a"), team("a")], "queue a: the name is used twice"),
        ([team("a"), team("b", parent="a", nodeSelector={"x": "y"})], "queue b: its nodeSelector"),
        ([{"name": "a", "limit": {"gpu": 1}}], "'gpu' is not a resource"),
    ],
)
def test_a_wrong_tree_is_refused_by_name(queues, message):
    with pytest.raises(BadInput, match=message):
        parse_policy(policy("decide", ["FairShare"], {"FairShare": {"queues": queues}}))


def test_profiles_must_have_the_same_queues():
    def profile(name, gpus):
        made = policy("decide", ["FairShare"], {"FairShare": {"queues": [team("a", gpus)]}})
        return made["profiles"][0] | {"schedulerName": name}

    parse_policy({"profiles": [profile("x", 1), profile("y", 1)]})
    with pytest.raises(BadInput, match="FairShare must have the same queues as in x"):
        parse_policy({"profiles": [profile("x", 1), profile("y", 2)]})
