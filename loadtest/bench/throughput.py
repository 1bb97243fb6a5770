"""Pods bound a second by the real kube-scheduler on 5,000 nodes, with each contender in turn."""

import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from typing import NamedTuple

from loadtest import generate
from loadtest.bench.figures import Figure, ratio
from loadtest.bench.setup import NODES, control_plane, erase, processor_seconds, serving, store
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


class Run(NamedTuple):
    """`costs` are the milliseconds of processor time that each program spent on a pod."""

    rate: float
    costs: dict[str, float]
    start: float
    end: float


def measure(folder: Path, repeats: int) -> Iterator[Figure]:
    contenders = {"no extender": None, "idle Go extender": _build_idle_extender(folder), **POLICIES}
    with control_plane(folder / "throughput", generate.cluster(NODES, 0)) as plane:
        for shape, beside_stock in (("plain", 0.7), ("spread", 1.5)):
            runs = defaultdict(list)
            for _ in range(repeats):
                for name in CONTENDERS:
                    runs[name].append(run(plane, shape, contenders[name]))
                    print(f"{shape}, {name}: {runs[name][-1].rate:.0f} pods/s", file=sys.stderr)
            for ours, theirs, least in (
                ("decide", "idle Go extender", 1.3),
                ("advise", "idle Go extender", 0.7),
                ("takeOver", "no extender", beside_stock),
            ):
                name = f"Pods a second, {shape}: {ours} against {theirs}"
                mine, base = ([each.rate for each in runs[who]] for who in (ours, theirs))
                yield ratio(name, mine, base, "pods/s", at_least=least)
            for name in ("no extender", "takeOver"):
                yield _cost(f"Processor time a pod, {shape}: {name}", runs[name])


def run(plane: ControlPlane, shape: str, extender: Json | Path | None) -> Run:
    """`extender` is Pilotage's policy, or another extender's program."""
    for folder in ("pods", "events"):
        erase(plane, folder)
    store(plane, (generate.pod(f"pod-{i}", i % 10, shape) for i in range(PODS)))
    wait_for(lambda: len(plane.pods()) == PODS and not plane.bound(), "the pods")
    programs = {"API server": plane.apiserver, "etcd": plane.etcd}
    with ExitStack() as stack:
        config: Json = {}
        if isinstance(extender, dict):
            flags = "--kubeconfig", plane.kubeconfig
            server = stack.enter_context(serving(plane.folder, *flags, **extender))
            programs["Pilotage"], config = server.process, server.scheduler_config()
        elif extender:
            port = free_port()
            stack.callback(Process([extender, port], plane.folder / "extender.log").stop)
            verbs = {"filterVerb": "filter", "prioritizeVerb": "prioritize", "weight": 1}
            entry = {"urlPrefix": f"http://127.0.0.1:{port}", "nodeCacheCapable": True, **verbs}
            config = {"extenders": [entry]}
        bound = watch_bound(plane, stack)
        programs["kube-scheduler"] = start_scheduler(plane, config)
        stack.callback(programs["kube-scheduler"].stop)
        return _timed(bound, programs)


def watch_bound(plane: ControlPlane, stack: ExitStack) -> Iterator[int]:
    """How many pods have been bound since this call, as that grows."""
    version = plane.call("GET", "/api/v1/pods", limit=1)["metadata"]["resourceVersion"]
    params = {"watch": "true", "fieldSelector": "spec.nodeName!=", "resourceVersion": version}
    light = {"Accept": "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1"}
    watch = stack.enter_context(
        plane.http.stream("GET", "/api/v1/pods", params=params, headers=light)
    )
    return _bound_counts(watch.iter_raw())


def _bound_counts(chunks: Iterator[bytes]) -> Iterator[int]:
    seen = 0
    for chunk in chunks:
        seen += chunk.count(b'{"type":"ADDED"')
        yield seen
    raise RuntimeError(f"the watch ended after {seen} pods")


def _timed(counts: Iterator[int], programs: dict[str, Process]) -> Run:
    warm = next(count for count in counts if count >= WARM_UP)
    start = time.perf_counter()
    before = {name: processor_seconds(each) for name, each in programs.items()}
    pods = next(count for count in counts if count >= PODS) - warm
    end = time.perf_counter()
    costs = {
        name: (processor_seconds(programs[name]) - was) * 1000 / pods
        for name, was in before.items()
    }
    return Run(pods / (end - start), costs, start, end)


def _cost(name: str, runs: list[Run]) -> Figure:
    parts = (f"{who} {median(each.costs[who] for each in runs):.1f}" for who in runs[0].costs)
    return Figure(name, [sum(each.costs.values()) for each in runs], " ms", behind=", ".join(parts))


def _build_idle_extender(folder: Path) -> Path:
    go, built = binaries.program("go", "go-nocgo", "1.25"), folder / "idle-extender"
    command = [go, "build", "-o", built, Path(__file__).with_name("idle_extender.go")]
    subprocess.run(
        command, check=True, env=isolated_env(folder, CGO_ENABLED="0", GOTOOLCHAIN="local")
    )
    return built
