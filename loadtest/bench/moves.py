"""Plans of moves: how near the fewest they come, and what one costs on 5,000 nodes."""

import itertools
import random
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import mean

from loadtest import generate
from loadtest.bench.backlog import GPU, gated
from loadtest.bench.caller import Caller
from loadtest.bench.figures import Figure, ratio
from loadtest.bench.long_queue import PAUSE_SECONDS, mean_call, place
from loadtest.bench.setup import NODES, control_plane, serving, store
from loadtest.generate import Json
from pilotage.insight import moves
from tests.support import churned
from tests.support.control_plane import ControlPlane
from tests.support.diagnosis import engine_of
from tests.support.objects import GANG, SIZE, made_by
from tests.support.serving import Server, policy

CASES = 40
MIXES = {
    "pods of 1, 2 and 4 GPUs": churned.POWERS_OF_TWO,
    "six shapes of 1 to 6 GPUs": churned.UNEVEN,
    "130 shapes": churned.VARIED,
}
MEMBERS, PLAIN_PODS = 16, 30_000
_ARGS = {"afterSeconds": 0, "minRuntimeSeconds": 0, "coolDownSeconds": 0, "maxMoves": 100}


def measure(folder: Path, repeats: int) -> Iterator[Figure]:
    for title, shapes in MIXES.items():
        yield from _against_the_optimum(title, shapes)
    objects = itertools.chain(_gpu_nodes(), map(_plain, range(PLAIN_PODS)))
    with control_plane(folder / "moves", objects) as plane:
        seconds, beside, alone = zip(*(_plan(plane, n) for n in range(repeats)), strict=True)
    name = f"A plan of moves for {MEMBERS} whole nodes of 5,000"
    yield Figure(f"{name}, in a server", seconds, " s", at_most=10)
    yield ratio("A bystander meanwhile", beside, alone, "ms", at_most=2)


def _against_the_optimum(title: str, shapes: dict[tuple[int, int], float]) -> Iterator[Figure]:
    solvable, ours, fewest, slowest = 0, [], [], 0.0
    for case in (churned.churned(seed, shapes=shapes) for seed in range(CASES)):
        if (best := churned.fewest_moves(case, seconds=10)) is None:
            continue
        engine, solvable = engine_of(*case.objects()), solvable + 1
        started = time.perf_counter()
        answer = moves.moves_to_start(engine, moves.in_queue_order(engine), None)
        slowest = max(slowest, time.perf_counter() - started)
        if answer["placed"]:
            case.check(answer)
            ours.append(len(answer["moves"]))
            fewest.append(best)
    name, behind = f"48 churned nodes, {title}", f"{len(ours)} of {solvable}, in {slowest:.1f} s"
    solved = [100 * len(ours) / solvable]
    yield Figure(f"{name}: solved", solved, "%", at_least=95, behind=f"{behind} at most")
    yield ratio(f"{name}: moves", [mean(ours)], [mean(fewest)], "moves", at_most=1.05)


def _gpu_nodes() -> Iterator[Json]:
    """A sixth of the GPUs is free, and no node has them all free."""
    for i in range(NODES):
        made = generate.node(i)
        made["status"]["allocatable"][GPU] = str(churned.GPUS)
        yield made
    pods = churned.churned(0, NODES).pods
    idle = set(range(NODES)) - {each.node for each in pods}
    pods += [churned.Running(f"last-{i}", i, 1, 8, True) for i in idle]
    for number, each in enumerate(pods):
        app = number // 100 * 10 + each.gpus
        made = _asking(generate.pod(each.name, app, "gpu"), each.gpus)
        made["spec"]["nodeName"] = generate.node_name(each.node)
        yield from made_by("ReplicaSet" if each.movable else "Job", f"serving-{app}", made)


def _plain(i: int) -> Json:
    return generate.running_pod(i, NODES)


def _asking(made: Json, gpus: int) -> Json:
    for amounts in made["spec"]["containers"][0]["resources"].values():
        amounts[GPU] = str(gpus)
    return made


def _plan(plane: ControlPlane, number: int) -> tuple[float, float, float]:
    """The seconds until the gang has a plan, and a bystander's mean call meanwhile and before."""
    members = [_asking(generate.pod(f"job-{number}-{i}", 1, "gpu"), 8) for i in range(MEMBERS)]
    for each in members:
        each["metadata"]["labels"] |= {GANG: f"job-{number}", SIZE: str(MEMBERS)}
    config = policy("decide", ["Defragmenter"], {"Defragmenter": _ARGS})
    with serving(plane.folder, "--kubeconfig", plane.kubeconfig, **config) as server:
        caller, dice, times = Caller(server.port), random.Random(0), []
        place(plane, caller)
        alone = mean_call(plane, caller)
        store(plane, map(gated, members), at_once=1)
        started = time.monotonic()
        while not _has_plan(server) and time.monotonic() < started + 120:
            times.append(place(plane, caller))
            time.sleep(dice.uniform(0, 2 * PAUSE_SECONDS))
        seconds = time.monotonic() - started
    for each in members:
        plane.delete(each)
    return seconds, mean(times), alone


def _has_plan(server: Server) -> bool:
    return '"plan of moves"' in server.process.output()
