"""What the pipeline found for one pod on some nodes."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from pilotage.cluster import Floats, Mask, NodeInfo, Nodes
from pilotage.framework import Reject, Rejection
from pilotage.model.limits import LONGEST_DETAIL, clipped


class Failure(NamedTuple):
    """The nodes that share a set of reasons."""

    mask: Mask
    texts: tuple[str, ...]
    unresolvable: bool

    @property
    def text(self) -> str:
        return clipped(", ".join(self.texts))


class Verdicts:
    """`found` has each plugin's rejections, in the order that kube-scheduler would report them."""

    __slots__ = ("fits", "found", "nodes")

    def __init__(self, nodes: Nodes) -> None:
        self.nodes = nodes
        self.found: list[tuple[str, Rejection]] = []
        self.fits: Mask = np.ones(len(nodes), np.bool_)

    def add(self, plugin: str, rejection: Rejection) -> None:
        rejection.text = clipped(rejection.text)
        ahead = sum(each.early for _, each in self.found) if rejection.early else len(self.found)
        self.found.insert(ahead, (plugin, rejection))
        self.fits &= ~rejection.mask

    def reject_all(self, plugin: str, reject: Reject) -> None:
        self.add(
            plugin,
            Rejection(
                np.ones(len(self.nodes), np.bool_),
                reject.text,
                detail=lambda _: reject.detail,
                unresolvable=reject.unresolvable,
                early=True,
            ),
        )

    @property
    def feasible(self) -> int:
        return int(np.count_nonzero(self.fits)) if self.found else len(self.nodes)

    @property
    def unresolvable(self) -> Mask:
        masks = (each.mask for _, each in self.found if each.unresolvable)
        return reduce(np.logical_or, masks, np.zeros(len(self.nodes), np.bool_))

    def failures(self) -> Iterator[Failure]:
        """Each rejected node once, under the reasons of the first plugin that rejected it."""
        left = ~self.fits
        for _, group in groupby(self.found, key=itemgetter(0)):
            parts: list[Failure] = []
            seen = np.zeros_like(left)
            for _, each in group:
                mask = each.mask & left
                if parts and (mask & seen).any():
                    parts = [piece for part in parts for piece in _split(part, each)]
                parts.append(Failure(mask & ~seen, (each.text,), each.unresolvable))
                seen |= mask
            yield from (part for part in parts if np.count_nonzero(part.mask))
            left &= ~seen

    def counts(self) -> Counter[str]:
        counts: Counter[str] = Counter()
        for failure in self.failures():
            counts.update(dict.fromkeys(failure.texts, int(np.count_nonzero(failure.mask))))
        return counts

    def by_plugin(self) -> dict[str, int]:
        """How many nodes each plugin was the first to reject."""
        counts, left = Counter[str](), ~self.fits
        for plugin, each in self.found:
            counts[plugin] += int(np.count_nonzero(each.mask & left))
            left &= ~each.mask
        return dict(+counts)

    def message(self) -> str:
        """In the words of kube-scheduler's FailedScheduling event."""
        reasons = ", ".join(sorted(f"{count} {text}" for text, count in self.counts().items()))
        reasons = clipped(reasons, LONGEST_DETAIL)
        available = f"{self.feasible}/{len(self.nodes)} nodes are available"
        return f"{available}: {reasons}." if reasons else f"{available}."


def _split(part: Failure, each: Rejection) -> list[Failure]:
    texts = tuple(dict.fromkeys((*part.texts, each.text)))
    both = Failure(part.mask & each.mask, texts, part.unresolvable or each.unresolvable)
    return [
        piece for piece in (both, part._replace(mask=part.mask & ~each.mask)) if piece.mask.any()
    ]


class Ranked(NamedTuple):
    node: str
    total: float
    scores: dict[str, float]


@dataclass(slots=True)
class Scores:
    """Weighted. A plugin that skipped the pod is absent."""

    nodes: Nodes
    by_plugin: dict[str, Floats]
    total: Floats

    @classmethod
    def none(cls, nodes: Nodes) -> "Scores":
        return cls(nodes, {}, np.zeros(len(nodes)))

    def where(self, mask: Mask) -> "Scores":
        by_plugin = {name: each[mask] for name, each in self.by_plugin.items()}
        return Scores(self.nodes.where(mask), by_plugin, self.total[mask])

    def of(self, node: NodeInfo) -> Ranked | None:
        here = self.nodes.rows == node.row
        return self.at(position) if here[position := int(here.argmax())] else None

    def at(self, position: int) -> Ranked:
        scores = {name: _plain(each.item(position)) for name, each in self.by_plugin.items()}
        return Ranked(self.nodes[position].name, _plain(self.total.item(position)), scores)

    def best(self, count: int, first: int | None = None) -> list[Ranked]:
        """`first` is the position of a node to put before the others."""
        left, ranked = self.total.copy(), list[Ranked]()
        for _ in range(min(count, len(left))):
            position = int(left.argmax()) if ranked or first is None else first
            ranked.append(self.at(position))
            left[position] = -1
        return ranked


def _plain(score: float) -> float:
    return int(score) if score.is_integer() else round(score, 3)
