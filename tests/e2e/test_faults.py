"""Faults in mid-burst, with the chart's roles and configuration on a real control plane."""

import signal
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from pilotage.testing import node, pod
from tests.support.binaries import ROOT
from tests.support.chart import install
from tests.support.control_plane import ControlPlane
from tests.support.objects import gang
from tests.support.processes import wait_for
from tests.support.proxy import LOSE_REPLY

SEAT = "example.com/seat"
NODES, FIT, BURST = 8, 40, 48
OURS = {"schedulerName": "pilotage"}


@pytest.fixture(scope="module")
def shared_plane(tmp_path_factory):
    # One of its own, to kill. With no watch cache, compacting etcd ends the watches' history.
    plane = ControlPlane(tmp_path_factory.mktemp("plane"), ["--watch-cache=false"])
    yield plane
    plane.stop()


def values(lease_seconds=60, **plugins):
    enabled = [{"name": name} for name in ("Seats", "RollCall", *plugins)]
    election = {"leaseDuration": f"{lease_seconds}s", "renewDeadline": f"{lease_seconds - 1}s"}
    return {
        "plugins": {"seats.py": (ROOT / "tests/data/plugins/seats.py").read_text()}
        | {f"{name}.py": text for name, text in plugins.items()},
        "policy": {
            "leaderElection": election | {"retryPeriod": "500ms"},
            "podMaxBackoffSeconds": 1,
            "profiles": [{"plugins": {"multiPoint": {"enabled": enabled}}}],
        },
    }


@pytest.fixture(autouse=True)
def nodes(plane):
    plane.create(*(node(f"n{i}") for i in range(NODES)))


def seated(name):
    return pod(name, cpu=1, resources={SEAT: 1}, **OURS)


def burst(plane, proxy, fault, count=BURST):
    """Call `fault` once ten binds have gone out. Later ones wait for it, so it is in mid-burst."""
    with ThreadPoolExecutor(1) as pool:
        binds, struck = [], []

        def watch_binds(seen):
            if seen.path.endswith("/binding"):
                binds.append(seen)
                if len(binds) > 10:
                    wait_for(lambda: struck)

        proxy.fault = watch_binds
        created = pool.submit(plane.create_many, (seated(f"p{i}") for i in range(count)))
        wait_for(lambda: len(binds) > 10, "binds")
        created.result()
        assert len(plane.bound()) <= 10
        fault()
        struck.append(True)


def assert_sound(plane, server):
    """Every seat is taken, none twice, and the cache equals a fresh list."""
    plane.wait_bound(FIT, seconds=90)
    plane.wait_message("no free seat", count=len(plane.pods()) - FIT)
    pods = plane.pods()
    seats = Counter(
        (each["spec"]["nodeName"], each["metadata"]["annotations"][SEAT])
        for each in pods.values()
        if "nodeName" in each["spec"]
    )
    assert (len(seats), max(seats.values())) == (FIT, 1)
    wait_for(lambda: server.metric("claims") == 0, "the claims to end")
    wait_for(lambda: server.metric("cache_objects", kind="Pod") == len(pods), "the pods")
    listed = {f"n{i}": "pods:" for i in range(NODES)}
    for name, node_name in sorted(plane.bound().items()):
        listed[node_name] += f" {name}"
    verdicts = server.post("explain", {"Pod": pod("roll-call")})["nodes"]
    assert {name: each["reasons"][0]["text"] for name, each in verdicts.items()} == listed


def test_pilotage_is_killed(plane, replica, proxies):
    server = replica(install(plane, values()), proxy := proxies())
    burst(plane, proxy, server.process.stop)
    server.restart()
    assert_sound(plane, server)


def test_the_leader_dies_while_the_standby_s_watch_is_behind(plane, replica, proxies):
    objects, first, second = install(plane, values(lease_seconds=6)), proxies(), proxies()
    leader = replica(objects, first)
    wait_for(lambda: "acquired lease" in leader.scheduler.output())
    standby = replica(objects, second)
    assert standby.ready()
    second.flowing.clear()
    burst(plane, first, leader.scheduler.stop)
    assert standby.metric("cache_objects", kind="Pod") == standby.metric("leading") == 0
    plane.wait_bound(FIT, seconds=90)
    second.flowing.set()
    assert_sound(plane, standby)
    wait_for(lambda: (leader.metric("leading"), standby.metric("leading")) == (0, 1))
    assert standby.metric("lists_total", kind="Pod") >= 2
    wait_for(lambda: leader.metric("claims") == leader.metric("waiting_pods") == 0)


def test_the_api_server_is_killed(plane, replica, proxies):
    server = replica(install(plane, values()), proxy := proxies())
    burst(plane, proxy, plane.apiserver.stop)
    wait_for(lambda: server.metric("watch_failures_total", kind="Pod") >= 2)
    assert server.http.get("/healthz").is_success
    plane.apiserver.start()
    plane.wait_ready()
    assert_sound(plane, server)


def test_etcd_is_compacted_and_a_pod_deleted_while_the_watch_is_down(plane, replica, proxies):
    server = replica(install(plane, values()), proxy := proxies())

    def fault():
        counting = proxy.fault
        proxy.fault = lambda seen: 503 if seen.watch else counting(seen)
        plane.wait_bound(1)
        proxy.cut_watches()
        plane.delete(seated(min(plane.bound())))
        latest = plane.patch(node("n0"), {"metadata": {"labels": {"touched": "yes"}}})
        body = {"revision": latest["metadata"]["resourceVersion"], "physical": True}
        httpx.post(
            f"{plane.etcd_url}/v3/kv/compaction", json=body, trust_env=False
        ).raise_for_status()

    burst(plane, proxy, fault)
    plane.wait_bound(FIT - 1)
    plane.wait_message("no free seat", count=BURST - FIT)
    proxy.fault = lambda seen: None
    assert_sound(plane, server)
    failures = [line["error"] for line in server.logs("watch failed") if line["kind"] == "Pod"]
    assert "too old" in failures[-1]


def test_replies_to_bindings_that_succeeded_are_lost(plane, replica, proxies):
    server = replica(install(plane, values()), proxy := proxies())
    proxy.flowing.clear()
    proxy.fault = lambda seen: LOSE_REPLY if seen.path.endswith("/binding") else None
    plane.create_many(seated(f"p{i}") for i in range(BURST))
    wait_for(lambda: server.metric("decisions_total", verb="bind") >= FIT)
    proxy.flowing.set()
    assert_sound(plane, server)
    assert server.metric("decisions_total", verb="bind", outcome="error") == 0
    assert sum(seen.path.endswith("/binding") for seen in proxy.seen) == FIT


HOLD = """
import asyncio
from pilotage.framework import Plugin

class Hold(Plugin):
    async def permit(self, pod, node_name):
        await asyncio.sleep(600 if pod.name == "team-2" else 0)
"""


def test_sigterm_finishes_the_binds_under_way_and_releases_a_held_gang(plane, replica, proxies):
    server = replica(install(plane, values(Hold=HOLD)), proxy := proxies())
    plane.create(*gang("team", 3, **OURS))
    wait_for(lambda: server.metric("claims", state="binding") == 3)

    def terminate():
        wait_for(lambda: server.metric("decisions_total", outcome="decided") == 3 + FIT)
        wait_for(lambda: server.metric("claims", state="reserved") == 0)
        server.process.child.send_signal(signal.SIGTERM)
        wait_for(lambda: server.logs("shutting down"))

    burst(plane, proxy, terminate, count=FIT)
    assert server.process.child.wait(30) == 0
    assert len(plane.bound("p")) == FIT
    assert not plane.bound("team")
    held = [line for line in server.logs("bind") if "team" in line["pod"]]
    assert ["shutting down" in line["error"] for line in held] == [True] * 3


def test_nothing_is_decided_while_the_lease_cannot_be_read(plane, replica, proxies):
    server = replica(install(plane, values()), proxy := proxies())
    proxy.fault = lambda seen: 500 if "/leases/" in seen.path else None
    plane.create(seated("web"))
    plane.wait_message("cannot read the Lease pilotage/pilotage", "web")
    assert server.metric("claims") == 0
    proxy.fault = lambda seen: None
    plane.wait_bound(1)
