"""Counting the GPUs of a resource claim once, however many placed pods share it."""

from collections.abc import Iterator

from pilotage.cluster.node_info import NodeInfo
from pilotage.model import Pod


class Sharing:
    """They count for the claim's first pod, and for the next when that one leaves."""

    def __init__(self) -> None:
        self._sharers: dict[str, dict[str, None]] = {}
        # By UID, each pod as it was counted.
        self._counted: dict[str, tuple[Pod, NodeInfo]] = {}

    def first(self, claim_key: str, but: str = "") -> Pod | None:
        """A placed pod that has this claim, other than the one with the UID `but`."""
        others = (uid for uid in self._sharers.get(claim_key, ()) if uid != but)
        return next((self._counted[uid][0] for uid in others), None)

    def counts(self, pod: Pod, node: NodeInfo, sign: int) -> Iterator[tuple[Pod, NodeInfo, int]]:
        """What to count in the place of a pod that comes (sign 1) or leaves (sign -1)."""
        keys = pod.spec.shared_claims
        if sign > 0:
            for key in keys:
                self._sharers.setdefault(key, {})[pod.uid] = None
            yield *self._record(pod, node), 1
            return
        heirs: dict[str, None] = {}
        for key in keys:
            sharers = self._sharers[key]
            was_first = next(iter(sharers)) == pod.uid
            del sharers[pod.uid]
            if not sharers:
                del self._sharers[key]
            elif was_first:
                heirs[next(iter(sharers))] = None
        yield *self._counted.pop(pod.uid), -1
        for uid in heirs:
            yield *self._counted[uid], -1
            yield *self._record(*self._counted[uid]), 1

    def as_counted(self, pod: Pod) -> Pod:
        return self._counted[pod.uid][0] if pod.spec.shared_claims else pod

    def _record(self, pod: Pod, node: NodeInfo) -> tuple[Pod, NodeInfo]:
        keys = pod.spec.shared_claims
        carried = [key for key in keys if next(iter(self._sharers[key])) == pod.uid]
        self._counted[pod.uid] = pod.claiming(pod.spec.claimed, carried), node
        return self._counted[pod.uid]
