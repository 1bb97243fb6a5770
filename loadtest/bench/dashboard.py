"""Calls answered a second while a dashboard is open, against while none is."""

import http.client
import statistics
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from loadtest import generate
from loadtest.bench.caller import Caller, requests
from loadtest.bench.figures import Figure, ratio
from loadtest.bench.setup import NODES, serving, snapshot
from pilotage.model import Json
from pilotage.model.pod_spec import QUEUE_GATE
from pilotage.testing import pod
from tests.support.processes import wait_for

# What a page asks for, and how often. The map is its largest view, and a pod its costliest panel.
ALWAYS = "feeds/report", "contact"
MAP = "feeds/nodes", *ALWAYS
PANEL = *MAP, "panels/pod?name={pod}&again=1"
QUEUES = "feeds/queues", *ALWAYS
POLL_SECONDS = 2
POLLS = 2
# Enough for an idle server to finish the documents that it has begun.
SETTLE_SECONDS = 2

Page = Sequence[str]


def measure(folder: Path, repeats: int) -> Iterator[Figure]:
    """A second run with no page shows how far two runs differ by chance."""
    pending = [generate.pod(f"pending-{i}", i) for i in range(200)]
    key = "{namespace}/{name}".format_map(pending[0]["metadata"])
    panel = [path.format(pod=key) for path in PANEL]
    cluster = snapshot(folder, NODES, 15_000, pending, "pending")
    again, closed, opened = _rates(folder, cluster, repeats, (), (), MAP)
    yield ratio("Calls answered with the dashboard open", opened, closed, "%")
    yield ratio("The same with it closed both times", again, closed, "%")
    closed, opened = _rates(folder, cluster, repeats, (), panel)
    yield ratio("The same with a pod's panel open too", opened, closed, "%")
    cluster = snapshot(folder, NODES, 15_000, map(_queued, range(5000)), "queued")
    closed, opened = _rates(folder, cluster, repeats, (), QUEUES)
    yield ratio("The same with Queues open, and 5,000 pods in it", opened, closed, "%")


def _queued(number: int) -> Json:
    """It fits nowhere, so it stays in the queue."""
    return pod(f"queued-{number}", cpu=1000, schedulingGates=[{"name": QUEUE_GATE}])


def _rates(folder: Path, cluster: Path, repeats: int, *pages: Page) -> list[list[float]]:
    """For each page, in turns. The last is the one that is open, and the others are empty."""
    bodies, rates = requests("plain", NODES, 200, offered=500), [list[float]() for _ in pages]
    with serving(folder, "--snapshot", cluster) as server:
        for _ in range(2 * repeats):
            wait_for(lambda: _poll(server.port, pages[-1]), "the first page")
            time.sleep(SETTLE_SECONDS)
            for page, found in zip(pages, rates, strict=True):
                found.append(_rate(server.port, bodies, page))
    return rates


def _poll(port: int, page: Page) -> bool:
    browser, statuses = http.client.HTTPConnection("127.0.0.1", port), set()
    for path in page:
        browser.request("GET", f"/dashboard/{path}")
        with browser.getresponse() as response:
            response.read()
            statuses.add(response.status)
    browser.close()
    return statuses == {200}


def _rate(port: int, bodies: list[bytes], page: Page) -> float:
    """The calls answered, in percent of as many median ones as fit into the time.

    That cancels the machine's speed, which changes by more than the page costs.
    """
    caller, calls, start, polls = Caller(port), list[float](), time.perf_counter(), []
    with ThreadPoolExecutor(1) as browser:
        for poll in range(1, POLLS + 1):
            if page:
                polls.append(browser.submit(_poll, port, page))
            while time.perf_counter() < start + poll * POLL_SECONDS:
                calls.append(caller.call("filter", bodies[len(calls) % len(bodies)]))
    if not all(each.result() for each in polls):
        raise RuntimeError("the page was not answered")
    return 100 * statistics.median(calls) / statistics.mean(calls)
