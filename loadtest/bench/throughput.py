"""Pods bound a second by the real kube-scheduler on 5,000 nodes, with each contender in turn."""

import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from loadtest import generate
from loadtest.bench.figures import Figure, ratio
from loadtest.bench.setup import NODES, control_plane, erase, serving, store
from loadtest.generate import Json
from tests.support import binaries
from tests.support.control_plane import ControlPlane
from tests.support.processes import Process, free_port, isolated_env, wait_for
from tests.support.serving import start_scheduler

PODS = 1000
# The clock starts here, once connections are open and caches are warm.
WARM_UP = 100
POLICIES: dict[str, Json] = {
    "decide": {"mode": "decide"},
    "advise": {"mode": "advise"},
    "takeOver": {"mode": "decide", "takeOver": ["PodTopologySpread", "InterPodAffinity"]},
}
CONTENDERS = ("no extender", "takeOver", "decide", "idle Go extender", "advise")


def measure(folder: Path, repeats: int) -> Iterator[Figure]:
    extender = _build_idle_extender(folder)
    with control_plane(folder / "throughput", generate.cluster(NODES, 0)) as plane:
        for shape, beside_stock in (("plain", 0.7), ("spread", 1.2)):
            rates = defaultdict(list)
            for _ in range(repeats):
                for name in CONTENDERS:
                    rates[name].append(run(plane, name, shape, extender))
                    print(f"{shape}, {name}: {rates[name][-1]:.0f} pods/s", file=sys.stderr)
            for ours, theirs, least in (
                ("decide", "idle Go extender", 1.3),
                ("advise", "idle Go extender", 0.7),
                ("takeOver", "no extender", beside_stock),
            ):
                name = f"Pods a second, {shape}: {ours} against {theirs}"
                yield ratio(name, rates[ours], rates[theirs], "pods/s", at_least=least)


def run(plane: ControlPlane, contender: str, shape: str, extender: Path) -> float:
    for folder in ("pods", "events"):
        erase(plane, folder)
    store(plane, (generate.pod(f"pod-{i}", i % 10, shape) for i in range(PODS)))
    wait_for(lambda: len(plane.pods()) == PODS and not plane.bound(), "the pods")
    with ExitStack() as stack:
        config: Json = {}
        if contender in POLICIES:
            flags = "--kubeconfig", plane.kubeconfig
            config = stack.enter_context(
                serving(plane.folder, *flags, **POLICIES[contender])
            ).scheduler_config()
        elif contender != "no extender":
            port = free_port()
            stack.callback(Process([extender, port], plane.folder / "extender.log").stop)
            verbs = {"filterVerb": "filter", "prioritizeVerb": "prioritize", "weight": 1}
            config = {
                "extenders": [
                    {"urlPrefix": f"http://127.0.0.1:{port}", "nodeCacheCapable": True, **verbs}
                ]
            }
        version = plane.call("GET", "/api/v1/pods", limit=1)["metadata"]["resourceVersion"]
        params = {"watch": "true", "fieldSelector": "spec.nodeName!=", "resourceVersion": version}
        light = {"Accept": "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1"}
        watch = stack.enter_context(
            plane.http.stream("GET", "/api/v1/pods", params=params, headers=light)
        )
        stack.callback(start_scheduler(plane, config).stop)
        seen, warm = 0, (0, 0.0)
        for chunk in watch.iter_raw():
            seen += chunk.count(b'{"type":"ADDED"')
            if seen >= PODS:
                break
            if seen >= WARM_UP and not warm[0]:
                warm = seen, time.perf_counter()
        assert seen >= PODS, f"the watch ended after {seen} pods: {chunk[-300:]!r}"
        return (PODS - warm[0]) / (time.perf_counter() - warm[1])


def _build_idle_extender(folder: Path) -> Path:
    go, built = binaries.program("go", "go-nocgo", "1.25"), folder / "idle-extender"
    command = [go, "build", "-o", built, Path(__file__).with_name("idle_extender.go")]
    subprocess.run(
        command, check=True, env=isolated_env(folder, CGO_ENABLED="0", GOTOOLCHAIN="local")
    )
    return built
