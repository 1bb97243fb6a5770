"""The two ways to run a trace: offering pods until the cluster is full, or replaying it in time."""

import heapq
import math
import random
from collections.abc import Callable
from statistics import fmean

from pilotage.model import NODE, BadInput, Pod
from pilotage.simulator import measures
from pilotage.simulator.csv_table import MAX_ROWS
from pilotage.simulator.scenario import Outcome, details_of
from pilotage.simulator.simulation import Simulation
from pilotage.simulator.traces import Job, Trace

DEMAND_PERCENT = 130
SAMPLES = 200
SAMPLES_PER_PROBE = 10
# What happens in a replay, in the order that holds within one moment.
_DEPARTURE, _ARRIVAL, _SAMPLE = range(3)

Expect = Callable[[int], object]


def inflated(trace: Trace, seed: int) -> list[Job]:
    """The pods shuffled, with samples of them added, or some dropped, to meet the demand."""
    limit = trace.gpus * 10 * DEMAND_PERCENT
    if not (total := sum(job.milli for job in trace.jobs)) or not limit:
        raise BadInput("the experiment needs nodes that have GPUs, and pods that ask for them")
    if limit / total * len(trace.jobs) > MAX_ROWS:
        raise BadInput(f"filling these nodes would take over {MAX_ROWS:,} such pods")
    dice, jobs = random.Random(seed), list(trace.jobs)  # noqa: S311 - it is a simulation
    dice.shuffle(jobs)
    while total > limit:
        total -= jobs.pop().milli
    while total + (job := dice.choice(trace.jobs)).milli <= limit:
        jobs.append(job.named(f"{job.pod.name}-again-{len(jobs)}"))
        total += job.milli
    return jobs


async def offer(trace: Trace, simulation: Simulation, seed: int, expect: Expect) -> Outcome:
    """The experiment of Weng et al.: no pod leaves, and one that does not fit is dropped."""
    jobs, percent = inflated(trace, seed), trace.gpus * 10
    await _start(trace, simulation)
    expect(len(jobs))
    curve, dropped, offered, allocated = [(0.0, 0.0)], {}, 0, 0
    for job in jobs:
        simulation.submit(job.pod)
        await simulation.work()
        offered += job.milli
        if entry := simulation.queue.entries.get(job.pod.uid):
            dropped[job.pod.key] = entry.message
            simulation.remove(job.pod)
        else:
            allocated += job.milli
        while offered >= len(curve) * percent:
            curve.append((len(curve), allocated / percent))
    curve += [(x, allocated / percent) for x in range(len(curve), DEMAND_PERCENT + 1)]
    measured = measures.measure(simulation)
    measured.pending, measured.curve = len(dropped), curve
    measured.allocation["gpuAtFullDemand"] = curve[100][1]
    return Outcome(details_of(simulation) | {"pending": dropped}, measured)


async def replay(trace: Trace, simulation: Simulation, speedup: float, expect: Expect) -> Outcome:
    """Pods arrive `speedup` times as fast as they did, wait for a node, run, and leave.

    Allocation and fragmentation are means over the time from the first arrival to the last.
    A pod that is moved loses no work, and leaves when it would have.
    """
    await _start(trace, simulation)
    expect(len(trace.jobs))
    jobs = {job.pod.key: job for job in trace.jobs}
    if simulation.engine.profiles.hooks("make_room"):
        jobs = {key: job.with_controller() for key, job in jobs.items()}
    first, start = min(job.created for job in trace.jobs), simulation.now
    events = [
        (start + (job.created - first) / speedup, _ARRIVAL, number, job.pod.key)
        for number, job in enumerate(trace.jobs)
    ]
    span = max(events)[0] - start
    events += [(start + span * (i + 1) / SAMPLES, _SAMPLE, i, "") for i in range(SAMPLES)]
    heapq.heapify(events)

    def on_placed(pod: Pod) -> None:
        if (seconds := jobs[pod.key].seconds) is not None:
            heapq.heappush(events, (simulation.now + seconds, _DEPARTURE, 0, pod.key))

    simulation.on_placed = on_placed
    curve, allocations, fragmentations = [], [], []
    while events or simulation.next_time < math.inf:
        # One step at a time, because a pod that leaves back-off may add an earlier departure.
        moment = min(events[0][0] if events else math.inf, simulation.next_time)
        simulation.move_to(moment)
        due = []
        while events and events[0][0] <= moment:
            due.append(heapq.heappop(events))
        for _, what, _, key in due:
            if what == _DEPARTURE:
                simulation.remove(simulation.cluster.pods.get(key) or jobs[key].pod)
            elif what == _ARRIVAL:
                simulation.submit(jobs[key].pod)
        await simulation.work()
        for number in (number for _, what, number, _ in due if what == _SAMPLE):
            capacity, used = measures.gpus(simulation)
            allocations.append(measures.allocation(simulation, capacity, used))
            curve.append(((moment - start) / 3600, allocations[-1].get("gpu", 0.0)))
            if (number + 1) % SAMPLES_PER_PROBE == 0:
                fragmentations.append(measures.fragmentation(simulation, capacity, used))
    measured = measures.measure(simulation)
    measured.allocation, measured.curve = measures.mean_by_key(allocations), curve
    measured.fragmentation = fmean(fragmentations)
    return Outcome(details_of(simulation), measured)


async def _start(trace: Trace, simulation: Simulation) -> None:
    for node in trace.nodes:
        simulation.cluster.put(NODE, node)
    await simulation.engine.loop.refresh()
