"""What is asked of a gang's layout, and what comes of it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from pilotage.cluster import Floats, NodeInfo, Nodes
from pilotage.engine.plan import Domain
from pilotage.engine.runtime.results import Verdicts
from pilotage.framework import Gang
from pilotage.model import Pod

# Goes back to the moment at which it was made.
Rewind = Callable[[], None]


class GangRequest(NamedTuple):
    """Place `needed` of the `members`, the earlier ones first among equals.

    `value` is that of the gang's `topology`, if it is settled. `fellows` have their nodes already.
    """

    key: str
    plugin: str
    members: list[Pod]
    needed: int
    gang: Gang = Gang(1)
    value: str | None = None
    fellows: Sequence[Pod] = ()

    @property
    def weakest(self) -> Pod:
        """The gang can count only on the room that this member may take."""
        return min(self.members, key=lambda each: each.priority)


class RoomMaker(Protocol):
    """Takes victims off their nodes, for a member that fits nowhere."""

    @property
    def cost(self) -> tuple[float, ...]:
        """That of all the victims so far."""

    @property
    def exhausted(self) -> bool: ...

    @property
    def settles(self) -> bool:
        """Whether to take the best that is known, and look no further."""

    def make_room(self, pod: Pod, nodes: Nodes) -> NodeInfo | None: ...

    def outlook(self, pod: Pod, nodes: Nodes) -> tuple[Floats, Floats]:
        """For each node, the most such pods that it could make room for, and how dear that is."""

    def checkpoint(self) -> Rewind:
        """To forget the victims that are taken from now on."""


@dataclass
class GangLayout:
    """The members that found a node, and what kept the first of the others out.

    `left_out` has those that the filters refused, and `plugins` the filters that did so for a
    reason that could pass. A gang with levels is placed whole or not at all, and says how many
    members `would_fit`, and how `arranged`.
    """

    domain: Domain | None
    placed: list[Pod] = field(default_factory=list)
    obstacle: str = ""
    detail: str = ""
    left_out: list[Pod] = field(default_factory=list)
    plugins: set[str] = field(default_factory=set)
    would_fit: int = 0
    arranged: str = ""

    @property
    def fitting(self) -> int:
        return max(len(self.placed), self.would_fit)

    def blame(self, member: Pod, verdicts: Verdicts) -> None:
        self.left_out.append(member)
        self.plugins.update(plugin for plugin, each in verdicts.found if not each.unresolvable)
        if not self.obstacle:
            commonest = verdicts.counts().most_common(3)
            self.obstacle = ", ".join(sorted(text for text, _ in commonest)) or "no nodes"
            self.detail = f"{member.key}: {verdicts.message()}"
