"""The ledger of claims: a choice counts from the moment that it is made.

A claim puts its pod on the node in the cluster, where every column and index sees it.
"""

import enum
import math
from collections.abc import Callable
from dataclasses import dataclass, field

from pilotage.cluster import Cluster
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

    Once the Binding is `sent`, only the API server can say how the claim ends. `checked` is
    the judge's stamp at which the claim was last known to fit.
    """

    pod: Pod
    state: State
    expires: float = math.inf
    checked: int = -1
    sent: bool = False
    end: End | None = None
    why: str = ""
    on_end: list[Callable[["Claim"], None]] = field(default_factory=list)


class Ledger:
    def __init__(self, cluster: Cluster) -> None:
        self.claims: dict[str, Claim] = {}
        self.soft: dict[str, Claim] = {}
        self.observers: list[Callable[[Claim], None]] = []
        self.version = 0
        self._cluster = cluster

    def make(self, pod: Pod, state: State, expires: float = math.inf) -> Claim:
        """Claim the node that the pod names, in place of the pod's earlier claim."""
        if earlier := self.claims.get(pod.uid):
            self.release(earlier, End.REPLACED)
        claim = self.claims[pod.uid] = Claim(pod, state, expires)
        if state.soft:
            self.soft[pod.uid] = claim
        self._cluster.place(pod)
        self.version += 1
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
        self.version += 1
        for tell in (*reversed(claim.on_end), *self.observers):
            tell(claim)

    def observe(self, old: Pod | None, new: Pod | None) -> None:
        """End a claim when the watch shows its pod bound or gone."""
        pod = new or old
        if not pod or not (claim := self.claims.get(pod.uid)):
            return
        if new and new.node_name:
            elsewhere = new.node_name != claim.pod.node_name
            why = f"the pod is already bound to {new.node_name}" if elsewhere else ""
            self.release(claim, End.REPLACED if elsewhere else End.BOUND, why)
        elif not (new and new.pending):
            self.release(claim, End.DELETED)

    def expire(self, now: float) -> None:
        for claim in [each for each in self.claims.values() if each.expires <= now]:
            self.release(claim, why=f"its {claim.state.value} place expired")
