"""Whether a pod fits nowhere only because what is free lies in pieces."""

from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pilotage.engine.diagnosis.steps import Steps
from pilotage.engine.errors import PluginError
from pilotage.engine.judge import Judge
from pilotage.model import Pod
from pilotage.model.frozen import FrozenMap


class Scatter(NamedTuple):
    """What is `free` of a resource on the `nodes` that would take the pod in all else."""

    resource: str
    free: int
    nodes: int
    largest: int


def scattered(judge: Judge, pod: Pod) -> Steps[Scatter | None]:
    for resource in pod.requests:
        with suppress(PluginError), judge.view(pod):
            if found := _in_pieces(judge, pod, resource):
                return found
        yield
    return None


def _in_pieces(judge: Judge, pod: Pod, resource: str) -> Scatter | None:
    nodes, amount = judge.cluster.all_nodes(), pod.requests[resource]
    if not (nodes.free(resource) < amount).any():
        return None
    modest = pod.with_spec(demand=pod.spec.demand.asking({resource: 0}))
    nodes = nodes.where(judge.filter(modest, nodes).fits)
    free = np.maximum(nodes.free(resource), 0)
    # A pod that is larger than every node is too large, however the rest are laid out.
    large_enough = nodes.allocatable(resource) >= amount
    total, largest = int(free.sum(dtype=float)), int(free.max(initial=0))
    if not (large_enough.any() and largest < amount <= total):
        return None
    # Asking for less may also have slipped under a cap, so prove that room alone would do.
    roomiest = nodes[int(np.argmax(np.where(large_enough, free, -1)))]
    enough = roomiest.requested.get(resource, 0) + amount
    allocatable = FrozenMap({**roomiest.allocatable, resource: enough})
    judge.cluster.set_node(roomiest.name, replace(roomiest.node, allocatable=allocatable))
    if not judge.fits(pod, roomiest):
        return None
    return Scatter(resource, total, int(np.count_nonzero(free)), largest)
