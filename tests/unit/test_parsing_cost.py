"""What parsing a pod costs grows no faster than the pod."""

import sys
import tracemalloc

import pytest

from pilotage.model import POD


def allocated(work):
    """Bytes, counting those that are freed again, so that every copy shows."""
    total = before = 0

    def count(*_):
        nonlocal total, before
        now, peak = tracemalloc.get_traced_memory()
        total, before = total + peak - before, now
        tracemalloc.reset_peak()

    tracemalloc.start()
    sys.setprofile(count)
    try:
        work()
    finally:
        sys.setprofile(None)
        tracemalloc.stop()
    return total


def asking(resources):
    return {"resources": {"limits": {f"example.com/r{n}": 1 for n in resources}}}


def containers(count, **more):
    return [{"name": f"c{n}", **asking([n]), **more} for n in range(count)]


def spec(**fields):
    return {"spec": fields}


SHAPES = {
    "containers": lambda n: spec(containers=containers(n)),
    "init containers": lambda n: spec(initContainers=containers(n)),
    "init containers after a large sidecar": lambda n: spec(
        initContainers=[{**asking(range(n)), "restartPolicy": "Always"}, *containers(n)]
    ),
    "containers that share a name and a large status": lambda n: {
        **spec(containers=containers(n, name="same")),
        "status": {
            "containerStatuses": [
                {"name": "same", "resources": {"requests": {f"r{i}": 1 for i in range(n)}}}
            ]
        },
    },
}


@pytest.mark.parametrize("shape", SHAPES)
def test_five_times_the_pod_costs_about_five_times_as_much(shape):
    def cost(size):
        raw = {"metadata": {"name": "large"}, **SHAPES[shape](size)}
        return allocated(lambda: POD.parse(raw))

    assert cost(200) < 7 * cost(40)
