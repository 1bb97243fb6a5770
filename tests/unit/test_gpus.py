"""GPUShare and GPUPacking, on the real engine in memory."""

import random
from collections import Counter

import pytest

from pilotage.testing import cluster, node, pod
from pilotage_plugins.gpu import fleet
from tests.support.gpus import ALLOCATED, REGISTER, hami_node, helper, mib_by_device, share


def sharing(*objects, **options):
    return cluster(*objects, plugins=["GPUShare", "GPUPacking"], **options)


def annotations(world):
    return {each.name: each.annotations for each in world.plugin("GPUShare").cluster.pods.values()}


def holding(name, where, text, **more):
    return share(name, 1, node=where, annotations={ALLOCATED: text}, **more)


def best(world, manifest):
    scores = world.scores(manifest, "GPUPacking")
    return sorted(name for name, score in scores.items() if score == 100)


@pytest.mark.parametrize(
    ("asked", "written"),
    [
        ({"mib": 3000, "cores": 30}, "GPU-a-0,NVIDIA,3000,30:;"),
        ({"percent": 25}, "GPU-a-0,NVIDIA,4000,0:;"),
        ({"mib": 3000, "percent": 25}, "GPU-a-0,NVIDIA,3000,0:;"),
        ({"mib": 5000, "percent": 25}, "GPU-a-0,NVIDIA,4000,0:;"),
        ({}, "GPU-a-0,NVIDIA,16000,0:;"),
        ({"mib": 10, "devices": 2}, "GPU-a-0,NVIDIA,10,0:GPU-a-1,NVIDIA,10,0:;"),
    ],
)
def test_the_binding_carries_hamis_annotations(asked, written):
    world = sharing(hami_node("a", 2))
    world.schedule(share("p", **asked))
    assert annotations(world)["p"] == {
        "hami.io/vgpu-node": "a",
        "hami.io/vgpu-devices-to-allocate": written,
        ALLOCATED: written,
        "hami.io/bind-phase": "allocating",
    }


@pytest.mark.parametrize(
    ("held", "asked", "short"),
    [
        ("9000,10", {"mib": 7000, "cores": 90}, None),
        ("9000,10", {"mib": 7001}, "gpumem"),
        ("9000,10", {"mib": 1, "cores": 91}, "gpucores"),
        ("1,0", {"mib": 1, "cores": 100}, "gpucores"),
        ("1,100", {"mib": 1}, "gpucores"),
        ("1,0", {}, "gpu"),
    ],
)
def test_what_a_device_has_left(held, asked, short):
    world = sharing(hami_node("a"), holding("old", "a", f"GPU-a-0,NVIDIA,{held}:;"))
    expected = {"a": [f"Insufficient nvidia.com/{short}"]} if short else {}
    assert world.reasons(share("p", **asked)) == expected


def test_room_on_two_devices_does_not_add_up():
    world = sharing(hami_node("a", 2))
    assert world.schedule(*(share(f"p{i}", 10_000) for i in range(3))) == ["a", "a", None]


def test_a_device_has_only_so_many_slots():
    world = sharing(hami_node("a", slots=2))
    assert world.schedule(*(share(f"p{i}", 1) for i in range(3))) == ["a", "a", None]


@pytest.mark.parametrize("written", ["16Gi", "1Gi", "512Mi", "16G", "9Ei"])
def test_memory_written_in_bytes_is_refused_by_name(written):
    (reason,) = sharing(hami_node("a")).reasons(share("p", written))["a"]
    assert "nvidia.com/gpumem is counted in MiB" in reason


@pytest.mark.parametrize(("sidecar", "fits"), [(True, []), (False, ["a"])])
def test_a_sidecar_adds_to_the_main_container_and_an_init_container_does_not(sidecar, fits):
    manifest = share("p", 9000, initContainers=[helper("first", 9000, sidecar)])
    assert sharing(hami_node("a")).fits(manifest) == fits


@pytest.mark.parametrize(("sidecar", "left"), [(True, 5000), (False, 10_000)])
def test_init_containers_are_written_first_and_read_back(sidecar, left):
    world = sharing(hami_node("a"))
    plain = {"name": "plain", "image": "app"}
    world.schedule(share("p", 6000, initContainers=[plain, helper("first", 5000, sidecar)]))
    assert annotations(world)["p"][ALLOCATED] == ";GPU-a-0,NVIDIA,5000,0:;GPU-a-0,NVIDIA,6000,0:;"
    assert (world.fits(share("q", left)), world.fits(share("q", left + 1))) == (["a"], [])


def test_the_older_text_format_lists_no_init_containers():
    old = {
        REGISTER: "GPU-x,10,16000,100,NVIDIA-T4,0,true,0,hami-core:GPU-y,10,99999,100,T4,0,false:"
    }
    world = sharing(node("a", gpu=20, annotations=old))
    world.schedule(share("p", 100, initContainers=[{"name": "plain", "image": "app"}]))
    assert annotations(world)["p"][ALLOCATED] == "GPU-x,NVIDIA,100,0:;"
    assert not world.fits(share("q", 15_901))
    assert (
        "before 2.9" in world.reasons(share("q", 1, initContainers=[helper("i", 1, True)]))["a"][0]
    )


@pytest.mark.parametrize(
    "how",
    [
        {"each": {0: {"health": False}}},
        {"each": {0: {"health": None}}},
        {"each": {0: {"mode": "mig"}}},
        {"each": {0: {"mode": "remote"}}},
        {"annotations": {"hami.io/device-cordon": "GPU-z, GPU-a-0"}},
    ],
)
def test_a_device_that_is_out_of_use_is_skipped(how):
    world = sharing(hami_node("a", 2, **how))
    assert world.schedule(share("p"), share("q")) == ["a", None]
    assert annotations(world)["p"][ALLOCATED].startswith("GPU-a-1,")


def test_a_node_whose_kubelet_offers_no_gpus_is_skipped():
    world = sharing(hami_node("never", gpu=None), hami_node("down", gpu=0), hami_node("up"))
    assert world.fits(share("p", 100)) == ["up"]


def test_a_container_that_names_no_memory_gets_hamis_default():
    args = {"GPUShare": {"defaultMemory": 6000}}
    world = sharing(hami_node("a"), node("plain", gpu=1, cpu=1), args=args)
    assert world.fits(share("p")) == world.fits(share("p", percent=100)) == ["a", "plain"]
    assert world.schedule(*(share(name, cpu=2) for name in "pqr")) == ["a", "a", None]
    assert annotations(world)["q"][ALLOCATED] == "GPU-a-0,NVIDIA,6000,0:;"
    (reason,) = world.explain(share("s"))["nodes"]["a"]["reasons"]
    assert reason["text"] == "Insufficient nvidia.com/gpumem"
    assert reason["detail"].startswith("needs 1 GPU with 6000 MiB")
    world.add(hami_node("b"))
    world.schedule(share("all", percent=100, cpu=2))
    assert annotations(world)["all"][ALLOCATED] == "GPU-b-0,NVIDIA,16000,0:;"


def test_a_change_of_the_node_is_noticed():
    world = sharing(hami_node("a"), hami_node("b"))
    assert world.fits(share("p")) == ["a", "b"]
    world.add(hami_node("a", gpu=0))
    world.delete(hami_node("b"))
    world.add(node("c"), hami_node("d"))
    assert world.fits(share("p")) == ["d"]


def test_device_types_are_matched_as_in_hami():
    world = sharing(hami_node("t4"), hami_node("a100", each={0: {"type": "NVIDIA-A100-SXM4"}}))
    assert world.fits(share("p", annotations={"nvidia.com/use-gputype": "v100, a100"})) == ["a100"]
    assert world.fits(share("p", annotations={"nvidia.com/nouse-gputype": "A100"})) == ["t4"]


@pytest.mark.parametrize(
    ("manifest", "said"),
    [
        (share("p", annotations={"nvidia.com/numa-bind": "true"}), "support the annotation nvidia"),
        (share("p", annotations={"nvidia.com/vgpu-mode": "mig"}), "nvidia.com/vgpu-mode"),
        (share("p", annotations={"hami.io/gpu-scheduler-policy": "spread"}), "does not support"),
        (pod("p", gpu=1, resources={"nvidia.com/priority": 1}), "support nvidia.com/priority"),
        (share("p", 100, devices=0), "needs nvidia.com/gpu too"),
        (share("p", 100, cores=101), "nvidia.com/gpucores is a percentage"),
    ],
)
def test_a_pod_is_told_what_cannot_be_done(manifest, said):
    assert said in sharing(hami_node("a")).reasons(manifest)["a"][0]


@pytest.mark.parametrize("text", ["[{", "GPU-0,1:", '[{"id": "x"}]', "[1]", "x,a,b,c,d,e,f:"])
def test_an_unreadable_node_harms_no_other(text):
    world = sharing(node("bad", gpu=10, annotations={REGISTER: text}), hami_node("good"))
    assert "unreadable" in world.reasons(share("p", 1))["bad"][0]
    assert (world.fits(share("p", 1)), world.fits(pod("web"))) == (["good"], ["bad", "good"])
    assert next(world.plugin("GPUShare").findings()).details[0].startswith("bad: ")


@pytest.mark.parametrize("text", ["", "nonsense", "GPU-a-0,NVIDIA,-5,0:;", "GPU-gone,NVIDIA,5,0:;"])
def test_a_pod_that_names_no_device_is_charged_a_whole_one(text):
    world = sharing(hami_node("a", 2), holding("old", "a", text))
    assert world.schedule(share("p"), share("q", 1)) == ["a", None]


def test_a_finished_pod_holds_nothing_and_a_terminating_one_does():
    done, leaving = (holding(n, n, f"GPU-{n}-0,NVIDIA,16000,0:;") for n in "ab")
    leaving["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:00Z"
    done["status"] = {"phase": "Succeeded"}
    assert sharing(hami_node("a"), hami_node("b"), done, leaving).fits(share("p")) == ["a"]


def test_nodes_with_nvidias_own_plugin_serve_whole_gpus_only():
    world = sharing(node("plain", gpu=2))
    assert world.reasons(share("p", 100)) == {"plain": ["node(s) had no GPUs that HAMi shares"]}
    assert world.schedule(*(pod(f"p{i}", gpu=1) for i in range(3))) == ["plain", "plain", None]
    assert annotations(world)["p0"] == {}


def test_devices_show_their_shares():
    world = sharing(hami_node("a", 2), holding("old", "a", "GPU-a-1,NVIDIA,4000,50:;"))
    plugin = world.plugin("GPUShare")
    shown = plugin.devices(plugin.cluster.nodes["a"])
    assert [(each.name, each.shares) for each in shown] == [
        ("GPU-a-0", ()),
        ("GPU-a-1", (("default/old", 0.5),)),
    ]


def test_churn_never_overcommits_and_never_refuses_what_fits(monkeypatch):
    monkeypatch.setattr(fleet, "MAX_STATES", 20)
    dice, world = random.Random(1), sharing(*(hami_node(f"n{i}", 2, slots=99) for i in range(3)))
    running = []
    for number in range(300):
        mib, used = dice.randrange(1, 13) * 1000, mib_by_device(annotations(world).values())
        room = len(used) < 6 or min(used.values()) + mib <= 16_000
        assert max(used.values(), default=0) <= 16_000
        running.append(share(f"p{number}", mib))
        assert bool(world.schedule(running[-1])[0]) == room
        if not room or dice.random() < 0.3:
            world.delete(running.pop(dice.randrange(len(running))))


def test_small_pods_leave_whole_nodes_free():
    world = cluster(*(node(f"n{i}", cpu=64, gpu=8) for i in range(8)), plugins=["GPUPacking"])
    nodes = world.schedule(*(pod(f"p{i}", cpu=4, gpu=1) for i in range(24)))
    assert sorted(Counter(nodes).values()) == [8, 8, 8]


def test_a_pod_without_a_gpu_does_not_strand_one():
    world = cluster(
        *(node(name, cpu=16, gpu=1) for name in ("full", "idle")),
        pod("old", cpu=8, gpu=1, node="full"),
        pod("web", cpu=8, node="idle"),
        plugins=["GPUPacking"],
    )
    assert best(world, pod("p", cpu=4)) == ["full"]
    world.add(node("plain-1"), node("plain-2", cpu=64))
    assert best(world, pod("p", cpu=4)) == ["plain-1", "plain-2"]


def test_gpus_are_kept_usable_before_any_gpu_pod_is_seen():
    world = cluster(
        node("tight", cpu=4, gpu=1), node("roomy", cpu=16, gpu=1), plugins=["GPUPacking"]
    )
    assert best(world, pod("p", cpu=4)) == ["roomy"]


def test_a_model_that_some_pods_insist_on_is_left_for_them():
    nodes = node("rare", gpu=2, labels={"model": "a100"}), node("common", gpu=4)
    world = cluster(*nodes, plugins=["GPUPacking"])
    assert best(world, pod("p", gpu=1)) == ["rare"]
    world.schedule(pod("picky", gpu=2, nodeSelector={"model": "a100"}))
    world.delete(pod("picky"))
    assert best(world, pod("p", gpu=1)) == ["common"]


@pytest.mark.parametrize(("plugins", "device"), [(["GPUPacking"], "GPU-a-1"), ([], "GPU-a-0")])
def test_packing_chooses_the_device_that_keeps_room_for_the_usual_pod(plugins, device):
    usual = [share(f"u{i}", 8000, node="b") for i in range(5)]
    held = holding("old", "a", "GPU-a-0,NVIDIA,8000,0:GPU-a-1,NVIDIA,5000,0:;")
    world = cluster(hami_node("a", 2), node("b"), held, *usual, plugins=["GPUShare", *plugins])
    world.schedule(share("p", 3000))
    assert annotations(world)["p"][ALLOCATED].startswith(device)


def test_a_pod_is_learnt_once():
    world = sharing(hami_node("a"))
    world.explain(share("p", 100))
    world.schedule(share("p", 100), share("too-big", 99_999))
    world.explain(share("p", 100))
    assert list(world.plugin("GPUPacking")._packer.mix.counts.values()) == [1, 1]


@pytest.mark.parametrize("held", [{"cpu": 9}, {"memory": "33Gi"}])
def test_a_node_that_holds_more_than_it_offers_spoils_no_score(held):
    objects = node("over", gpu=2), node("sound", gpu=2), pod("grown", node="over", **held)
    world = cluster(*objects, plugins=["GPUPacking"])
    assert "sound" in world.fits(pod("p", gpu=1))


def test_packing_outlives_a_node_that_came_and_went_as_the_rows_grew():
    world = cluster(*(node(f"n{i}", gpu=2) for i in range(16)), plugins=["GPUPacking"])
    world.schedule(pod("first", gpu=1))
    world.add(node("brief"))
    world.delete(node("brief"))
    assert all(world.schedule(*(pod(f"p{i}", gpu=1, cpu=f"{i + 1}m") for i in range(3))))


def test_an_init_container_holds_no_device_of_its_own_where_it_can_share_one():
    old = holding("old", "a", "GPU-a-0,NVIDIA,12000,0:;")
    world = cluster(hami_node("a", 2), old, plugins=["GPUShare"])
    world.schedule(share("p", 2000, initContainers=[helper("warm-up", 10_000, sidecar=False)]))
    assert annotations(world)["p"][ALLOCATED] == "GPU-a-1,NVIDIA,10000,0:;GPU-a-1,NVIDIA,2000,0:;"


@pytest.mark.parametrize(
    ("asked", "fixes"),
    [
        ({"mib": 8000}, ["6000 of nvidia.com/gpumem"]),
        ({"percent": 50}, ["37 of nvidia.com/gpumem-percentage"]),
        ({"mib": 10, "cores": 80}, ["70 of nvidia.com/gpucores"]),
        ({"mib": 10, "devices": 3}, ["1 of nvidia.com/gpu"]),
        ({"mib": 8000, "cores": 80}, []),
    ],
)
def test_the_largest_share_that_would_fit_is_a_fix(asked, fixes):
    world = sharing(hami_node("a"), holding("old", "a", "GPU-a-0,NVIDIA,10000,30:;"))
    found = world.explain(share("p", **asked))["fixes"]
    assert found == [{"text": f"ask for at most {each}", "nodes": ["a"]} for each in fixes]
