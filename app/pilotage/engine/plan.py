"""A plan: where some pods will go, and which pods must leave first.

This is only the record. `planner.py` starts, changes and cancels plans.
"""

import asyncio
import enum
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from pilotage.engine.ledger import Claim, Hold, State
from pilotage.model import Pod


class Domain(NamedTuple):
    """The value of a node label that a gang must stay within, and the plugin that says so.

    `wider` has the labels and values of the domains that it lies in.
    """

    plugin: str
    key: str
    value: str
    wider: tuple[tuple[str, str], ...] = ()

    @property
    def path(self) -> tuple[tuple[str, str], ...]:
        return *self.wider, (self.key, self.value)


class Purpose(enum.Enum):
    GANG = "a gang starts"
    ADMISSION = "the queue has given a pod its turn"
    RESERVATION = "room is held while pods end by themselves"
    NOMINATION = "a pod is steered to a node, or kube-scheduler has nominated one"
    PREEMPTION = "room is held while pods leave"
    MOVES = "room is held while pods are moved out of it, one by one"
    TEARDOWN = "the survivors of a broken gang leave"


@dataclass(eq=False)
class Barrier:
    """Where a gang's members wait in /bind, until it is `opened`. Members go by UID.

    `followers` fit only once another member is bound, so kube-scheduler may never bring them here.
    No spare member can stand in for the `essential` ones, which their roles need.
    """

    followers: set[str] = field(default_factory=set)
    essential: set[str] = field(default_factory=set)
    arrived: set[str] = field(default_factory=set)
    opened: asyncio.Event = field(default_factory=asyncio.Event)


@dataclass(eq=False)
class Plan:
    """The `claims` hold its room. With fewer than `needed` of them, it is cancelled.

    `victims` leave for this plan's sake, and `awaited` pods were leaving already. Both shrink as
    the pods go. While they are going, `expires` moves on, as far as `limit`. All are by UID.

    `task` is the work that it does in the background. Cancelling the plan stops it.
    """

    purpose: Purpose
    expires: float = math.inf
    needed: int = 0
    # The gang's key, if the plan is for its members together.
    gang: str = ""
    domain: Domain | None = None
    # Of a gang with levels: those, and the domains that its subgroups keep members in.
    levels: tuple[str, ...] = ()
    domains: dict[str, Domain] = field(default_factory=dict)
    # Whom its claims give way to, if not to any higher priority.
    hold: Hold | None = None
    barrier: Barrier | None = None
    claims: dict[str, Claim] = field(default_factory=dict)
    victims: dict[str, Pod] = field(default_factory=dict)
    awaited: dict[str, Pod] = field(default_factory=dict)
    limit: float = math.inf
    # The victims that kube-scheduler or a plugin has been told to remove.
    requested: set[str] = field(default_factory=set)
    task: asyncio.Task[object] | None = None
    ended: bool = False
    # A plugin evicts the victims, and not kube-scheduler.
    evicting: bool = False
    # kube-scheduler has offered the planned node, so it has seen the victims leave.
    offered: bool = False
    # The members were recalled to name their victims.
    recalled: bool = False
    # It is written on a pod, and so survives a restart.
    saved: bool = False
    # It is told why the plan was cancelled.
    on_end: Callable[[str], None] | None = None

    @property
    def state(self) -> State:
        """That of the claims which it makes."""
        if self.purpose in (Purpose.GANG, Purpose.ADMISSION):
            return State.PLANNED
        return State.HELD if self.purpose is Purpose.RESERVATION else State.NOMINATED

    @property
    def placed(self) -> list[Pod]:
        """Its pods, each as it will be on its node."""
        return [claim.pod for claim in self.claims.values()]

    @property
    def leaving(self) -> list[Pod]:
        return [*self.victims.values(), *self.awaited.values()]

    @property
    def unrequested(self) -> list[Pod]:
        """The victims that nobody has been told to remove yet."""
        return [each for uid, each in self.victims.items() if uid not in self.requested]
