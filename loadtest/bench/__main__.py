"""Run the benchmarks on a quiet machine: `python -m loadtest.bench [NAME ...]`."""

import argparse
import tempfile
from pathlib import Path

from loadtest.bench import (
    annotation,
    audit,
    bystander,
    calls,
    commands,
    dashboard,
    decisions,
    devices,
    events,
    jobs,
    large_cluster,
    moves,
    profile,
    questions,
    queue,
    replay,
    shares,
    throughput,
    topology,
)
from loadtest.bench.figures import HEADER
from loadtest.bench.plot import plot

BENCHMARKS = {
    "throughput": throughput,
    "calls": calls,
    "large-cluster": large_cluster,
    "devices": devices,
    "decisions": decisions,
    "topology": topology,
    "dashboard": dashboard,
    "bystander": bystander,
    "questions": questions,
    "commands": commands,
    "audit": audit,
    "annotation": annotation,
    "queue": queue,
    "events": events,
    "moves": moves,
    "jobs": jobs,
    "replay": replay,
    "shares": shares,
    "profile": profile,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m loadtest.bench", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(BENCHMARKS)}; all by default")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--plot", type=Path, default=Path("reports/performance.png"))
    options = parser.parse_args()
    for name in set(options.names) - BENCHMARKS.keys():
        parser.error(f"there is no benchmark {name!r}")
    figures = []
    print(HEADER)
    with tempfile.TemporaryDirectory() as folder:
        for name in options.names or BENCHMARKS:
            for figure in BENCHMARKS[name].measure(Path(folder), options.repeats):
                figures.append(figure)
                print(figure.row(), flush=True)
    options.plot.parent.mkdir(parents=True, exist_ok=True)
    plot(figures, options.plot)


main()
