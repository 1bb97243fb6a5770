"""`pilotage replay` of what a server recorded on 500 nodes, and what recording costs a call."""

import signal
import time
from collections.abc import Iterator
from pathlib import Path

import orjson

from loadtest.bench.caller import Caller, requests
from loadtest.bench.figures import Figure, ratio
from loadtest.bench.setup import serving, snapshot
from tests.support.serving import pilotage, policy

NODES, RUNNING, PODS = 500, 5000, 2000
PACKING = {"NodeResourcesFit": {"scoringStrategy": {"type": "MostAllocated"}}}


def measure(folder: Path, repeats: int) -> Iterator[Figure]:
    cluster, recording = snapshot(folder, NODES, RUNNING), folder / "recording"
    seconds = []
    for flags in (("--record", recording, "--record-limit", 1000), ()):
        with serving(folder, "--snapshot", cluster, *flags) as server:
            seconds.append([1000 * _schedule(Caller(server.port)) / PODS])
            server.process.stop(signal.SIGTERM)
    yield ratio("Placing a pod with `--record`, against without", *seconds, "ms")
    for name, config in (("its own policy", policy()), ("another", policy(args=PACKING))):
        (path := folder / "replayed.json").write_bytes(orjson.dumps(config))
        rates, found = [], {}
        for _ in range(repeats):
            start = time.perf_counter()
            result = pilotage("replay", recording, "--config", path, "-o", "json", folder=folder)
            if result.returncode or not (found := orjson.loads(result.stdout))["complete"]:
                raise RuntimeError(f"replay failed: {result.stderr!r} {found.get('notes')}")
            rates.append(found["calls"] / 1000 / (time.perf_counter() - start))
        behind = (
            f"{found['calls']:,} calls, start-up included; {len(found['changed']):,} pods changed"
        )
        title = f"`replay` on {NODES} nodes under {name}"
        yield Figure(title, rates, "k calls/s", at_least=0.5, behind=behind)


def _schedule(caller: Caller) -> float:
    """As kube-scheduler does in `advise` mode. Half of the pods have a spread."""
    shapes = (requests(shape, NODES, PODS // 2) for shape in ("plain", "spread"))
    bodies, start = (
        [each for pair in zip(*shapes, strict=True) for each in pair],
        time.perf_counter(),
    )
    for body in bodies:
        caller.call("filter", body)
        request = orjson.loads(body) | {"NodeNames": orjson.loads(caller.reply)["NodeNames"]}
        caller.call("prioritize", orjson.dumps(request))
        best = max(orjson.loads(caller.reply), key=lambda each: each["Score"])["Host"]
        metadata = request["Pod"]["metadata"]
        names = {"PodName": metadata["name"], "PodNamespace": metadata["namespace"]}
        caller.call("bind", orjson.dumps(names | {"PodUID": metadata["uid"], "Node": best}))
    return time.perf_counter() - start
