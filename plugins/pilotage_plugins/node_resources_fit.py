"""NodeResourcesFit."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from pilotage.framework import (
    Arguments,
    Fix,
    Floats,
    NodeInfo,
    Nodes,
    Plugin,
    Pod,
    Reject,
    Rejection,
    some_of,
)
from pilotage.model import format_amount, parse_amount
from pilotage_plugins.shared.allocation import ALWAYS_SCORED, Strategy, scorer

STRATEGY = "pilotage/strategy"
_STRATEGIES = {"pack": "MostAllocated", "spread": "LeastAllocated"}


class NodeResourcesFit(Plugin):
    """Keeps a pod off nodes that lack room for it, and prefers empty or full ones."""

    class Args(Arguments):
        scoring_strategy: Strategy = Strategy()
        ignored_resources: list[str] = []
        ignored_resource_groups: list[str] = []

    args: Args
    normalized = True
    recheck = "node"
    reads_only = "node and pods"

    def __init__(self) -> None:
        strategy = self.args.scoring_strategy
        self._scorers = {"": scorer(strategy)} | {
            word: scorer(strategy.model_copy(update={"type": name}))
            for word, name in _STRATEGIES.items()
        }

    def pre_filter(self, pod: Pod) -> list[tuple[str, int]] | Reject:
        if _strategy(pod) in self._scorers:
            return self._checked(pod)
        text = f"annotation {STRATEGY} must be pack or spread, not {_strategy(pod)[:63]!r}"
        return Reject(text, unresolvable=True)

    def filter_nodes(
        self, _pod: Pod, nodes: Nodes, checked: list[tuple[str, int]]
    ) -> Iterator[Rejection]:
        if np.count_nonzero(full := nodes.free("pods") < 1):
            yield Rejection(full, "Too many pods", detail=_pod_limit)
        for resource, amount in checked:
            if self.cluster.devices.count_as(resource):
                yield from self._beside_devices(resource, amount, nodes)
            elif np.count_nonzero(short := nodes.free(resource) < amount):
                text, detail = f"Insufficient {resource}", partial(_shortfall, resource, amount)
                too_small = nodes.allocatable(resource) < amount
                yield Rejection(too_small, text, detail=detail, unresolvable=True)
                yield Rejection(short ^ too_small, text, detail=detail)

    def score_nodes(self, pod: Pod, nodes: Nodes) -> Floats:
        return self._scorers.get(_strategy(pod), self._scorers[""])(pod, nodes)

    def fixes(self, pod: Pod, nodes: Nodes) -> Iterator[Fix]:
        checked = self._checked(pod)
        free = {resource: nodes.free(resource) for resource, _ in checked}
        for resource, _ in checked:
            rest_fits = nodes.free("pods") >= 1
            for other, amount in checked:
                if other != resource:
                    rest_fits &= free[other] >= amount
            most = format_amount(resource, int(free[resource].max(initial=0, where=rest_fits)))
            if 0 < (amount := parse_amount(resource, most)) < dict(checked)[resource]:
                smaller = pod.with_spec(demand=pod.spec.demand.asking({resource: amount}))
                yield Fix(f"ask for at most {most} of {resource}", pod=smaller)

    def _beside_devices(self, resource: str, amount: int, nodes: Nodes) -> Iterator[Rejection]:
        """Only a device plugin's count is judged here. Where there is none, a class may serve."""
        allocatable, requested = nodes.without_devices(resource)
        judged = allocatable > 0 if self.cluster.devices.serves(resource) else True
        short, too_small = (allocatable - requested < amount) & judged, allocatable < amount
        text, detail = f"Insufficient {resource}", partial(_shortfall, resource, amount)
        yield Rejection(short & too_small, text, detail=detail, unresolvable=True)
        yield Rejection(short & ~too_small, text, detail=detail)

    def _checked(self, pod: Pod) -> list[tuple[str, int]]:
        """The requests that count, in the order that kube-scheduler reports them."""
        requests = pod.spec.demand.of_containers
        checked = [(name, requests[name]) for name in ALWAYS_SCORED if requests.get(name)]
        if len(checked) < len(requests):
            others = sorted(name for name in requests if name not in ALWAYS_SCORED)
            checked += ((n, requests[n]) for n in others if requests[n] and self._counts(n))
        return checked

    def _counts(self, resource: str) -> bool:
        group, slash, _ = resource.partition("/")
        if not slash or "kubernetes.io/" in resource:
            return bool(slash) or resource.startswith(("hugepages-", "attachable-volumes-"))
        return not (
            resource in self.args.ignored_resources
            or group in self.args.ignored_resource_groups
            or resource in self.counted_resources
        )


def _strategy(pod: Pod) -> str:
    return pod.annotations.get(STRATEGY, "").strip().lower()


def _pod_limit(node: NodeInfo) -> str:
    return f"it has {len(node.pods)} pods, and takes {node.allocatable.get('pods', 0)}"


def _shortfall(resource: str, amount: int, node: NodeInfo) -> str:
    def shown(value: int) -> str:
        return format_amount(resource, value)

    if not (allocatable := node.node.allocatable.get(resource, 0)):
        if node.allocatable.get(resource):
            return f"needs {shown(amount)}, and the node's can be had only by a resource claim"
        return f"needs {shown(amount)}, and the node has none"
    if allocatable < amount:
        return f"needs {shown(amount)}, and the node has only {shown(allocatable)} in all"
    held = sorted((-e.spec.demand.held.get(resource, 0), e.key, e.reserved) for e in node.pods)
    holders = some_of(
        f"{key} ({shown(-share)}{', reserved' * reserved})"
        for share, key, reserved in held
        if share
    )
    free = node.free(resource)
    return (
        f"{shown(amount - free)} short: needs {shown(amount)}, "
        f"{shown(max(free, 0))} of {shown(allocatable)} free; held by {holders}"
    )
