"""Long work as a generator, so that a server can make decisions between its steps.

The cluster may change at every `yield`. So never yield inside a trial, and loop over copies.
"""

from collections.abc import Generator, Iterator
from typing import TypeVar

from pilotage.cluster import Cluster, NodeInfo

T = TypeVar("T")

Steps = Generator[None, None, T]


def finish(steps: Steps[T]) -> T:
    """Do all the steps without a pause."""
    while True:
        try:
            next(steps)
        except StopIteration as stop:
            result: T = stop.value
            return result


def each_node(cluster: Cluster) -> Iterator[NodeInfo]:
    """The nodes of this moment, less those that are gone when their turn comes."""
    return filter(None, map(cluster.nodes.get, list(cluster.nodes)))
