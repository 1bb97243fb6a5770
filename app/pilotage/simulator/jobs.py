"""Replaying a trace of whole jobs on a cluster's nodes, through Pilotage's queue."""

import heapq
import itertools
import math
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pilotage.model import POD, Json, Pod
from pilotage.model.errors import quoted
from pilotage.model.frozen import FrozenMap
from pilotage.model.pod_spec import QUEUE_GATE
from pilotage.simulator.csv_table import Row, read_rows
from pilotage.simulator.measures import GPU, gpus
from pilotage.simulator.simulation import Simulation

GANG = "pod-group.scheduling.sigs.k8s.io/"
CURVE_POINTS = 400
_MOST = 2**40
_NAMESPACE = re.compile(r"[^/\s][^/]{0,62}")


class TracedJob(NamedTuple):
    """One row. The scheduler is told only of the `limit`, which is 0 if there is none."""

    line: int
    team: str
    submitted: int
    gpus: int
    seconds: int
    limit: int


@dataclass(slots=True)
class Run:
    """`nodes` has the GPUs on each. `end` is `None` while it runs."""

    start: float
    nodes: dict[str, int]
    end: float | None = None


@dataclass(eq=False, slots=True)
class Progress:
    """`kept` is the work that survives an eviction, and `lost` the work that did not."""

    job: TracedJob
    runs: list[Run] = field(default_factory=list)
    pods: list[Pod] = field(default_factory=list)
    unplaced: int = 0
    kept: float = 0
    lost: float = 0
    done: bool = False
    why_not: str = ""

    @property
    def waited(self) -> float:
        """All the time before its last start in which it did not run."""
        ran = sum((each.end or 0) - each.start for each in self.runs[:-1])
        return self.runs[-1].start - self.job.submitted - ran


def read_jobs(path: Path) -> list[TracedJob]:
    columns = ("team", "submit_s", "gpus", "duration_s")
    return [_job(row) for row in read_rows(path, columns, ("limit_s",))]


def _job(row: Row) -> TracedJob:
    team = row.required("team")
    if team.lower().rstrip("s:") in ("total", "grand total", "sum"):
        raise row.error("team", "this looks like a row of totals: delete it")
    if not _NAMESPACE.fullmatch(team):
        raise row.error("team", f"is a namespace, so 63 characters with no /, not {quoted(team)}")
    if not team.isprintable():
        raise row.error("team", f"has a character that cannot be seen: {quoted(team)}")
    submitted, count = row.whole("submit_s", _MOST), row.whole("gpus", _MOST)
    if not count:
        raise row.error("gpus", "must be 1 or more")
    limit = row.whole("limit_s", _MOST) if row.text("limit_s") else 0
    return TracedJob(row.line, team, submitted, count, row.whole("duration_s", _MOST), limit)


class JobReplay:
    """Times are on the file's clock. `curve` has the hours, and the percent of GPUs in use.

    An evicted job comes back at once, and keeps its work up to its last `checkpoint`.
    """

    def __init__(
        self, jobs: list[TracedJob], simulation: Simulation, checkpoint: float | None
    ) -> None:
        self.jobs = [Progress(each) for each in jobs]
        self.curve: list[tuple[float, float]] = []
        self.evictions = 0
        self._simulation, self._checkpoint = simulation, checkpoint
        sizes = [int(each) for each in gpus(simulation)[0] if each]
        # The size of node that most GPUs are in.
        size = self._node_size = max(set(sizes), key=lambda n: (n * sizes.count(n), n), default=0)
        self.gpus, self._whole_nodes = sum(sizes), sum(each // size for each in sizes)
        self._origin = math.ceil(simulation.now) - min(each.submitted for each in jobs)
        self._of_pod: dict[str, Progress] = {}
        self._ends: list[tuple[float, int, Progress, Run]] = []
        self._evicted: dict[Progress, None] = {}
        self._order, self._in_use = itertools.count(), 0
        simulation.on_placed, simulation.on_victim = self._note_placed, self._note_victim

    async def play(self, on_done: Callable[[], object] = lambda: None) -> None:
        simulation = self._simulation
        await simulation.engine.loop.refresh()
        for pod in [each for each in simulation.cluster.pods.values() if each.pending]:
            simulation.submit(pod)
        arrivals = sorted(self.jobs, key=lambda each: each.job.submitted)[::-1]
        while True:
            moment = min(
                arrivals[-1].job.submitted if arrivals else math.inf,
                self._ends[0][0] if self._ends else math.inf,
                simulation.next_time - self._origin,
            )
            if moment == math.inf:
                break
            simulation.move_to(moment + self._origin)
            while self._ends and self._ends[0][0] <= moment:
                _, _, progress, run = heapq.heappop(self._ends)
                if run.end is None:
                    self._stop(progress)
                    progress.done = True
                    on_done()
            while arrivals and arrivals[-1].job.submitted <= moment:
                self._submit(arrivals.pop())
            await self._work()
        await simulation.engine.finish(0)
        pending = simulation.pending
        for progress in self.jobs:
            reasons = filter(None, (pending.get(each.key) for each in progress.pods))
            progress.why_not = progress.why_not or next(reasons, "")
        self.curve = _at_even_times(self.curve)

    @property
    def _now(self) -> float:
        return round(self._simulation.now - self._origin, 3)

    async def _work(self) -> None:
        await self._simulation.work()
        while self._evicted:
            evicted, self._evicted = self._evicted, {}
            for progress in evicted:
                self._restart(progress)
            await self._simulation.work()
        self.curve.append((self._now / 3600, 100 * self._in_use / (self.gpus or 1)))

    def _submit(self, progress: Progress) -> None:
        job, size = progress.job, self._node_size
        count = -(-job.gpus // size) if size else math.inf
        if count > self._whole_nodes:
            nodes = f"{self._whole_nodes} nodes of {size}" if size else "none"
            progress.why_not = f"it needs {job.gpus} GPUs, and the cluster has {nodes}"
            return
        name = f"job-{job.line}" + (f"-retry-{len(progress.runs)}" if progress.runs else "")
        scheduler = self._simulation.engine.policy.profiles[0].name
        template = _pod(job.team, min(job.gpus, size), job.limit, scheduler)
        labels = {f"{GANG}name": name, f"{GANG}min-available": str(count)} if count > 1 else {}
        progress.pods, progress.unplaced = [], int(count)
        for member in [f"{name}-{i}" for i in range(int(count))] if count > 1 else [name]:
            key, now = f"{job.team}/{member}", self._simulation.now
            pod = replace(
                template, key=key, name=member, uid=key, created=now, labels=FrozenMap(labels)
            )
            self._of_pod[key] = progress
            progress.pods.append(pod)
            self._simulation.submit(pod)

    def _note_placed(self, pod: Pod) -> None:
        """A job runs once all of its pods have nodes."""
        if (progress := self._of_pod.get(pod.uid)) is None:
            return
        progress.unplaced -= 1
        if progress.unplaced or progress in self._evicted:
            return
        nodes: Counter[str] = Counter()
        for each in progress.pods:
            nodes[self._simulation.cluster.pods[each.key].node_name] += each.requests[GPU]
        job, run = progress.job, Run(self._now, dict(nodes))
        progress.runs.append(run)
        self._in_use += nodes.total()
        end = run.start + min(job.seconds - progress.kept, job.limit or math.inf)
        heapq.heappush(self._ends, (end, next(self._order), progress, run))

    def _note_victim(self, victim: Pod) -> None:
        if progress := self._of_pod.get(victim.uid):
            self._evicted[progress] = None

    def _restart(self, progress: Progress) -> None:
        if progress.runs and progress.runs[-1].end is None:
            ran = self._now - progress.runs[-1].start
            saved = ran // self._checkpoint * self._checkpoint if self._checkpoint else 0
            progress.kept, progress.lost = progress.kept + saved, progress.lost + ran - saved
        self.evictions += 1
        self._stop(progress)
        self._submit(progress)

    def _stop(self, progress: Progress) -> None:
        if progress.runs and (run := progress.runs[-1]).end is None:
            run.end = self._now
            self._in_use -= sum(run.nodes.values())
        for pod in progress.pods:
            del self._of_pod[pod.uid]
            self._simulation.remove(pod)
        progress.pods = []


def _at_even_times(curve: list[tuple[float, float]]) -> list[tuple[float, float]]:
    """Each value holds until the next, however long that is."""
    hours, values = np.array(curve).T
    times = np.linspace(hours[0], hours[-1], CURVE_POINTS)
    return list(
        zip(times.tolist(), values[hours.searchsorted(times, "right") - 1].tolist(), strict=True)
    )


@lru_cache(maxsize=4096)
def _pod(team: str, count: int, limit: int, scheduler: str) -> Pod:
    """It is gated, since the stand-in for kube-scheduler would retry all pods after each job."""
    spec: Json = {
        "containers": [{"name": "main", "resources": {"requests": {GPU: count}}}],
        "tolerations": [{"key": GPU, "operator": "Exists"}],
        "schedulingGates": [{"name": QUEUE_GATE}],
        "schedulerName": scheduler,
        "restartPolicy": "Never",
        "activeDeadlineSeconds": limit,
    }
    return POD.parse({"metadata": {"name": "job", "namespace": team}, "spec": spec})
