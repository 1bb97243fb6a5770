"""`simulate` on the GPU traces, against the `pilotage` of another checkout."""

import argparse
import resource
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import orjson

from loadtest.bench.figures import HEADER, Figure, ratio
from tests.support.binaries import ROOT
from tests.support.processes import isolated_env
from tests.support.serving import PILOTAGE

NODES, PODS = "openb_node_list_gpu_node.csv", "openb_pod_list_*.csv"
POLICY = ROOT / "examples" / "policies" / "gpu-packing.yaml"


class Run(NamedTuple):
    """Pods a second of the whole command's processor time, and the percent of GPUs allocated."""

    rate: float
    allocation: float


def measure(folder: Path, repeats: int, traces: Path, other: Path) -> Iterator[Figure]:
    """Each repeat has a seed of its own, and runs the two programs in turn."""
    for pods in sorted(traces.glob(PODS)):
        pairs = [
            [_run(program, pods, seed, folder) for program in (PILOTAGE, other)]
            for seed in range(repeats)
        ]
        name = f"`simulate`, {pods.stem.rpartition('_')[2]}"
        ours, theirs = zip(*pairs, strict=True)
        rates = ([each.rate for each in runs] for runs in (ours, theirs))
        yield ratio(f"{name}: against the other checkout", *rates, "pods/s", at_least=1.5)
        mine, base = (fmean(each.allocation for each in runs) for runs in (ours, theirs))
        behind = f"{mine:.3f} against {base:.3f} % of GPUs"
        yield Figure(f"{name}: mean allocation", [mine / base], "x", at_least=1, behind=behind)


def _run(program: Path, pods: Path, seed: int, folder: Path) -> Run:
    files = "--trace", pods, "--trace-nodes", pods.with_name(NODES), "--config", POLICY
    command = [program, "simulate", *files, "--seed", str(seed), "-o", "json"]
    before = _children_seconds()
    done = subprocess.run(command, env=isolated_env(folder), capture_output=True, check=False)
    seconds = _children_seconds() - before
    if done.returncode:
        raise RuntimeError(f"{program} failed: {done.stderr.decode()}")
    (run,) = orjson.loads(done.stdout)["runs"]
    return Run((run["placed"] + run["pending"]) / seconds, run["allocation"]["gpu"])


def _children_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def main() -> None:
    parser = argparse.ArgumentParser("python -m loadtest.bench.gpu_traces", description=__doc__)
    parser.add_argument("traces", type=Path, help=f"the folder with {NODES} and {PODS}")
    parser.add_argument("other", type=Path, help="the other checkout's .venv/bin/pilotage")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    if not ((options.traces / NODES).is_file() and any(options.traces.glob(PODS))):
        parser.error(f"{options.traces} must hold {NODES} and {PODS}")
    if not options.other.is_file():
        parser.error(f"there is no program {options.other}")
    print(HEADER)
    with tempfile.TemporaryDirectory() as folder:
        for figure in measure(Path(folder), options.repeats, options.traces, options.other):
            print(figure.row(), flush=True)


if __name__ == "__main__":
    main()
