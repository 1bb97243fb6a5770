"""What 20,000 waiting pods cost in memory, and in the /filter of a pod that wants no GPU."""

import itertools
import random
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import mean
from typing import NamedTuple

import orjson

from loadtest import generate
from loadtest.bench import backlog
from loadtest.bench.backlog import BACKFILL, GPU, GPUS_A_NODE
from loadtest.bench.caller import Caller
from loadtest.bench.figures import Figure, ratio
from loadtest.bench.setup import control_plane, mebibytes, serving, store
from loadtest.generate import Json
from tests.support.control_plane import ControlPlane
from tests.support.processes import wait_for
from tests.support.serving import policy

NODES, RUNNING, WAITING = 500, 5000, 20_000
# It spans one of the reviews of all pods, which come every five seconds.
SECONDS, PAUSE_SECONDS = 5, 0.01

_TEAMS = [f"team-{i}" for i in range(generate.NAMESPACES)]
_SPENT: Json = {"name": "gpus", "namespaces": _TEAMS, "nodeSelector": {"pool": "gpu"}}
_SPENT["limits"] = {GPU: NODES // 10 * GPUS_A_NODE - 1}
_QUOTA = policy("decide", ["Backfill", "PoolQuota"], {"PoolQuota": {"quotas": [_SPENT]}})
_NAMES = [generate.node_name(i) for i in range(NODES)]
_numbers = itertools.count()


class Cost(NamedTuple):
    """`calls` has a bystander's milliseconds for each repeat."""

    calls: list[float]
    mebibytes: float


def measure(folder: Path, repeats: int) -> Iterator[Figure]:
    holders = list(backlog.holders([generate.node(i) for i in range(NODES)]))
    running = itertools.chain(generate.cluster(NODES, RUNNING), holders)
    with control_plane(folder / "long-queue", running) as plane:
        alone = _cost(plane, BACKFILL, 0, repeats)
        pods = list(backlog.waiting(WAITING, gates=True))
        store(plane, itertools.chain(map(backlog.job_of, pods), pods))
        costs = {"all GPUs are taken": (full := _cost(plane, BACKFILL, WAITING, repeats))}
        plane.delete(holders[0])
        costs["their quota is spent"] = _cost(plane, _QUOTA, WAITING, repeats)
        store(plane, [backlog.whole_node()])
        costs["the free GPU is reserved"] = _cost(plane, BACKFILL, WAITING + 1, repeats)
    name, added = f"{WAITING:,} waiting pods", full.mebibytes - alone.mebibytes
    yield Figure(f"Memory for {name} and their Jobs", [added], " MiB", at_most=100)
    for why, cost in costs.items():
        yield ratio(f"A bystander beside {name}: {why}", cost.calls, alone.calls, "ms", at_most=2)


def _cost(plane: ControlPlane, rules: Json, waiting: int, repeats: int) -> Cost:
    with serving(plane.folder, "--kubeconfig", plane.kubeconfig, **rules) as server:
        wait_for(lambda: server.metric("queue_units") == waiting, "the queue to fill")
        caller = Caller(server.port)
        place(plane, caller)  # The first call waits until the whole queue is in order.
        calls = [mean_call(plane, caller) for _ in range(repeats)]
        if server.metric("queue_units") != waiting:
            raise RuntimeError("a pod that should wait has left the queue")
        return Cost(calls, mebibytes(server, "VmRSS"))


def mean_call(plane: ControlPlane, caller: Caller) -> float:
    """The mean, as a median would hide the calls that had to wait. Each is last in the queue."""
    dice, times, end = random.Random(0), [], time.monotonic() + SECONDS
    while time.monotonic() < end:
        times.append(place(plane, caller))
        time.sleep(dice.uniform(0, 2 * PAUSE_SECONDS))
    return mean(times)


def place(plane: ControlPlane, caller: Caller) -> float:
    number = next(_numbers)
    [made] = plane.create(generate.pod(f"bystander-{number}", number % 20))
    elapsed = caller.call("filter", orjson.dumps({"Pod": made, "NodeNames": _NAMES}))
    [node], metadata = orjson.loads(caller.reply)["NodeNames"], made["metadata"]
    names = {"PodName": metadata["name"], "PodNamespace": metadata["namespace"]}
    caller.call("bind", orjson.dumps({**names, "PodUID": metadata["uid"], "Node": node}))
    return elapsed
