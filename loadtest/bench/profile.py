"""Where Pilotage's processor time goes while the real kube-scheduler binds pods through it."""

import argparse
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from loadtest import generate
from loadtest.bench import throughput
from loadtest.bench.figures import HEADER, Figure
from loadtest.bench.setup import NODES, control_plane
from tests.support.serving import policy

Stack = list[str]

# A sample counts for the first kind of work that has a function with such a name on its stack.
WORK = {
    "the decision's record and log line": ("pilotage.engine.history:", "structlog"),
    "filtering and scoring": ("pilotage.engine.placement.evaluator:",),
    "reserving, and the rest of deciding": ("pilotage.engine.engine:Engine.filter",),
    "the watch event": ("pilotage.kube.watcher:",),
    "the bind, with the Binding's trip": ("pilotage.server.verbs:Verbs.bind", "pilotage.kube."),
    "reading the request and writing the reply": ("pilotage.server.verbs:",),
    "uvicorn and ASGI": ("uvicorn.protocols", "pilotage.server.connections:"),
    "the event loop, TLS and the rest": ("",),
}


def measure(folder: Path, repeats: int) -> Iterator[Figure]:
    yield from shares(sample(folder, repeats, "takeOver", "plain"))


def sample(folder: Path, repeats: int, contender: str, shape: str) -> list[list[Stack]]:
    """The stacks of each run, from the time that its clock was running."""
    file, runs = folder / "samples", []
    sampler = str(Path(__file__).with_name("sampler.py"))
    args = {"Sampler": {"file": str(file)}}
    config = policy(enabled=["Sampler"], args=args, load=[sampler]) | throughput.POLICIES[contender]
    with control_plane(folder / "profile", generate.cluster(NODES, 0)) as plane:
        for _ in range(repeats):
            run = throughput.run(plane, shape, config)
            lines = map(str.split, file.read_text().splitlines())
            runs.append([stack for at, *stack in lines if run.start <= float(at) <= run.end])
    return runs


def shares(runs: list[list[Stack]]) -> Iterator[Figure]:
    counts = [Counter(map(work_of, stacks)) for stacks in runs]
    for work, samples in sum(counts, Counter()).most_common():
        percents = [100 * each[work] / each.total() for each in counts]
        yield Figure(
            f"Share of Pilotage's time: {work}", percents, "%", behind=f"{samples} samples"
        )


def work_of(stack: Stack) -> str:
    return next(work for work, names in WORK.items() if any(f.startswith(names) for f in stack))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m loadtest.bench.profile", description=__doc__)
    parser.add_argument("--contender", choices=throughput.POLICIES, default="takeOver")
    parser.add_argument("--shape", choices=("plain", "spread"), default="plain")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--functions", type=int, default=40, help="how many functions to list")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        runs = sample(Path(folder), options.repeats, options.contender, options.shape)
    print(HEADER, *(each.row() for each in shares(runs)), sep="\n")
    stacks = [stack for run in runs for stack in run if stack]
    within = Counter(function for stack in stacks for function in set(stack))
    own = Counter(stack[0] for stack in stacks)
    print("\n| function | with its calls | alone |\n|---|---|---|")
    ours = [each for each in within.most_common() if each[0].startswith("pilotage")]
    for function, count in ours[: options.functions]:
        print(f"| `{function}` | {count / len(stacks):.1%} | {own[function] / len(stacks):.1%} |")


if __name__ == "__main__":
    main()
