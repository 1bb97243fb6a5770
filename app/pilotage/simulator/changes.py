"""What-ifs about nodes: draining some, and adding more."""

import itertools
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace

from pilotage.cluster import Cluster
from pilotage.model import HOSTNAME, NODE, POD, BadInput, Json, Pod, Taint
from pilotage.model.errors import did_you_mean, quoted
from pilotage.model.frozen import EMPTY, FrozenMap
from pilotage.model.storage import CSI_NODE, VOLUME_CLAIM
from pilotage.model.workloads import BUDGET
from pilotage.simulator.volumes import bind_immediate

MAX_NEW_NODES = 10_000
_CORDON = Taint("node.kubernetes.io/unschedulable", "", "NoSchedule")
# What a Binding added. A controller's template does not have it.
_BOUND_ANNOTATIONS = ("hami.io/vgpu-", "hami.io/bind-")


@dataclass
class Drain:
    """`covered` gives, for each disruption budget, the pods of its that have to leave."""

    nodes: list[str]
    evicted: list[Pod] = field(default_factory=list)
    lost: list[str] = field(default_factory=list)
    staying: list[str] = field(default_factory=list)
    covered: dict[str, list[str]] = field(default_factory=dict)
    allowed: dict[str, int] = field(default_factory=dict)

    def as_json(self, placed: Collection[str]) -> Json:
        """A budget lets more pods go as replacements start, so it blocks only if they do not."""
        budgets = [
            {
                "name": key,
                "allowed": self.allowed[key],
                "pods": pods,
                "blocks": sum(pod not in placed for pod in pods) >= self.allowed[key],
            }
            for key, pods in sorted(self.covered.items())
            if len(pods) > self.allowed[key]
        ]
        return {
            "nodes": self.nodes,
            "evicted": [pod.key for pod in self.evicted],
            "lost": self.lost,
            "staying": self.staying,
            "budgets": budgets,
        }


def select_nodes(cluster: Cluster, wishes: Iterable[str]) -> list[str]:
    """A wish is a node's name, or `LABEL=VALUE`."""
    names: set[str] = set()
    for wish in wishes:
        key, by_label, value = (part.strip() for part in wish.partition("="))
        if not by_label:
            names.add(_known(cluster, key, "--drain"))
            continue
        values = {name: node.labels.get(key) for name, node in cluster.nodes.items()}
        if value not in values.values():
            labels = {f"{k}={v}" for node in cluster.nodes.values() for k, v in node.labels.items()}
            same_key = set(filter(None, values.values()))
            hint = did_you_mean(value, same_key) if same_key else did_you_mean(wish, labels)
            raise BadInput(f"no node to drain has the label {quoted(wish)}.{hint}")
        names.update(name for name, each in values.items() if each == value)
    return sorted(names)


def drain(cluster: Cluster, names: list[str], now: float) -> Drain:
    """Cordon and empty the nodes. `evicted` are the pods as their controllers make them again."""
    done = Drain(names)
    for name in names:
        node = cluster.nodes[name].node
        taints = tuple(dict.fromkeys((*node.taints, _CORDON)))
        cluster.put(NODE, replace(node, unschedulable=True, taints=taints))
        for pod in sorted(cluster.nodes[name].pods, key=lambda each: each.key):
            if _belongs_to_node(pod):
                done.staying.append(pod.key)
                continue
            for budget in cluster.budgets(pod):
                done.covered.setdefault(budget.key, []).append(pod.key)
                done.allowed[budget.key] = budget.allowed
            cluster.delete(POD, pod.key)
            if pod.owner and not pod.terminating:
                done.evicted.append(_made_again(cluster, pod, now))
            elif not pod.terminating:
                done.lost.append(pod.key)
    for key, pods in done.covered.items():
        budget = cluster.objects(BUDGET)[key]
        cluster.put(BUDGET, replace(budget, allowed=max(budget.allowed - len(pods), 0)))
    return done


def add_nodes(cluster: Cluster, wish: str) -> list[str]:
    """For `NODE` or `NODE=COUNT`: healthy copies of the node, with its DaemonSets' pods."""
    like, counted, count = (part.strip() for part in wish.partition("="))
    if counted and not (count.isdecimal() and len(count) < 9 and int(count) <= MAX_NEW_NODES):
        problem = f"the count must be from 0 to {MAX_NEW_NODES:,}, not {quoted(count)}"
        raise BadInput(f"--add-node {like}: {problem}")
    model = cluster.nodes[_known(cluster, like, "--add-node")]
    taints = tuple(each for each in model.taints if not each.key.startswith("node.kubernetes.io/"))
    daemons = [pod for pod in model.pods if _belongs_to_node(pod) and not pod.terminating]
    unused = (n for i in itertools.count() if (n := f"{model.name}-new-{i}") not in cluster.nodes)
    names = list(itertools.islice(unused, int(count) if counted else 1))
    for name in names:
        labels = {k: name if v == model.name else v for k, v in model.labels.items()}
        fresh = replace(model.node, taints=taints, unschedulable=False, images=EMPTY)
        labelled = replace(fresh, labels=FrozenMap({**labels, HOSTNAME: name}))
        cluster.put(NODE, replace(labelled, key=name, name=name, uid=name))
        if limits := cluster.objects(CSI_NODE).get(model.name):
            cluster.put(CSI_NODE, replace(limits, key=name, name=name, uid=name))
        for pod in daemons:
            key = f"{pod.key}-{name}"
            cluster.put(POD, replace(pod.on(name), key=key, name=f"{pod.name}-{name}", uid=key))
    return names


def _known(cluster: Cluster, name: str, flag: str) -> str:
    prefix, _, bare = name.rpartition("/")
    if prefix in ("", "node", "nodes") and bare in cluster.nodes:
        return bare
    raise BadInput(f"{flag}: there is no node {quoted(name)}.{did_you_mean(name, cluster.nodes)}")


def _belongs_to_node(pod: Pod) -> bool:
    mirror = "kubernetes.io/config.mirror" in pod.annotations
    return mirror or bool(pod.owner and pod.owner.kind in ("DaemonSet", "Node"))


def _made_again(cluster: Cluster, pod: Pod, now: float) -> Pod:
    for use in pod.claims:
        claim = cluster.objects(VOLUME_CLAIM).get(f"{pod.namespace}/{use.name}")
        if claim and use.ephemeral:
            claim = replace(claim, annotations=EMPTY, volume_name="", phase="Pending")
            cluster.put(VOLUME_CLAIM, claim)
            bind_immediate(cluster, claim)
    kept = {k: v for k, v in pod.annotations.items() if not k.startswith(_BOUND_ANNOTATIONS)}
    return replace(
        pod,
        annotations=FrozenMap(kept),
        node_name="",
        nominated_node="",
        phase="Pending",
        created=now,
        scheduled=None,
        started=None,
    )
