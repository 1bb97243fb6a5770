"""One call as a recording keeps it: the answer, and what it depended on beside the cluster.

These classes are part of the recording's format. Pods go by UID, and nodes by name.
"""

from dataclasses import dataclass, field
from typing import Any, Literal

from pilotage.cluster import Nodes
from pilotage.engine.runtime.results import Verdicts


@dataclass(slots=True)
class Refused:
    """The nodes that one plugin was the first to reject, for one reason."""

    plugin: str
    text: str
    nodes: list[str]


@dataclass(slots=True)
class Answer:
    """`best` is the node that was decided on, or those with the top score."""

    fit: list[str] = field(default_factory=list)
    refused: list[Refused] = field(default_factory=list)
    best: list[str] = field(default_factory=list)
    # For /prioritize: the points of each of `fit`.
    points: list[int] = field(default_factory=list)
    # For /preempt: all that are to leave for the pod or its gang.
    victims: list[str] = field(default_factory=list)
    failed_plugin: str = ""
    error: str = ""

    @property
    def offered(self) -> list[str]:
        return [*self.fit, *(name for each in self.refused for name in each.nodes)]

    def refusal_of(self, node: str) -> Refused | None:
        return next((each for each in self.refused if node in each.nodes), None)


@dataclass(slots=True)
class Held:
    """A claim. A soft one is held against pods of `up_to` priority, but for a reservation's."""

    node: str
    state: Literal["held", "nominated", "planned", "reserved", "binding"]
    annotations: dict[str, str] = field(default_factory=dict)
    up_to: int | None = None
    sent: bool = False


@dataclass(slots=True)
class Call:
    """The verb `plan` is the choice of nodes for a gang or a queued pod, ahead of their calls."""

    verb: Literal["filter", "prioritize", "preempt", "bind", "plan"]
    time: float
    pod: str
    uid: str
    answer: Answer = field(default_factory=Answer)
    # The claims that have changed since the last call. Those that have ended are `None`.
    claims: dict[str, Held | None] = field(default_factory=dict)
    # Plugins' outside data that has changed since then, by plugin and profile.
    data: dict[str, dict[str, Any]] = field(default_factory=dict)
    # The reservations' claims that gave way to this pod.
    lent: list[str] = field(default_factory=list)
    # The node that a plan held for the pod. `admitted` says that it was more than a reservation.
    planned: str = ""
    admitted: bool = False
    # Its gang was starting, within this label's value if there is one.
    starting: bool = False
    domain: tuple[str, str, str] | None = None
    # The answer came from the queue's order, from the gang's past or from an earlier call.
    follows: Literal["", "queue", "gang", "call"] = ""
    # For /preempt: kube-scheduler's victims by node with how many break a budget, the pods that
    # were on their way out, and the victims that their budgets did not show yet.
    candidates: dict[str, tuple[list[str], int]] = field(default_factory=dict)
    leaving: list[str] = field(default_factory=list)
    unrecorded: list[str] = field(default_factory=list)
    # For a plan: each pod's node, the members that kube-scheduler had brought, and the nodes that
    # it had turned down.
    places: dict[str, str] = field(default_factory=dict)
    attempted: list[str] = field(default_factory=list)
    avoided: list[str] = field(default_factory=list)
    type: Literal["call"] = "call"


def names_of(nodes: Nodes) -> list[str]:
    return [each.name for each in nodes]


def answer_of(verdicts: Verdicts) -> Answer:
    nodes, left = verdicts.nodes, ~verdicts.fits
    answer = Answer(names_of(nodes.where(verdicts.fits)))
    for plugin, each in verdicts.found:
        if (mask := each.mask & left).any():
            answer.refused.append(Refused(plugin, each.text, names_of(nodes.where(mask))))
            left &= ~mask
    return answer


def refusing(plugin: str, text: str, nodes: list[str]) -> Answer:
    return Answer(refused=[Refused(plugin, text, nodes)])
