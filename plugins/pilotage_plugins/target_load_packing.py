"""TargetLoadPacking."""

from typing import Literal

import numpy as np
from pydantic import Field

from pilotage.framework import SKIP, Floats, Nodes, Pod, Skip
from pilotage.model import parse_amount
from pilotage_plugins.shared.daemons import is_daemon
from pilotage_plugins.shared.settings import Quantity
from pilotage_plugins.usage.plugin import UsagePlugin
from pilotage_plugins.usage.sample import Usage
from pilotage_plugins.usage.settings import UsageArgs


class TargetLoadPacking(UsagePlugin):
    """Fills nodes up to a target of real CPU use, and spreads beyond it."""

    class Args(UsageArgs):
        target_utilization: float = Field(40, gt=0, lt=100, description="Percent of allocatable.")
        default_requests: dict[Literal["cpu"], Quantity] = Field(
            {"cpu": "1"}, min_length=1, description="For a new pod with no request and no limit."
        )
        default_requests_multiplier: float = Field(
            1.5, gt=0, le=100, description="Times the request, for a new pod with no limit."
        )

    args: Args
    needs = ("cpu",)

    def estimate(self, pod: Pod) -> Usage:
        request, limit = pod.requests.get("cpu", 0), pod.limits.get("cpu", 0)
        # A limit below the request covers only some of the containers.
        amount = limit if limit >= request else request * self.args.default_requests_multiplier
        return {"cpu": round(amount) or parse_amount("cpu", self.args.default_requests["cpu"])}

    def pre_score(self, pod: Pod, _nodes: Nodes) -> Skip | None:
        return SKIP if is_daemon(pod) else None

    def score_nodes(self, pod: Pod, nodes: Nodes) -> Floats:
        """Trimaran's curve, rounded as Go does."""
        used, target = self.percent_with(pod, nodes)["cpu"], self.args.target_utilization
        rising = target + (100 - target) * used / target
        falling = target * np.maximum(100 - used, 0) / (100 - target)
        return np.floor(np.where(used <= target, rising, falling) + 0.5)
