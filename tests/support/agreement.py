"""Comparing an explanation with what the real kube-scheduler decided."""

import re
from collections import Counter
from itertools import takewhile

# The recording extender rejects every node that it is offered, with this reason.
FEASIBLE = "feasible"


def scheduler_reasons(message, node_count):
    summary = message.partition("nodes are available: ")[2].partition(". preemption:")[0]
    # DynamicResources adds a sentence of its own when it has nothing to deallocate.
    summary = re.sub(
        r"\. (no new claims.*|still not schedulable.*|not found,?)$", "", summary
    ).removesuffix(".")
    if not re.match(r"\d+ ", summary):
        return Counter({summary: node_count})  # The pod was rejected before any node was looked at.
    parts = (part.split(" ", 1) for part in re.split(r", (?=\d+ )", summary))
    return Counter({text: int(count) for count, text in parts})


def our_reasons(explanation):
    """Each node counts under the reasons of the first plugin that rejects it."""
    counts = Counter()
    for verdict in explanation["nodes"].values():
        reasons = verdict["reasons"]
        first = takewhile(
            lambda each, reasons=reasons: each["plugin"] == reasons[0]["plugin"], reasons
        )
        counts.update([each["text"] for each in first] or [FEASIBLE])
    return counts


def differences(case, explanation):
    """What differs, as (what, kube-scheduler's, ours)."""
    nodes = explanation["nodes"]
    fitting = {name: each for name, each in nodes.items() if not each["reasons"]}
    compared = [
        ("feasible", sorted(case["feasible"]), sorted(fitting)),
        ("reasons", scheduler_reasons(case["message"], len(nodes)), our_reasons(explanation)),
    ]
    if case["scores"] is not None:
        ours = {}
        for name, each in fitting.items():
            for plugin, score in each["scores"].items():
                ours.setdefault(plugin, {})[name] = score
        # These two score every node 0 in kube-scheduler's default configuration.
        theirs = {
            plugin: scores
            for plugin, scores in case["scores"].items()
            if plugin not in ("VolumeBinding", "DynamicResources") or any(scores.values())
        }
        compared += [(name, theirs.get(name), ours.get(name)) for name in sorted({*theirs, *ours})]
    return [each for each in compared if each[1] != each[2]]
