"""ImageLocality."""

from functools import reduce

import numpy as np

from pilotage.framework import Ints, Nodes, Plugin, Pod

# Images that add up to less than the first count for nothing, and the second, for each
# container, earns the full score.
_SMALLEST = 23 * 2**20
_LARGEST = 1000 * 2**20


class ImageLocality(Plugin):
    """Prefers nodes that have the pod's images, the more so the more nodes have them."""

    normalized = True

    def score_nodes(self, pod: Pod, nodes: Nodes) -> Ints:
        images, version = [each.image for each in pod.spec.containers], self.cluster.version
        mounted = pod.spec.image_volumes if version >= (1, 36) else ()
        worths = (self._worth(each, nodes) for each in (*images, *mounted))
        if not (present := [each for each in worths if each is not None]):
            return np.zeros(len(nodes), np.int64)
        largest = _LARGEST * (len(images) + len(mounted) * (version >= (1, 37)))
        above = np.maximum(reduce(np.add, present) - _SMALLEST, 0)
        scores: Ints = np.minimum(100 * above // (largest - _SMALLEST), 100)
        return scores

    def _worth(self, image: str, nodes: Nodes) -> Ints | None:
        name = image if image.rfind(":") > image.rfind("/") else f"{image}:latest"
        sizes = self.cluster.groups(("image", name), lambda node: node.images.get(name))
        if len(sizes.values) == 1:
            return None
        has_it = sizes.codes.astype(np.bool_)
        # Where nodes disagree about the size, kube-scheduler keeps the first that it saw.
        size = sizes.values[sizes.codes[has_it.argmax()]] or 0
        share = np.count_nonzero(has_it) / len(self.cluster.nodes)
        return nodes.pick(has_it) * min(int(size * share), 2**45)
