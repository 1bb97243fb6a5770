"""`simulate`: storage that runs out, and what a new node has and lacks."""

import json

import pytest

from pilotage.testing import node, pod
from tests.support.applied import (
    bound_claim,
    claim_spec,
    claim_template,
    csi_node,
    deployed,
    local_volume,
    mounting,
    pool,
    storage_class,
    tracked_class,
    where,
    workload,
)
from tests.support.gpus import ALLOCATED, hami_node, share
from tests.support.objects import gang, manifest
from tests.support.serving import policy

HOST, ZONE, OWN = "kubernetes.io/hostname", "topology.kubernetes.io/zone", "topology.lvm.csi/node"
NODES = [node("a", zone="x"), node("b", zone="x")]


def database(*sizes, replicas=5, template=None):
    claims = [claim_template("fast", size, f"v{i}") for i, size in enumerate(sizes)]
    return workload(
        "StatefulSet", template or pod("db"), replicas=replicas, volumeClaimTemplates=claims
    )


@pytest.mark.parametrize(
    ("pools", "sizes", "fit"),
    [
        ([pool("a"), pool("b")], ["60Gi"], 2),
        ([pool("a"), pool("b")], ["50Gi"], 4),
        ([pool("a"), pool("b")], ["30Gi", "30Gi"], 2),
        ([pool("a"), pool("b")], ["60Gi", "60Gi"], 0),
        ([pool("x", key=ZONE)], ["30Gi"], 3),
        ([pool("a", maximumVolumeSize="40Gi")], ["30Gi"], 3),
        ([pool("a", maximumVolumeSize="40Gi")], ["50Gi"], 0),
        ([pool("a", maximumVolumeSize="1Ti")], ["60Gi"], 1),
        ([pool("a", None, maximumVolumeSize="1Ti")], ["60Gi"], 5),
    ],
)
def test_new_volumes_use_up_the_capacity_that_is_reported(simulate, pools, sizes, fit):
    result = simulate([*NODES, *tracked_class(), *pools], [database(*sizes)])
    assert len(result["placed"]) == fit
    assert all("enough free storage" in text for text in result["pending"].values())


@pytest.mark.parametrize("mode", ["WaitForFirstConsumer", "Immediate"])
def test_fill_stops_where_the_storage_ends(simulate, mode):
    cluster = [*NODES, *tracked_class(mode=mode), pool("a"), pool("b")]
    result = simulate(cluster, [database("60Gi", replicas=1)], "--fill")
    assert sorted(where(result).values()) == ["a", "b"]
    assert result["fill"]["replicas"] == {"StatefulSet default/db": 2}


@pytest.mark.parametrize(("size", "placed"), [(2, ["big", "small"]), (3, [])])
def test_a_gang_is_planned_within_the_capacity(simulate, size, placed):
    cluster = [
        node("big", cpu=64),
        node("small", cpu=1),
        *tracked_class(),
        pool("big"),
        pool("small"),
    ]
    job = database("60Gi", replicas=size, template=gang("job", size, cpu=1)[0])
    assert sorted(where(simulate(cluster, [job])).values()) == placed


def test_a_new_volume_serves_every_node_that_its_driver_reaches(simulate):
    zones = {"a": "x", "b": "x", "c": "y"}
    cluster = [
        *(node(name, cpu=1 + (zone == "x"), zone=zone) for name, zone in zones.items()),
        *(csi_node(name, topologyKeys=[ZONE]) for name in zones),
        storage_class("fast", "lvm.csi"),
    ]
    claim = manifest(
        "v1", "PersistentVolumeClaim", "all", spec=claim_spec("fast", mode="ReadWriteMany")
    )
    web = workload("Deployment", pod("web", cpu=1, volumes=mounting("all")), replicas=5)
    assert sorted(where(simulate(cluster, [claim, web])).values()) == ["a", "a", "b", "b"]


def test_a_deleted_pods_volume_is_detached(simulate):
    def web(claim):
        return workload(
            "Deployment", pod("web", volumes=mounting(claim)), strategy={"type": "Recreate"}
        )

    spec = {"attacher": "lvm.csi", "nodeName": "a", "source": {"persistentVolumeName": "old"}}
    cluster = [node("a"), csi_node("a", allocatable={"count": 1}), *deployed(web("old"), "a")]
    cluster += [
        *bound_claim("old"),
        *bound_claim("new"),
        manifest("storage.k8s.io/v1", "VolumeAttachment", "old", spec=spec),
    ]
    assert where(simulate(cluster, [web("new")])) == {"web-0": "a"}


def test_a_volume_that_two_nodes_would_need_is_noted(simulate):
    cluster = [node("a", cpu=1), node("b", cpu=1), *bound_claim("one")]
    web = workload("Deployment", pod("web", cpu=1, volumes=mounting("one")), replicas=2)
    (note,) = simulate(cluster, [web])["notes"]
    assert note.endswith("is in use on another node: default/web-1")


@pytest.mark.parametrize(("key", "value"), [(HOST, "a"), (OWN, "a"), (OWN, "i-0123")])
def test_a_new_node_has_its_own_empty_storage(simulate, key, value):
    cluster = [node("a", labels={key: value}), *tracked_class(), pool(value, "40Gi", key)]
    result = simulate(
        [*cluster, *bound_claim("old", "60Gi", key, value)], [database("60Gi")], "--add-node", "a=2"
    )
    assert sorted(where(result).values()) == ["a-new-0", "a-new-1"]


def test_a_new_node_shares_its_zones_storage(simulate):
    cluster = [node("a", zone="a"), *tracked_class(), pool("a", key=ZONE)]
    assert len(simulate(cluster, [database("60Gi")], "--add-node", "a=2")["placed"]) == 1


def test_a_new_node_has_the_attach_limit_and_no_local_volumes(simulate):
    limited = [node("a"), csi_node("a", allocatable={"count": 2}), storage_class("fast", "lvm.csi")]
    assert len(simulate(limited, [database("1Gi")], "--add-node", "a")["placed"]) == 4
    local = [
        node("a"),
        storage_class("fast"),
        local_volume("1", "a", "fast"),
        local_volume("2", "a", "fast"),
    ]
    result = simulate(local, [database("1Gi")], "--add-node", "a")
    assert list(where(result).values()) == ["a", "a"]
    assert result["notes"] == ["the copies of a lack its 2 local PersistentVolume(s)"]


def test_a_new_node_has_healthy_gpus_of_its_own(simulate):
    model = hami_node("a", 2)
    notes = model["metadata"]["annotations"]
    cards = json.loads(notes["hami.io/node-nvidia-register"])
    cards[0]["health"] = False
    notes |= {"hami.io/node-nvidia-register": json.dumps(cards), "hami.io/device-cordon": "GPU-a-1"}
    model["spec"]["taints"] = [{"key": "ToBeDeletedByClusterAutoscaler", "effect": "NoSchedule"}]
    pods = [share(f"p{i}", 16_000) for i in range(5)]
    result = simulate([model], pods, "--add-node", "a=2", config=policy("decide", ["GPUShare"]))
    ids = {each["annotations"][ALLOCATED].split(",")[0] for each in result["placed"].values()}
    assert len(ids - {"GPU-a-0", "GPU-a-1"}) == len(result["placed"]) == 4


def test_a_new_node_has_no_cached_data_and_no_usage_samples(simulate):
    cluster = [
        node("a", cpu=1, labels={"dataset.pilotage/faces": "true"}),
        pod("old", cpu=1, node="a"),
    ]
    wish = {"pilotage/datasets": "faces", "pilotage/datasets-require": "node"}
    config = policy("decide", ["DataLocality", "LoadAware"])
    result = simulate(
        cluster, [pod("p", cpu="100m", annotations=wish)], "--add-node", "a", config=config
    )
    assert list(result["pending"]) == ["default/p"]
    assert [
        word in note for word, note in zip(("datasets", "LoadAware"), result["notes"], strict=True)
    ] == [True, True]
