"""PoolQuota, ReplicaShare, DataLocality and `pilotage/strategy` behind the real kube-scheduler."""

from collections import Counter

from pilotage.testing import node, pod
from tests.support.objects import manifest, priority_class
from tests.support.readings import gauge
from tests.support.workloads import owned, preferring, replicas, workload

A100, SPOT = {"pool": "a100"}, {"capacity": "spot"}
ML = manifest("v1", "Namespace", "ml")
SHARE = {"ReplicaShare": {"rules": [{"name": "spot", "nodeSelector": SPOT, "maxPercent": 30}]}}


def quota(gpus):
    limits = {"nvidia.com/gpu": gpus}
    entry = {"name": "a100", "namespaces": ["ml"], "nodeSelector": A100, "limits": limits}
    return {"PoolQuota": {"quotas": [entry]}}


def on_spot(plane):
    return sum(name.startswith("spot") for name in plane.bound().values())


def test_a_quota_holds_under_a_burst_and_lets_pods_in_as_room_returns(plane, stack, mode):
    plane.create(ML, *(node(f"gpu-{i}", gpu=8, labels=A100) for i in range(4)))
    server = stack(mode, ["PoolQuota"], quota(5))
    plane.create_many(pod(f"train-{i}", namespace="ml", gpu=1) for i in range(20))
    plane.wait_bound(5)
    plane.wait_message("would exceed quota a100 for nvidia.com/gpu", count=15)
    assert len(plane.bound()) == 5
    # No sixth pod got as far as its bind.
    assert server.metric("decisions_total", verb="bind") == 5

    plane.create(pod("outsider", gpu=1))
    plane.wait_bound(1, "outsider")
    deleted, finished, *_ = plane.bound("train")
    plane.delete(pod(deleted, namespace="ml"))
    plane.patch(pod(finished, namespace="ml"), {"status": {"phase": "Succeeded"}}, "status")
    plane.wait_bound(6, "train")
    plane.wait_message("would exceed quota", count=13)
    assert len(plane.bound("train")) == 6
    assert gauge(server, "a100:nvidia.com/gpu:held") == 5


def test_a_quota_holds_while_a_node_is_registered_again(plane, stack, mode):
    plane.create(ML, node("old", gpu=4, labels=A100))
    server = stack(mode, ["PoolQuota"], quota(4))
    [first] = plane.create(pod("first", namespace="ml", gpu=4))
    plane.wait_bound(1)
    # After a restart only its age shows that the Node came later, to within two seconds.
    earlier = {
        "type": "PodScheduled",
        "status": "True",
        "lastTransitionTime": "2020-01-01T00:00:00Z",
    }
    plane.patch(first, {"status": {"conditions": [earlier]}}, "status")

    def still_refuses(name):
        plane.create(pod(name, namespace="ml", gpu=4))
        plane.wait_message("would exceed quota a100", name)
        assert plane.bound() == {"first": "old"}

    def change_nodes(*made):
        """Pilotage has seen all that came before, once it binds a pod to the last of these."""
        [*_, last] = (each["metadata"]["name"] for each in plane.create(*made))
        [probe] = plane.create(pod("probe", nodeSelector={"kubernetes.io/hostname": last}))
        plane.wait_bound(1, "probe")
        plane.delete(probe)

    plane.delete(node("old"))
    change_nodes(node("other", gpu=8, labels=A100))
    still_refuses("while-missing")
    server.restart()
    still_refuses("after-a-restart")
    change_nodes(node("old", gpu=4))
    still_refuses("while-unlabelled")
    server.restart()
    still_refuses("after-another-restart")
    plane.delete(pod("first", namespace="ml"))
    plane.wait_bound(1)


def test_evictor_makes_room_within_a_quota(plane, stack, mode):
    plane.create(ML, priority_class("high", 1000), node("gpu", gpu=8, labels=A100))
    plane.create(pod("low", namespace="ml", gpu=2, node="gpu"), pod("other", gpu=2, node="gpu"))
    stack(mode, ["PoolQuota", "Evictor"], quota(2))
    plane.create(pod("urgent", namespace="ml", gpu=2, priorityClassName="high"))
    plane.wait_bound(1, "urgent")
    assert set(plane.bound()) == {"urgent", "other"}


def test_a_share_holds_under_a_burst_a_rollout_and_a_scale_up(plane, stack, mode):
    plane.create(*(node(f"spot-{i}", labels=SPOT) for i in range(3)), node("steady"))
    [web] = plane.create(workload("Deployment", "web", 20))
    old, new = plane.create(*(owned(workload("ReplicaSet", n, 20), web) for n in ("old", "new")))
    stack(mode, ["ReplicaShare"], SHARE)
    plane.create_many(replicas(old, 20, affinity=preferring("capacity", "spot")))
    plane.wait_bound(20)
    assert on_spot(plane) == 6

    plane.create_many(replicas(new, 5, nodeSelector=SPOT))
    plane.wait_message("would exceed the workload's share of spot", "new", count=5)
    plane.patch(web, {"spec": {"replicas": 29}})
    plane.wait_bound(2, "new")
    plane.wait_message("share of spot", "new", count=3)
    assert on_spot(plane) == 8


def test_pods_go_to_their_data(plane, stack, mode):
    plane.create(
        node("holder", cpu=2, zone="a", labels={"dataset.pilotage/images": "true"}),
        node("near", cpu=4, zone="a"),
        node("far", cpu=64, zone="b"),
    )
    stack(mode, [{"name": "DataLocality", "weight": 10}])
    wants = {"pilotage/datasets": "images"}
    plane.create(pod("garbled", annotations={"pilotage/datasets": '["images"]'}))
    for name, expected in (("first", "holder"), ("second", "near")):
        plane.create(pod(name, cpu=2, annotations=wants))
        assert plane.wait_bound(1, name) == {name: expected}
    plane.wait_message("annotation pilotage/datasets must list names", "garbled")

    plane.create(pod("strict", cpu=2, annotations=wants | {"pilotage/datasets-require": "node"}))
    plane.wait_message("didn't hold dataset images", "strict")
    plane.patch(node("far"), {"metadata": {"labels": {"fluid.io/s-default-images": "true"}}})
    assert plane.wait_bound(1, "strict") == {"strict": "far"}


def test_a_pod_chooses_to_pack_or_spread(plane, stack, mode):
    plane.create(node("full"), node("empty"), pod("base", cpu=4, memory="16Gi", node="full"))
    stack(mode)
    for word in ("pack", "spread"):
        plane.create(pod(word, cpu=1, memory="4Gi", annotations={"pilotage/strategy": word}))
        plane.wait_bound(1, word)
    assert Counter(plane.bound().values()) == {"full": 2, "empty": 1}
    assert plane.bound("pack") == {"pack": "full"}
