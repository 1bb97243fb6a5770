"""`explain`, `simulate` and `diagnose` at ten times the nodes and pods."""

import itertools
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from loadtest import generate
from loadtest.bench.figures import Figure, ratio
from loadtest.bench.setup import snapshot
from loadtest.generate import Json
from tests.support.processes import isolated_env
from tests.support.serving import PILOTAGE

# At the small size. Half of the pending pods want a GPU, and all GPUs are taken.
NODES, RUNNING, PENDING = 200, 1000, 50
SCALE = 10
COMMANDS = (("explain",), ("simulate", "--drain-zone", "zone-0"), ("diagnose",))
# A child inherits its parent's peak, so a small parent has to stand in between.
_PEAK = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, file=sys.stderr)
"""


class Run(NamedTuple):
    seconds: float
    mebibytes: float
    printed: int


def measure(folder: Path, repeats: int) -> Iterator[Figure]:
    paths = [
        snapshot(folder, NODES * scale, RUNNING * scale, _more(scale), "commands")
        for scale in (1, SCALE)
    ]
    for command, output in itertools.product(COMMANDS, ((), ("-o", "json"))):
        runs = [
            [_run(folder, *command, *output, "--snapshot", path) for path in paths]
            for _ in range(repeats)
        ]
        small, large = zip(*runs, strict=True)
        name = f"`{' '.join((command[0], *output))}` at ten times the size"
        peaks = ([each.mebibytes for each in size] for size in (large, small))
        yield ratio(f"{name}, peak memory", *peaks, "MiB", at_most=3)
        # Where the output grows by more, the time may grow in step with it.
        most = max(12, round(large[0].printed / small[0].printed))
        times = ([each.seconds for each in size] for size in (large, small))
        yield ratio(f"{name}, time", *times, "s", at_most=most)


def _more(scale: int) -> Iterator[Json]:
    for i in range(0, NODES * scale, 10):
        for device in range(8):
            made = generate.pod(f"holder-{i}-{device}", i % 100, "gpu")
            made["spec"]["nodeName"] = generate.node_name(i)
            yield made | {"status": {"phase": "Running"}}
    for i in range(PENDING * scale):
        yield generate.pod(f"pending-{i}", i // 4, "gpu" if i % 2 else "plain")


def _run(folder: Path, *args: object) -> Run:
    """The output is counted and dropped."""
    command = [sys.executable, "-c", _PEAK, PILOTAGE, *map(str, args)]
    errors, env, start = folder / "command.log", isolated_env(folder), time.perf_counter()
    with (
        errors.open("wb") as log,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, env=env) as child,
    ):
        assert child.stdout
        printed = sum(map(len, iter(child.stdout.read1, b"")))
    if child.returncode:
        raise RuntimeError(f"{args[0]} failed: {errors.read_text()}")
    return Run(time.perf_counter() - start, int(errors.read_text().split()[-1]) / 1024, printed)
