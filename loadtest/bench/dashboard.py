"""Calls answered a second while a dashboard is open, against while none is."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from loadtest import generate
from loadtest.bench.caller import Caller, requests
from loadtest.bench.figures import Figure, ratio
from loadtest.bench.setup import NODES, serving, snapshot
from tests.support.processes import wait_for
from tests.support.serving import Server

# As often as the page asks.
POLL_SECONDS = 2
POLLS = 2


def measure(folder: Path, repeats: int) -> Iterator[Figure]:
    pending = (generate.pod(f"pending-{i}", i) for i in range(200))
    flags = "--snapshot", snapshot(folder, NODES, 15_000, pending, "pending")
    bodies = requests("plain", NODES, 200, offered=500)
    with serving(folder, *flags) as watched, serving(folder, *flags) as unwatched:
        wait_for(lambda: _poll(watched), "the first page")
        pairs = [
            (_rate(watched, bodies, page=True), _rate(unwatched, bodies, page=False))
            for _ in range(repeats)
        ]
    yield ratio("Calls a second with the dashboard open", *zip(*pairs, strict=True), unit="calls/s")


def _poll(server: Server) -> bool:
    feeds = [
        server.http.get(f"/dashboard/feeds/{name}") for name in ("nodes", "report", "decisions")
    ]
    return all(each.status_code == 200 for each in feeds)


def _rate(server: Server, bodies: list[bytes], page: bool) -> float:
    caller, calls, start = Caller(server.port), 0, time.perf_counter()
    with ThreadPoolExecutor(1) as browser:
        for poll in range(1, POLLS + 1):
            if page:
                browser.submit(_poll, server)
            while time.perf_counter() < start + poll * POLL_SECONDS:
                caller.call("filter", bodies[calls % len(bodies)])
                calls += 1
    return calls / (POLLS * POLL_SECONDS)
