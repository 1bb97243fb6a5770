"""A pod with a resource claim, on 5,000 nodes that have 40,000 devices."""

import random
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import orjson

from loadtest import generate
from loadtest.bench.caller import Caller, requests
from loadtest.bench.figures import Figure, ratio
from loadtest.bench.setup import NODES, mebibytes, serving, snapshot
from loadtest.generate import Json
from tests.support import devices as build

CALLS, GPUS_A_NODE, PODS_A_NODE = 200, 8, 3
SELECTOR = f'device.capacity["{build.NVIDIA}"].memory.isGreaterThan(quantity("20Gi"))'


def measure(folder: Path, repeats: int, nodes: int = NODES) -> Iterator[Figure]:
    pods = nodes * PODS_A_NODE
    paths = (
        snapshot(folder, nodes, pods),
        snapshot(folder, nodes, pods, _devices(nodes), name="-devices"),
    )
    with ExitStack() as stack:
        bare, full = (stack.enter_context(serving(folder, "--snapshot", each)) for each in paths)
        caller, plain = Caller(full.port), requests("plain", nodes, CALLS)
        claiming = {name: [_with_claim(each, name) for each in plain] for name in ("two", "six")}
        first = caller.call("filter", claiming["two"][0])
        times = defaultdict(list)
        for _ in range(repeats):
            times["bare"].append(Caller(bare.port).median("filter", plain))
            for name, bodies in {"plain": plain, **claiming}.items():
                times[name].append(caller.median("filter", bodies))
        for name, what in (("two", "that fits everywhere"), ("six", "that 2 nodes in 5 refuse")):
            title = f"/filter, a claim {what}, against a plain pod"
            yield ratio(title, times[name], times["plain"], "ms", at_most=3)
        title = "/filter, a plain pod, with devices against without"
        yield ratio(title, times["plain"], times["bare"], "ms")
        yield Figure("/filter, the first claim after the start", [first], " ms")
        with_them, without = mebibytes(full, "VmRSS"), mebibytes(bare, "VmRSS")
        yield Figure(
            f"Memory for {nodes * GPUS_A_NODE:,} devices, their claims and the CEL library",
            [with_them - without],
            " MiB",
            at_most=100,
            behind=f"{with_them:.0f} against {without:.0f} MiB",
        )


def _devices(nodes: int) -> Iterator[Json]:
    """A node has from none to four of its GPUs allocated, each to a claim of its own."""
    yield build.device_class()
    for team in range(generate.NAMESPACES):
        for name, count in (("two", 2), ("six", 6)):
            made = build.template(name, build.ask(count, SELECTOR))
            made["metadata"]["namespace"] = f"team-{team}"
            yield made
    dice = random.Random(0)
    for i in range(nodes):
        name = generate.node_name(i)
        yield build.resource_slice(name, [_gpu(name, k) for k in range(GPUS_A_NODE)])
        for k in dice.sample(range(GPUS_A_NODE), i % 5):
            yield build.allocated(f"claim-{i}-{k}", name, [k], [f"user-{i}-{k}"])


def _gpu(node_name: str, number: int) -> Json:
    """With the attributes that NVIDIA's driver publishes."""
    versions = {"cudaComputeCapability": "8.0.0", "driverVersion": "580.65.6"}
    versions |= {"cudaDriverVersion": "13.0.0"}
    attributes = {
        "type": "gpu",
        "uuid": f"GPU-{generate.uid(f'{node_name}/{number}')}",
        "productName": "NVIDIA A100-PCIE-40GB",
        "brand": "Nvidia",
        "architecture": "Ampere",
        "addressingMode": "HMM",
        "resource.kubernetes.io/pciBusID": f"0000:{number:02x}:00.0",
        "resource.kubernetes.io/pcieRoot": f"pci0000:{number // 2:02x}",
        **{name: {"version": each} for name, each in versions.items()},
    }
    return build.device(f"gpu-{number}", **attributes)


def _with_claim(body: bytes, template: str) -> bytes:
    request = orjson.loads(body)
    request["Pod"]["spec"] |= build.using(template)
    return orjson.dumps(request)
