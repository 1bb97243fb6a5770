"""5,000 nodes and 150,000 pods on a real API server: the start, memory and the slowest calls."""

import multiprocessing
import statistics
import time
from collections.abc import Iterator
from pathlib import Path

import orjson

from loadtest import generate
from loadtest.bench.caller import Caller, requests
from loadtest.bench.figures import Figure, ratio
from loadtest.bench.setup import NODES, control_plane, mebibytes, serving, store
from tests.support.control_plane import ControlPlane
from tests.support.serving import Server

PODS = 150_000
EVENTS_A_SECOND = 200
SECONDS = 8


def measure(folder: Path, repeats: int) -> Iterator[Figure]:
    fetching, starting, memory, medians, tails = [], [], [], [], []
    with control_plane(folder / "large", generate.cluster(NODES, PODS)) as plane:
        _fetch(plane)  # The API server's first answers are slower.
        for _ in range(repeats):
            fetching.append(_fetch(plane))
            start = time.perf_counter()
            with serving(folder, "--kubeconfig", plane.kubeconfig) as server:
                starting.append(time.perf_counter() - start)
                assert server.metric("cache_objects", kind="Pod") == PODS
                times = _calls_under_churn(plane, server)
                memory.append(mebibytes(server, "VmRSS"))
            medians.append(statistics.median(times))
            tails.append(statistics.quantiles(times, n=100)[98])
    yield ratio(
        "Time until ready, against only fetching and parsing", starting, fetching, "s", at_most=3
    )
    yield Figure("Memory, 150,000 pods from the API server", memory, " MiB", at_most=600)
    yield ratio(
        "99th percentile against the median, 200 events a second", tails, medians, "ms", at_most=5
    )


def _fetch(plane: ControlPlane) -> float:
    start = time.perf_counter()
    for path in ("/api/v1/nodes", "/api/v1/pods", "/apis/apps/v1/replicasets"):
        token: str | None = ""
        while token is not None:
            params, plain = {"limit": "500", "continue": token}, {"Accept-Encoding": "identity"}
            page = orjson.loads(plane.http.get(path, params=params, headers=plain).content)
            token = page["metadata"].get("continue")
    return time.perf_counter() - start


def _calls_under_churn(plane: ControlPlane, server: Server) -> list[float]:
    """Pods move between nodes while /filter is called with all 5,000 names."""
    moved = [generate.running_pod(i * 61 % PODS, NODES) for i in range(EVENTS_A_SECOND * SECONDS)]
    for i, each in enumerate(moved):
        each["spec"]["nodeName"] = generate.node_name((i + time.time_ns()) % NODES)
    bodies, caller, times = requests("plain", NODES, 100), Caller(server.port), []

    def paced() -> Iterator[generate.Json]:
        start = time.monotonic()
        for i, each in enumerate(moved):
            time.sleep(max(0, start + i / EVENTS_A_SECOND - time.monotonic()))
            yield each

    # In a process of its own, or it would hold this one's interpreter while calls are timed.
    churn = multiprocessing.get_context("fork").Process(target=store, args=(plane, paced(), 1))
    churn.start()
    while churn.is_alive():
        times.append(caller.call("filter", bodies[len(times) % len(bodies)]))
        time.sleep(0.002)  # kube-scheduler works on each pod between two calls.
    assert churn.exitcode == 0
    return times
