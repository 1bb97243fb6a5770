"""LoadAware."""

from collections.abc import Iterator
from functools import partial
from typing import Annotated

import numpy as np
from pydantic import Field

from pilotage.framework import SKIP, Finding, Floats, NodeInfo, Nodes, Pod, Rejection, Skip, some_of
from pilotage_plugins.shared.daemons import is_daemon
from pilotage_plugins.usage.plugin import UsagePlugin
from pilotage_plugins.usage.sample import RESOURCES, Resource, Usage
from pilotage_plugins.usage.settings import UsageArgs

Percentages = dict[Resource, Annotated[float, Field(ge=0, le=100)]]

# Koordinator's figures.
_FACTORS: Percentages = {"cpu": 85, "memory": 70}
_WITHOUT_REQUEST = {"cpu": 250, "memory": 200 * 2**20}


class LoadAware(UsagePlugin):
    """Keeps pods off nodes whose real use is high, and prefers those where it is low."""

    class Args(UsageArgs):
        usage_thresholds: Percentages = Field(
            {"cpu": 65, "memory": 95}, description="Percent of allocatable. 0 sets no limit."
        )
        resource_weights: dict[Resource, Annotated[int, Field(ge=1, le=100)]] = Field(
            {"cpu": 1, "memory": 1}, min_length=1, description="Each resource's part in the score."
        )
        estimated_scaling_factors: Percentages = Field(
            _FACTORS, description="The percent of its request or limit that a new pod counts as."
        )

    args: Args
    # In advise mode a pod counts only from its bind, so the last word is spoken there.
    recheck = True
    monotonic = True

    def __init__(self) -> None:
        super().__init__()
        self._thresholds = {name: most for name, most in self.args.usage_thresholds.items() if most}
        self._factors = _FACTORS | self.args.estimated_scaling_factors
        self.needs = tuple(self._thresholds | self.args.resource_weights)

    def estimate(self, pod: Pod) -> Usage:
        asked = {
            name: max(pod.requests.get(name, 0), pod.limits.get(name, 0)) for name in RESOURCES
        }
        return {
            name: round(amount * self._factors[name] / 100) if amount else _WITHOUT_REQUEST[name]
            for name, amount in asked.items()
        }

    def pre_filter(self, pod: Pod) -> Usage | Skip:
        return SKIP if is_daemon(pod) else self.estimate(pod)

    def filter_nodes(self, _pod: Pod, nodes: Nodes, estimate: Usage) -> Iterator[Rejection]:
        measured = self.measured(nodes)
        for resource, percent in self._thresholds.items():
            most = nodes.allocatable(resource) * float(percent) / 100
            # Counted in full, a large pod would be turned away by an idle cluster for ever.
            own = np.minimum(float(estimate[resource]), most / 2)
            # NaN is above nothing, so a node without a sample is never rejected.
            yield Rejection(
                measured[resource] + own > most,
                f"node(s) had {resource} usage above the threshold",
                detail=partial(self._detail, resource, estimate[resource]),
                # What a victim really uses would show only in a later sample.
                unresolvable=True,
            )

    def pre_score(self, pod: Pod, _nodes: Nodes) -> Skip | None:
        return SKIP if is_daemon(pod) else None

    def score_nodes(self, pod: Pod, nodes: Nodes) -> Floats:
        percent, weights = self.percent_with(pod, nodes), self.args.resource_weights
        full = np.zeros(len(nodes))
        for resource, weight in weights.items():
            full += np.minimum(percent[resource], 100) * weight
        return np.maximum(100 - full / sum(weights.values()), 0)

    def findings(self) -> Iterator[Finding]:
        yield from super().findings()
        nodes = self.cluster.all_nodes()
        measured = self.measured(nodes)
        for resource, percent in self._thresholds.items():
            busy: list[str] = []
            filling: list[str] = []
            most = nodes.allocatable(resource) * float(percent) / 100
            for node in nodes.where(measured[resource] > most):
                used = self.forecast.samples[node.name].usage[resource]
                over = 100 * used > percent * node.allocatable.get(resource, 0)
                (busy if over else filling).append(node.name)
            if busy:
                yield Finding(
                    f"{len(busy)} node(s) use over {percent:g}% of their {resource}",
                    advice="They take no new pods. Raise their pods' requests to match real use.",
                    details=(some_of(sorted(busy), 10),),
                )
            if filling:
                yield Finding(
                    f"{len(filling)} node(s) keep their {resource} for pods that are starting",
                    advice="They take no new pods until those have run and been measured.",
                    details=(some_of(sorted(filling), 10),),
                    severity="info",
                )

    def _detail(self, resource: Resource, own: int, node: NodeInfo) -> str:
        def shown(amount: int) -> str:
            return f"{100 * amount / max(node.allocatable.get(resource, 0), 1):.0f}%"

        parts = [f"{shown(self.forecast.samples[node.name].usage[resource])} measured"]
        if late := self.forecast.unsampled(node.name):
            parts.append(
                f"{shown(sum(each[resource] for each in late))} for {len(late)} new pod(s)"
            )
        limit = self._thresholds[resource]
        return f"{', '.join(parts)} and {shown(own)} for this pod; the threshold is {limit:g}%"
