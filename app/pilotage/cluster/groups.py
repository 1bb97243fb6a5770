"""Nodes grouped by a property, so that a question is asked once for each distinct value."""

from collections.abc import Callable, Hashable, Iterable
from typing import Generic, TypeVar

import numpy as np

from pilotage.cluster.arrays import Ints, Mask
from pilotage.cluster.node_info import NodeInfo
from pilotage.model import Node
from pilotage.model.selectors import Requirement

V = TypeVar("V", bound=Hashable)


class Groups(Generic[V]):
    """`codes` is a column of indexes into `values`. Code 0 stands for `None`, and for no node.

    A value stays listed for a while after the last node that had it is gone.
    """

    def __init__(self, read: Callable[[Node], V | None], infos: Iterable[NodeInfo], size: int):
        self._read = read
        self._code_of: dict[V | None, int] = {None: 0}
        self.codes: Ints = np.zeros(size, np.int64)
        known = self._code_of
        found = {info.row: value for info in infos if (value := read(info.node)) is not None}
        self.codes[list(found)] = [known.setdefault(each, len(known)) for each in found.values()]
        self.values: list[V | None] = list(known)

    def update(self, row: int, node: Node | None) -> None:
        value = None if node is None else self._read(node)
        code = self._code_of.setdefault(value, len(self.values))
        if code == len(self.values):
            self.values.append(value)
        self.codes[row] = code

    def code_of(self, value: V) -> int:
        return self._code_of.get(value, 0)

    def among(self, values: Iterable[V]) -> Mask:
        """The column of the nodes that have one of these values."""
        table = np.zeros(len(self.values), np.bool_)
        table[[code for value in values if (code := self._code_of.get(value))]] = True
        return table.take(self.codes)

    def table(self, measure: Callable[[V], int]) -> Ints:
        """A number for each code, to index with `codes`. It is 0 for code 0."""
        return np.array([0 if each is None else measure(each) for each in self.values], np.int64)

    def totals(self, column: Ints | Mask) -> Ints:
        """A column's sum for each code, to index with `codes`."""
        return np.bincount(self.codes, column, len(self.values)).astype(np.int64)


def satisfying(labels: Groups[str], requirement: Requirement) -> Mask:
    """The column of the nodes whose label meets a requirement."""
    match requirement.operator:
        case "In":
            return labels.among(requirement.values)
        case "NotIn":
            return ~labels.among(requirement.values)
        case "Exists":
            return labels.codes > 0
        case "DoesNotExist":
            return np.logical_not(labels.codes)
    return labels.table(requirement.accepts).take(labels.codes) > 0
