"""What `pilotage/decision` costs behind the real kube-scheduler, on 5,000 nodes.

Whole runs differ by more than that. So two schedulers, each with its Pilotage, take turns at
short batches on one API server, and only the one whose turn it is has its time counted.
"""

import itertools
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from loadtest import generate
from loadtest.bench.figures import Figure, ratio
from loadtest.bench.setup import NODES, control_plane, processor_seconds, serving, store
from loadtest.bench.throughput import watch_bound
from pilotage.model.decision import DECISION
from tests.support.control_plane import ControlPlane
from tests.support.processes import Process
from tests.support.serving import start_scheduler

BATCH = 100
ROUNDS = 12
# In this order, a steady drift falls on both alike.
ROUND = ("on", "off", "off", "on")


class Batches:
    def __init__(self, plane: ControlPlane, stack: ExitStack) -> None:
        self._plane, self._made = plane, 0
        self._programs: dict[str, dict[str, Process]] = {}
        for name in ("on", "off"):
            policy = {"annotateDecisions": name == "on", "profiles": [{"schedulerName": name}]}
            flags = "--kubeconfig", plane.kubeconfig
            server = stack.enter_context(serving(plane.folder, *flags, mode="decide", **policy))
            scheduler = start_scheduler(plane, server.scheduler_config())
            stack.callback(scheduler.stop)
            self._programs[name] = {
                "Pilotage": server.process,
                "kube-scheduler": scheduler,
                "API server": plane.apiserver,
                "etcd": plane.etcd,
            }
        self._bound = watch_bound(plane, stack)

    def run(self, name: str) -> dict[str, float]:
        """The seconds that each program used for one batch, and those on the `clock`."""
        numbers, programs = range(self._made, self._made + BATCH), self._programs[name]
        pods = [generate.pod(f"pod-{i}", i % 10) for i in numbers]
        for each in pods:
            each["spec"]["schedulerName"] = name
        before = {who: processor_seconds(each) for who, each in programs.items()}
        start, self._made = time.perf_counter(), numbers.stop
        store(self._plane, pods, at_once=1)
        next(count for count in self._bound if count >= self._made)
        clock = time.perf_counter() - start
        used = {who: processor_seconds(programs[who]) - was for who, was in before.items()}
        annotations = self._plane.get(pods[0])["metadata"].get("annotations", {})
        assert (DECISION in annotations) == (name == "on")
        return {**used, "all": sum(used.values()), "clock": clock}


def measure(folder: Path, repeats: int) -> Iterator[Figure]:
    spent = {name: [Counter[str]() for _ in range(repeats)] for name in ("on", "off")}
    with (
        control_plane(folder / "annotation", generate.cluster(NODES, 0)) as plane,
        ExitStack() as stack,
    ):
        batches = Batches(plane, stack)
        for name in ROUND:
            batches.run(name)  # Connections open, and caches warm.
        for repeat, _, name in itertools.product(range(repeats), range(ROUNDS), ROUND):
            spent[name][repeat].update(batches.run(name))
    pods = ROUNDS * ROUND.count("on") * BATCH
    for what, key, target in (
        ("Processor time a pod in all four programs", "all", {"at_most": 1.03}),
        ("Time a pod on the clock", "clock", {"at_most": 1.03}),
        ("Pilotage's own processor time a pod", "Pilotage", {}),
    ):
        on, off = ([1000 * each[key] / pods for each in spent[name]] for name in ("on", "off"))
        yield ratio(
            f"{what}, with the decision annotation against without", on, off, "ms", **target
        )
