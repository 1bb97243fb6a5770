"""The costly decisions: a gang's plan, preemption, a user's plugin, and `explain`."""

import time
from collections.abc import Iterator
from pathlib import Path

import orjson

from loadtest import generate
from loadtest.bench.caller import Caller, requests
from loadtest.bench.figures import Figure
from loadtest.bench.setup import NODES, serving, snapshot
from loadtest.generate import Json
from tests.support.objects import GANG, SIZE
from tests.support.serving import pilotage, policy

PLUGIN = """
from pilotage.framework import Plugin, Reject

class Maintenance(Plugin):
    def filter(self, pod, node):
        if "ops/maintenance" in node.annotations:
            return Reject("node(s) had maintenance planned")

    def score(self, pod, node):
        return -len(node.pods)
"""


def measure(folder: Path, repeats: int) -> Iterator[Figure]:
    yield from _gangs(folder, repeats)
    yield from _preemption(folder, repeats)
    yield from _plugin(folder, repeats)
    yield _explain(folder, repeats)


def _member(gang: int, i: int, topology: str) -> Json:
    made = generate.pod(f"gang-{gang}-{i}", 1, "gpu")
    made["metadata"]["labels"] |= {GANG: f"gang-{gang}", SIZE: "256"}
    made["metadata"]["annotations"] = {"pilotage/gang-topology": topology} if topology else {}
    return made


def _gangs(folder: Path, repeats: int) -> Iterator[Figure]:
    names = [generate.node_name(i) for i in range(NODES)]
    for topology, title in (("", "anywhere"), (generate.ZONE, "within a zone")):
        members = (_member(gang, i, topology) for gang in range(repeats) for i in range(256))
        with serving(
            folder, "--snapshot", snapshot(folder, NODES, 15_000, members, title)
        ) as server:
            caller, times = Caller(server.port), []
            for gang in range(repeats):
                body = {"Pod": _member(gang, 0, topology), "NodeNames": names}
                times.append(caller.call("filter", orjson.dumps(body)) / 1000)
            assert server.metric("claims") == 256 * repeats
        yield Figure(f"Planning a gang of 256 on 5,000 nodes, {title}", times, " s", at_most=0.5)


def _preemption(folder: Path, repeats: int) -> Iterator[Figure]:
    on_node: dict[str, list[Json]] = {}
    for each in (generate.running_pod(i, 500) for i in range(15_000)):
        on_node.setdefault(each["spec"]["nodeName"], []).append({"UID": each["metadata"]["uid"]})
    pod = generate.pod("urgent", 1)
    pod["spec"] |= {
        "priority": 100,
        "containers": [{"name": "main", "resources": {"requests": {"cpu": "64"}}}],
    }
    victims = {name: {"Pods": pods, "NumPDBViolations": 0} for name, pods in on_node.items()}
    body = orjson.dumps({"Pod": pod, "NodeNameToMetaVictims": victims})
    with serving(folder, "--snapshot", snapshot(folder, 500, 15_000)) as server:
        caller = Caller(server.port)
        times = [caller.call("preempt", body) / 1000 for _ in range(repeats)]
        assert len(orjson.loads(caller.reply)["NodeNameToMetaVictims"]) == 1
    yield Figure("/preempt, 500 candidates of 30 victims each", times, " s", at_most=0.1)


def _plugin(folder: Path, repeats: int) -> Iterator[Figure]:
    (folder / "maintenance.py").write_text(PLUGIN)
    flags = "--snapshot", snapshot(folder, 500, 15_000)
    loaded = policy("decide", ["Maintenance"], load=["maintenance.py"])
    with serving(folder, *flags, mode="decide") as plain, serving(folder, *flags, **loaded) as own:
        bodies, callers = requests("plain", 500, 300), (Caller(own.port), Caller(plain.port))
        pairs = [[caller.median("filter", bodies) for caller in callers] for _ in range(repeats)]
    added = [with_it - without for with_it, without in pairs]
    name = "Added by a one-node-at-a-time filter and score, 500 nodes"
    yield Figure(name, added, " ms", at_most=1, behind=f"on top of {pairs[-1][1]:.2f} ms")


def _explain(folder: Path, repeats: int) -> Figure:
    path, times = snapshot(folder, 1000, 30_000, [generate.pod("asked", 0, "spread")], "asked"), []
    for _ in range(repeats):
        start = time.perf_counter()
        result = pilotage("explain", "team-0/asked", "--snapshot", path, folder=folder)
        times.append(time.perf_counter() - start)
        assert b"fits on" in result.stdout, result.stderr
    return Figure("`explain` on a snapshot of 1,000 nodes and 30,000 pods", times, " s", at_most=5)
