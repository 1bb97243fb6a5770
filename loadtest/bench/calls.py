"""One call with 5,000 names, against a handler that does nothing, and against a fuller cluster."""

import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from loadtest.bench.caller import Caller, requests
from loadtest.bench.figures import Figure, ratio
from loadtest.bench.setup import NODES, mebibytes, serving, snapshot
from tests.support.processes import Process, free_port

CALLS = 200


def measure(folder: Path, repeats: int) -> Iterator[Figure]:
    with ExitStack() as stack:
        small, large = (
            stack.enter_context(serving(folder, "--snapshot", snapshot(folder, NODES, pods)))
            for pods in (15_000, 150_000)
        )
        port = free_port()
        handler = sys.executable, "-m", "loadtest.bench.idle_handler", port
        idle = Process(handler, folder / "idle.log")
        stack.callback(idle.stop)
        idle.wait_until(lambda: "Uvicorn running" in idle.output(), "the idle handler")
        callers = {"idle": Caller(port), "small": Caller(small.port), "large": Caller(large.port)}
        for shape, most in (("plain", 2), ("spread", 3)):
            bodies = requests(shape, NODES, CALLS)
            for verb in ("filter", "prioritize"):
                times = defaultdict(list)
                for _ in range(repeats):
                    for name, caller in callers.items():
                        times[name].append(caller.median(verb, bodies))
                name = f"/{verb}, {shape}"
                yield ratio(
                    f"{name}, against the idle handler",
                    times["small"],
                    times["idle"],
                    "ms",
                    at_most=most,
                )
                yield ratio(
                    f"{name}, 150,000 pods against 15,000",
                    times["large"],
                    times["small"],
                    "ms",
                    at_most=1.5,
                )
        peak = f"peak {mebibytes(large, 'VmHWM'):.0f} MiB"
        yield Figure(
            "Memory, 150,000 pods from a snapshot",
            [mebibytes(large, "VmRSS")],
            " MiB",
            at_most=600,
            behind=peak,
        )
