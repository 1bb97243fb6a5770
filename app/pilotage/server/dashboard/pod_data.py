"""A pod's explanation, in a size that does not depend on the size of the cluster."""

import numpy as np

from pilotage.cluster import Mask
from pilotage.engine.engine import Engine
from pilotage.framework import Rejection
from pilotage.insight.explainer import Explainer
from pilotage.insight.explanation import Explanation, detail_of, last_said
from pilotage.insight.steps import Steps
from pilotage.model import Json, Object, Pod
from pilotage.model.limits import LONGEST_DETAIL, clipped

BEST_SHOWN = 5
REASONS_SHOWN = 12
NODES_SHOWN = 3
FIXES_SHOWN = 6
LONGEST_VALUE = 1000


def marks_of(subject: Object) -> Json:
    return {
        "labels": subject.labels,
        "annotations": {
            key: value if len(value) <= LONGEST_VALUE else f"{value[:LONGEST_VALUE]}…"
            for key, value in subject.annotations.items()
        },
    }


def scorers_of(engine: Engine) -> list[str]:
    """The score plugins of all profiles. A plugin's place among them gives it its colour."""
    lines = engine.profiles.pipelines.values()
    return list(dict.fromkeys(name for line in lines for name in line.profile.points["score"]))


def unserved_scheduler(engine: Engine, pod: Pod) -> str:
    """The pod's scheduler, if it is neither Pilotage's nor the one that every cluster has."""
    name = pod.spec.scheduler_name
    return "" if engine.profiles.serves(pod) or name == "default-scheduler" else name


def pod_in_full(engine: Engine, key: str) -> Steps[Json | None]:
    if (pod := engine.cluster.pods.get(key)) is None:
        return None
    explanation = yield from Explainer(engine, brief=True).in_steps(pod)
    with engine.what_if.trial(pod):
        verdicts = explanation.choice.verdicts
        return {
            "pod": pod.key,
            **marks_of(pod),
            "node": pod.node_name,
            "phase": pod.phase,
            "finished": pod.finished,
            "terminating": pod.terminating,
            "gates": pod.spec.foreign_gates if engine.status.is_queued(pod) else pod.spec.gates,
            "unserved": unserved_scheduler(engine, pod),
            "scorers": scorers_of(engine),
            "requests": pod.requests,
            "priority": pod.priority,
            "scheduler": pod.spec.scheduler_name,
            "failure": clipped(last_said(pod), LONGEST_DETAIL),
            "waitsFor": explanation.waits_for.text if explanation.waits_for else "",
            "decision": explanation.decision,
            "chosen": explanation.chosen,
            "error": str(explanation.error or ""),
            "nodes": len(verdicts.nodes),
            "fitting": int(np.count_nonzero(verdicts.fits)),
            "notes": explanation.notes,
            "best": [each._asdict() for each in explanation.choice.best(BEST_SHOWN)],
            "reasons": _reasons(explanation),
            "fixes": [
                {"text": text, "count": len(nodes), "nodes": nodes[:NODES_SHOWN]}
                for text, nodes in explanation.fixes[:FIXES_SHOWN]
            ],
        }


def _reasons(explanation: Explanation) -> list[Json]:
    """Each reason with its count of nodes, and those of them where the least else is wrong."""
    verdicts = explanation.choice.verdicts
    alike: dict[tuple[str, str], list[Rejection]] = {}
    for plugin, each in verdicts.found:
        if each.mask.any():
            alike.setdefault((plugin, each.text), []).append(each)
    masks: dict[tuple[str, str], Mask] = {
        key: np.logical_or.reduce([each.mask for each in found]) for key, found in alike.items()
    }
    obstacles = sum(masks.values(), np.zeros(len(verdicts.nodes), np.int64))
    reasons = []
    for key in sorted(masks, key=lambda each: -np.count_nonzero(masks[each]))[:REASONS_SHOWN]:
        positions, examples = np.flatnonzero(masks[key]), []
        for position in positions[np.argsort(obstacles[positions], kind="stable")[:NODES_SHOWN]]:
            node = verdicts.nodes[position]
            rejection = next(each for each in alike[key] if each.mask[position])
            examples.append({"node": node.name, "detail": detail_of(rejection, node)})
        reasons.append(
            {"plugin": key[0], "text": key[1], "count": len(positions), "examples": examples}
        )
    return reasons
