"""The figures by which runs are compared."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, fields
from statistics import fmean

import numpy as np

from pilotage.cluster import Floats, Nodes
from pilotage.engine.errors import PluginError
from pilotage.framework import SKIP
from pilotage.model import Json
from pilotage.simulator.simulation import Simulation

GPU = "nvidia.com/gpu"
SHAPES_PROBED = 50


@dataclass
class Measures:
    """Allocation and fragmentation are percentages. `curve` has the points of the plot."""

    placed: float
    pending: float
    preempted: float
    wait_mean: float
    wait_p95: float
    allocation: dict[str, float]
    fragmentation: float
    moved: float = 0
    curve: list[tuple[float, float]] = field(default_factory=list)

    def as_json(self) -> Json:
        return {
            "placed": self.placed,
            "pending": self.pending,
            "preempted": self.preempted,
            **({"moved": self.moved} if self.moved else {}),
            "waitSeconds": {"mean": round(self.wait_mean, 2), "p95": round(self.wait_p95, 2)},
            "allocation": {name: round(each, 3) for name, each in self.allocation.items()},
            "fragmentation": round(self.fragmentation, 3),
        }


def measure(simulation: Simulation) -> Measures:
    waits = [each.waited for each in simulation.placed.values()] or [0.0]
    capacity, used = gpus(simulation)
    return Measures(
        placed=len(simulation.placed),
        pending=len(simulation.queue.entries),
        preempted=len(simulation.preempted),
        wait_mean=fmean(waits),
        wait_p95=float(np.percentile(waits, 95)),
        allocation=allocation(simulation, capacity, used),
        fragmentation=fragmentation(simulation, capacity, used),
        moved=len(simulation.moves),
    )


def gpus(simulation: Simulation) -> tuple[Floats, Floats]:
    """How many GPUs each node has, and how many are in use. A share counts as a fraction."""
    nodes = simulation.cluster.all_nodes()
    capacity, used = nodes.allocatable(GPU).astype(float), nodes.requested(GPU).astype(float)
    for hook in {
        each.plugin: each for each in simulation.engine.profiles.hooks("devices")
    }.values():
        for position, node in enumerate(nodes):
            if (devices := hook.quietly(node)) is not SKIP and devices:
                capacity[position] = len(devices)
                used[position] = sum(min(sum(s for _, s in each.shares), 1) for each in devices)
    return capacity, used


def allocation(simulation: Simulation, capacity: Floats, used: Floats) -> dict[str, float]:
    """Of the nodes that are not cordoned."""
    nodes = simulation.cluster.all_nodes()
    open_ = _uncordoned(nodes)
    parts = {
        **{name: (nodes.allocatable(name), nodes.requested(name)) for name in ("cpu", "memory")},
        "gpu": (capacity, used),
    }
    return {
        name: float(100 * (taken @ open_) / whole)
        for name, (offered, taken) in parts.items()
        if (whole := offered @ open_)
    }


def fragmentation(simulation: Simulation, capacity: Floats, used: Floats) -> float:
    """The part of all GPUs that is free, but on nodes where a pod of the run would not fit.

    It is the mean over the commonest pods that ask for a GPU. If none does, CPU is measured.
    """
    what_if, nodes = simulation.engine.what_if, simulation.cluster.all_nodes()
    shapes = simulation.commonest(SHAPES_PROBED)
    wanting = [(pod, times) for pod, times in shapes if pod.requests.get(GPU)]
    open_ = _uncordoned(nodes)
    if not wanting:
        capacity, used = (
            nodes.allocatable("cpu").astype(float),
            nodes.requested("cpu").astype(float),
        )
    free = np.maximum(capacity - used, 0) * open_
    stranded = total = 0.0
    for pod, times in wanting or shapes:
        try:
            fits = what_if.filter(pod, nodes).fits
        except PluginError:
            continue
        stranded += times * free[~fits].sum()
        total += times * float(capacity @ open_)
    return float(100 * stranded / total) if total else 0.0


def _uncordoned(nodes: Nodes) -> Floats:
    return np.array([not each.node.unschedulable for each in nodes], np.float64)


def mean_of(runs: Sequence[Measures]) -> Measures:
    if len(runs) == 1:
        return runs[0]
    numbers = {
        each.name: fmean(getattr(run, each.name) for run in runs)
        for each in fields(Measures)
        if each.name not in ("allocation", "curve")
    }
    points = zip(*(run.curve for run in runs), strict=False)
    return Measures(
        allocation=mean_by_key(run.allocation for run in runs),
        curve=[(fmean(x for x, _ in each), fmean(y for _, y in each)) for each in points],
        **numbers,
    )


def mean_by_key(tables: Iterable[dict[str, float]]) -> dict[str, float]:
    listed = list(tables)
    return {key: fmean(each[key] for each in listed) for key in listed[0]} if listed else {}
