"""Which running pods are judged, and what each answer means for the policy."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from pilotage.engine.engine import Engine
from pilotage.engine.placement.shapes import shape_of
from pilotage.engine.runtime.hooks import TooLargeError
from pilotage.framework import some_of, upstream
from pilotage.framework.policy import Policy
from pilotage.framework.profile import Profile, as_if_enforced
from pilotage.insight.audit.elsewhere import Elsewhere
from pilotage.insight.audit.filters import Filters
from pilotage.insight.audit.replicas import Answer, judge
from pilotage.insight.diagnosis.entries import counted
from pilotage.insight.diagnosis.workloads import workload_name
from pilotage.model import ZONE, Json, Pod
from pilotage.model.limits import excess

# Past this many refused pods times nodes, replicas that were refused alike share one `elsewhere`.
MAX_EXACT = 1_000_000
SHARED = "one replica stood for the others in whether they could go elsewhere"
# These may refuse a pod too, and cannot be asked about one that runs.
NOT_ASKED = ("admit", "reserve", "permit", "pre_bind")
MIRROR = "kubernetes.io/config.mirror"


class Verdict(NamedTuple):
    """`elsewhere` is worked out only for a pod that is refused."""

    pod: Pod
    plugin: str
    text: str
    audited: bool = False
    elsewhere: bool | None = None

    @property
    def workload(self) -> str:
        return workload_name(self.pod)

    def as_json(self) -> Json:
        pod, plugin, text, audited, elsewhere = self
        entry: Json = {"pod": pod.key, "node": pod.node_name, "plugin": plugin, "text": text}
        if elsewhere is not None:
            entry["elsewhere"], entry["audited"] = elsewhere, audited
        entry["workload"] = self.workload
        return entry


@dataclass
class Report:
    """A pod has a verdict for each plugin that rejects its node.

    `refused` are by the policy's own rules, and `failed` by those that gave no answer. `drifted`
    are by kube-scheduler's rules, and `busy` by rules that measure real use, the pod's included.
    """

    policy: str
    judged: int = 0
    refused: list[Verdict] = field(default_factory=list)
    failed: list[Verdict] = field(default_factory=list)
    drifted: list[Verdict] = field(default_factory=list)
    busy: list[Verdict] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def passes(self) -> bool:
        return not (self.refused or self.failed)

    @property
    def lists(self) -> dict[str, list[Verdict]]:
        return {name: getattr(self, name) for name in ("refused", "failed", "drifted", "busy")}

    def as_json(self) -> Json:
        lists = {name: [each.as_json() for each in found] for name, found in self.lists.items()}
        return {"policy": self.policy, "judged": self.judged, **lists, "notes": self.notes}


def audit(
    engine: Engine, policy: Policy, advance: Callable[[int], None] = lambda _: None
) -> Report:
    """The engine runs `enforcing_all(policy)`, and holds no room for pending pods."""
    report = Report(policy.id)
    shapes = _running(engine, report)
    for profile in policy.profiles:
        own = [each for each in shapes if each[0].spec.scheduler_name == profile.name]
        _audit_profile(engine, policy, profile, own, report, advance)
    for verdicts in report.lists.values():
        verdicts.sort(key=lambda each: (each.plugin, each.pod.key))
    return report


def _running(engine: Engine, report: Report) -> list[list[Pod]]:
    """By shape. Pods that have finished or are leaving are not running."""
    shapes: dict[Hashable, list[Pod]] = defaultdict(list)
    nodeless, static, foreign = 0, 0, Counter[str]()
    for pod in engine.cluster.placed.values():
        if pod.terminating:
            continue
        if MIRROR in pod.annotations or (pod.owner and pod.owner.kind == "Node"):
            static += 1
        elif pod.spec.scheduler_name not in engine.profiles.pipelines:
            foreign[pod.spec.scheduler_name] += 1
        elif pod.node_name not in engine.cluster.nodes:
            nodeless += 1
        else:
            shapes[shape_of(pod)].append(pod)
    left_out = {
        f"of {some_of(sorted(foreign))}, for which this policy has no profile": foreign.total(),
        "that a kubelet runs by itself": static,
        "whose Node is missing": nodeless,
    }
    report.notes += (f"left out: {counted(n, 'pod')} {why}" for why, n in left_out.items() if n)
    report.judged = sum(map(len, shapes.values()))
    return list(shapes.values())


def _audit_profile(
    engine: Engine,
    policy: Policy,
    profile: Profile,
    shapes: list[list[Pod]],
    report: Report,
    advance: Callable[[int], None],
) -> None:
    filters = Filters(engine.profiles.pipelines[profile.name])
    whole = as_if_enforced(profile.source, policy.registry, profile.name)
    skipped = {name for name, each in whole.plugins.items() if each.skip_on_error}
    measuring = {hook.plugin for hook in filters.pipeline.hooks("node_usage")}
    later = (hook.plugin for name in NOT_ASKED for hook in filters.pipeline.hooks(name))
    if unjudged := sorted({*later} - filters.names.keys()):
        report.notes.append(
            f"not judged in {profile.name}, for lack of a filter: {some_of(unjudged)}"
        )
    unanswered: Counter[str] = Counter()
    refused: dict[str, tuple[Pod, list[Answer]]] = {}
    for replicas in shapes:
        for pod, answer in _answers(engine, filters, replicas):
            plugin, text, failed = answer
            if failed and plugin in skipped:
                unanswered[plugin] += 1
            elif failed:
                report.failed.append(Verdict(pod, plugin, text))
            elif plugin in upstream.DEFAULT_PROFILE and not _by_argument(pod, answer):
                report.drifted.append(Verdict(pod, plugin, text))
            elif plugin in measuring:
                report.busy.append(Verdict(pod, plugin, text))
            else:
                refused.setdefault(pod.uid, (pod, []))[1].append(answer)
        advance(len(replicas))
    report.notes += (
        f"{plugin} failed for {counted(count, 'pod')}, and `onError: skip` lets them pass"
        for plugin, count in unanswered.items()
    )

    elsewhere = Elsewhere(engine, filters, skipped)
    exact = len(refused) * len(engine.cluster.nodes) <= MAX_EXACT
    known: dict[Hashable, bool] = {}
    for pod, answers in refused.values():
        if (key := pod.uid if exact else (_siblings(engine, pod), *answers)) not in known:
            known[key] = elsewhere.takes(pod)
        for plugin, text, _ in answers:
            report.refused.append(Verdict(pod, plugin, text, plugin in profile.audited, known[key]))
    if len(known) < len(refused) and SHARED not in report.notes:
        report.notes.append(SHARED)


def _by_argument(pod: Pod, answer: Answer) -> bool:
    """Whether one of kube-scheduler's plugins refuses for a rule that the policy gave it."""
    by_default_constraints = answer.plugin == upstream.SPREAD and not pod.spec.spread
    return by_default_constraints or answer.text == upstream.ADDED_AFFINITY_UNMET


def _siblings(engine: Engine, pod: Pod) -> Hashable:
    """Wider than a shape, of which each pod of a StatefulSet or with a GPU share has its own."""
    if not pod.owner:
        return shape_of(pod)
    volumes_zone = engine.cluster.nodes[pod.node_name].labels.get(ZONE) if pod.claims else None
    return pod.namespace, pod.owner, id(pod.spec), volumes_zone


def _answers(engine: Engine, filters: Filters, replicas: list[Pod]) -> Iterator[tuple[Pod, Answer]]:
    if problem := excess(replicas[0]):
        errors = ((pod, TooLargeError(pod, problem)) for pod in replicas)
        return ((pod, Answer(error.plugin, str(error), failed=True)) for pod, error in errors)
    return judge(engine.cluster, filters, replicas)
