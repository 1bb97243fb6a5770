"""Scoring nodes by how full a pod would leave them, as NodeResourcesFit does."""

from collections.abc import Callable
from itertools import pairwise
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import AfterValidator, Field, model_validator

from pilotage.framework import Arguments, Floats, Nodes, Pod
from pilotage_plugins.shared.scaling import whole_percent

StrategyName = Literal["LeastAllocated", "MostAllocated", "RequestedToCapacityRatio"]
# Any other resource counts in a score only for the pods that ask for it.
ALWAYS_SCORED = ("cpu", "memory", "ephemeral-storage")


class Weighted(Arguments):
    name: str
    weight: Annotated[int, Field(ge=0, le=100), AfterValidator(lambda weight: weight or 1)] = 1


CPU_AND_MEMORY = [Weighted(name="cpu"), Weighted(name="memory")]
ScoredResources = Annotated[list[Weighted], AfterValidator(lambda given: given or CPU_AND_MEMORY)]


class ShapePoint(Arguments):
    utilization: int = Field(0, ge=0, le=100)
    score: int = Field(0, ge=0, le=10)


class Ratio(Arguments):
    shape: list[ShapePoint] = Field(min_length=1)

    @model_validator(mode="after")
    def _rising(self) -> Self:
        if any(a.utilization >= b.utilization for a, b in pairwise(self.shape)):
            raise ValueError("shape: utilization must rise from point to point")
        return self

    def curve(self) -> Floats:
        """The score for each whole percent. Go's division rounds towards zero."""
        points = [(point.utilization, point.score * 10) for point in self.shape]
        curve = np.full(101, float(points[-1][1]))
        curve[: points[0][0] + 1] = points[0][1]
        for (x0, y0), (x1, y1) in pairwise(points):
            curve[x0 : x1 + 1] = y0 + np.trunc((y1 - y0) * np.arange(x1 - x0 + 1) / (x1 - x0))
        return curve


class Strategy(Arguments):
    type: StrategyName = "LeastAllocated"
    resources: ScoredResources = CPU_AND_MEMORY
    requested_to_capacity_ratio: Ratio | None = None

    @model_validator(mode="after")
    def _has_shape(self) -> Self:
        if self.type == "RequestedToCapacityRatio" and not self.requested_to_capacity_ratio:
            raise ValueError("requestedToCapacityRatio.shape is missing")
        return self


def scorer(strategy: Strategy) -> Callable[[Pod, Nodes], Floats]:
    ratio = strategy.requested_to_capacity_ratio
    curve = ratio.curve() if ratio and strategy.type == "RequestedToCapacityRatio" else None
    least = strategy.type == "LeastAllocated"
    resources = [(each.name, each.weight) for each in strategy.resources]

    def score(pod: Pod, nodes: Nodes) -> Floats:
        asked = pod.spec.demand.padded_requests
        total, weights = np.zeros(len(nodes)), np.zeros(len(nodes))
        for name, weight in resources:
            if not asked.get(name) and name not in ALWAYS_SCORED:
                continue
            allocatable = nodes.allocatable(name)
            used = np.minimum(nodes.requested(name, padded=True) + asked.get(name, 0), allocatable)
            part = whole_percent(allocatable - used if least else used, allocatable)
            counted = allocatable > 0
            if curve is not None:
                part = curve.take(part.astype(np.int64)) * counted
                counted = part > 0
            total += part if weight == 1 else part * weight
            weights += counted if weight == 1 else counted * weight
        total /= np.maximum(weights, 1)
        return np.floor(total if curve is None else total + 0.5)

    return score
