"""Calls answered a second while a dashboard is open, against while none is."""

import http.client
import statistics
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from loadtest import generate
from loadtest.bench.caller import Caller, requests
from loadtest.bench.figures import Figure, ratio
from loadtest.bench.setup import NODES, serving, snapshot
from tests.support.processes import wait_for

# What the page asks for while it shows the map, which is its largest view, and how often.
FEEDS = ("nodes", "report")
POLL_SECONDS = 2
POLLS = 2
# Enough for an idle server to finish the documents that it has begun.
SETTLE_SECONDS = 2


def measure(folder: Path, repeats: int) -> Iterator[Figure]:
    """A second run with no page shows how far two runs differ by chance."""
    pending = (generate.pod(f"pending-{i}", i) for i in range(200))
    flags = "--snapshot", snapshot(folder, NODES, 15_000, pending, "pending")
    bodies = requests("plain", NODES, 200, offered=500)
    again, closed, opened = list[float](), list[float](), list[float]()
    with serving(folder, *flags) as server:
        for _ in range(2 * repeats):
            wait_for(lambda: _poll(server.port), "the first page")
            time.sleep(SETTLE_SECONDS)
            for rates in (again, closed, opened):
                rates.append(_rate(server.port, bodies, page=rates is opened))
    yield ratio("Calls answered with the dashboard open", opened, closed, "%")
    yield ratio("The same with it closed both times", again, closed, "%")


def _poll(port: int) -> bool:
    browser, statuses = http.client.HTTPConnection("127.0.0.1", port), set()
    for name in FEEDS:
        browser.request("GET", f"/dashboard/feeds/{name}")
        with browser.getresponse() as response:
            response.read()
            statuses.add(response.status)
    browser.close()
    return statuses == {200}


def _rate(port: int, bodies: list[bytes], page: bool) -> float:
    """The calls answered, in percent of as many median ones as fit into the time.

    That cancels the machine's speed, which changes by more than the page costs.
    """
    caller, calls, start, polls = Caller(port), list[float](), time.perf_counter(), []
    with ThreadPoolExecutor(1) as browser:
        for poll in range(1, POLLS + 1):
            if page:
                polls.append(browser.submit(_poll, port))
            while time.perf_counter() < start + poll * POLL_SECONDS:
                calls.append(caller.call("filter", bodies[len(calls) % len(bodies)]))
    if not all(each.result() for each in polls):
        raise RuntimeError("the page was not answered")
    return 100 * statistics.median(calls) / statistics.mean(calls)
