"""`pilotage defragment`, and the moves that `diagnose` and `simulate` show."""

import pytest

from pilotage.insight import moves
from pilotage.model import BadInput
from pilotage.testing import node, pod
from tests.support import churned, devices
from tests.support.applied import workload
from tests.support.diagnosis import engine_of, report_of
from tests.support.objects import (
    RACK,
    affinity,
    budget,
    gang,
    gpu_quota,
    made_by,
    manifest,
    running,
)
from tests.support.serving import policy

GPU = "nvidia.com/gpu"
MOVING = {"enabled": ["Defragmenter"], "args": {"Defragmenter": {"minRuntimeSeconds": 0}}}


def served(name, on, gpu=1, kind="ReplicaSet", of=None, **more):
    """A running pod of a controller."""
    return made_by(kind, of or name, running(pod(name, gpu=gpu, node=on, **more)))[0]


def fixed(name, on, gpu=1):
    return running(pod(name, gpu=gpu, node=on))


def two_nodes(small=None):
    """Only moving `small` makes a whole node."""
    nodes = node("a", gpu=4), node("b", gpu=4)
    return [*nodes, small or served("small", "a"), fixed("stays", "b", 2), pod("big", gpu=4)]


def plan(*objects, limit=None, **options):
    engine = engine_of(*objects, **options)
    before = dict(engine.cluster.placed)
    answer = moves.moves_to_start(engine, moves.in_queue_order(engine), limit)
    assert dict(engine.cluster.placed) == before
    return answer


def short(answer):
    return [(each["pod"].partition("/")[2], each["from"], each["to"]) for each in answer["moves"]]


@pytest.fixture
def defragment(simulate):
    return lambda *args, **options: simulate(*args, command="defragment", **options)


@pytest.mark.parametrize(
    "waiting", [gang("job", 2, gpu=4), [pod(f"job-{i}", gpu=4) for i in range(2)]]
)
def test_a_quota_that_stands_in_the_way_is_named(waiting):
    cluster = [each for n in "abc" for each in (node(n, gpu=4), served(f"on-{n}", n))]

    def why(gpus):
        answer = plan(*cluster, *waiting, plugins=["PoolQuota"], args=gpu_quota(gpus))
        return answer["pending"].get("default/job-1", "")

    assert why(11) == ""
    assert "quota" in why(10).partition(";")[0]


def test_one_move_makes_a_whole_node(defragment):
    assert defragment(two_nodes()) == {
        "moves": [{"pod": "default/small", "from": "a", "to": "b"}],
        "placed": {"default/big": {"node": "a", "annotations": {}}},
        "pending": {},
    }
    text = defragment(two_nodes(), text=True)
    assert "default/small  from a to b" in text
    assert "Then 1 pod starts" in text


def test_a_pod_that_fits_needs_no_move():
    answer = plan(*two_nodes()[:-1], pod("fits", gpu=3))
    assert (answer["moves"], list(answer["placed"])) == ([], ["default/fits"])


def test_with_a_file_only_its_pods_are_planned_for(defragment):
    cluster = [*two_nodes()[:-1], pod("other", gpu=64)]
    answer = defragment(cluster, [workload("Deployment", pod("new", gpu=4))])
    assert short(answer) == [("small", "a", "b")]
    assert (len(answer["placed"]), answer["pending"]) == (1, {})


KEPT = {
    "bare": (fixed("small", "a"), "no controller"),
    "job": (served("small", "a", kind="Job"), "owned by a Job"),
    "unknown owner": (served("small", "a", kind="Workflow"), "owned by a Workflow"),
    "emptyDir": (served("small", "a", volumes=[{"name": "v", "emptyDir": {}}]), "local storage"),
    "hostPath": (
        served("small", "a", volumes=[{"name": "v", "hostPath": {"path": "/d"}}]),
        "local storage",
    ),
    "karpenter": (
        served("small", "a", annotations={"karpenter.sh/do-not-disrupt": "true"}),
        "karpenter.sh/do-not-disrupt",
    ),
    "autoscaler": (
        served(
            "small", "a", annotations={"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"}
        ),
        "safe-to-evict",
    ),
    "marked": (served("small", "a", annotations={"pilotage/movable": "false"}), "pilotage/movable"),
    "mistyped": (served("small", "a", labels={"pilotage/movable": "ture"}), "pilotage/movable"),
    "scheduler": (served("small", "a", schedulerName="volcano"), "another scheduler"),
    "critical": (served("small", "a", priority=2_000_000_000), "system-critical"),
    "gang": (made_by("ReplicaSet", "g", *gang("small", 1, gpu=1, node="a"))[0], "in a gang"),
    "marked but bare": (
        pod("small", gpu=1, node="a", annotations={"pilotage/movable": "true"}),
        "no controller",
    ),
    "selector": (
        served("small", "a", nodeSelector={"kubernetes.io/hostname": "a"}),
        "no other node",
    ),
}


@pytest.mark.parametrize(("small", "why"), KEPT.values(), ids=KEPT)
def test_a_pod_that_must_stay_is_named_with_the_reason(small, why):
    answer = plan(*two_nodes(small))
    assert answer["moves"] == []
    assert why in answer["pending"]["default/big"]
    assert "default/small" in answer["pending"]["default/big"]


@pytest.mark.parametrize(
    "more",
    [
        {"volumes": [{"name": "v", "emptyDir": {}}], "annotations": {"pilotage/movable": "true"}},
        {"volumes": [{"name": "shm", "emptyDir": {"medium": "Memory"}}]},
        {"annotations": {"cluster-autoscaler.kubernetes.io/safe-to-evict": "true"}},
    ],
)
def test_what_loses_no_work_or_is_marked_may_move(more):
    assert short(plan(*two_nodes(served("small", "a", **more)))) == [("small", "a", "b")]


@pytest.mark.parametrize(("retries", "moved"), [(0, 0), (3, 1)])
def test_a_job_marked_movable_is_never_failed_by_a_move(defragment, retries, moved):
    small = served("small", "a", kind="Job", annotations={"pilotage/movable": "true"})
    job = manifest("batch/v1", "Job", "small", "default", spec={"backoffLimit": retries})
    assert len(defragment([*two_nodes(small), job])["moves"]) == moved


def test_a_plan_keeps_to_a_budget_and_takes_more_moves_to_do_so():
    web = [served(f"web-{i}", "a", of="web", labels={"app": "web"}) for i in range(2)]
    others = [served(f"x{i}", "b") for i in range(3)]
    objects = *(node(n, gpu=4) for n in "abc"), *web, *others, fixed("f", "c"), pod("big", gpu=4)
    assert len(plan(*objects, budget("web", {"app": "web"}, 2))["moves"]) == 2
    answer = plan(*objects, budget("web", {"app": "web"}, 1))
    assert sorted(name for name, *_ in short(answer)) == ["x0", "x1", "x2"]


def test_the_limit_is_named_where_it_stands_in_the_way():
    objects = *two_nodes(), served("second", "a")
    assert "within 1 move(s)" in plan(*objects, limit=1)["pending"]["default/big"]
    assert len(plan(*objects, limit=2)["moves"]) == 2


def test_a_chain_of_moves_comes_in_an_order_that_works():
    """`two` fits on b only once `one` has gone to c."""
    nodes = node("a", gpu=4), node("b", gpu=4), node("c", gpu=4)
    pods = served("two", "a", 2), fixed("f", "b", 2), served("one", "b"), fixed("g", "c", 3)
    assert short(plan(*nodes, *pods, pod("big", gpu=4))) == [("one", "b", "c"), ("two", "a", "b")]


def test_a_moved_pod_keeps_its_anti_affinity():
    apart = {"labels": {"app": "web"}, "affinity": affinity("podAntiAffinity", {"app": "web"})}
    web = served("web-0", "a", **apart), served("web-1", "b", **apart)
    pods = *web, fixed("f", "b", 2), fixed("g", "c"), pod("big", gpu=4)
    assert short(plan(*(node(n, gpu=4) for n in "abc"), *pods)) == [("web-0", "a", "c")]


def test_a_pod_that_holds_a_port_moves_although_there_is_room():
    def with_port(made):
        made["spec"]["containers"][0]["ports"] = [{"containerPort": 80, "hostPort": 80}]
        return made

    pods = with_port(served("proxy", "a", None)), with_port(pod("new", gpu=1))
    assert short(plan(node("a", gpu=1), node("b"), *pods)) == [("proxy", "a", "b")]


@pytest.mark.parametrize(
    ("taints", "moved"), [([], 1), ([{"key": "k", "effect": "NoSchedule"}], 0)]
)
def test_nothing_is_moved_for_a_device_that_is_not_fully_known(taints, moved):
    served_by_dra = devices.device_class(extendedResourceName=GPU)
    gpus = devices.resource_slice("a", devices.gpus(1, more={"taints": taints}))
    pods = served("small", "a", None, cpu=6), pod("big", gpu=1, cpu=60)
    answer = plan(served_by_dra, node("a", cpu=64), gpus, node("b"), *pods)
    assert len(answer["moves"]) == moved


def test_a_gang_gets_its_room_in_one_rack():
    """The two cheapest nodes are in different racks."""
    nodes = [node(n, gpu=4, labels={"rack": n[0]}) for n in ("a1", "a2", "b1", "b2", "c1")]
    pods = served("p", "a1"), served("q", "a2"), served("r", "a2"), served("s", "b1")
    members = gang("job", 2, gpu=4, annotations=RACK)
    answer = plan(*nodes, *pods, fixed("f", "b2"), fixed("g", "c1"), *members)
    assert sorted(each["node"] for each in answer["placed"].values()) == ["a1", "a2"]
    assert len(answer["moves"]) == 3


def test_a_gangs_spare_members_are_placed_once_or_left_pending():
    answer = plan(*two_nodes()[:-1], *gang("job", 1, count=2, gpu=4))
    assert (len(answer["moves"]), len(answer["placed"]), len(answer["pending"])) == (1, 1, 1)


def test_lone_pods_are_planned_for_together():
    """In turn, the first pod's move fills the node that the second needs."""
    case = churned.churned(3, nodes=12)
    objects = [each for each in case.objects() if not each["metadata"]["name"].startswith("big")]
    answer = plan(*objects, *(pod(f"lone-{i}", gpu=8) for i in range(case.wanted)))
    case.check(answer)
    assert len(answer["moves"]) == churned.fewest_moves(case)


@pytest.mark.parametrize(
    ("made", "why"),
    [
        (pod("p", gpu=5), "even if the nodes that it may use were empty"),
        (pod("p", gpu=4, schedulingGates=[{"name": "a/b"}]), "scheduling gates (a/b)"),
        (pod("p", gpu=4, schedulerName="other"), "serves its scheduler, other"),
        (gang("p", 2, count=1, gpu=4)[0], "its gang is"),
    ],
)
def test_what_moves_cannot_mend_is_said(made, why):
    answer = plan(*two_nodes()[:-1], made)
    assert answer["moves"] == []
    assert why in "".join(answer["pending"].values())


@pytest.mark.parametrize("shapes", [churned.POWERS_OF_TWO, churned.UNEVEN], ids=["even", "uneven"])
@pytest.mark.parametrize("seed", range(4))
def test_on_churned_clusters_the_moves_are_the_fewest(shapes, seed):
    case = churned.churned(seed, nodes=24, shapes=shapes)
    fewest, answer = churned.fewest_moves(case), plan(*case.objects())
    case.check(answer)
    assert len(answer["moves"]) == fewest


def priced(name, price, **more):
    return node(name, gpu=4, annotations={"price": price}, **more)


def test_the_most_nodes_are_emptied(defragment):
    nodes = [node(name, gpu=4) for name in "abcd"]
    pods = served("p", "a"), served("q", "b", 3), served("r", "c", 2), fixed("f", "d", 2)
    answer = defragment(
        [*nodes, *pods, served("agent", "a", None, "DaemonSet")], (), "--empty-nodes"
    )
    assert answer["emptied"] == ["a", "c"]
    assert sorted(short(answer)) == [("p", "a", "b"), ("r", "c", "d")]
    assert answer["kept"] == {
        "b": "its room is needed",
        "d": "default/f cannot move: no controller to make a replacement",
    }


def test_by_price_the_dearest_node_goes(defragment):
    objects = [priced("a", "1"), priced("b", "9.5"), served("p", "a"), served("q", "b", 3)]
    answer = defragment(objects, (), "--price", "price")
    assert (answer["emptied"], answer["saved"]) == (["b"], 9.5)
    assert "worth 9.5" in defragment(objects, (), "--price", "price", text=True)
    assert defragment(objects, (), "--among", "a")["emptied"] == ["a"]


def test_a_node_that_is_kept_by_the_limit_of_moves_says_so(defragment):
    objects = [node("a", gpu=4), node("b", gpu=4), served("p", "a"), fixed("f", "b")]
    answer = defragment(objects, (), "--empty-nodes", "--max-moves", "0")
    assert answer["kept"]["a"] == "it would take over 0 move(s) in all"


def test_a_budget_only_slows_the_emptying_of_nodes_unless_it_allows_nothing(defragment):
    web = [served(f"web-{i}", "a", of="web", labels={"app": "web"}) for i in range(3)]
    objects = [node("a", gpu=4), node("b", gpu=4), *web, fixed("f", "b")]
    for allowed, emptied in (1, ["a"]), (0, []):
        cluster = [*objects, budget("web", {"app": "web"}, allowed)]
        assert defragment(cluster, (), "--empty-nodes")["emptied"] == emptied


def test_nodes_of_the_control_plane_and_marked_ones_stay(defragment):
    boss = node("boss", labels={"node-role.kubernetes.io/control-plane": ""})
    kept = node("kept", annotations={"karpenter.sh/do-not-disrupt": "true"})
    assert defragment([boss, kept, node("idle")], (), "--empty-nodes")["emptied"] == ["idle"]


@pytest.mark.parametrize(
    ("key", "price", "message"),
    [
        ("price", "$3", "price of node a must be a number of 0 or more"),
        ("price", "nan", "must be a number"),
        ("prize", "1", "no node has the label or annotation 'prize'. Did you mean"),
        ("", "1", "--price needs the key"),
    ],
)
def test_a_bad_price_is_refused(defragment, key, price, message):
    with pytest.raises(BadInput, match=message):
        defragment([priced("a", price)], (), "--price", key)


def test_diagnose_offers_the_moves():
    report = report_of(*two_nodes())
    assert report["pending"][0]["moves"] == [{"pod": "default/small", "from": "a", "to": "b"}]
    (finding,) = (each for each in report["findings"] if each["check"] == "moves")
    assert finding["details"] == (
        "default/big would start after 1 move: default/small from a to b",
    )
    report = report_of(*two_nodes()[:-1], *gang("job", 2, gpu=2), pod("x", gpu=2, node="a"))
    assert "moves" not in {each["check"] for each in report["findings"]}


def test_diagnose_offers_the_moves_for_a_gang():
    objects = *two_nodes()[:-1], node("c", gpu=4), *gang("job", 2, gpu=4)
    assert len(report_of(*objects)["gangs"][0]["moves"]) == 1


PACKING = {"scoringStrategy": {"type": "MostAllocated", "resources": [{"name": GPU}]}}


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ({}, "score by MostAllocated"),
        ({"plugins": ["GPUPacking"]}, "packs new pods already"),
        ({"args": {"NodeResourcesFit": PACKING}}, "packs new pods already"),
    ],
)
def test_the_advice_on_fragmentation_suits_the_policy(options, advice):
    findings = report_of(*two_nodes(), **options)["findings"]
    assert advice in next(each for each in findings if each["check"] == "fragmentation")["advice"]


def test_simulate_runs_the_defragmenter(simulate):
    assert list(simulate(two_nodes())["pending"]) == ["default/big"]
    answer = simulate(two_nodes(), config=policy("decide", **MOVING))
    assert short(answer) == [("small", "a", "b")]
    assert {key: each["node"] for key, each in answer["placed"].items()} == {
        "default/small": "b",
        "default/big": "a",
    }
    assert (answer["preempted"], answer["summary"]["moved"]) == ([], 1)
