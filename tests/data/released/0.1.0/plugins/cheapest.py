"""Prefer the node whose CPUs cost least, by a feed of prices that changes.

The feed is JSON, with an hourly price for each instance type: {"m6i.2xlarge": 0.38}
"""

import httpx
from pydantic import Field, FiniteFloat, TypeAdapter

from pilotage.framework import Arguments, NodeInfo, Plugin, Pod, Reject

INSTANCE_TYPE = "node.kubernetes.io/instance-type"
PRICES = TypeAdapter(dict[str, FiniteFloat])


class CheapestNode(Plugin):
    """Prefers the nodes with the lowest price for a CPU."""

    class Args(Arguments):
        url: str
        interval_seconds: float = Field(300, gt=0)
        max_price: float | None = Field(None, description="Pods wait rather than pay more a CPU.")

    args: Args

    def __init__(self) -> None:
        self.refresh_seconds = self.args.interval_seconds
        self.prices: dict[str, float] = {}

    def refresh(self) -> None:
        """It runs in a thread. If it fails, that is logged and the last prices stay."""
        prices = PRICES.validate_json(httpx.get(self.args.url).raise_for_status().content)
        if prices != self.prices:
            self.prices = prices
            self.changed()

    def filter(self, _pod: Pod, node: NodeInfo) -> Reject | None:
        price, most = self.price(node), self.args.max_price
        if price is not None and most is not None and price > most:
            return Reject("node(s) cost too much", detail=f"{price:.4f} a CPU", unresolvable=True)
        return None

    def score(self, _pod: Pod, node: NodeInfo) -> float:
        """CPUs for the money. A node with no price comes last."""
        price = self.price(node)
        return 0 if price is None else 1 / max(price, 1e-6)

    def price(self, node: NodeInfo) -> float | None:
        hourly = self.prices.get(node.labels.get(INSTANCE_TYPE, ""))
        return None if hourly is None else hourly * 1000 / max(node.allocatable.get("cpu", 0), 1)
