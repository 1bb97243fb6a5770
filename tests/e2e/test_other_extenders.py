"""Resources that an extender manages, behind the real kube-scheduler."""

import json

import pytest

from pilotage.testing import node, pod
from tests.support.gpus import DevicePlugin, hami_node, share
from tests.support.serving import pilotage, policy

DISK, SEAT = "example.com/disk", "example.com/seat"
IGNORED = {"name": DISK, "ignoredByScheduler": True}
# With no verb, it is never called.
OTHER = {"urlPrefix": "http://127.0.0.1:1", "managedResources": [IGNORED, {"name": SEAT}]}
# As `scheduler-config` wrote it for some earlier address.
OURS = {
    "urlPrefix": "http://127.0.0.1:2",
    "filterVerb": "filter",
    "bindVerb": "bind",
    "httpTimeout": "15m",
    "managedResources": [IGNORED],
}


def test_a_resource_that_another_extender_manages_is_left_to_it(plane, stack, mode):
    plane.create(hami_node("a"))
    fit = {"NodeResourcesFit": {"ignoredResources": ["example.com/licence"]}}
    server = stack(mode, ["GPUShare"], fit, extenders=[OTHER])
    with DevicePlugin(plane):
        plane.create(pod("disk", resources={DISK: 1}), pod("seat", resources={SEAT: 1}))
        plane.create(share("gpu", 1000), pod("licence", resources={"example.com/licence": 1}))
        assert set(plane.wait_bound(3)) == {"disk", "gpu", "licence"}
    plane.wait_message(f"Insufficient {SEAT}", "seat")
    assert server.metric("decisions_total", verb="filter") >= 3


def test_our_own_entry_keeps_its_managed_resources(plane, stack, mode):
    plane.create(hami_node("a"))
    server = stack(mode, ["GPUShare"], extenders=[OURS])
    plane.create(pod("plain"))
    plane.wait_bound(1)
    assert server.metric("decisions_total") == 0
    with DevicePlugin(plane):
        plane.create(pod("disk", resources={DISK: 1}), share("gpu", 1000), share("big", 99_000))
        assert set(plane.wait_bound(3)) == {"plain", "disk", "gpu"}
    plane.wait_message("Insufficient nvidia.com/gpumem", "big")


def test_a_shadow_agrees_about_such_a_resource(plane, stack):
    plane.create(node("a"))
    server = stack("shadow", extenders=[OTHER])
    plane.create(pod("disk", resources={DISK: 1}))
    server.process.wait_until(lambda: server.metric("shadow_pods_total"), "a comparison")
    assert server.metric("shadow_pods_total", outcome="agreed") == 1


@pytest.mark.parametrize("extenders", [[OTHER], [OURS], [OURS, OTHER | {"managedResources": []}]])
def test_what_is_written_for_them_is_the_same_policy(tmp_path, extenders):
    def written(config):
        (tmp_path / "policy.json").write_text(json.dumps(config))
        flags = "--config", "policy.json", "-o", "json"
        return json.loads(pilotage("scheduler-config", *flags, folder=tmp_path).stdout)

    first = written(policy(enabled=["GPUShare"], extenders=extenders))
    assert written(first) == first
