"""Whether a pod fits nowhere only because what is free lies in pieces."""

from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pilotage.engine.engine import Engine
from pilotage.engine.errors import PluginError
from pilotage.framework.upstream import DEVICES
from pilotage.insight.diagnosis.readings import Readings, gpu_resource
from pilotage.insight.steps import Steps, each_node
from pilotage.model import Pod
from pilotage.model.devices import GPU
from pilotage.model.frozen import FrozenMap


class Scatter(NamedTuple):
    """What is `free` of a resource on the `nodes` that would take the pod in all else."""

    resource: str
    free: int
    nodes: int
    largest: int


def scattered(engine: Engine, pod: Pod) -> Steps[Scatter | None]:
    counted = engine.profiles.of(pod).counted.intersection(pod.requests)
    if pod.requests.get(GPU) and engine.cluster.devices.wanted(pod):
        counted.add(GPU)
    # A pod that names a second such resource wants a share of a device.
    if len(counted) == 1 and (found := (yield from _devices_in_pieces(engine, pod, *counted))):
        return found
    for resource in [each for each in pod.requests if each not in counted]:
        with suppress(PluginError), engine.what_if.trial(pod):
            if found := _in_pieces(engine, pod, resource):
                return found
        yield
    return None


def _in_pieces(engine: Engine, pod: Pod, resource: str) -> Scatter | None:
    nodes, amount = engine.cluster.all_nodes(), pod.requests[resource]
    if not (nodes.free(resource) < amount).any():
        return None
    modest = pod.with_spec(demand=pod.spec.demand.asking({resource: 0}))
    nodes = nodes.where(engine.what_if.filter(modest, nodes).fits)
    free = np.maximum(nodes.free(resource), 0)
    # A pod that is larger than every node is too large, however the rest are laid out.
    large_enough = nodes.allocatable(resource) >= amount
    total, largest = int(free.sum(dtype=float)), int(free.max(initial=0))
    if not (large_enough.any() and largest < amount <= total):
        return None
    # Asking for less may also have slipped under a cap, so prove that room alone would do.
    roomiest = nodes[int(np.argmax(np.where(large_enough, free, -1)))]
    enough = roomiest.requested.get(resource, 0) + amount
    allocatable = FrozenMap({**roomiest.node.allocatable, resource: enough})
    engine.cluster.set_node(roomiest.name, replace(roomiest.node, allocatable=allocatable))
    if not engine.what_if.fits(pod, roomiest):
        return None
    return Scatter(resource, total, int(np.count_nonzero(free)), largest)


def _devices_in_pieces(engine: Engine, pod: Pod, resource: str) -> Steps[Scatter | None]:
    """For whole GPUs that a plugin counts, or that resource claims may ask for."""
    if (amount := pod.requests[resource]) < 2:
        return None
    readings, idle = Readings(engine), {}
    for node in each_node(engine.cluster):
        if gpu_resource(node) == resource:
            idle[node.name] = sum(
                each.healthy and not each.shares for each in readings.devices(node)
            )
        yield
    nodes = engine.cluster.all_nodes()
    plugins, would_do = engine.profiles.of(pod).plugins, np.ones(len(nodes), np.bool_)
    try:
        with engine.what_if.trial(pod):
            verdicts = engine.what_if.filter(pod, nodes, exhaustive=True)
    except PluginError:
        return None
    for plugin, each in verdicts.found:
        for_room = plugin == DEVICES or resource in plugins[plugin].resources
        if each.unresolvable or not (for_room or each.text == f"Insufficient {resource}"):
            would_do &= ~each.mask
    free = [count for node in nodes.where(would_do) if (count := idle.get(node.name))]
    if not (free and max(free) < amount <= sum(free)):
        return None
    return Scatter(resource, sum(free), len(free), max(free))
