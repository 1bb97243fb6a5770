"""An ordinary pod's /filter beside a tenant whose pods are costly, against beside none."""

import itertools
import random
import statistics
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import orjson

from loadtest import generate
from loadtest.bench.caller import Caller
from loadtest.bench.figures import Figure, ratio
from loadtest.bench.setup import serving, snapshot
from loadtest.generate import HOST, Json
from tests.support.objects import GANG, SIZE, affinity
from tests.support.serving import Server

NODES, PODS = 500, 5000
SECONDS = 3
# The pause between two bystanders, on average, and kube-scheduler's least back-off.
PAUSE_SECONDS = 0.01
RETRY_SECONDS = 1.0

_NAMES = [generate.node_name(i) for i in range(NODES)]
_numbers = itertools.count()


class Tenant(NamedTuple):
    """Its `pods` are in the cluster. Each that is `tried` is filtered once, and then in turn."""

    pods: list[Json]
    tried: list[Json]


def _pod(name: str, **spec: object) -> Json:
    made = generate.pod(name, 1)
    made["metadata"]["namespace"] = "tenant"
    made["spec"] |= spec
    return made


def _gang(name: str, size: int, topology: str = "", **spec: object) -> list[Json]:
    members = [_pod(f"{name}-{i}", **spec) for i in range(size)]
    for each in members:
        each["metadata"]["labels"] = {GANG: name, SIZE: str(size)}
        each["metadata"]["annotations"] = {"pilotage/gang-topology": topology} if topology else {}
    return members


def _asking(cpu: int) -> list[Json]:
    return [{"name": "main", "resources": {"requests": {"cpu": str(cpu)}}}]


def _many_terms(key: Callable[[int], str]) -> Tenant:
    def term(number: int) -> Json:
        absent = {"matchExpressions": [{"key": f"label-{number}", "operator": "DoesNotExist"}]}
        rule = {"topologyKey": key(number), "labelSelector": absent, "namespaceSelector": {}}
        return {"weight": 1, "podAffinityTerm": rule}

    def running(i: int) -> Json:
        terms = [term(3000 * i + number) for number in range(3000)]
        rules = {"podAntiAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": terms}}
        return _pod(f"terms-{i}", nodeName=_NAMES[i], affinity=rules)

    return Tenant([running(i) for i in range(6)], [])


def _launcher_fits_nowhere() -> Tenant:
    members = _gang("job", 65, "rack")
    members[0]["spec"]["nodeSelector"] = {"pool": "none"}
    return Tenant(members, members)


def _racks_too_small() -> Tenant:
    """A rack has 20 nodes."""
    gangs = (
        _gang(name, 21, "rack", affinity=affinity("podAntiAffinity", {GANG: name}))
        for name in "abc"
    )
    members = [each for gang in gangs for each in gang]
    return Tenant(members, members)


def _long_name() -> Tenant:
    made = _pod("named")
    made["metadata"]["annotations"] = {"scheduling.k8s.io/group-name": "n" * 250_000}
    return Tenant([made], [made])


def _many_containers() -> Tenant:
    containers = [
        {"name": f"c{n}", "resources": {"limits": {f"example.com/r{n}": "1"}}}
        for n in range(10_000)
    ]
    made = _pod("wide", containers=containers)
    return Tenant([made], [made])


def _large_plan() -> Tenant:
    members = _gang("job", 1000)
    return Tenant(members, members[:1])


def _waiting_gangs() -> Tenant:
    gangs = [_gang(f"job-{i}", 2, containers=_asking(1000)) for i in range(2000)]
    return Tenant([each for gang in gangs for each in gang], [gang[0] for gang in gangs])


TENANTS: dict[str, Callable[[], Tenant]] = {
    "18,000 affinity terms with distinct keys": lambda: _many_terms("key-{}".format),
    "18,000 affinity terms by host": lambda: _many_terms(lambda _: HOST),
    "a gang whose launcher fits no node": _launcher_fits_nowhere,
    "three gangs too wide for a rack": _racks_too_small,
    "a gang's name of 250 KB": _long_name,
    "a pod with 10,000 containers": _many_containers,
    "a plan of 1,000 members": _large_plan,
    "2,000 gangs that wait": _waiting_gangs,
}


def measure(folder: Path, repeats: int) -> Iterator[Figure]:
    """A bystander that fails or finds no node ends the benchmark."""
    with serving(folder, "--snapshot", snapshot(folder, NODES, PODS), mode="decide") as alone:
        for number, (name, make) in enumerate(TENANTS.items()):
            pods, tried = make()
            path = snapshot(folder, NODES, PODS, pods, f"tenant-{number}")
            with serving(folder, "--snapshot", path, mode="decide") as shared:
                bodies = [orjson.dumps({"Pod": each, "NodeNames": _NAMES}) for each in tried]
                for body in bodies:
                    shared.http.post("/filter", content=body).raise_for_status()
                pairs = [(_mean(shared, bodies), _mean(alone, [])) for _ in range(repeats)]
            yield ratio(f"A bystander beside {name}", *zip(*pairs, strict=True), "ms", at_most=3)


def _mean(server: Server, retried: list[bytes]) -> float:
    """The mean, as a median would hide the calls that had to wait. Each pod is then bound."""
    caller, dice, times, done = Caller(server.port), random.Random(0), [], threading.Event()

    def retry() -> None:
        for body in itertools.cycle(retried):
            if done.wait(RETRY_SECONDS):
                return
            server.http.post("/filter", content=body).raise_for_status()

    with ThreadPoolExecutor(1) as scheduler:
        retries, end = scheduler.submit(retry), time.monotonic() + SECONDS
        try:
            while time.monotonic() < end:
                times.append(_place(caller, next(_numbers)))
                time.sleep(dice.uniform(0, 2 * PAUSE_SECONDS))
        finally:
            done.set()
    retries.result()
    return statistics.mean(times)


def _place(caller: Caller, number: int) -> float:
    made = generate.pod(f"bystander-{number}", number % 20)
    made["spec"]["priority"], metadata = 1000, made["metadata"]
    elapsed = caller.call("filter", orjson.dumps({"Pod": made, "NodeNames": _NAMES}))
    [node] = orjson.loads(caller.reply)["NodeNames"]
    names = {"PodName": metadata["name"], "PodNamespace": metadata["namespace"]}
    caller.call("bind", orjson.dumps({**names, "PodUID": metadata["uid"], "Node": node}))
    return elapsed
