"""Who goes next, behind the real kube-scheduler. There is no kubelet, so tests end the pods."""

import itertools
import json
import os
import re
import subprocess
import threading
from datetime import UTC, datetime

import pytest

from pilotage.testing import node, pod
from tests.support.binaries import ROOT, kubernetes
from tests.support.chart import account
from tests.support.objects import ENDS, GATED, gang, manifest
from tests.support.processes import isolated_env, wait_for
from tests.support.serving import pilotage, policy

AT_ONCE = {"Backfill": {"reserveAfterSeconds": 0}}
QUEUE = {"queue": {"enabled": True}}


@pytest.fixture(params=[{}, GATED], ids=["ungated", "gated"])
def gates(request):
    return request.param


def gates_of(plane):
    found = {name: each["spec"].get("schedulingGates") for name, each in plane.pods().items()}
    return {name: [gate["name"] for gate in each] for name, each in found.items() if each}


def queue_has(server, waiting, reservations):
    def there():
        units = server.metric("queue_units", state="waiting")
        return (units, server.metric("queue_reservations")) == (waiting, reservations)

    wait_for(there, f"{waiting} waiting units and {reservations} reservations")


def test_a_gang_gets_its_turn_under_a_stream_of_small_pods(plane, stack, mode, gates):
    plane.create(node("a", gpu=2), node("b", gpu=2))
    server = stack(mode, ["Backfill"], AT_ONCE)
    running = plane.create(*(pod(f"first-{i}", gpu=1, **ENDS, **gates) for i in range(4)))
    plane.wait_bound(4)
    plane.create(*gang("train", 2, gpu=2, **ENDS, **gates))
    queue_has(server, 1, 1)
    for number, each in enumerate(running, 1):
        plane.create(pod(f"small-{number}", gpu=1, **ENDS, **gates))
        queue_has(server, 1 + number, 1)
        plane.delete(each)
    assert sorted(plane.wait_bound(2, "train")) == sorted(plane.bound())
    plane.delete(plane.pods()["train-0"])
    assert sorted(plane.wait_bound(2, "small")) == ["small-1", "small-2"]
    wait_for(lambda: server.metric("queue_wait_seconds_count") == 8)
    assert not server.logs("evict")


def test_a_short_pod_backfills_and_a_long_one_does_not(plane, stack, mode, gates):
    plane.create(node("a", gpu=3))
    server = stack(mode, ["Backfill"], AT_ONCE)
    (running,) = plane.create(pod("running", gpu=1, activeDeadlineSeconds=3600))
    plane.wait_bound(1)
    plane.create(pod("large", gpu=3, **gates))
    plane.create(pod("long", gpu=1, activeDeadlineSeconds=7200, **gates))
    (short,) = plane.create(pod("short", gpu=1, activeDeadlineSeconds=600, **gates))
    plane.wait_bound(1, "short")
    queue_has(server, 2, 1)

    flags = "--kubeconfig", plane.kubeconfig, "--config", server.config, "-o", "json"
    large, long = json.loads(pilotage("queues", *flags, folder=server.folder).stdout)["waiting"]
    assert (large["unit"], large["reserved"]) == ("default/large", ["a"])
    start = datetime.fromisoformat(large["expectedStart"]) - datetime.now(UTC)
    assert 3400 < start.total_seconds() <= 3600
    assert long["reason"] == "the free room is reserved for default/large"
    explained = server.post("explain", {"Pod": plane.pods()["long"]})
    assert (explained["queue"]["place"], explained["queue"]["ahead"]) == (2, ["default/large"])

    plane.delete(short)
    plane.delete(running)
    assert plane.wait_bound(1, "large") == plane.bound()


class Renewing:
    """Stands in for the election, since each kube-scheduler here has this machine's host name."""

    def __init__(self, plane, holder):
        lease = manifest("coordination.k8s.io/v1", "Lease", "pilotage", "pilotage")
        plane.delete(lease)
        _, self._lease = plane.create(manifest("v1", "Namespace", "pilotage"), lease)
        self._plane, self._stop = plane, threading.Event()
        self.holder = holder
        self._thread = threading.Thread(target=self._renew)
        self._thread.start()

    def _renew(self):
        while not self._stop.wait(0.2):
            now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
            spec = {"holderIdentity": self.holder, "renewTime": now, "leaseDurationSeconds": 15}
            self._plane.patch(self._lease, {"spec": spec})

    def stop(self):
        self._stop.set()
        self._thread.join()


@pytest.fixture
def lease(plane):
    renewing = Renewing(plane, "one_1234")
    yield renewing
    renewing.stop()


def test_the_order_survives_a_kill_and_a_handover(plane, serve, scheduler, lease, mode, gates):
    config = policy(mode, ["Backfill"], AT_ONCE)
    roles = account(plane, config)
    flags = "--kubeconfig", roles, "--lease", "pilotage/pilotage", "--scheduler-host"
    plane.create(node("a", gpu=2))
    running = plane.create(*(pod(f"running-{i}", gpu=1, node="a", **ENDS) for i in range(2)))
    # Pods that are created within one second go by name after a restart.
    plane.create(pod("large", gpu=2, **ENDS, **gates))
    plane.create(*(pod(f"small-{i}", gpu=1, **ENDS, **gates) for i in range(3)))
    one, two = (serve(*flags, host, config=config) for host in ("one", "two"))
    first = scheduler(one.scheduler_config(), kubeconfig=roles)
    queue_has(one, 4, 1)
    assert two.metric("leading") == 0

    one.stop()
    plane.delete(running[0])
    one.restart()
    queue_has(one, 4, 1)

    first.stop()
    lease.holder = "two_5678"
    queue_has(two, 4, 1)
    assert two.metric("decisions_total") == 0
    wait_for(lambda: one.metric("leading") == 0)
    scheduler(two.scheduler_config(), kubeconfig=roles)
    plane.delete(running[1])
    assert plane.wait_bound(1, "large") == plane.bound()
    plane.delete(plane.pods()["large"])
    assert sorted(plane.wait_bound(2)) == ["small-0", "small-1"]


def test_another_controller_s_gate_is_left_alone(plane, stack, mode):
    plane.create(node("small", cpu=2), node("large", cpu=64))
    server = stack(mode, values=QUEUE)
    both = [{"name": "example.com/hold"}, {"name": "pilotage/queue"}]
    held, _ = plane.create(pod("held", cpu=1, schedulingGates=both), pod("ours", cpu=1, **GATED))
    assert plane.wait_bound(1) == {"ours": "large"}
    assert [each["offered"] for each in server.wait_logs("filter")] == [1]
    assert gates_of(plane) == {"held": ["example.com/hold", "pilotage/queue"]}
    plane.patch(held, {"spec": GATED})
    plane.wait_bound(2)


def test_the_documented_line_frees_gated_pods_and_touches_no_other_gate(plane, tmp_path):
    both = [{"name": "example.com/hold"}, {"name": "pilotage/queue"}]
    plane.create(pod("both", schedulingGates=both), pod("ours", **GATED), pod("plain"))
    (line,) = re.findall("^kubectl .*", (ROOT / "docs" / "queues.md").read_text(), re.MULTILINE)
    path = f"{kubernetes('kubectl').parent}{os.pathsep}{os.environ['PATH']}"
    env = isolated_env(tmp_path, PATH=path, KUBECONFIG=str(plane.kubeconfig), no_proxy="*")
    subprocess.run(["bash", "-eo", "pipefail", "-c", line], env=env, check=True)
    assert gates_of(plane) == {"both": ["example.com/hold"]}


def test_shadow_mode_removes_our_gate_at_once(plane, stack):
    plane.create(node("a", gpu=1))
    both = [{"name": "pilotage/queue"}, {"name": "example.com/hold"}]
    plane.create(pod("held", schedulingGates=both), pod("huge", gpu=9, **GATED))
    stack("shadow", ["Backfill"])
    plane.create(pod("job", gpu=1, **GATED))
    plane.wait_bound(1, "job")
    wait_for(lambda: gates_of(plane) == {"held": ["example.com/hold"]})


def test_a_gated_pod_of_higher_priority_still_preempts(plane, stack, mode):
    high = manifest("scheduling.k8s.io/v1", "PriorityClass", "high", value=1000)
    plane.create(high, node("a", gpu=1), pod("low", gpu=1, node="a"))
    stack(mode, ["Backfill"], AT_ONCE)
    plane.create(pod("urgent", gpu=1, priorityClassName="high", **GATED))
    assert plane.wait_bound(1, "urgent") == plane.bound()


TRACE = [(0, 2, 50), (1, 1, 30), (2, 4, 20), (3, 1, 90), (4, 2, 40), (5, 1, 15), (60, 1, 5)]


def test_a_trace_starts_in_the_order_that_simulate_gives(plane, stack, mode, gates, tmp_path):
    """Time is replaced by the order of events, each of which is let settle."""
    plane.create(node("a", gpu=2), node("b", gpu=2))
    server = stack(mode, ["Backfill"], AT_ONCE)
    rows = "".join(f"default,{at},{gpus},{seconds}\n" for at, gpus, seconds in TRACE)
    (tmp_path / "jobs.csv").write_text(f"team,submit_s,gpus,duration_s\n{rows}")
    flags = "--kubeconfig", plane.kubeconfig, "--config", server.config, "-o", "json"
    simulated = json.loads(pilotage("simulate", "--jobs=jobs.csv", *flags, folder=tmp_path).stdout)
    runs = [each["runs"][0] for each in simulated["jobs"]]
    assert [each["start"] for each in runs] == [0, 1, 50, 70, 70, 70, 85]

    def started():
        return {int(name.split("-")[1]) for name in plane.bound()}

    made, moments = {}, {*(at for at, _, _ in TRACE), *(each["end"] for each in runs)}
    for now in sorted(moments):
        for i, (at, gpus, _) in enumerate(TRACE):
            name, spec = f"job-{i}", {"gpu": min(gpus, 2), **ENDS, **gates}
            if at == now:
                made[i] = plane.create(
                    *(gang(name, 2, **spec) if gpus > 2 else [pod(name, **spec)])
                )
        for each in itertools.chain(*(made[i] for i, run in enumerate(runs) if run["end"] == now)):
            wait_for(lambda each=each: each["metadata"]["name"] in plane.bound())
            plane.delete(each)
        expected = {i for i, run in enumerate(runs) if run["start"] <= now < run["end"]}
        waiting = sum(runs[i]["start"] > now for i in made)
        wait_for(lambda e=expected: started() == e, f"{expected} to run at {now}")
        queue_has(server, waiting, min(waiting, 1))
