"""The ledger of claims: a choice of node counts from the moment that it is made.

A claim puts its pod on the node in the cache, where every column and index sees it.
"""

import enum
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from pilotage.cluster import Cluster
from pilotage.engine.clock import Clock
from pilotage.model import Pod


class State(enum.Enum):
    HELD = "held"
    NOMINATED = "nominated"
    PLANNED = "planned"
    RESERVED = "reserved"
    BINDING = "binding"

    @property
    def soft(self) -> bool:
        """Whether the claim gives way to some pods."""
        return self in (State.HELD, State.NOMINATED, State.PLANNED)


class Hold(Protocol):
    """Whom a soft claim gives way to."""

    def yields_to(self, pod: Pod) -> bool: ...


class UpTo(NamedTuple):
    """The room is held against pods of this priority or lower."""

    priority: int

    def yields_to(self, pod: Pod) -> bool:
        return pod.spec.priority > self.priority


# The highest priority that a user's PriorityClass may have.
ALL_BUT_SYSTEM_CRITICAL = UpTo(1_000_000_000)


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
    hold: Hold | None = None
    checked: int = -1
    sent: bool = False
    confirm_at: float = math.inf
    end: End | None = None
    why: str = ""
    on_end: list[Callable[["Claim"], None]] = field(default_factory=list)


class Ledger:
    """`claims` are by the pod's UID. `soft` has the soft ones, and `by_hold` groups those.

    `observers` are told of each claim that is made or released.
    """

    def __init__(self, cluster: Cluster, clock: Clock) -> None:
        self.claims: dict[str, Claim] = {}
        self.soft: dict[str, Claim] = {}
        self.by_hold: dict[Hold, dict[str, Claim]] = {}
        self.nominated: set[str] = set()
        self.observers: list[Callable[[Claim], None]] = []
        self._cluster, self._clock = cluster, clock

    def make(
        self, pod: Pod, state: State, expires: float = math.inf, hold: Hold | None = None
    ) -> Claim:
        """Claim the node that the pod names, in place of the pod's earlier claim."""
        if earlier := self.claims.get(pod.uid):
            stays = earlier.pod.node_name == pod.node_name and earlier.state is not State.HELD
            self._end(earlier, End.REPLACED, "", frees=not stays)
        claim = self.claims[pod.uid] = Claim(pod, state, expires)
        if state.soft:
            claim.hold = hold or UpTo(pod.spec.priority)
            self.soft[pod.uid] = self.by_hold.setdefault(claim.hold, {})[pod.uid] = claim
        if state is State.NOMINATED:
            self.nominated.add(pod.uid)
        self._cluster.place(pod)
        self._clock.changed()
        for tell in self.observers:
            tell(claim)
        return claim

    def release(self, claim: Claim, end: End = End.FAILED, why: str = "") -> None:
        if not claim.end:
            self._end(claim, end, why, frees=end is not End.BOUND)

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

    def _end(self, claim: Claim, end: End, why: str, *, frees: bool) -> None:
        uid = claim.pod.uid
        claim.end, claim.why = end, why or end.value
        del self.claims[uid]
        if claim.hold:
            del self.soft[uid], self.by_hold[claim.hold][uid]
            self.nominated.discard(uid)
            if not self.by_hold[claim.hold]:
                del self.by_hold[claim.hold]
        if self._cluster.placed.get(uid) is claim.pod:
            self._cluster.lift(uid)
        (self._clock.eased if frees else self._clock.changed)()
        for tell in (*self.observers, *claim.on_end[::-1]):
            tell(claim)
