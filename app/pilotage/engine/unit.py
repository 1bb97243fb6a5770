"""A unit: the one record of a pod or gang that waits for nodes, and of each of its members."""

import math
from collections.abc import Collection, Hashable
from dataclasses import dataclass, field
from typing import NamedTuple

from pilotage.cluster import Ints
from pilotage.engine.clock import Clock
from pilotage.engine.history import Objection
from pilotage.engine.plan import Plan, Purpose
from pilotage.engine.runtime.results import Ranked, Scores
from pilotage.framework import Reject
from pilotage.model import Pod

# The epoch of a verdict that has to be worked out again.
OUTDATED = -1
_WAITING = (Purpose.RESERVATION, Purpose.MOVES)


@dataclass(eq=False, slots=True)
class LastRejection:
    """/filter kept none of the nodes that were `offered`, which are rows of the cache.

    The pod is judged again from `due` on, whenever the epoch has moved past `judged`.
    """

    offered: Ints
    time: float
    due: float = 0
    judged: int = OUTDATED
    steers: int = 0
    # The nodes that it was steered to, and that kube-scheduler then did not offer.
    tried: set[str] = field(default_factory=set)
    # It was rejected before Pilotage started, perhaps by kube-scheduler itself.
    inherited: bool = False
    # kube-scheduler 1.34 looks for victims on the nodes that we reject, finds that it needs none,
    # and lists those nodes in the pod's condition in random order. Each new order wakes the pod.
    # Reporting the nodes as unresolvable ends that loop.
    hot_loop: bool = False
    # It fits nowhere, and waits for its turn to search for victims.
    wants_victims: bool = False
    searched: float = -math.inf


@dataclass(eq=False, slots=True)
class Ranking:
    """The `best` nodes of a pod's last attempt, and for a while the `scores` of all that fit.

    If Pilotage decided, its choice comes first, and has been audited for `objections`.
    """

    best: list[Ranked]
    scores: Scores | None = None
    objections: list[Objection] | None = None

    @property
    def decided(self) -> bool:
        return self.objections is not None


@dataclass(eq=False, slots=True)
class Member:
    """One pending pod of a unit. `plan` is the plan that holds room for it."""

    unit: "Unit"
    pod: Pod
    # The pod as /filter last got it, for the /bind that has only its UID.
    attempted: Pod | None = None
    # Fails that bind, because /prioritize has no way to report a failure.
    error: str = ""
    rejected: LastRejection | None = None
    ranking: Ranking | None = None
    plan: Plan | None = None
    # No `post_filter` is run for it before then. It is infinite while one runs.
    evict_after: float = 0
    # It is finite for a pod that the watch has not shown.
    forget_at: float = math.inf
    # Its gate is left alone before then. It is infinite once a patch is on its way.
    ungate_after: float = 0
    # Room was held for it until the time ran out, and kube-scheduler has not brought it since.
    absent: bool = False
    # The `since` of the last notice that it got as an Event.
    told: float = -math.inf
    # It replaces a pod that was moved, and may go only to this node, where its place was held.
    pinned_to: str = ""

    @property
    def on_its_way(self) -> bool:
        """Whether it has a plan that does more than wait."""
        return self.plan is not None and self.plan.purpose not in _WAITING

    @property
    def awaits_moves(self) -> bool:
        plan = self.plan or self.unit.plan
        return plan is not None and plan.purpose is Purpose.MOVES

    @property
    def planned_node(self) -> str:
        return self.plan.claims[self.pod.uid].pod.node_name if self.plan else ""

    def clear_declined(self) -> None:
        if self.unit.declined and self.unit.declined.member is self:
            self.unit.declined = None


@dataclass(eq=False, slots=True)
class Declined:
    """/preempt kept none of the `nodes` at `time`. That was last `checked` in the epoch `judged`.

    `failed_recall_node` is the node of a recall that failed, and may have left a nomination behind.
    """

    member: Member
    nodes: list[str]
    time: float
    checked: float
    judged: int
    failed_recall_node: str = ""


class Refusal(NamedTuple):
    """A gang's cached rejection, so that not every member pays for a layout of the whole gang.

    It was worked out for the member `author`, and holds for the pods of the same `jobs`.
    """

    reject: Reject
    author: str
    jobs: Collection[str]
    epoch: int
    until: float

    def stands(self, uid: str, job: str, now: float, since: int) -> bool:
        """Whether it is from the epoch `since` or later.

        Other members get it `until` then, whatever changes. Its author is evaluated again.
        """
        current = self.epoch >= since or (uid != self.author and now < self.until)
        return current and job in self.jobs


class Notice(NamedTuple):
    """Why a unit waits, for its pods' Events. It has had this `gist` `since` then.

    It was last `reviewed` then, which `took` that many seconds.
    """

    gist: Hashable = None
    text: str = ""
    since: float = -math.inf
    changes: int = 0
    reviewed: float = 0
    took: float = 0


class CoolDown(NamedTuple):
    """It is kept once it is `over`, so that the next one can be longer."""

    why: str
    seconds: float
    until: float
    over: bool = False


@dataclass(eq=False, slots=True)
class Unit:
    """A lone pod, or the pending members of a gang. `gang` is the gang's `namespace/name`.

    `plan` is for the members together. One that is placed singly has a plan of its own.
    """

    gang: str = ""
    # Counts up, and tells apart units that were created within one second.
    arrival: int = 0
    # It goes when the queue says so.
    queued: bool = False
    # The epoch of the last change to its own pods.
    changed: int = 0
    # A member has a required affinity or spread, which another pod's bind may satisfy.
    follows_binds: bool = False
    members: dict[str, Member] = field(default_factory=dict)
    plan: Plan | None = None
    # By what was asked: a place, victims for kube-scheduler, or victims to evict.
    refusals: dict[str, Refusal] = field(default_factory=dict)
    cool_down: CoolDown | None = None
    # When its verdict may change with time alone.
    review_at: float = math.inf
    declined: Declined | None = None
    notice: Notice | None = None
    recalls: int = 0
    recall_after: float = 0
    # A queue plugin has had a pod evicted for it.
    has_evicted: bool = False
    # Moves have been sought for it, and when they next may be.
    tried_moves: bool = False
    move_after: float = 0

    @property
    def evicted_in_vain(self) -> bool:
        """kube-scheduler may have a reason that we do not know, so nobody else is evicted."""
        return self.has_evicted and any(each.absent for each in self.members.values())

    def cooling_down(self, now: float) -> str:
        """Why the gang may not be planned again yet, if it may not."""
        return self.cool_down.why if self.cool_down and self.cool_down.until > now else ""

    def last_help(self, clock: Clock) -> int:
        """The epoch of the last change that could let it fit. Laying a gang out is costly."""
        if self.gang and not self.follows_binds:
            return max(clock.eased_epoch, self.changed)
        return clock.epoch
