"""Some of the cluster's nodes, in an order, to be judged all at once."""

from collections.abc import Iterator
from typing import TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from pilotage.cluster.arrays import Ints, Mask
from pilotage.cluster.columns import DEVICES, PADDED, Columns
from pilotage.cluster.node_info import NodeInfo

S = TypeVar("S", bound=np.generic)


class Nodes:
    """Every array that this returns has one value for each of its nodes, in its order."""

    __slots__ = ("_columns", "rows")

    def __init__(self, columns: Columns, rows: Ints) -> None:
        self._columns = columns
        self.rows = rows

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, position: int) -> NodeInfo:
        return cast(NodeInfo, self._columns.infos[self.rows[position]])

    def __iter__(self) -> Iterator[NodeInfo]:
        return cast(Iterator[NodeInfo], map(self._columns.infos.__getitem__, self.rows.tolist()))

    def pick(self, column: NDArray[S]) -> NDArray[S]:
        """These nodes' values, out of a column of the whole cluster."""
        return column.take(self.rows)

    def where(self, mask: Mask) -> "Nodes":
        return (
            self
            if np.count_nonzero(mask) == len(mask)
            else Nodes(self._columns, self.rows.compress(mask))
        )

    def at(self, positions: Ints) -> "Nodes":
        return Nodes(self._columns, self.rows[positions])

    def allocatable(self, resource: str) -> Ints:
        return self._columns.allocatable[resource].take(self.rows)

    def requested(self, resource: str, *, padded: bool = False) -> Ints:
        """With `padded`, a container that asks for no CPU or memory counts with a default."""
        name = PADDED.get(resource, resource) if padded else resource
        return self._columns.requested[name].take(self.rows)

    def without_devices(self, resource: str) -> tuple[Ints, Ints]:
        """What is allocatable and requested, leaving out devices and resource claims (DRA)."""
        part = resource + DEVICES
        allocatable = self.allocatable(resource) - self.allocatable(part)
        return allocatable, self.requested(resource) - self.requested(part)

    def free(self, resource: str) -> Ints:
        return self.allocatable(resource) - self.requested(resource)
