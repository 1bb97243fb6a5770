"""Laying out a gang of 1,024 on 5,000 nodes with three levels."""

import random
from collections.abc import Iterator
from pathlib import Path

import orjson

from loadtest import generate
from loadtest.bench.caller import Caller
from loadtest.bench.figures import Figure
from loadtest.bench.setup import NODES, serving, snapshot
from loadtest.generate import Json
from tests.support.objects import GANG, SIZE
from tests.support.serving import policy

MEMBERS = 1024
LEVELS = [generate.ZONE, "block", "rack"]
GPU = "nvidia.com/gpu"
# For each case, the gang's annotations, and whether it fits.
CASES = {
    "planned": ({}, True),
    "planned in slices of 8 to a rack": ({"pilotage/gang-slices": "rack=8"}, True),
    "found not to fit in one block": ({"pilotage/gang-topology": "block"}, False),
    "found not to fit in slices of 16": ({"pilotage/gang-slices": "rack=16"}, False),
}


def measure(folder: Path, repeats: int) -> Iterator[Figure]:
    names = [generate.node_name(i) for i in range(NODES)]
    config = policy("decide", args={"Coscheduling": {"topologyLevels": LEVELS}})
    for number, (title, (marks, fits)) in enumerate(CASES.items()):
        members = [_member(i, marks) for i in range(MEMBERS)]
        path = snapshot(folder, 0, 0, [*_cluster(), *members], f"topology-{number}")
        body, times = orjson.dumps({"Pod": members[0], "NodeNames": names}), []
        for _ in range(repeats):
            with serving(folder, "--snapshot", path, **config) as server:
                times.append(Caller(server.port).call("filter", body) / 1000)
                assert server.metric("claims") == MEMBERS * fits
        name = f"A gang of 1,024 on 5,000 nodes in three levels, {title}"
        yield Figure(name, times, " s", at_most=1 if fits else 0.1)


def _cluster() -> Iterator[Json]:
    """Eight GPUs a node, 16 nodes a rack, 16 racks a block. Four nodes in ten are in use."""
    rng = random.Random(0)
    for i in range(NODES):
        made = generate.node(i)
        made["status"]["allocatable"][GPU] = "8"
        places = f"zone-{i // 1792}", f"block-{i // 256}", f"rack-{i // 16}"
        made["metadata"]["labels"] |= dict(zip(LEVELS, places, strict=True))
        yield made
        if rng.random() < 0.4:
            busy = generate.pod(f"busy-{i}", i, "gpu")
            busy["spec"]["nodeName"] = generate.node_name(i)
            yield busy


def _member(i: int, marks: dict[str, str]) -> Json:
    """It takes a whole node, and has a label of its own, as the pods of an indexed Job do."""
    made, index = generate.pod(f"train-{i}", 1, "gpu"), "batch.kubernetes.io/job-completion-index"
    for amounts in made["spec"]["containers"][0]["resources"].values():
        amounts[GPU] = "8"
    made["metadata"]["labels"] |= {GANG: "train", SIZE: str(MEMBERS), index: str(i)}
    made["metadata"]["annotations"] = {index: str(i), **marks}
    return made
