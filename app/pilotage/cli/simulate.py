"""`pilotage simulate`."""

import math
from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from pilotage.cli import jobs_view, options, simulate_view
from pilotage.cli.simulate_runs import TraceRuns, play_all, replay_jobs
from pilotage.cli.source import Source, run
from pilotage.cli.terminal import print_json, show
from pilotage.framework.policy import Policy
from pilotage.model import ZONE, BadInput
from pilotage.simulator import plot
from pilotage.simulator.jobs import read_jobs
from pilotage.simulator.manifests import Manifests
from pilotage.simulator.scenario import Scenario
from pilotage.simulator.traces import read_trace

Drain = Annotated[
    list[str] | None,
    Option(
        "--drain", metavar="NODE", help="Drain a node, or all with LABEL=VALUE. May be repeated."
    ),
]
DrainZone = Annotated[
    list[str] | None,
    Option("--drain-zone", metavar="ZONE", help="Drain every node of a zone. May be repeated."),
]
AddNode = Annotated[
    list[str] | None,
    Option("--add-node", metavar="NODE[=COUNT]", help="Add nodes like this one. May be repeated."),
]
Fill = Annotated[bool, Option("--fill", help="Add replicas until one does not fit.")]
Scale = Annotated[
    list[str] | None,
    Option("--scale", metavar="WORKLOAD=COUNT", help="Set its replicas. May be repeated."),
]
Replace = Annotated[
    bool, Option("--replace", help="Roll the files' workloads out, even if they look unchanged.")
]
Strict = Annotated[
    bool, Option("--strict", help="Exit with status 1 if the change leaves pods pending.")
]
Compare = Annotated[
    list[Path] | None,
    Option("--compare", metavar="FILE", help="Run this policy too, and compare. May be repeated."),
]
Plot = Annotated[
    Path | None, Option("--plot", metavar="FILE", help="Draw the figures, as PNG, SVG or PDF.")
]
TracePods = Annotated[
    Path | None, Option("--trace", metavar="CSV", help="Offer these pods, to 130% of the GPUs.")
]
TraceNodes = Annotated[
    Path | None, Option("--trace-nodes", metavar="CSV", help="The nodes for --trace.")
]
Replay = Annotated[bool, Option("--replay", help="Run the trace in time, with departures.")]
Speedup = Annotated[
    float | None,
    Option("--speedup", metavar="N", help="In a replay, pods arrive N times as fast."),
]
Runs = Annotated[
    int | None,
    Option("--runs", metavar="N", min=1, max=1000, help="Run a trace with N seeds, for the mean."),
]
Jobs = Annotated[
    Path | None, Option("--jobs", metavar="CSV", help="Replay these jobs on the cluster's nodes.")
]
Checkpoint = Annotated[
    float | None,
    Option("--checkpoint", metavar="SECONDS", help="How often the jobs save their work."),
]
Seed = Annotated[int, Option("--seed", metavar="N", help="The same seed gives the same result.")]


def simulate(
    files: options.Files = None,
    namespace: options.Namespace = None,
    drain: Drain = None,
    drain_zone: DrainZone = None,
    add_node: AddNode = None,
    fill: Fill = False,
    trace: TracePods = None,
    trace_nodes: TraceNodes = None,
    replay: Replay = False,
    speedup: Speedup = None,
    runs: Runs = None,
    config: options.Config = None,
    compare: Compare = None,
    picture: Plot = None,
    seed: Seed = 0,
    output: options.Output = options.Format.TEXT,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
    snapshot: options.Snapshot = None,
    demo: options.Demo = False,
    jobs: Jobs = None,
    checkpoint: Checkpoint = None,
    scale: Scale = None,
    replace: Replace = False,
    strict: Strict = False,
) -> None:
    """Say what new pods, nodes or a drain would do.

    Nothing is written to the cluster.

    \b
    Example:
      pilotage simulate --demo --drain cpu-a1
      pilotage simulate -f deployment.yaml --fill
      pilotage simulate --scale shop/web=12 --strict
      pilotage simulate --trace pods.csv --trace-nodes nodes.csv --compare gpu-packing.yaml
      pilotage simulate --jobs jobs.csv --snapshot nodes.json --compare backfill.yaml
    """
    if picture:
        plot.check(picture)
    source = Source(kubeconfig, context, snapshot, demo)
    policies = _policies(source, config, compare or [])
    what_ifs = files, namespace, drain, drain_zone, add_node, fill, scale, replace, strict
    bars = None
    if checkpoint is not None and not (jobs and 0 < checkpoint < math.inf):
        raise BadInput("--checkpoint needs --jobs, and a number of seconds above 0")
    if jobs:
        if any((*what_ifs, trace, trace_nodes, replay, speedup, runs)):
            raise BadInput("--jobs runs on the cluster as it is: leave out what-ifs and --trace")
        outcomes = run(replay_jobs(read_jobs(jobs), checkpoint, source, policies, seed))
        view, bars, x_label = jobs_view.jobs(outcomes), jobs_view.bars(outcomes), "Hours"
    elif trace and trace_nodes:
        if any((*what_ifs, kubeconfig, context, snapshot, demo)):
            raise BadInput("--trace brings its own nodes and pods: leave out clusters and what-ifs")
        if speedup is not None and not (replay and 1e-6 <= speedup < math.inf):
            raise BadInput("--speedup needs --replay, and a number above 0")
        work = TraceRuns(read_trace(trace, trace_nodes, timed=replay), replay, speedup or 1)
        seeds = range(seed, seed + (runs or 1))
        outcomes = {name: work.mean(name, each, seeds) for name, each in policies.items()}
        x_label = "Hours" if replay else "GPU demand offered (% of capacity)"
        view = simulate_view.trace(outcomes, replay, len(seeds), work.pods / work.seconds)
    elif trace or trace_nodes or replay or speedup is not None or runs:
        raise BadInput("a trace needs both --trace PODS.csv and --trace-nodes NODES.csv")
    else:
        zones = [f"{ZONE}={zone}" for zone in _split(drain_zone)]
        manifests = Manifests.read(files or [], namespace or source.namespace)
        drained = [*_split(drain), *zones]
        scenario = Scenario(manifests, drained, _split(add_node), fill, _split(scale), replace)
        _check(scenario, files, strict=strict)
        outcomes, x_label = run(play_all(scenario, source, policies, seed, strict=strict)), ""
        view = simulate_view.what_if(outcomes)

    if output is options.Format.JSON:
        each = {name: outcome.as_json() for name, outcome in outcomes.items()}
        print_json({"policies": each} if compare else next(iter(each.values())))
    else:
        show(view)
    if picture:
        measured = {name: each.measures for name, each in outcomes.items()}
        plot.draw(picture, measured, x_label, bars)
    if any(each.details.get("leftPending") for each in outcomes.values()):
        raise Exit(1)


def _check(scenario: Scenario, files: list[Path] | None, *, strict: bool) -> None:
    manifests = scenario.manifests
    if files and not (manifests.workloads or manifests.others):
        raise manifests.nothing(files, "there is nothing to apply")
    if scenario.replace and not any(each.rolls for each in manifests.workloads):
        raise BadInput("--replace needs a Deployment, a StatefulSet or a DaemonSet, with -f")
    if strict and scenario.fill:
        raise BadInput("--fill always leaves a pod pending, so it does not go with --strict")


def _split(values: list[str] | None) -> list[str]:
    return [part.strip() for each in values or () for part in each.strip(", ").split(",")]


def _policies(source: Source, config: Path | None, others: list[Path]) -> dict[str, Policy]:
    """By the names of their files, and by whole paths where those are alike."""
    paths = list(dict.fromkeys((config, *others)))
    stems = [path.stem if path else "default" for path in paths]
    return {
        str(path) if path and stems.count(stem) > 1 else stem: source.policy(path)
        for path, stem in zip(paths, stems, strict=True)
    }
