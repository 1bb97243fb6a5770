"""Running `simulate`'s what-ifs and traces for each policy, with a progress bar."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from time import perf_counter
from typing import Any

from pilotage.cli.source import Source, run
from pilotage.cli.terminal import progress_bar
from pilotage.framework.policy import Policy
from pilotage.kube.actions import LiveApi
from pilotage.model import Kind
from pilotage.model.workloads import CONTROLLERS
from pilotage.offline.admission import ADMISSION_KINDS
from pilotage.simulator import experiments
from pilotage.simulator.job_waits import outcome_of
from pilotage.simulator.jobs import JobReplay, TracedJob
from pilotage.simulator.measures import mean_of
from pilotage.simulator.scenario import Outcome, Scenario, play
from pilotage.simulator.simulation import Simulation
from pilotage.simulator.traces import Trace, sharing


@contextmanager
def _progress(title: str, simulation: Simulation) -> Iterator[experiments.Expect]:
    totals: list[int] = []
    with progress_bar(title, lambda: sum(totals) or None) as advance:
        simulation.scheduler.on_attempt = lambda: advance(1)
        yield totals.append


async def play_all(
    scenario: Scenario,
    source: Source,
    policies: dict[str, Policy],
    seed: int,
    *,
    strict: bool = False,
) -> dict[str, Outcome]:
    """With `strict`, the cluster is also run without the change, if it has pending pods."""
    kinds: list[Kind[Any]] = []
    if scenario.manifests.workloads:
        kinds += ADMISSION_KINDS
    if scenario.manifests.workloads or scenario.drain or scenario.scale:
        kinds += CONTROLLERS.values()
    outcomes = {}
    for name, simulation in (await _filled(source, policies, seed, kinds)).items():
        unchanged = None
        if strict and any(pod.pending for pod in simulation.cluster.pods.values()):
            twin = Simulation(policies[name], seed, _outside(source))
            _copy(simulation, twin, twin.engine.kinds)
            with _progress(f"Simulating {name} without the change", twin) as expect:
                unchanged = await play(Scenario(), twin, source.contents, expect)
        with _progress(f"Simulating {name}", simulation) as expect:
            outcomes[name] = await play(scenario, simulation, source.contents, expect)
        if strict:
            outcomes[name].compare_with(unchanged)
    return outcomes


async def replay_jobs(
    jobs: list[TracedJob],
    checkpoint: float | None,
    source: Source,
    policies: dict[str, Policy],
    seed: int,
) -> dict[str, Outcome]:
    outcomes = {}
    for name, simulation in (await _filled(source, policies, seed)).items():
        replay = JobReplay(jobs, simulation, checkpoint)
        with progress_bar(f"Replaying with {name}", lambda: len(jobs)) as advance:
            await replay.play(partial(advance, 1))
        outcomes[name] = outcome_of(replay, simulation)
    return outcomes


async def _filled(
    source: Source, policies: dict[str, Policy], seed: int, more: Iterable[Kind[Any]] = ()
) -> dict[str, Simulation]:
    """The cluster is read once, so that every policy meets the same."""
    outside = _outside(source)
    simulations = {name: Simulation(each, seed, outside) for name, each in policies.items()}
    first, *others = simulations.values()
    own = (kind for each in simulations.values() for kind in each.engine.kinds)
    kinds = dict.fromkeys((*own, *more))
    await source.fill(first.cluster, kinds)
    for other in others:
        _copy(first, other, kinds)
    return simulations


def _outside(source: Source) -> LiveApi | None:
    return None if source.file else LiveApi(source.client, read_only=True)


def _copy(filled: Simulation, empty: Simulation, kinds: Iterable[Kind[Any]]) -> None:
    empty.now = filled.now
    for kind in kinds:
        empty.cluster.replace(kind, filled.cluster.objects(kind))
        empty.cluster.set_access(kind, forbidden=not filled.cluster.objects(kind).readable)


@dataclass
class TraceRuns:
    trace: Trace
    replay: bool
    speedup: float
    pods: float = 0
    seconds: float = 0

    def mean(self, name: str, policy: Policy, seeds: range) -> Outcome:
        """The pods are those of the first seed, and the figures are means."""
        policy = sharing(policy)
        first, measured = None, []
        for number, seed in enumerate(seeds, 1):
            outcome = run(self._run(f"{name}, run {number} of {len(seeds)}", policy, seed))
            first = first or outcome.details
            measured.append(outcome.measures)
        each = [{"seed": s, **m.as_json()} for s, m in zip(seeds, measured, strict=True)]
        return Outcome({**(first or {}), "runs": each}, mean_of(measured))

    async def _run(self, title: str, policy: Policy, seed: int) -> Outcome:
        began, simulation = perf_counter(), Simulation(policy, seed, start=0)
        with _progress(title, simulation) as expect:
            if self.replay:
                outcome = await experiments.replay(self.trace, simulation, self.speedup, expect)
            else:
                outcome = await experiments.offer(self.trace, simulation, seed, expect)
        self.pods += outcome.measures.placed + outcome.measures.pending
        self.seconds += perf_counter() - began
        return outcome
