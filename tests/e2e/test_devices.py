"""Resource claims, behind the real kube-scheduler and claim controller."""

import json

import pytest

from pilotage.testing import node, pod
from tests.support import devices
from tests.support.binaries import KUBERNETES_VERSION
from tests.support.chart import account
from tests.support.devices import GATE, GPU, ask, device_class, gpu_node, template, using
from tests.support.differential_devices import run_round
from tests.support.objects import gang, gpu_quota, priority_class
from tests.support.serving import pilotage, policy

pytestmark = pytest.mark.skipif(
    not KUBERNETES_VERSION.startswith("1.34"), reason="it needs resource.k8s.io/v1 and 1.34's gate"
)
BASICS = [device_class(extendedResourceName=GPU), *(template(f"x{n}", ask(n)) for n in (1, 2, 4))]


@pytest.fixture(scope="module")
def device_plane(tmp_path_factory):
    with devices.device_plane(tmp_path_factory.mktemp("devices")) as plane:
        yield plane


@pytest.fixture
def plane(device_plane):
    yield device_plane
    devices.clear(device_plane)


@pytest.fixture
def start(plane, serve, scheduler):
    """As `stack`, with the feature gate."""

    def start(*args, **options):
        roles = account(plane, config := policy(*args, **options))
        flags = "--kubeconfig", roles, "--record", plane.folder / f"recording-{id(config)}"
        server = serve(*flags, config=config, wait=False)
        scheduler(server.scheduler_config() | {"podMaxBackoffSeconds": 1}, GATE, kubeconfig=roles)
        server.wait_ready()
        server.recording = flags[-1]
        return server

    return start


def held(plane):
    allocations = filter(
        None, (each["status"].get("allocation") for each in devices.claims_in(plane))
    )
    return sum(len(each["devices"]["results"]) for each in allocations)


def test_pilotage_judges_random_claims_as_kube_scheduler_does(plane):
    cases, found = run_round(plane, seed=1, probes=60)
    assert found == {}
    assert 15 < sum(bool(case["feasible"]) for case in cases) < 50


def test_a_gang_holds_no_device_until_it_fits_and_then_preempts_through_evictor(plane, start):
    plane.create(*BASICS, *gpu_node("a", 4), *gpu_node("b", 4), priority_class("high", 100))
    start("decide", ["Evictor"])
    plane.create_many(gang("train", 3, **using("x4")))
    plane.wait_message("train", "train", 3)
    assert (held(plane), plane.bound()) == (0, {})

    plane.create(*gpu_node("c", 4))
    assert sorted(plane.wait_bound(3).values()) == ["a", "b", "c"]
    assert held(plane) == 12

    plane.create(*gpu_node("d", 2), pod("low", **using("x2")))
    assert plane.wait_bound(1, "low") == {"low": "d"}
    plane.create(pod("urgent", priorityClassName="high", **using("x2")))
    assert plane.wait_bound(1, "urgent") == {"urgent": "d"}
    assert len(plane.bound("train")) == 3


def test_a_burst_of_small_claims_is_packed_under_a_cap(plane, start):
    """A third of the pods ask for `nvidia.com/gpu`, which the class serves."""
    plane.create(*BASICS, *(each for name in "abcd" for each in gpu_node(name, 4)))
    server = start("advise", ["GPUPacking", "PoolQuota"], gpu_quota(8))
    asked = [{"gpu": 1}, using("x1"), using("x1")] * 7
    plane.create_many([pod(f"job-{i}", cpu=1, **each) for i, each in enumerate(asked)])
    plane.wait_bound(8)
    plane.wait_message("would exceed quota", count=len(asked) - 8)
    assert (held(plane), len(plane.bound()), len(set(plane.bound().values()))) == (8, 8, 2)

    plane.delete(plane.pods()[next(iter(plane.bound()))])
    plane.wait_bound(8)
    server.stop()
    flags = server.recording, "--config", server.config, "-o", "json"
    replayed = pilotage("replay", *flags, folder=plane.folder)
    assert json.loads(replayed.stdout)["changed"] == [], replayed.stderr


def test_a_role_that_may_not_read_devices_schedules_as_before(plane, serve, scheduler):
    plane.create(*BASICS, node("plain"), *gpu_node("a", 1))
    without = {"plugins": {"multiPoint": {"disabled": [{"name": "DynamicResources"}]}}}
    roles = account(plane, {"mode": "decide", "profiles": [without]})
    # The chart's account is kube-scheduler's too, which may read them.
    for binding in plane.call("GET", "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings")[
        "items"
    ]:
        if "pilotage" in str(binding.get("subjects")) and "system:" in binding["roleRef"]["name"]:
            plane.delete(
                binding
                | {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRoleBinding"}
            )
    server = serve("--kubeconfig", roles, config=policy("decide"))
    scheduler(server.scheduler_config())
    plane.create(pod("job", **using("x1")))
    assert plane.wait_bound(1) == {"job": "a"}
    warnings = [each["event"] for each in server.logs() if each["level"] == "warning"]
    assert warnings.count("resource claims may be left to kube-scheduler") == 1
    assert "cannot list" not in warnings
