"""One round of churn: start everything, let things happen, and collect the verdicts."""

import json
import time
from collections import Counter
from contextlib import ExitStack
from typing import NamedTuple

from tests.support.churn import checks
from tests.support.churn.history import History
from tests.support.churn.world import World, churn_policy
from tests.support.controllers import managed_plane
from tests.support.metrics_server import Metrics, aggregate
from tests.support.serving import Server, pilotage, start_scheduler

CONTROLLERS = ("replicaset", "job", "garbagecollector")
STEP_SECONDS = 0.6
STEPS_BETWEEN_RESTS = 10
# Longer than a gang's longest cool-down, and far shorter than kube-scheduler's own retry.
PATIENCE_SECONDS = 75.0
# Nothing shows that no more is coming, but that Evictor's delay and a back-off have passed.
QUIET_SECONDS = 1.5


class Outcome(NamedTuple):
    faults: list
    counts: Counter


def run_round(folder, seed, mode, steps, queue=False):
    """Leaves the logs, the steps, the history and the recording in `folder`."""
    with ExitStack() as stack:
        plane, kubelet = stack.enter_context(
            managed_plane(folder, CONTROLLERS, pause=0.2, linger=1)
        )
        history, metrics = History(plane), Metrics()
        stack.callback(_write_history, history, folder / "history.jsonl")
        stack.callback(aggregate(plane, metrics).stop)
        config = churn_policy(mode, queue)
        flags = "--kubeconfig", plane.kubeconfig, "--record", folder / "recording"
        server = Server(folder, *flags, config=config, wait=False)
        stack.callback(server.stop)
        stack.callback(start_scheduler(plane, server.scheduler_config()).stop)
        world = World(seed, plane, kubelet, history, server, metrics, queue)
        server.wait_ready()
        log = stack.enter_context((folder / "steps.log").open("w", buffering=1))
        faults, counts = [], Counter()
        for number in range(steps):
            log.write(f"{time.time():.2f} {world.step(number)}\n")
            counts["steps"] += 1
            _pass_time(world, STEP_SECONDS)
            if (number + 1) % STEPS_BETWEEN_RESTS == 0 or number + 1 == steps:
                world.bring_nodes_back()
                server.wait_ready()
                start = time.time()
                faults += _rest(world, history, queue)
                log.write(f"{time.time():.2f} rested for {time.time() - start:.1f} s\n")
                if faults:
                    break
        states = history.states()
    faults += [*checks.limits_exceeded(states), *checks.needless_victims(states)]
    if "Traceback" in server.process.output():
        faults.append(f"traceback: in {server.process.log}")
    bound = [pod for _, pod in checks.binds(states)]
    counts["binds"], counts["binds in gangs"] = len(bound), sum(bool(pod.size) for pod in bound)
    counts["victims"] = len(checks.victims(states))
    faults += _replay_faults(folder, server.config, counts)
    if queue:
        counts["gates removed"] = len(checks.ungated(states))
    return Outcome(faults, counts)


def _replay_faults(folder, config, counts):
    """Under the policy that made it, the recording must give every answer again."""
    if leaks := [p.name for p in (folder / "recording").iterdir() if b"hunter2" in p.read_bytes()]:
        return [f"a secret was recorded: in {leaks}"]
    result = pilotage("replay", "recording", "--config", config, "-o", "json", folder=folder)
    if result.returncode:
        return [f"replay failed: {result.stderr.decode()}"]
    found = json.loads(result.stdout)
    counts["calls replayed"] = found["calls"]
    return [f"replay differs: {each}" for each in found["changed"]]


def _pass_time(world, seconds):
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        world.tend()
        time.sleep(0.15)


def _rest(world, history, queue):
    """Wait until nothing moves and nothing that fits is pending. Else say what is wrong."""
    deadline, before = time.monotonic() + PATIENCE_SECONDS, None
    while True:
        state = history.states()[-1]
        faults = list(checks.left_waiting(state, queue))
        now = {(pod.name, pod.node, pod.terminating) for pod in state.pods.values()}
        if not faults and now == before:
            return []
        if time.monotonic() > deadline:
            return faults or ["no rest: pods still come and go"]
        before = now
        _pass_time(world, QUIET_SECONDS)


def _write_history(history, path):
    events = sorted(history.events, key=lambda each: each[0])
    path.write_text("".join(f"{json.dumps(each)}\n" for each in events))
