"""Shadow mode: pass everything through, and compare kube-scheduler's choices with our own.

A pod is judged when the watch shows it bound, not when it is offered. By then the pods that
kube-scheduler placed just before it are in the cache, and its /filter has waited for no plugin.
"""

# ruff: noqa: ARG002 - the verbs keep their signatures

from collections import Counter, OrderedDict
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pilotage.cluster import Ints, NodeInfo
from pilotage.engine.engine import Engine, Filtered, HangUp, Offered, Victims
from pilotage.engine.errors import AttemptError
from pilotage.engine.history import BEST_KEPT, Decision
from pilotage.engine.placement.evaluator import Choice
from pilotage.engine.runtime.results import Verdicts
from pilotage.model import POD, Kind, Node, Pod

MAX_OFFERS = 5000


def all_kept(names: Offered) -> Filtered:
    return Filtered(np.arange(len(names)), [])


def no_points(names: Offered) -> Ints:
    return np.zeros(len(names), np.int64)


class ShadowEngine(Engine):
    """`compared` counts pods by outcome, and by the plugin that disagreed."""

    holds_room = False

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.compared: Counter[tuple[str, str]] = Counter()
        # By UID: the pod as it was offered, and a bit for each row that was offered with it.
        self._offers: OrderedDict[str, tuple[Pod, NDArray[np.uint8]]] = OrderedDict()
        self.cluster.observers.append(self._observe)

    def filter(self, pod: Pod, names: Offered, uncached: Collection[Node] = ()) -> Filtered:
        with self._deciding("filter", pod.key) as decision:
            decision.outcome = "passed"
            decision.offered = decision.feasible = len(names)
            nodes = self._offered(names)[0]
            if self._witness:
                self._witness.filtered(pod, Choice(Verdicts(nodes)))
            self._offers[pod.uid] = (
                self.cluster.resolved(pod),
                np.packbits(np.bincount(nodes.rows) > 0),
            )
            self._offers.move_to_end(pod.uid)
            if len(self._offers) > MAX_OFFERS:
                self._offers.popitem(last=False)
            return all_kept(names)

    def prioritize(self, pod: Pod, names: Offered, uncached: Collection[Node] = ()) -> Ints:
        if self._witness:
            nodes = self._offered(names)[0]
            self._witness.scored(pod, nodes, no_points(nodes))
        return no_points(names)

    def preempt(self, pod: Pod, candidates: Mapping[str, Victims]) -> dict[str, Victims]:
        return dict(candidates)

    async def bind(self, key: str, uid: str, node_name: str, hang_up: HangUp | None = None) -> None:
        with self._deciding("bind", key):
            raise AttemptError("Pilotage binds nothing in shadow mode: remove the bindVerb")

    def _observe(self, kind: Kind[Any], old: Any, new: Any) -> None:
        if kind is not POD or (new and new.pending):
            return
        offer = self._offers.pop((new or old).uid, None)
        if offer and new and (actual := self.cluster.nodes.get(new.node_name)):
            pod, bits = offer
            # A plugin's failure is recorded as the outcome, and must not reach the watch.
            with suppress(AttemptError), self._deciding("shadow", pod.key) as decision:
                plugin = self._compare(decision, pod, np.flatnonzero(np.unpackbits(bits)), actual)
                self.compared[decision.outcome, plugin] += 1

    def _compare(self, decision: Decision, pod: Pod, offered: Ints, actual: NodeInfo) -> str:
        """Fill in the decision, and name the plugin that disagrees."""
        decision.actual, nodes = actual.name, self.cluster.all_nodes()
        nodes = nodes.where(np.isin(nodes.rows, offered) | (nodes.rows == actual.row))
        choice = self._parts.evaluator.choose(pod, nodes)
        verdicts, scores, here = choice.verdicts, choice.scores, nodes.rows == actual.row
        decision.offered, decision.feasible = len(nodes), int(np.count_nonzero(verdicts.fits))
        decision.objections = self._parts.auditor.objections(pod, actual.name, scores)
        if scores:
            decision.best = scores.best(BEST_KEPT)
            decision.node = decision.best[0].node
        for plugin, rejection in verdicts.found:
            if (rejection.mask & here).any():
                decision.outcome, decision.why = "refused", f"{plugin}: {rejection.text}"
                return plugin
        assert scores
        taken = int(here[verdicts.fits].argmax())
        ours, theirs = decision.best[0], scores.at(taken)
        if theirs.total >= ours.total:
            decision.outcome, decision.node = "agreed", actual.name
            decision.best = scores.best(BEST_KEPT, first=taken)
            return ""
        plugin = max(ours.scores, key=lambda name: ours.scores[name] - theirs.scores[name])
        decision.outcome = "differed"
        decision.why = (
            f"{plugin} gives {ours.node} {ours.scores[plugin]:g} "
            f"and {theirs.node} {theirs.scores[plugin]:g}"
        )
        return plugin
