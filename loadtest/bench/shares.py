"""What it costs to give out one freed GPU, with 500 queues and 20,000 waiting pods."""

import asyncio
import gc
import logging
import random
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import structlog

from loadtest.bench.figures import Figure
from pilotage.framework.policy import parse_policy
from pilotage.model import NODE, POD, Pod
from pilotage.simulator.simulation import Simulation
from pilotage.testing import node, pod

QUEUES, WAITING, NODES = 500, 20_000, 5000
GPU = "nvidia.com/gpu"


def measure(_folder: Path, repeats: int) -> Iterator[Figure]:
    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger(logging.WARNING))
    turns, walks = asyncio.run(_give_out(10 * repeats))
    name = f"A freed GPU, {QUEUES} queues and {WAITING:,} waiting pods on {NODES:,} nodes"
    yield Figure(f"{name}: until it is given out", turns, " ms", at_most=50)
    yield Figure("The same, until the walk of the queue has ended", walks, " ms")


async def _give_out(count: int) -> tuple[list[float], list[float]]:
    """Each team holds its guarantee of 64 GPUs and 16 more, so nobody reclaims."""
    queues = [
        {"name": f"q{i}", "namespaces": [f"q{i}"], "guarantee": {GPU: 64}, "weight": 1 + i % 3}
        for i in range(QUEUES)
    ]
    profile = {
        "plugins": {"multiPoint": {"enabled": [{"name": "FairShare"}, {"name": "Backfill"}]}},
        "pluginConfig": [{"name": "FairShare", "args": {"queues": queues}}],
    }
    simulation = Simulation(parse_policy({"mode": "decide", "profiles": [profile]}), seed=0)
    cluster, dice = simulation.cluster, random.Random(0)
    for i in range(NODES):
        cluster.put(NODE, NODE.parse(node(f"n{i}", gpu=8, cpu=64)))
    running = [_pod(f"r{i}", i % QUEUES, 1).on(f"n{i // 8}") for i in range(8 * NODES)]
    for each in running:
        cluster.put(POD, each)
    for i in range(WAITING):
        waiting = _pod(f"w{i}", i % QUEUES, dice.choice([1, 2, 4, 8]), gated=True)
        simulation.submit(replace(waiting, created=simulation.now))
    await simulation.work()
    gc.collect()
    gc.freeze()  # As `serve` does.

    turns, walks = [], []
    for each in dice.sample(running, count):
        simulation.move_to(simulation.now + 1)
        began, bound = time.process_time(), len(simulation.placed)
        simulation.remove(each)
        stepping = asyncio.create_task(simulation.engine.loop.step(in_slices=True))
        while not (simulation.engine.status.claims["planned"] or stepping.done()):  # noqa: ASYNC110
            await asyncio.sleep(0.001)
        turns.append(1000 * (time.process_time() - began))
        await stepping
        await simulation.work()
        walks.append(1000 * (time.process_time() - began))
        assert len(simulation.placed) == bound + 1
    return turns, walks


def _pod(name: str, queue: int, gpus: int, *, gated: bool = False) -> Pod:
    gates = [{"name": "pilotage/queue"}] if gated else []
    made = pod(name, namespace=f"q{queue}", gpu=gpus, labels={"job": name}, schedulingGates=gates)
    return POD.parse(made)
