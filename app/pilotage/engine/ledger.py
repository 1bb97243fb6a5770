"""The ledger of claims: a choice of node counts from the moment that it is made.

A claim puts its pod on the node in the cache, where every column and index sees it.
"""

import enum
import math
from collections.abc import Callable
from dataclasses import dataclass, field

from pilotage.cluster import Cluster
from pilotage.engine.clock import Clock
from pilotage.model import Pod


class State(enum.Enum):
    NOMINATED = "nominated"
    PLANNED = "planned"
    RESERVED = "reserved"
    BINDING = "binding"

    @property
    def soft(self) -> bool:
        """Whether the claim counts only against pods of equal or lower priority."""
        return self in (State.NOMINATED, State.PLANNED)


class End(enum.Enum):
    BOUND = "the pod is bound"
    REPLACED = "a newer attempt has replaced this one"
    DELETED = "the pod was deleted"
    FAILED = "the attempt failed"


@dataclass(eq=False, slots=True)
class Claim:
    """One attempt's hold on a node. A late handler has an old `Claim`, and frees nothing with it.

    Once the Binding is `sent`, only the API server can say how the claim ends. If the watch has not
    said so by `confirm_at`, the pod is read. `checked` is the `Reserver`'s stamp at which the claim
    was last known to fit.
    """

    pod: Pod
    state: State
    expires: float = math.inf
    checked: int = -1
    sent: bool = False
    confirm_at: float = math.inf
    end: End | None = None
    why: str = ""
    on_end: list[Callable[["Claim"], None]] = field(default_factory=list)


class Ledger:
    """`claims` are by the pod's UID. `soft` has those of them whose state is soft."""

    def __init__(self, cluster: Cluster, clock: Clock) -> None:
        self.claims: dict[str, Claim] = {}
        self.soft: dict[str, Claim] = {}
        self._cluster, self._clock = cluster, clock

    def make(self, pod: Pod, state: State, expires: float = math.inf) -> Claim:
        """Claim the node that the pod names, in place of the pod's earlier claim."""
        if earlier := self.claims.get(pod.uid):
            self.release(earlier, End.REPLACED)
        claim = self.claims[pod.uid] = Claim(pod, state, expires)
        if state.soft:
            self.soft[pod.uid] = claim
        self._cluster.place(pod)
        self._clock.changed()
        return claim

    def release(self, claim: Claim, end: End = End.FAILED, why: str = "") -> None:
        if claim.end:
            return
        uid = claim.pod.uid
        claim.end, claim.why = end, why or end.value
        del self.claims[uid]
        self.soft.pop(uid, None)
        if self._cluster.placed.get(uid) is claim.pod:
            self._cluster.lift(uid)
        self._clock.changed()
        for tell in claim.on_end[::-1]:
            tell(claim)

    def settle(self, uid: str, node_name: str) -> None:
        """End the claim of a pod that is no longer pending: it is bound to that node, or gone."""
        if (claim := self.claims.get(uid)) is None:
            return
        if not node_name:
            self.release(claim, End.DELETED)
        elif node_name == claim.pod.node_name:
            self.release(claim, End.BOUND)
        else:
            self.release(claim, End.REPLACED, f"the pod is already bound to {node_name}")

    def expire(self, now: float) -> None:
        for claim in [each for each in self.claims.values() if each.expires <= now]:
            self.release(claim, why=f"its {claim.state.value} place expired")

    def next_due(self) -> float:
        times = (min(each.expires, each.confirm_at) for each in self.claims.values())
        return min(times, default=math.inf)
