"""GPUPacking and GPUShare behind the real kube-scheduler. HAMi's device plugin is a stand-in."""

import re
from collections import Counter
from datetime import UTC, datetime

import pytest
import yaml

from pilotage.testing import node, pod
from tests.support.applied import owned, workload
from tests.support.binaries import ROOT
from tests.support.gpus import (
    ALLOCATED,
    LOCK,
    TO_ALLOCATE,
    DevicePlugin,
    hami_node,
    helper,
    limits,
    mib_by_device,
    share,
)
from tests.support.objects import gang, priority_class
from tests.support.processes import wait_for


@pytest.fixture
def ready_policy(plane, serve, scheduler):
    def start(name):
        config = yaml.safe_load((ROOT / "examples" / "policies" / f"{name}.yaml").read_text())
        server = serve("--kubeconfig", plane.kubeconfig, config=config, wait=False)
        scheduler(server.scheduler_config())
        server.wait_ready()
        return server

    return start


def used(plane):
    return mib_by_device(each["metadata"].get("annotations", {}) for each in plane.pods().values())


def lock_of(plane, name):
    return plane.get(node(name))["metadata"]["annotations"].get(LOCK, "")


def test_small_replicas_leave_room_for_four_large_pods(plane, ready_policy):
    plane.create(
        *(node(f"n{i}", cpu=96, memory="512Gi", gpu=8, zone=f"z{i % 2}") for i in range(8))
    )
    small = {"cpu": 4, "memory": "16Gi", "gpu": 1, "labels": {"app": "small"}}
    (owner,) = plane.create(workload("ReplicaSet", pod("small", **small), replicas=24))
    ready_policy("gpu-packing")
    uid = owner["metadata"]["uid"]
    plane.create_many(owned(pod(f"small-{i}", **small), name="small", uid=uid) for i in range(24))
    assert sorted(Counter(plane.wait_bound(24).values()).values()) == [8, 8, 8]
    plane.create_many(pod(f"large-{i}", cpu=64, gpu=8) for i in range(4))
    plane.wait_bound(4, "large")


def test_units_sidecars_and_eviction(plane, ready_policy):
    plane.create(hami_node("a"), priority_class("high", 1000))
    ready_policy("gpu-share")
    with DevicePlugin(plane) as plugin:
        plane.create(share("bytes", "16Gi"))
        plane.create(share("double", 9000, initContainers=[helper("side", 9000, sidecar=True)]))
        plane.wait_message("nvidia.com/gpumem is counted in MiB", "bytes")
        plane.wait_message("Insufficient nvidia.com/gpumem", "double")
        plane.create(share("low", 6000, initContainers=[helper("side", 5000, sidecar=True)]))
        wait_for(lambda: plugin.served == ["low"])
        marks = plane.pods()["low"]["metadata"]["annotations"]
        assert marks[ALLOCATED] == "GPU-a-0,NVIDIA,5000,0:;GPU-a-0,NVIDIA,6000,0:;"
        assert marks["hami.io/bind-time"].isdecimal()
        plane.create(share("urgent", 6000, priorityClassName="high"))
        wait_for(lambda: plugin.served == ["low", "urgent"], plane.messages)
    assert plane.bound() == {"urgent": "a"}


def test_gang_members_on_one_node_are_bound_one_after_the_other(plane, stack, mode):
    plane.create(hami_node("a"))
    server = stack(mode, ["GPUShare"])
    plane.create(*gang("job", 2, resources=limits(8000)))
    (first,) = plane.wait_bound(1)
    assert re.fullmatch(rf"\d{{4}}-\d\d-\d\dT\d\d:\d\d:\d\dZ,default,{first}", lock_of(plane, "a"))
    wait_for(lambda: server.metric("decisions_total", verb="bind") == 1)
    assert len(plane.bound()) == 1
    with DevicePlugin(plane) as plugin:
        wait_for(lambda: len(plugin.served) == 2)
    assert (plugin.served[0], used(plane)) == (first, {"GPU-a-0": 16_000})
    assert server.metric("decisions_total", outcome="error") == 0


def test_a_lock_is_taken_over_only_if_it_is_old_or_its_pod_is_gone(plane, stack):
    now = datetime.now(UTC).isoformat(timespec="seconds")
    locks = {
        "old": "2020-01-01T00:00:00+08:00,default,holder",
        "gone": f"{now},default,nobody",
        "held": f"{now},default,holder",
    }
    for name, lock in locks.items():
        plane.create(hami_node(name, annotations={LOCK: lock}))
    plane.create(pod("holder", node="held"))
    stack("decide", ["GPUShare"], {"GPUShare": {"lockWaitSeconds": 3}})
    plane.create(*(share(f"p-{n}", nodeSelector={"kubernetes.io/hostname": n}) for n in locks))
    plane.wait_message("it is held for pod default/holder", "p-held")
    assert plane.wait_bound(2, "p-") == {"p-old": "old", "p-gone": "gone"}
    assert lock_of(plane, "held") == locks["held"]


def test_an_old_lock_is_kept_until_the_device_plugin_is_done_with_its_holder(plane, stack):
    waiting = {"hami.io/bind-phase": "allocating", TO_ALLOCATE: ";GPU-0,NVIDIA,1000,0:;"}
    holders = {
        "waiting": {"node": "waiting", "annotations": waiting},
        "served": {"node": "served", "annotations": waiting | {TO_ALLOCATE: ";;"}},
        "running": {"node": "running", "annotations": waiting},
        "unbound": {"schedulerName": "nobody"},
    }
    for name, holder in holders.items():
        plane.create(hami_node(name, annotations={LOCK: f"2020-01-01T00:00:00Z,default,{name}"}))
        plane.create(pod(name, **holder))
    plane.patch(pod("running"), {"status": {"phase": "Running"}}, "status")
    stack("decide", ["GPUShare"], {"GPUShare": {"lockWaitSeconds": 3}})
    plane.create(*(share(f"p-{n}", nodeSelector={"kubernetes.io/hostname": n}) for n in holders))
    plane.wait_message("default/waiting, which still waits for the device plugin", "p-waiting")
    assert set(plane.wait_bound(3, "p-").values()) == {"served", "running", "unbound"}
    assert lock_of(plane, "waiting").endswith(",default,waiting")
    plane.delete(pod("waiting"))
    plane.wait_bound(1, "p-waiting")


def test_a_refused_bind_gives_the_lock_back(plane, stack, tmp_path):
    (tmp_path / "refuse.py").write_text(
        "from pilotage.framework import Plugin, Reject\n"
        "class Refuse(Plugin):\n"
        "    async def pre_bind(self, pod, node_name):\n"
        "        node = await self.api.get(f'/api/v1/nodes/{node_name}')\n"
        f"        return Reject('locked: ' + node['metadata']['annotations'][{LOCK!r}])\n"
    )
    plane.create(hami_node("a"))
    stack("decide", ["GPUShare", "Refuse"], load=["refuse.py"])
    plane.create(share("p", 100))
    plane.wait_message(",default,p", "p")
    wait_for(lambda: not lock_of(plane, "a"))


def test_no_device_is_overcommitted_across_a_kill(plane, ready_policy):
    plane.create(*(hami_node(f"n{i}", 2) for i in range(3)))
    server = ready_policy("gpu-share")
    plane.create_many(share(f"p{i}", 5000) for i in range(24))
    # Nobody releases the locks yet, so it dies with three pods bound and others under way.
    plane.wait_bound(3)
    server.restart()
    with DevicePlugin(plane) as plugin:
        plane.wait_bound(8)
        server.restart()
        wait_for(lambda: len(plugin.served) == 18, plane.messages, 90)
        plane.wait_message("Insufficient nvidia.com/gpumem", count=6)
    assert list(used(plane).values()) == [15_000] * 6
    assert sorted(plugin.served) == sorted(plane.bound())
