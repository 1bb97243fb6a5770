"""Binding 20 pods with the real kube-scheduler beside 50 clients that loop on /explain."""

import http.client
import itertools
import multiprocessing
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from multiprocessing.sharedctypes import Synchronized
from multiprocessing.synchronize import Event
from pathlib import Path

from loadtest import generate
from loadtest.bench.figures import Figure, ratio
from loadtest.bench.setup import control_plane, serving
from loadtest.generate import Json
from tests.support.control_plane import ControlPlane
from tests.support.objects import GANG, SIZE
from tests.support.processes import wait_for
from tests.support.serving import start_scheduler

NODES, PODS = 500, 5000
CLIENTS, BOUND, MEMBERS = 50, 20, 32
# Long enough for the server to take scheduling to have ended.
PAUSE_SECONDS = 1.0

_numbers = itertools.count()


def measure(folder: Path, repeats: int) -> Iterator[Figure]:
    objects = itertools.chain(generate.cluster(NODES, PODS), map(_member, range(MEMBERS)))
    alone, beside = list[float](), list[float]()
    with ExitStack() as stack:
        plane = stack.enter_context(control_plane(folder / "questions", objects))
        server = stack.enter_context(
            serving(folder, "--kubeconfig", plane.kubeconfig, mode="decide")
        )
        stack.callback(start_scheduler(plane, server.scheduler_config()).stop)
        notes = server.http.get("/explain/team-1/member-0").json()["notes"]
        assert any("by preempting" in note for note in notes), notes
        _bind(plane)
        for _ in range(3 * repeats):
            alone.append(_bind(plane))
            with _asking(server.port):
                beside.append(_bind(plane))
    name = f"Binding {BOUND} pods beside {CLIENTS} clients that loop on /explain"
    yield ratio(name, beside, alone, "s", at_most=2)


def _member(i: int) -> Json:
    """It needs a whole node. No scheduler is running for it, so nobody is really preempted."""
    made = generate.pod(f"member-{i}", 1)
    made["metadata"]["labels"] |= {GANG: "job", SIZE: str(MEMBERS)}
    containers = [{"name": "main", "resources": {"requests": {"cpu": "64"}}}]
    made["spec"] |= {"priority": 100, "schedulerName": "elsewhere", "containers": containers}
    return made


def _bind(plane: ControlPlane) -> float:
    """Seconds from creating the first pod until the last is bound."""
    time.sleep(PAUSE_SECONDS)
    batch = str(next(_numbers))
    pods = [generate.pod(f"new-{batch}-{i}", 0) for i in range(BOUND)]
    for each in pods:
        each["metadata"]["labels"]["batch"] = batch
        each["spec"]["serviceAccountName"] = "default"
    params = {
        "watch": "true",
        "labelSelector": f"batch={batch}",
        "fieldSelector": "spec.nodeName!=",
    }
    with plane.http.stream("GET", "/api/v1/namespaces/team-0/pods", params=params) as watch:
        start = time.perf_counter()
        plane.create(*pods)
        if sum(1 for _ in itertools.islice(watch.iter_lines(), BOUND)) < BOUND:
            raise RuntimeError("the watch ended early")
        return time.perf_counter() - start


@contextmanager
def _asking(port: int) -> Iterator[None]:
    """In a process of their own. They ignore `Retry-After`."""
    forking = multiprocessing.get_context("fork")
    done, answered = forking.Event(), forking.Value("i", 0)
    clients = forking.Process(target=_ask, args=(port, done, answered))
    clients.start()
    try:
        wait_for(lambda: answered.value, "an explanation")
        yield
    finally:
        done.set()
        clients.join()
    assert clients.exitcode == 0


def _ask(port: int, done: Event, answered: "Synchronized[int]") -> None:
    def loop(number: int) -> None:
        client = http.client.HTTPConnection("127.0.0.1", port)
        while not done.is_set():
            client.request("GET", f"/explain/team-1/member-{number % MEMBERS}")
            with client.getresponse() as response:
                response.read()
                assert response.status in (200, 429)
                answered.value += response.status == 200

    with ThreadPoolExecutor(CLIENTS) as pool:
        list(pool.map(loop, range(CLIENTS)))
