"""Job traces through `pilotage simulate --jobs`, with Backfill and without."""

import os
import resource
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean, median
from typing import NamedTuple

import orjson

from loadtest.bench.figures import Figure, ratio
from loadtest.generate import Json
from pilotage.simulator.jobs import read_jobs
from pilotage.testing import node
from tests.support.processes import isolated_env
from tests.support.serving import PILOTAGE, policy

PHILLY_NODES, GPUS_A_NODE = 132, 8
LARGE_GPUS = 16
BACKFILL = policy("decide", ["Backfill"], {"Backfill": {"reserveAfterSeconds": 3600}})
NO_BACKFILL = policy("decide")


class Replay(NamedTuple):
    """The waits are in hours."""

    mean: float
    large_mean: float
    large_longest: float
    evictions: int
    processor_seconds: float


def measure(folder: Path, repeats: int) -> Iterator[Figure]:
    if not (traces := os.environ.get("TRACES")):
        print("jobs: skipped. Set TRACES to a folder with the job traces.", file=sys.stderr)
        return
    philly, itp = (Path(traces, f"{name}_jobs.csv").resolve() for name in ("philly", "itp"))
    itp_nodes = round(PHILLY_NODES * _offered_gpus(itp) / _offered_gpus(philly))
    runs = [_replay(folder, philly, PHILLY_NODES, BACKFILL) for _ in range(repeats)]
    without = _replay(folder, philly, PHILLY_NODES, NO_BACKFILL)
    for name, field, unit, most in (
        ("mean wait", "mean", " h", 16),
        ("large jobs' mean wait", "large_mean", " h", 45),
        ("large jobs' longest wait", "large_longest", " h", 170),
        ("evictions", "evictions", "", 0),
        ("processor time", "processor_seconds", " s", 120),
    ):
        values = [getattr(each, field) for each in runs]
        behind = f"{getattr(without, field):.3g}{unit} without Backfill"
        yield Figure(f"Philly trace: {name}", values, unit, at_most=most, behind=behind)
    # It takes minutes, so it runs once.
    longer = _replay(folder, itp, itp_nodes, BACKFILL).processor_seconds
    shorter = median(each.processor_seconds for each in runs)
    name = f"ITP trace on {itp_nodes} nodes: processor time against Philly's"
    yield ratio(name, [longer], [shorter], "s", at_most=20)


def _offered_gpus(trace: Path) -> float:
    """How many GPUs the jobs would keep busy, from the first arrival to the last."""
    jobs = read_jobs(trace)
    times = [each.submitted for each in jobs]
    return sum(each.gpus * each.seconds for each in jobs) / (max(times) - min(times))


def _replay(folder: Path, trace: Path, nodes: int, rules: Json) -> Replay:
    cluster, config = folder / "job-nodes.json", folder / "job-policy.json"
    cluster.write_bytes(orjson.dumps([node(f"n{i}", gpu=GPUS_A_NODE) for i in range(nodes)]))
    config.write_bytes(orjson.dumps(rules))
    flags = "--jobs", trace, "--snapshot", cluster, "--config", config, "-o", "json"
    before = _children_seconds()
    printed = subprocess.check_output([PILOTAGE, "simulate", *flags], env=isolated_env(folder))
    seconds, jobs = _children_seconds() - before, orjson.loads(printed)["jobs"]
    if left := sum(not each["runs"] for each in jobs):
        raise RuntimeError(f"{left} jobs of {trace.name} never ran")
    large = [_hours_waited(each) for each in jobs if each["gpus"] >= LARGE_GPUS]
    evictions = sum(len(each["runs"]) - 1 for each in jobs)
    return Replay(fmean(map(_hours_waited, jobs)), fmean(large), max(large), evictions, seconds)


def _hours_waited(job: Json) -> float:
    return float(job["runs"][0]["start"] - job["submitted"]) / 3600


def _children_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
