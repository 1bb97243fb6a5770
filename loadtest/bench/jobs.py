"""Job traces through `pilotage simulate --jobs`, with Backfill and FairShare, and without."""

import csv
import os
import resource
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import NamedTuple

import orjson

from loadtest.bench.figures import Figure, ratio
from loadtest.generate import Json
from pilotage.simulator.jobs import read_jobs
from pilotage.testing import node
from tests.support.processes import isolated_env
from tests.support.serving import PILOTAGE, policy

PHILLY_NODES, GPUS_A_NODE = 132, 8
BACKFILL = policy("decide", ["Backfill"], {"Backfill": {"reserveAfterSeconds": 3600}})
NO_BACKFILL = policy("decide")


class Replay(NamedTuple):
    """The waits are in hours."""

    mean: float
    large_mean: float
    large_longest: float
    evictions: int
    processor_seconds: float
    gpu_hours_lost: float
    team_means: dict[str, float]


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
    yield from _with_teams(folder, philly)
    # It takes minutes, so it runs once.
    longer = _replay(folder, itp, itp_nodes, BACKFILL).processor_seconds
    shorter = median(each.processor_seconds for each in runs)
    name = f"ITP trace on {itp_nodes} nodes: processor time against Philly's"
    yield ratio(name, [longer], [shorter], "s", at_most=20)


def _with_teams(folder: Path, philly: Path) -> Iterator[Figure]:
    """Each team is guaranteed its partition, or else is alone on it."""
    with philly.with_name("philly_teams.csv").open() as file:
        nodes = {row["team"]: int(row["nodes"]) for row in csv.DictReader(file)}
    queues = [
        {"name": team, "namespaces": [team], "guarantee": {"nvidia.com/gpu": GPUS_A_NODE * count}}
        for team, count in nodes.items()
    ]
    args = {"FairShare": {"queues": queues}, "Backfill": {"reserveAfterSeconds": 3600}}
    shared = _replay(folder, philly, PHILLY_NODES, policy("decide", list(args), args))
    name, (heading, *rows) = "Philly trace with FairShare", philly.read_text().splitlines(True)
    longest, evictions = f"longest {shared.large_longest:.0f} h", f"{shared.evictions} evictions"
    yield Figure(f"{name}: mean wait", [shared.mean], " h", at_most=11.8)
    yield Figure(f"{name}: large jobs' mean", [shared.large_mean], " h", at_most=44, behind=longest)
    yield Figure(
        f"{name}: GPU-hours lost", [shared.gpu_hours_lost], "", at_most=400, behind=evictions
    )
    worse = []
    for team, count in nodes.items():
        own = folder / "team.csv"
        own.write_text(heading + "".join(each for each in rows if each.startswith(f"{team},")))
        alone = _replay(folder, own, count, BACKFILL).mean
        if shared.team_means[team] > alone:
            worse.append(f"{team}: {shared.team_means[team]:.3g} against {alone:.3g} h")
    title = f"{name}: teams that wait longer than on their own nodes"
    yield Figure(title, [len(worse)], "", at_most=0, behind=", ".join(worse))


def _offered_gpus(trace: Path) -> float:
    """How many GPUs the jobs would keep busy, from the first arrival to the last."""
    jobs = read_jobs(trace)
    times = [each.submitted for each in jobs]
    return sum(each.gpus * each.seconds for each in jobs) / (max(times) - min(times))


def _replay(folder: Path, trace: Path, nodes: int, rules: Json) -> Replay:
    cluster, config = folder / "job-nodes.json", folder / "job-policy.json"
    cluster.write_bytes(orjson.dumps([node(f"n{i}", gpu=GPUS_A_NODE) for i in range(nodes)]))
    config.write_bytes(orjson.dumps(rules))
    files = "--jobs", trace, "--snapshot", cluster, "--config", config
    flags = *files, "--checkpoint=3600", "-o", "json"
    before = _children_seconds()
    printed = subprocess.check_output([PILOTAGE, "simulate", *flags], env=isolated_env(folder))
    seconds, waits = _children_seconds() - before, orjson.loads(printed)["waits"]
    if left := len(read_jobs(trace)) - waits["all"]["jobs"]:
        raise RuntimeError(f"{left} jobs of {trace.name} never ran")
    large = waits["bySize"].get("16+", {"mean": 0, "longest": 0})
    hours = (each / 3600 for each in (waits["all"]["mean"], large["mean"], large["longest"]))
    teams = {team: each["mean"] / 3600 for team, each in waits["byTeam"].items()}
    return Replay(*hours, waits["evictions"], seconds, waits["gpuHoursLost"], teams)


def _children_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
