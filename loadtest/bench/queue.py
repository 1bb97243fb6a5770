"""The queue: a backlog on full nodes, gated pods on empty ones, and what a long queue costs."""

import itertools
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import median
from typing import NamedTuple

import orjson

from loadtest import generate
from loadtest.bench import backlog, long_queue
from loadtest.bench.backlog import BACKFILL
from loadtest.bench.figures import Figure, ratio
from loadtest.bench.setup import (
    NODES,
    control_plane,
    erase,
    processor_seconds,
    serving,
    store,
)
from loadtest.generate import Json
from tests.support.control_plane import ControlPlane
from tests.support.processes import Process, wait_for
from tests.support.serving import start_scheduler

FULL_NODES, BACKLOG = 100, 5000
FREED, FREED_EVERY_SECONDS = 6, 3.0
# The clock starts after the first pods, once connections are open and caches are warm.
PODS, WARM_UP = 600, 100


class Turns(NamedTuple):
    """The longest waits of a run, and its processor time for each freed GPU, all in seconds."""

    next_pod: float
    unrelated_pod: float
    cost: float
    out_of_order: int


def measure(folder: Path, repeats: int) -> Iterator[Figure]:
    yield from _full_cluster(folder, repeats)
    yield from _best_node(folder, repeats)
    yield from long_queue.measure(folder, repeats)


def _full_cluster(folder: Path, repeats: int) -> Iterator[Figure]:
    nodes = [generate.node(10 * i) for i in range(FULL_NODES)]
    with control_plane(folder / "backlog", nodes) as plane:
        pairs = [[_turns(plane, nodes, gates=on) for on in (True, False)] for _ in range(repeats)]
    ours, stock = zip(*pairs, strict=True)
    for name, field, unit, most in (
        ("a freed GPU is taken within", "next_pod", " s", 1),
        ("freed GPUs that did not go to the oldest", "out_of_order", "", 0),
        ("an unrelated pod is bound within", "unrelated_pod", " s", 2),
    ):
        behind = f"{median(getattr(each, field) for each in stock):.3g}{unit} with no extender"
        values = [getattr(each, field) for each in ours]
        yield Figure(f"{BACKLOG:,} gated pods: {name}", values, unit, at_most=most, behind=behind)
    costs = ([run.cost for run in runs] for runs in (ours, stock))
    yield ratio("Processor time for a freed GPU, against no extender", *costs, "s", at_most=0.25)


def _turns(plane: ControlPlane, nodes: list[Json], *, gates: bool) -> Turns:
    """A GPU is freed every few seconds, and an unrelated pod is created just after."""
    holders, waiting = list(backlog.holders(nodes)), list(backlog.waiting(BACKLOG, gates=gates))
    _replace_pods(plane, [*holders, *waiting])
    with _scheduling(plane, BACKFILL if gates else None) as programs:
        bound = _next_binds(plane, 2 * FREED)
        _wait_until_idle(programs)
        before, freed, created = _spent(programs), [], {}
        for number, holder in enumerate(holders[:FREED]):
            freed.append(time.monotonic())
            plane.delete(holder)
            time.sleep(0.2)
            created[name := f"unrelated-{number}"] = time.monotonic()
            plane.create(generate.pod(name, number))
            time.sleep(FREED_EVERY_SECONDS)
        wait_for(lambda: len(bound) == 2 * FREED, lambda: f"{2 * FREED} pods: {bound}", 300)
        _wait_until_idle(programs)
        cost = (_spent(programs) - before) / FREED
    takers = [name for name in bound if name not in created]
    return Turns(
        max(bound[name] - moment for name, moment in zip(takers, freed, strict=True)),
        max(bound[name] - moment for name, moment in created.items()),
        cost,
        sum(name != each["metadata"]["name"] for name, each in zip(takers, waiting, strict=False)),
    )


def _best_node(folder: Path, repeats: int) -> Iterator[Figure]:
    with control_plane(folder / "best-node", generate.cluster(NODES, 0)) as plane:
        pairs = [[_rate(plane, gates=on) for on in (True, False)] for _ in range(repeats)]
    name = "Pods a second on the best of all nodes: gated against no extender"
    yield ratio(name, *zip(*pairs, strict=True), "pods/s", at_least=1.5)


def _rate(plane: ControlPlane, *, gates: bool) -> float:
    _replace_pods(plane, [])
    pods = (generate.pod(f"pod-{i}", i % 10) for i in range(PODS))
    with _scheduling(plane, BACKFILL if gates else None) as programs:
        bound = _next_binds(plane, PODS)
        _wait_until_idle(programs)
        store(plane, map(backlog.gated, pods) if gates else pods, at_once=1)
        wait_for(lambda: len(bound) == PODS, lambda: f"{PODS} pods, with {len(bound)} bound", 300)
    times = list(bound.values())
    return (PODS - WARM_UP) / (times[-1] - times[WARM_UP - 1])


def _replace_pods(plane: ControlPlane, pods: list[Json]) -> None:
    for folder in ("pods", "events"):
        erase(plane, folder)
    store(plane, pods)
    wait_for(lambda: len(plane.pods()) == len(pods), "the pods")


@contextmanager
def _scheduling(plane: ControlPlane, rules: Json | None) -> Iterator[list[Process]]:
    """kube-scheduler with Pilotage, or with no `rules` alone and scoring all nodes."""
    with ExitStack() as stack:
        programs, config = [], {"percentageOfNodesToScore": 100}
        if rules:
            flags = "--kubeconfig", plane.kubeconfig
            server = stack.enter_context(serving(plane.folder, *flags, **rules))
            programs, config = [server.process], server.scheduler_config()
        scheduler = start_scheduler(plane, config)
        stack.callback(scheduler.stop)
        yield [*programs, scheduler]


def _next_binds(plane: ControlPlane, count: int) -> dict[str, float]:
    """It fills with when each of the next pods was bound, by name and in that order."""
    bound: dict[str, float] = {}
    version = plane.call("GET", "/api/v1/pods", limit=1)["metadata"]["resourceVersion"]
    params = {"watch": "true", "fieldSelector": "spec.nodeName!=", "resourceVersion": version}
    light = {"Accept": "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1"}
    watch = plane.http.stream("GET", "/api/v1/pods", params=params, headers=light, timeout=None)

    def follow() -> None:
        with watch as response:
            events = map(orjson.loads, response.iter_lines())
            for event in itertools.islice((e for e in events if e["type"] == "ADDED"), count):
                bound[event["object"]["metadata"]["name"]] = time.monotonic()

    threading.Thread(target=follow, daemon=True).start()
    return bound


def _spent(programs: list[Process]) -> float:
    return sum(map(processor_seconds, programs))


def _wait_until_idle(programs: list[Process]) -> None:
    def idle() -> bool:
        before = _spent(programs)
        time.sleep(1)
        return _spent(programs) - before < 0.05

    wait_for(idle, "the schedulers to use under a twentieth of a core", 300)
