"""What parsing a pod costs grows no faster than the pod."""

import pytest

from pilotage.model import POD
from tests.support.work import allocated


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
