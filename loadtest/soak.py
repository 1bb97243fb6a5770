"""Constant churn on a real control plane, to show that Pilotage's memory stays flat.

Every pod, workload, gang and node has names and labels that were never seen before, so anything
that remembers them grows. Run it with `make soak`.
"""

import argparse
import sys
import tempfile
import time
from collections import deque
from contextlib import ExitStack
from itertools import count
from statistics import linear_regression, median
from typing import Any

from pilotage.testing import node, pod
from tests.support.control_plane import ControlPlane
from tests.support.objects import gang
from tests.support.serving import RULES, Server, policy, start_scheduler

NODES = 50
ROUNDS_ALIVE = 20
# Indexes that nobody asks for are dropped at the second sweep, so growth is judged at the end.
JUDGED_SHARE = 0.3
ALLOWED_GROWTH = 0.03
GAUGES = ("cache_objects", "cache_indexes", "claims", "waiting_pods")

Json = dict[str, Any]


def new_node(number: int) -> Json:
    return node(f"n{number}", cpu=16, zone=f"z{number % 3}", labels={f"batch-{number}": "yes"})


def new_pods(number: int) -> list[Json]:
    """A spread workload, a gang, a plain pod, and one that only Pilotage rejects."""
    labels = {"app": f"app-{number}"}
    spread = {
        "maxSkew": 1,
        "topologyKey": "topology.kubernetes.io/zone",
        "whenUnsatisfiable": "ScheduleAnyway",
        "labelSelector": {"matchLabels": labels},
    }
    return [
        *(
            pod(f"web-{number}-{i}", cpu="100m", labels=labels, topologySpreadConstraints=[spread])
            for i in range(5)
        ),
        *gang(f"gang-{number}", 3, cpu="200m"),
        pod(f"plain-{number}", memory=f"{1000 + number}Ki"),
        pod(f"stuck-{number}", resources={"example.com/slot": 1}),
    ]


def churn(plane: ControlPlane, server: Server, seconds: float, rate: float) -> list[Json]:
    nodes = deque(plane.create_many(map(new_node, range(NODES))))
    alive: deque[list[Json]] = deque()
    samples: list[Json] = []
    start, created = time.monotonic(), 0
    for number in count(NODES):
        alive.append(plane.create(*new_pods(number)))
        created += len(alive[-1])
        for old in alive.popleft() if len(alive) > ROUNDS_ALIVE else ():
            plane.delete(old)
        if number % 5 == 0:
            nodes.extend(plane.create(new_node(number)))
            plane.delete(nodes.popleft())
        if (elapsed := time.monotonic() - start) >= len(samples) * seconds / 40:
            samples.append(
                {
                    "seconds": round(elapsed),
                    "MiB": round(server.metric("process_resident_memory_bytes") / 2**20, 1),
                    "bound": int(server.metric("decisions_total", outcome="bound")),
                    **{name: int(server.metric(name)) for name in GAUGES},
                }
            )
            print("  ".join(f"{key} {value}" for key, value in samples[-1].items()), flush=True)
        if elapsed >= seconds:
            break
        time.sleep(max(0, start + created / rate - time.monotonic()))
    return samples


def is_flat(samples: list[Json]) -> bool:
    judged = samples[-round(len(samples) * JUDGED_SHARE) :]
    minutes, sizes = [each["seconds"] / 60 for each in judged], [each["MiB"] for each in judged]
    slope, span = linear_regression(minutes, sizes).slope, minutes[-1] - minutes[0]
    bound = judged[-1]["bound"] - judged[0]["bound"]
    print(f"Last {span:.1f} min: {bound} pods bound, {median(sizes):.0f} MiB, {slope:+.2f} MiB/min")
    return bool(bound and slope * span <= ALLOWED_GROWTH * median(sizes))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--rate", type=float, default=15, help="new pods a second")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        stack.callback((plane := ControlPlane(folder)).stop)
        config = policy("decide", ["Slots"], load=RULES)
        server = Server(folder, "--kubeconfig", plane.kubeconfig, config=config)
        stack.callback(server.stop)
        stack.callback(start_scheduler(plane, server.scheduler_config()).stop)
        flat = is_flat(churn(plane, server, args.minutes * 60, args.rate))
    sys.exit(0 if flat else "Memory is not flat, or no pod was bound.")


if __name__ == "__main__":
    main()
