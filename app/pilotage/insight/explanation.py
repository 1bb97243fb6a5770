"""Why a pod goes where it does, or nowhere."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from pilotage.cluster import Ints, NodeInfo
from pilotage.engine.errors import PluginError
from pilotage.engine.status import QueuePlace
from pilotage.engine.what_if import Choice, GangSurvey
from pilotage.framework import Rejection
from pilotage.framework.registry import describe
from pilotage.insight.gangs import gang_json
from pilotage.insight.queues import place_json
from pilotage.model import Json, Pod
from pilotage.model.limits import LONGEST_DETAIL, clipped


class Reason(NamedTuple):
    plugin: str
    text: str
    detail: str


class Wait(NamedTuple):
    what: Literal["members", "turn", "victims"]
    text: str


class ProvenFix(NamedTuple):
    text: str
    nodes: list[str]


def last_said(pod: Pod) -> str:
    """Its scheduler's last refusal. A gated pod's condition is the API server's."""
    return "" if pod.spec.gates else pod.failure


def gates_note(gates: Iterable[str]) -> str:
    return f"it has scheduling gates ({', '.join(gates)}), so no scheduler looks at it"


def detail_of(rejection: Rejection, node: NodeInfo) -> str:
    try:
        detail = str(rejection.detail(node)) if rejection.detail else ""
    except Exception as error:
        detail = f"(the plugin could not say: {describe(error)})"
    return clipped(detail, LONGEST_DETAIL)


@dataclass
class Explanation:
    """Read it inside `Explainer.explaining`: details are worked out only when asked for.

    `notes` say what lies outside the verdict. `error` is set if a plugin failed. `waits_for` is set
    if nothing about the pod or the nodes has to change.
    """

    pod: Pod
    choice: Choice
    fixes: list[ProvenFix] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    error: PluginError | None = None
    place: QueuePlace | None = None
    gang: GangSurvey | None = None
    # What a bound pod's annotation says.
    decision: Json | None = None
    waits_for: Wait | None = None

    @property
    def chosen(self) -> str | None:
        return self.choice.placed.node_name if self.choice.placed else None

    def reasons(self, position: int) -> list[Reason]:
        node = self.choice.verdicts.nodes[position]
        return [
            Reason(plugin, each.text, detail_of(each, node))
            for plugin, each in self.choice.verdicts.found
            if each.mask[position]
        ]

    def closest(self) -> int | None:
        """The position of the rejected node with the least in the way."""
        verdicts = self.choice.verdicts
        if not verdicts.found or verdicts.fits.any():
            return None
        # An obstacle that pods leaving would end counts for a little less.
        weights = (each.mask * (1.01 if each.unresolvable else 1) for _, each in verdicts.found)
        # Among equals, the one that lacks the smallest part of what the pod asks for.
        asked = [(name, amount) for name, amount in self.pod.requests.items() if amount]
        lacking = (np.maximum(1 - verdicts.nodes.free(name) / n, 0) for name, n in asked)
        short = sum(lacking)
        return int(np.argmin(sum(weights) + short / (1 + short) / 200))

    def node_as_json(self, position: int) -> Json:
        entry: Json = {"reasons": [reason._asdict() for reason in self.reasons(position)]}
        if (scores := self.choice.scores) and self.choice.verdicts.fits[position]:
            _, total, by_plugin = scores.at(self._positions_in_scores.item(position))
            entry |= {"scores": by_plugin, "total": total}
        return entry

    @cached_property
    def _positions_in_scores(self) -> Ints:
        return np.cumsum(self.choice.verdicts.fits) - 1

    def as_json(self, *, nodes: bool = True) -> Json:
        verdicts = self.choice.verdicts
        listed = enumerate(verdicts.nodes if nodes else ())
        closest = None if self.fixes or self.waits_for else self.closest()
        return {
            "pod": self.pod.key,
            **({"decision": self.decision} if self.decision else {}),
            "chosen": self.chosen,
            "message": str(self.error or verdicts.message()),
            "nodes": {node.name: self.node_as_json(position) for position, node in listed},
            "fixes": [fix._asdict() for fix in self.fixes],
            "closest": None if closest is None else verdicts.nodes[closest].name,
            "notes": self.notes,
            **({"gang": gang_json(self.gang)} if self.gang else {}),
        } | ({"queue": place_json(self.place)} if self.place else {})
