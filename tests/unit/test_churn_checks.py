"""Each of the churn's checks finds its fault in a written history, and passes the near miss."""

import pytest

from tests.support.churn import checks
from tests.support.churn.history import GPU, Node, Pod, State

NODES = {
    "gpu-1": Node({"cpu": 8, GPU: 4}, checks.QUOTA_NODES | {"rack": "a"}, open=True),
    "gpu-2": Node({"cpu": 8, GPU: 4}, checks.QUOTA_NODES | {"rack": "b"}, open=True),
    "spot": Node({"cpu": 8}, checks.SHARE_NODES, open=True),
}


def pod(name, node="", namespace="default", cpu=1, gpu=0, priority=0, **more):
    asks = {"cpu": cpu} | ({GPU: gpu} if gpu else {})
    return Pod(name, namespace, name.partition("-")[0], asks, {}, priority, node=node, **more)


def history(*pods, **change):
    """A minute after all the pods are there, the first one changes."""
    state = State(0, {each.name: each for each in pods}, NODES, {"web": 5}, {})
    changed = state.pods | {pods[0].name: pods[0]._replace(**change)}
    return [state, state, state._replace(time=60, pods=changed, changed=pods[0].name)]


@pytest.mark.parametrize(
    ("pods", "node", "fault"),
    [
        ([pod("a", cpu=5), pod("b", "spot", cpu=4)], "spot", "9 of 8 cpu"),
        ([pod("a", "", "ml", gpu=4), pod("b", "gpu-2", "ml", gpu=4)], "gpu-1", "8 of 7 GPUs"),
        ([pod(f"web-{i}", "spot" * bool(i), "shop") for i in range(3)], "spot", "3 replicas"),
    ],
)
def test_a_limit_that_is_exceeded(pods, node, fault):
    [found] = checks.limits_exceeded(history(*pods, node=node))
    assert fault in found
    assert not list(checks.limits_exceeded(history(*pods[:-1], node=node)))


@pytest.mark.parametrize(
    ("pods", "faults"),
    [
        ([pod("a", gpu=4)], ["pod left waiting"]),
        ([pod("a", gpu=5)], []),
        ([pod(f"g-{i}", gpu=4, size=2) for i in range(2)], ["gang left short"]),
        ([pod(f"g-{i}", gpu=4, size=2, topology="rack") for i in range(2)], []),
        ([pod(f"g-{i}", gpu=4, size=3) for i in range(3)], []),
        ([pod("g-0", "gpu-1", gpu=4, size=2), pod("g-1", gpu=4, size=2)], ["gang left short"]),
    ],
)
def test_what_is_left_waiting(pods, faults):
    assert [each.partition(":")[0] for each in checks.left_waiting(history(*pods)[0])] == faults


@pytest.mark.parametrize(
    ("others", "needless"),
    [
        ([pod("b", "gpu-2", gpu=4), pod("p", gpu=4, priority=1)], False),
        ([pod("p", gpu=4, priority=1)], True),
        ([pod("b", "gpu-2", gpu=4, terminating=True), pod("p", gpu=4, priority=1)], True),
        ([pod("b", "gpu-2", gpu=4), pod("p", gpu=4)], True),
        ([pod(f"g-{i}", gpu=4, priority=1, size=2) for i in range(2)], False),
        ([pod(f"g-{i}", gpu=4, priority=1, size=3) for i in range(3)], True),
    ],
)
def test_a_victim_that_was_not_needed(others, needless):
    states = history(pod("victim", "gpu-1", gpu=4), *others, victim=True)
    assert bool(list(checks.needless_victims(states))) == needless


def test_a_pod_that_was_being_deleted_is_no_victim():
    assert checks.victims(history(pod("a", "spot"), victim=True, terminating=True))
    assert not checks.victims(history(pod("a", "spot", terminating=True), victim=True))
