"""`pilotage simulate`, on snapshots."""

import pytest

from pilotage.model import POD, BadInput
from pilotage.simulator import plot, scheduler
from pilotage.simulator.queue import Queue
from pilotage.testing import node, pod
from tests.support.applied import claim_spec, local_volume, owned, storage_class, where, workload
from tests.support.binaries import ROOT
from tests.support.gpus import ALLOCATED, hami_node, mib_by_device, share
from tests.support.objects import budget, gang, manifest, priority_class
from tests.support.serving import policy

HIGH = priority_class("high", 1000)


def test_the_queue_goes_by_priority_then_arrival_with_the_clusters_pods_first(simulate):
    new = [pod("b", cpu=1), pod("a", cpu=1), pod("urgent", cpu=1, priorityClassName="high")]
    result = simulate([node("n", cpu=3), HIGH, pod("waiting", cpu=1)], new)
    assert list(where(result)) == ["urgent", "waiting", "b"]
    assert result["pending"] == {"default/a": "0/1 nodes are available: 1 Insufficient cpu."}
    assert result["preempted"] == []


def test_back_off_doubles_up_to_its_limit():
    queue, now, pauses = Queue(lambda _: 0, 1, 10), 0, []
    queue.add(POD.parse(pod("p")), now)
    for _ in range(6):
        entry = queue.pop(now)
        queue.reject(entry, now)
        assert queue.pop(now + 99) is None
        queue.wake([entry], now)
        assert queue.pop(now) is None
        pauses.append(queue.next_time - now)
        now = queue.next_time
    assert pauses == [1, 2, 4, 8, 10, 10]


def test_a_pod_is_tried_again_when_the_one_it_needs_arrives(simulate):
    term = {
        "labelSelector": {"matchLabels": {"app": "db"}},
        "topologyKey": "kubernetes.io/hostname",
    }
    near = {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    result = simulate(
        [node("a"), node("b")], [pod("web", affinity=near), pod("db", labels={"app": "db"})]
    )
    assert where(result)["web"] == where(result)["db"]
    assert result["summary"]["waitSeconds"]["mean"] == 0.5


def test_preemption_takes_the_fewest_victims(simulate):
    old = [pod("big", cpu=2, node="a"), pod("x", cpu=1, node="b"), pod("y", cpu=1, node="b")]
    cluster = [node("a", cpu=2), node("b", cpu=2), HIGH, *old]
    result = simulate(cluster, [pod("urgent", cpu=2, priorityClassName="high")])
    assert (where(result), result["preempted"]) == ({"urgent": "a"}, ["default/big"])


@pytest.mark.parametrize(("more", "victims"), [([], []), (["Evictor"], ["default/old"])])
def test_only_evictor_preempts_for_what_kube_scheduler_does_not_count(simulate, more, victims):
    old = share("old", 9000, node="a", annotations={ALLOCATED: "GPU-a-0,NVIDIA,9000,0:;"})
    urgent = share("urgent", 9000, priorityClassName="high")
    config = policy("decide", ["GPUShare", *more])
    result = simulate([hami_node("a"), HIGH, old], [urgent], config=config)
    assert (result["preempted"], len(result["placed"])) == (victims, len(victims))


def test_one_of_two_interleaved_gangs_runs_whole(simulate):
    pairs = zip(gang("red", 6, cpu=1), gang("blue", 6, cpu=1), strict=True)
    result = simulate([node("a", cpu=4), node("b", cpu=4)], [p for pair in pairs for p in pair])
    assert sorted(where(result)) == [f"red-{i}" for i in range(6)]
    assert all("2 of 6 members fit" in text for text in result["pending"].values())


def test_a_gang_preempts_whole(simulate):
    cluster = [HIGH, *(node(n, cpu=2) for n in "ab"), *(pod(n, cpu=2, node=n) for n in "ab")]
    result = simulate(cluster, gang("job", 2, cpu=2, priorityClassName="high"))
    assert sorted(where(result).values()) == ["a", "b"]
    assert sorted(result["preempted"]) == ["default/a", "default/b"]


def test_a_gang_shares_devices(simulate):
    members = gang("job", 4, resources={"nvidia.com/gpu": 1, "nvidia.com/gpumem": 8000})
    result = simulate([hami_node("a", 2)], members, config=policy("decide", ["GPUShare"]))
    used = mib_by_device(each["annotations"] for each in result["placed"].values())
    assert used == {"GPU-a-0": 16_000, "GPU-a-1": 16_000}


def test_a_gang_that_lacks_a_volume_holds_nothing(simulate):
    members = gang("job", 2, cpu=1)
    for each in members:
        each["spec"]["volumes"] = [
            {"name": "v", "ephemeral": {"volumeClaimTemplate": {"spec": claim_spec("local")}}}
        ]
    late = pod("late", volumes=members[0]["spec"]["volumes"], cpu=2)
    cluster = [node("a", cpu=2), storage_class("local"), local_volume("pv", "a")]
    result = simulate(cluster, [*members, late])
    assert (list(where(result)), len(result["pending"])) == (["late"], 2)


@pytest.mark.parametrize(
    ("kind", "spec", "names"),
    [
        ("Deployment", {"replicas": 2}, ["w-0", "w-1"]),
        ("Deployment", {"replicas": 0}, []),
        ("ReplicaSet", {}, ["w-0"]),
        ("StatefulSet", {"replicas": 2, "ordinals": {"start": 5}}, ["w-5", "w-6"]),
        ("Job", {"parallelism": 3, "completions": 2}, ["w-0", "w-1"]),
        ("Job", {"completions": 9}, ["w-0"]),
        ("CronJob", {"parallelism": 2}, ["w-0", "w-1"]),
    ],
)
def test_workloads_make_their_replicas(simulate, kind, spec, names):
    assert list(where(simulate([node("a")], [workload(kind, pod("w"), **spec)]))) == names


def test_replicas_are_spread_by_default(simulate):
    cluster = [node("big", cpu=64, zone="x"), node("small", cpu=2, zone="y")]
    result = simulate(cluster, [workload("Deployment", pod("w", cpu="500m"), replicas=2)])
    assert sorted(where(result).values()) == ["big", "small"]


def test_a_daemon_set_goes_to_each_node_that_it_may(simulate):
    cluster = [node("a", unschedulable=True), node("b", taints=["x:NoSchedule"]), node("c", cpu=1)]
    result = simulate(cluster, [workload("DaemonSet", pod("d", cpu=2))])
    assert (where(result), list(result["pending"])) == ({"d-0": "a"}, ["default/d-1"])


def test_a_pod_that_names_its_node_goes_there_if_there_is_room(simulate):
    cluster = [node("a", cpu=1, taints=["x:NoSchedule"]), node("b")]
    result = simulate(cluster, [pod("p", cpu=1, node="a"), pod("q", cpu=1, node="a")])
    assert where(result) == {"p": "a"}


@pytest.mark.parametrize(
    ("storage", "placed"),
    [
        (
            [storage_class("disk"), local_volume("1", "a", "disk"), local_volume("2", "b", "disk")],
            2,
        ),
        ([storage_class("disk", "csi.example.com")], 3),
        ([storage_class("disk", "csi.example.com", "Immediate")], 3),
        ([storage_class("disk", mode="Immediate"), local_volume("1", "a", "disk")], 1),
        ([], 0),
    ],
)
def test_claim_templates_get_each_volume_once(simulate, storage, placed):
    template = {"metadata": {"name": "data"}, "spec": claim_spec("disk")}
    db = workload("StatefulSet", pod("db"), replicas=3, volumeClaimTemplates=[template])
    assert len(simulate([node("a"), node("b"), *storage], [db])["placed"]) == placed


def test_fill_counts_whole_replicas_and_names_what_ran_out(simulate):
    cluster = [node(n, cpu=3) for n in "abc"] + [node("gpu", taints=["gpu:NoSchedule"])]
    result = simulate(
        [*cluster, pod("w-1", node="a")], [workload("Deployment", pod("w", cpu=2))], "--fill"
    )
    assert list(where(result)) == ["w-0", "w-2", "w-3"]
    assert result["fill"] == {
        "replicas": {"Deployment default/w": 3},
        "failed": "default/w-4",
        "ranOut": ["Insufficient cpu"],
    }


def test_a_drain_does_what_kubectl_would(simulate):
    web = [owned(pod(f"web-{i}", cpu=2, node="a", labels={"app": "web"})) for i in range(4)]
    cluster = [
        *(node("a", cpu=16, zone="x"), node("b", cpu=3, zone="y"), node("c", cpu=3, zone="y")),
        *(*web, owned(pod("agent", node="a"), "DaemonSet"), pod("bare", node="a")),
        budget("web", {"app": "web"}, 1),
    ]
    result = simulate(cluster, (), "--drain", "a")
    assert (sorted(where(result).values()), len(result["pending"])) == (["b", "c"], 2)
    drain = result["drain"]
    assert (drain["lost"], drain["staying"]) == (["default/bare"], ["default/agent"])
    assert [(each["name"], each["blocks"]) for each in drain["budgets"]] == [("default/web", True)]
    assert simulate(cluster, (), "--drain-zone", "x") == result
    assert "BLOCKED  disruption budget default/web" in simulate(
        cluster, (), "--drain", "a", text=True
    )

    roomy = simulate(cluster, (), "--drain", "a", "--add-node", "b=2")
    assert sorted(where(roomy).values()) == ["b", "b-new-0", "b-new-1", "c"]
    assert not roomy["drain"]["budgets"][0]["blocks"]


def test_a_workload_that_runs_already_is_noted(simulate):
    old = owned(pod("web-abc-x", node="a", labels={"pod-template-hash": "abc"}), name="web-abc")
    result = simulate([node("a"), old], [workload("Deployment", pod("web"))])
    assert list(where(result)) == ["web-0"]
    assert result["notes"] == ["Deployment default/web is added to the 1 of its pods that exist"]


def test_a_new_node_pays_for_its_daemon_sets(simulate):
    cluster = [node("a", cpu=4), owned(pod("agent", cpu=1, node="a"), "DaemonSet")]
    result = simulate(cluster, [pod("p", cpu=1)], "--fill", "--add-node", "a")
    assert len(result["placed"]) == 6


def test_the_seed_decides_the_ties(simulate):
    cluster, web = [node(f"n{i}") for i in range(20)], [workload("Job", pod("w"), parallelism=5)]
    first, again, other = (simulate(cluster, web, "--seed", seed) for seed in (1, 1, 2))
    assert first == again != other


def test_policies_are_compared(simulate, tmp_path):
    cluster = [node(f"n{i}", cpu=64, gpu=8) for i in range(8)]
    small = workload("ReplicaSet", pod("small", cpu=4, gpu=1), replicas=24)
    large = workload("Job", pod("large", cpu=32, gpu=8), parallelism=4)
    flags = "--compare", ROOT / "examples/policies/gpu-packing.yaml", "--plot", tmp_path / "p.png"
    summaries = {
        name: each["summary"]
        for name, each in simulate(cluster, [small, large], *flags)["policies"].items()
    }
    assert [each["pending"] for each in summaries.values()] == [4, 0]
    assert [each["allocation"]["gpu"] for each in summaries.values()] == [37.5, 87.5]
    assert [round(each["fragmentation"]) for each in summaries.values()] == [9, 0]
    assert (tmp_path / "p.png").read_bytes().startswith(b"\x89PNG")


def test_plugins_of_ones_own_order_the_queue_and_cannot_hang_it(simulate, tmp_path, monkeypatch):
    monkeypatch.setattr(scheduler, "PERMIT_PATIENCE", 0.2)
    (tmp_path / "own.py").write_text(
        "import asyncio\n"
        "from pilotage.framework import Plugin\n"
        "class Own(Plugin):\n"
        "    def queue_key(self, pod): return pod.name\n"
        "    def filter(self, pod, node): assert pod.name != 'broken'\n"
        "    async def permit(self, pod, node_name):\n"
        "        if pod.name == 'held': await asyncio.Event().wait()\n"
    )
    pods = [pod(name) for name in ("z", "held", "broken", "a")]
    result = simulate([node("n")], pods, config=policy("shadow", ["Own"], load=["own.py"]))
    assert list(where(result)) == ["a", "z"]
    assert "Own" in result["pending"]["default/broken"]
    assert "its bind took over" in result["pending"]["default/held"]


def test_explain_takes_a_workload_by_its_first_replica(simulate):
    job = workload("Job", gang("job", 2, cpu=1)[0], parallelism=2)
    (answer,) = simulate([node("a")], [job], command="explain")
    assert (answer["pod"], answer["chosen"]) == ("default/job-0-0", "a")


@pytest.mark.parametrize(
    ("applied", "flags", "said"),
    [
        ((), ["--drain", "cpu-al"], "there is no node 'cpu-al'. Did you mean 'cpu-a1'"),
        ((), ["--drain-zone", "west-2"], "Did you mean 'west-1'"),
        ((), ["--add-node", "cpu-a1=-1"], "the count must be"),
        ((), ["--fill"], "name a pod or a workload with -f"),
        ((), ["--replay"], "needs both --trace"),
        ((), ["--plot", "p.bmp"], "must end in one of"),
        ([workload("Deployment", pod("w"), replicas=10**9)], [], "w: spec.replicas: must be from"),
        ([workload("Deployment", pod("w", cpu="lots"))], [], "Deployment default/w: .*'lots'"),
        ([manifest("batch/v1", "Job", "w", spec={})], [], "spec.template: is missing"),
        ([workload("Job", pod("w")), pod("w-0")], [], "would both have a pod w-0"),
    ],
)
def test_bad_input_is_named(simulate, applied, flags, said):
    with pytest.raises(BadInput, match=said):
        simulate([node("cpu-a1", zone="west-1")], applied, *flags)


def test_a_plot_without_matplotlib_says_how_to_get_it(simulate, monkeypatch):
    monkeypatch.setattr(plot, "find_spec", lambda _: None)
    with pytest.raises(BadInput, match=r"pip install matplotlib"):
        simulate([node("a")], (), "--plot", "p.png")
