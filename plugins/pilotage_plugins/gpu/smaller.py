"""The largest request for GPUs that some devices could still serve."""

from bisect import bisect_left
from collections.abc import Collection, Iterator

from pilotage.framework import Fix, Pod
from pilotage_plugins.gpu.fleet import DeviceState
from pilotage_plugins.gpu.needs import CORES, GPU, MEMORY, PERCENT, Need
from pilotage_plugins.gpu.search import choices

_FIELDS = {GPU: "devices", MEMORY: "mib", PERCENT: "percent", CORES: "cores"}
MAX_STATES = 64


def smaller_requests(pod: Pod, need: Need, states: Collection[DeviceState]) -> Iterator[Fix]:
    """Each lowers one amount. Only for a pod in which one container wants GPUs."""
    if len(need.asks) > 1:
        return
    roomiest = sorted(states, key=lambda devices: -devices.free)[:MAX_STATES]
    for resource in _FIELDS:
        if pod.requests.get(resource) and (most := _most(need, _FIELDS[resource], roomiest)):
            smaller = _asking(pod, need.asks[0].container, resource, most)
            yield Fix(f"ask for at most {most} of {resource}", pod=smaller)


def _most(need: Need, field: str, states: Collection[DeviceState]) -> int:
    def too_much(amount: int) -> bool:
        ask = need.asks[0]._replace(**{field: amount})  # type: ignore[arg-type]
        return not any(choices(devices.gpus, need._replace(asks=(ask,))) for devices in states)

    return bisect_left(range(1, getattr(need.asks[0], field)), True, key=too_much)


def _asking(pod: Pod, index: int, resource: str, amount: int) -> Pod:
    containers = list(pod.spec.containers)
    requests = containers[index].requests
    containers[index] = containers[index]._replace(
        requests=type(requests)({**requests, resource: amount})
    )
    demand = pod.spec.demand.asking({resource: amount})
    return pod.with_spec(containers=tuple(containers), demand=demand)
