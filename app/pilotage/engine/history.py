"""The record of decisions, which the log, the metrics and the dashboard all read."""

from collections import Counter, deque
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from typing import Literal

import structlog

from pilotage.engine.runtime.results import Ranked

KEPT = 200
BEST_KEPT = 3
OBJECTED_KEPT = 20


@dataclass(frozen=True, slots=True)
class Objection:
    """An audited plugin would have `refused` the pod's node, or its score would have `differed`.

    `instead` is where the pod would have gone. It is empty if no offered node would have been
    left, and `None` if that is not known.
    """

    plugin: str
    outcome: Literal["refused", "differed"]
    text: str
    instead: str | None


@dataclass(slots=True)
class Decision:
    """`outcome` is one of a few words, and safe as a metric's label."""

    time: float
    verb: str
    pod: str
    outcome: str = "error"
    node: str = ""
    offered: int = 0
    feasible: int = 0
    reasons: dict[str, int] = field(default_factory=dict)
    best: list[Ranked] = field(default_factory=list)
    victims: list[str] = field(default_factory=list)
    error: str = ""
    # In shadow mode: the node that kube-scheduler took, and why Pilotage would not have.
    actual: str = ""
    why: str = ""
    seconds: float = 0
    # How many nodes each plugin rejected.
    rejected_by: dict[str, int] = field(default_factory=dict)
    objections: list[Objection] = field(default_factory=list)


class History:
    """`totals` counts decisions by verb and outcome, and `actions` what was done to pods.

    `rejections` counts attempts by plugin, and `objections` bound pods by plugin and outcome.
    """

    def __init__(self) -> None:
        self.recent: deque[Decision] = deque(maxlen=KEPT)
        self.totals: Counter[tuple[str, str]] = Counter()
        self.actions: Counter[str] = Counter()
        self.rejections: Counter[str] = Counter()
        self.objections: Counter[tuple[str, str]] = Counter()
        # Apart from `recent`, where a busy server would soon lose them.
        self.recent_objected: deque[Decision] = deque(maxlen=OBJECTED_KEPT)
        self.observers: list[Callable[[Decision], None]] = []
        # Told how many seconds each queued pod had waited, when it is bound.
        self.wait_observers: list[Callable[[float], None]] = []
        self._log = structlog.get_logger().bind()

    def note_start(self, waited: float) -> None:
        for observer in self.wait_observers:
            observer(max(waited, 0))

    def add(self, decision: Decision) -> None:
        self.recent.append(decision)
        self.totals[decision.verb, decision.outcome] += 1
        for plugin in decision.rejected_by:
            self.rejections[plugin] += 1
        for observer in self.observers:
            observer(decision)
        facts = {
            "node": decision.node or (decision.best and decision.best[0].node),
            "offered": decision.offered,
            "feasible": decision.feasible,
            "reasons": decision.reasons,
            "rejected_by": decision.rejected_by,
            "scores": decision.best and decision.best[0].scores,
            "victims": decision.victims,
            "error": decision.error,
            "actual": decision.actual,
            "why": decision.why,
        }
        self._log.info(
            decision.verb,
            pod=decision.pod,
            outcome=decision.outcome,
            **{key: value for key, value in facts.items() if value},
            ms=round(decision.seconds * 1000, 2),
        )
        if decision.objections:
            self._add_objections(decision)

    def _add_objections(self, decision: Decision) -> None:
        self.recent_objected.append(decision)
        for each in decision.objections:
            self.objections[each.plugin, each.outcome] += 1
            node = decision.actual or decision.node
            self._log.info("audit", pod=decision.pod, node=node, **asdict(each))
