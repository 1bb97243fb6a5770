"""The mix of GPU pods, learnt from those that were placed or offered."""

from collections import Counter, OrderedDict
from typing import NamedTuple

from pilotage.framework import Pod
from pilotage_plugins.gpu.needs import Need, need_with_claims
from pilotage_plugins.shared.daemons import is_daemon

WINDOW = 20_000


class Shape(NamedTuple):
    """`reach` stands for all that limits a pod to certain nodes. `None` is no limit."""

    cpu: int
    memory: int
    need: Need
    reach: object


class Mix:
    """The last `WINDOW` pods. Each counts once, however often a trial or a retry shows it."""

    def __init__(self) -> None:
        self.counts: Counter[Shape] = Counter()
        self.samples: dict[Shape, Pod] = {}
        self.learnt = 0
        self._seen: OrderedDict[str, Shape] = OrderedDict()

    def learn(self, pod: Pod) -> None:
        if pod.uid in self._seen or not (need := need_with_claims(pod)) or is_daemon(pod):
            return
        spec, requests = pod.spec, pod.requests
        reach = spec.node_selector, spec.node_affinity.required, spec.tolerations
        shape = Shape(requests.get("cpu", 0), requests.get("memory", 0), need, reach)
        self._seen[pod.uid] = shape
        self.samples.setdefault(shape, pod)
        self.counts[shape] += 1
        self.learnt += 1
        if len(self._seen) > WINDOW:
            _, old = self._seen.popitem(last=False)
            self.counts[old] -= 1
            if not self.counts[old]:
                del self.counts[old], self.samples[old]
