"""Judging running pods of one shape on their own nodes, each as if it were not there yet.

Taking a pod off its node is most of the cost, so that is done only where it could
change a filter's answer.
"""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from pilotage.cluster import Cluster, NodeInfo
from pilotage.engine.errors import PluginError
from pilotage.framework import Plugin, Rejection, upstream
from pilotage.insight.audit.filters import Filters
from pilotage.model import Pod
from pilotage.model.limits import clipped


class Answer(NamedTuple):
    """A plugin's reasons against a pod's node, or how it `failed`."""

    plugin: str
    text: str
    failed: bool = False


@dataclass
class _FirstLook:
    """What filters said with all pods in place.

    By node, the answers that are `final`, and the plugins whose rejection is `in_doubt`, as it may
    be the pod's own doing. Nothing can be learnt this way of the `unasked`.
    """

    final: dict[str, list[Answer]] = field(default_factory=dict)
    in_doubt: dict[str, list[str]] = field(default_factory=dict)
    unasked: list[str] = field(default_factory=list)


def judge(cluster: Cluster, filters: Filters, replicas: list[Pod]) -> Iterator[tuple[Pod, Answer]]:
    look = _first_look(cluster, filters, replicas)
    shared: dict[Hashable, Answer | None] = {}
    for pod in replicas if look.final or look.in_doubt or look.unasked else ():
        node = cluster.nodes[pod.node_name]
        answers: list[Answer | None] = [*look.final.get(node.name, ())]
        keys = {name: _alike(name, pod, node, answers) for name in look.in_doubt.get(node.name, ())}
        unknown = [name for name, key in keys.items() if key not in shared]
        if unknown or look.unasked:
            with cluster.without(pod) as pending:
                only = cluster.only(node)
                for name in unknown:
                    shared[keys[name]] = _answer(name, filters.ask(name, pending, only))
                answers += (_answer(n, filters.ask(n, pending, only)) for n in look.unasked)
        for answer in (*answers, *map(shared.get, keys.values())):
            if answer:
                yield pod, answer


def _first_look(cluster: Cluster, filters: Filters, replicas: list[Pod]) -> _FirstLook:
    look, sample = _FirstLook(), replicas[0].unbound()
    names = list(dict.fromkeys([pod.node_name for pod in replicas]))
    nodes = cluster.at(cluster.rows_of(names))
    for name in filters.names:
        plugin = filters.pipeline.plugins[name]
        ignores_pods = plugin.reads_only == "node object"
        if not (ignores_pods or _is_monotonic(plugin, sample)):
            look.unasked.append(name)
        elif isinstance(found := filters.ask(name, sample, nodes), PluginError):
            look.unasked.append(name)  # It may fail for only some of the nodes.
        elif found:
            for at in np.flatnonzero(np.logical_or.reduce([each.mask for each in found])).tolist():
                if ignores_pods:
                    look.final.setdefault(names[at], []).append(Answer(name, _text(found, at)))
                else:
                    look.in_doubt.setdefault(names[at], []).append(name)
    return look


def _is_monotonic(plugin: Plugin, pod: Pod) -> bool:
    if plugin.name == upstream.POD_AFFINITY:
        return not pod.spec.pod_affinity.near  # A pod may be its own only companion.
    return plugin.monotonic or plugin.name in upstream.DEFAULT_PROFILE


def _alike(plugin: str, pod: Pod, node: NodeInfo, others: Sequence[object]) -> Hashable:
    """Equal for the replicas that get one answer from a monotonic filter.

    Spread goes by domains, unless `others` reject the node, whose pods then may not count.
    """
    if plugin == upstream.SPREAD and pod.spec.spread and not others:
        return plugin, *(node.labels.get(each.topology_key) for each in pod.spec.spread)
    return plugin, node


def _answer(plugin: str, found: Sequence[Rejection] | PluginError) -> Answer | None:
    if isinstance(found, PluginError):
        return Answer(plugin, str(found), failed=True)
    return Answer(plugin, _text(found, 0)) if found else None


def _text(found: Sequence[Rejection], at: int) -> str:
    if len(found) == 1:
        return clipped(found[0].text)
    return clipped(", ".join(dict.fromkeys(each.text for each in found if each.mask[at])))
