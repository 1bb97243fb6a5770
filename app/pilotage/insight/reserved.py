"""Looking at nodes as they are, without the pods that have only reserved them."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from pilotage.cluster import Cluster


@contextmanager
def without_reservations(cluster: Cluster, node_names: Iterable[str]) -> Iterator[None]:
    """A trial. Do not await or yield inside."""
    with cluster.trial():
        for node in filter(None, map(cluster.nodes.get, node_names)):
            for pod in [each for each in node.pods if each.reserved]:
                cluster.lift(pod.uid)
        yield
