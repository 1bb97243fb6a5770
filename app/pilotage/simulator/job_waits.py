"""How long the jobs of a replay waited: in all, by team and by size."""

from collections.abc import Callable, Sequence
from statistics import fmean
from typing import TypeVar

import numpy as np

from pilotage.model import Json
from pilotage.simulator.jobs import JobReplay, Progress
from pilotage.simulator.measures import measure
from pilotage.simulator.scenario import Outcome, details_of
from pilotage.simulator.simulation import Simulation

K = TypeVar("K", str, int)
# The lower bounds of the sizes, in GPUs.
SIZES = {1: "1", 2: "2-7", 8: "8-15", 16: "16+"}


def outcome_of(replay: JobReplay, simulation: Simulation) -> Outcome:
    """The usual figures of `simulate` count pods, and `waits` counts jobs."""
    started = [each for each in replay.jobs if each.runs]
    by_size = _grouped(started, lambda each: max(n for n in SIZES if n <= each.job.gpus))
    waits = {
        "all": _figures(started),
        "byTeam": _grouped(started, lambda each: each.job.team),
        "bySize": {SIZES[least]: figures for least, figures in by_size.items()},
        "evictions": replay.evictions,
        "gpuHoursLost": round(sum(each.lost * each.job.gpus for each in started) / 3600, 2),
    }
    measures, details = measure(simulation), details_of(simulation)
    measures.curve, measures.allocation = replay.curve, {"gpu": _allocation(replay)}
    for each in replay.jobs:
        if each.why_not and not each.pods:
            details["pending"][f"{each.job.team}/job-{each.job.line}"] = each.why_not
            measures.pending += 1
    return Outcome(details | {"jobs": list(map(_entry, replay.jobs)), "waits": waits}, measures)


def _entry(progress: Progress) -> Json:
    job = progress.job
    runs = [
        {"start": _plain(each.start), "end": _plain(each.end or 0), "nodes": each.nodes}
        for each in progress.runs
    ]
    entry = {"team": job.team, "gpus": job.gpus, "submitted": job.submitted, "runs": runs}
    return entry | ({"line": job.line, "reason": progress.why_not} if not progress.done else {})


def _grouped(jobs: Sequence[Progress], key: Callable[[Progress], K]) -> dict[K, Json]:
    groups: dict[K, list[Progress]] = {}
    for each in jobs:
        groups.setdefault(key(each), []).append(each)
    return {name: _figures(groups[name]) for name in sorted(groups)}


def _figures(jobs: Sequence[Progress]) -> Json:
    seconds = [each.waited for each in jobs] or [0.0]
    figures = {"mean": fmean(seconds), "p95": np.percentile(seconds, 95), "longest": max(seconds)}
    return {"jobs": len(jobs), **{name: round(float(each), 1) for name, each in figures.items()}}


def _allocation(replay: JobReplay) -> float:
    """The mean while jobs arrive. Afterwards the cluster only drains."""
    times = [each.job.submitted for each in replay.jobs]
    runs = [run for each in replay.jobs for run in each.runs]
    first, last = float(min(times)), float(max(times))
    if first == last:
        last = max((run.end or 0 for run in runs), default=first)
    used = sum(
        max(min(run.end or 0, last) - run.start, 0) * sum(run.nodes.values()) for run in runs
    )
    return 100 * used / ((last - first) * replay.gpus or 1)


def _plain(seconds: float) -> float:
    return int(seconds) if seconds == int(seconds) else seconds
