"""What pods ask for and pools offer, with GPUs in thousandths so that a share is a fraction."""

from collections.abc import Mapping
from contextlib import suppress

from pilotage.framework import ClusterView, NodeInfo, Pod
from pilotage.model import BadInput, Selector, format_amount, parse_amount
from pilotage_plugins.gpu import hami
from pilotage_plugins.gpu.needs import GPU, Need, need_of

Amounts = Mapping[str, int]

# Far above any real pod, and low enough for sums to stay exact as floats.
_LARGEST = 2**50


def amount_of(resource: str, quantity: object) -> int:
    return parse_amount("cpu" if resource == GPU else resource, quantity)


def natural(resource: str, amount: float) -> float:
    """In cores, GPUs and bytes."""
    value = round(amount / 1000, 3) if resource in ("cpu", GPU) else round(amount)
    return int(value) if value == int(value) else value


def shown(resource: str, amount: float) -> str:
    return f"{natural(GPU, amount):g}" if resource == GPU else format_amount(resource, int(amount))


class Measure:
    """GPUs can be `shared` only where GPUShare counts them."""

    def __init__(self, cluster: ClusterView, *, shared: bool) -> None:
        self._cluster, self._shared = cluster, shared
        self._sizes: tuple[int, list[int]] = -1, []

    def share_of(self, pod: Pod) -> Need | None:
        """What it asks of GPUs, if that may be less than whole ones."""
        need = need_of(pod) if self._shared else None
        return need if isinstance(need, Need) and not all(a.whole for a in need.asks) else None

    def of(self, pod: Pod, node: NodeInfo | None = None) -> Amounts:
        """Until it has a node, a share in MiB is measured against the smallest card that has it."""
        amounts = {name: min(each, _LARGEST) for name, each in pod.requests.items() if each}
        amounts["pods"] = 1
        if need := self.share_of(pod):
            sizes = sorted(card.mib for card in _cards(node)) if node else []
            amounts[GPU] = _thousandths(need, sizes or self._card_sizes())
        elif GPU in amounts:
            amounts[GPU] *= 1000
        return amounts

    def capacity(self, pool: Selector, resource: str) -> float:
        nodes = self._cluster.all_nodes()
        nodes = nodes.where(nodes.pick(self._cluster.matching(pool)))
        offered = nodes.allocatable(resource).astype(float)
        if resource == GPU and self._shared:
            for position, node in enumerate(nodes):
                offered[position] = len(_cards(node)) or offered[position]
        return float(offered.sum()) * (1000 if resource == GPU else 1)

    def _card_sizes(self) -> list[int]:
        if self._sizes[0] != self._cluster.nodes_version:
            cards = (card for node in self._cluster.nodes.values() for card in _cards(node))
            self._sizes = self._cluster.nodes_version, sorted({card.mib for card in cards})
        return self._sizes[1]


def _cards(node: NodeInfo) -> tuple[hami.Card, ...]:
    with suppress(BadInput):
        return hami.read_cards(node.annotations.get(hami.REGISTER, ""))
    return ()


def _thousandths(need: Need, sizes: list[int]) -> int:
    """A share is its part of the memory or of the cores, whichever is more."""
    lasting = passing = 0
    for ask in need.asks:
        size = next((each for each in sizes if each >= ask.mib), ask.mib)
        memory = -(-1000 * ask.mib // size) if ask.mib else 10 * ask.percent
        amount = ask.devices * min(max(memory, 10 * ask.cores), 1000)
        lasting, passing = (
            (lasting + amount, passing) if ask.lasting else (lasting, max(passing, amount))
        )
    return max(lasting, passing)
