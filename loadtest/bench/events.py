"""How many Events 5,000 waiting pods cause, and whether the front of the queue comes first."""

import itertools
import time
from collections.abc import Iterator
from pathlib import Path

from loadtest import generate
from loadtest.bench import backlog
from loadtest.bench.figures import Figure
from loadtest.bench.setup import control_plane, serving
from tests.support.processes import wait_for

NODES, WAITING, SECONDS = 500, 5000, 20


def measure(folder: Path, repeats: int) -> Iterator[Figure]:
    holders = backlog.holders([generate.node(i) for i in range(NODES)])
    waiting = backlog.waiting(WAITING, gates=True)
    objects = itertools.chain(generate.cluster(NODES, 0), holders, waiting)
    with (
        control_plane(folder / "events", objects) as plane,
        serving(plane.folder, "--kubeconfig", plane.kubeconfig, **backlog.BACKFILL) as server,
    ):
        wait_for(lambda: server.metric("queue_units") == WAITING, "the queue to fill")

        def told() -> list[int]:
            events = plane.call("GET", "/api/v1/events", fieldSelector="source=pilotage")["items"]
            return [int(each["involvedObject"]["name"].split("-")[1]) for each in events]

        rates = []
        for _ in range(repeats):
            start, before = time.monotonic(), len(told())
            time.sleep(SECONDS)
            rates.append((len(places := told()) - before) / (time.monotonic() - start))
    behind = f"{len(places)} in all, for the first {max(places) + 1} in the queue"
    yield Figure("Events with 5,000 pods waiting", rates, " a second", at_most=5, behind=behind)
