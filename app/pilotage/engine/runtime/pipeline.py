"""One profile's plugins, run in order."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from pilotage.cluster import Cluster, Floats, NodeInfo, Nodes
from pilotage.engine.runtime.adapters import adapted
from pilotage.engine.runtime.cached import CachedFilter, CachedScore, CachedState, Freshness
from pilotage.engine.runtime.hooks import Hook, check_size
from pilotage.engine.runtime.results import Scores, Verdicts
from pilotage.engine.runtime.shape_cache import ShapeCache
from pilotage.framework import SKIP, Plugin, Reject, Rejection
from pilotage.framework.plugin import Host
from pilotage.framework.points import AUDITED_HOOKS, POINTS, hooks_of
from pilotage.framework.profile import Enabled, Profile
from pilotage.framework.registry import describe
from pilotage.model import BadInput, Pod

_POINT_OF = {hook: point for point, hooks in POINTS.items() for hook in hooks}
# Preemption tries one node after another, each just changed, and a cache would only be in its way.
FEWEST_NODES_CACHED = 2

_Run = Hook | CachedFilter | CachedScore


@dataclass(frozen=True, slots=True)
class _Step:
    """A plugin's filter or score, with the hook that prepares it."""

    plugin: str
    prepare: Callable[..., Any] | None
    run: _Run | None
    weight: int


class Pipeline:
    def __init__(self, profile: Profile, host: Host, cluster: Cluster) -> None:
        self.profile, self._cluster = profile, cluster
        self._cached_filters = ShapeCache(cluster, lambda: self._cached(self._filters))
        self._cached_scorers = ShapeCache(cluster, lambda: self._cached(self._scorers))
        self._tell_engine, host = host.changed, replace(host, changed=self.forget_answers)
        self.plugins = {name: _create(each, host) for name, each in profile.plugins.items()}
        self.counted = host.counted
        self.counted.update(name for plugin in self.plugins.values() for name in plugin.resources)
        self.all_hooks = {
            (name, hook): Hook(profile.plugins[name], hook, adapted(plugin, hook))
            for name, plugin in self.plugins.items()
            for hook in hooks_of(type(plugin))
            if getattr(plugin, hook) is not None
            if hook in AUDITED_HOOKS or not profile.plugins[name].audited
        }
        self.hooks = cache(self._hooks)
        filtering = [*profile.points["filter"], *profile.points["preFilter"]]
        # Those that only prepare come first, as they do in kube-scheduler.
        filtering.sort(key=lambda name: name in profile.points["filter"])
        self._filters = [self._step(name, "filter") for name in dict.fromkeys(filtering)]
        self.filtering = {step.plugin: step for step in self._filters}
        self._rechecks = [
            step
            for step in self._filters
            if self.plugins[step.plugin].recheck or self.plugins[step.plugin].resources
        ]
        self.rechecks_only_the_node = not self.hooks("assign") and all(
            self.plugins[step.plugin].recheck == "node" for step in self._rechecks
        )
        self._scorers = [self._step(name, "score") for name in profile.points["score"]]
        self._feed_indexes(cluster)

    def filter(
        self, pod: Pod, nodes: Nodes, *, exhaustive: bool = False, recheck: bool = False
    ) -> Verdicts:
        """`exhaustive` finds every reason on every node, and is the only way to their `detail`."""
        check_size(pod)
        verdicts, prepared = Verdicts(nodes), []
        steps = self._rechecks if recheck else self._filters
        if not (exhaustive or recheck) and len(nodes) >= FEWEST_NODES_CACHED:
            steps = self._cached_filters.get(pod) or steps
        for step in steps:
            state = step.prepare(pod) if step.prepare else None
            if isinstance(state, Reject):
                if not any(state.text == each.text for _, each in verdicts.found):
                    verdicts.reject_all(step.plugin, state)
                if not exhaustive:
                    return verdicts
            elif state is not SKIP and step.run:
                prepared.append((step.run, state))
        for run, state in prepared if nodes else ():
            if run.name == "filter" and verdicts.found and not exhaustive:
                _filter_the_rest(run, pod, state, verdicts)
            elif (rejections := run(pod, nodes, state)) is not SKIP:
                for rejection in rejections:
                    verdicts.add(run.plugin, rejection)
        return verdicts

    def filter_with(self, plugin: str, pod: Pod, nodes: Nodes) -> Sequence[Rejection]:
        """One of the plugins that are `filtering`, asked afresh."""
        step = self.filtering[plugin]
        state = step.prepare(pod) if step.prepare else None
        if isinstance(state, Reject):
            return [Rejection(np.ones(len(nodes), np.bool_), state.text)]
        found = SKIP if state is SKIP or not step.run else step.run(pod, nodes, state)
        return () if found is SKIP else found

    def score(self, pod: Pod, nodes: Nodes) -> Scores:
        check_size(pod)
        by_plugin: dict[str, Floats] = {}
        total = np.zeros(len(nodes))
        for step in (self._cached_scorers.get(pod) or self._scorers) if nodes else ():
            state = step.prepare(pod, nodes) if step.prepare else None
            if (
                state is not SKIP
                and step.run
                and (scores := step.run(pod, nodes, state)) is not SKIP
            ):
                weighted = by_plugin[step.plugin] = (
                    scores if step.weight == 1 else scores * step.weight
                )
                total += weighted
        return Scores(nodes, by_plugin, total)

    def assign(self, pod: Pod, node: NodeInfo) -> Pod:
        """The pod as it would be on this node, with the annotations that plugins give it there."""
        annotations: dict[str, str] = {}
        for hook in self.hooks("assign"):
            if (added := hook(pod, node)) is not SKIP and added:
                annotations.update(added)
        if pod.spec.claimed:
            pod = self._cluster.devices.as_placed(pod, node)
        return pod.on(node.name, annotations)

    def decides(self, pod: Pod) -> bool:
        """Whether a plugin needs this pod's place to count before its bind arrives."""
        if not self.counted.isdisjoint(pod.requests):
            return True
        return any((answer := hook(pod)) is not SKIP and answer for hook in self.hooks("decides"))

    def forget_answers(self) -> None:
        """A plugin has new outside data."""
        self._cached_filters.clear()
        self._cached_scorers.clear()
        self._tell_engine()

    def _hooks(self, hook: str) -> list[Hook]:
        """Each plugin's method of this name, where it is enabled, in order."""
        names = self.profile.points[_POINT_OF[hook]] if hook in _POINT_OF else self.plugins
        return [self.all_hooks[name, hook] for name in names if (name, hook) in self.all_hooks]

    def _step(self, name: str, point: str) -> _Step:
        def hook(method: str) -> Hook | None:
            return self.all_hooks.get((name, method))

        run = (
            (hook(f"{point}_nodes") or hook(point)) if name in self.profile.points[point] else None
        )
        return _Step(name, hook(f"pre_{point}"), run, self.profile.plugins[name].weight)

    def _cached(self, steps: list[_Step]) -> list[_Step]:
        """The steps for one shape of pod: with a cache around each plugin that allows one."""
        return [self._cached_step(step) for step in steps]

    def _cached_step(self, step: _Step) -> _Step:
        cluster, prepare, run = self._cluster, step.prepare, step.run
        match self.plugins[step.plugin].reads_only:
            case "node object":
                generations = cluster.node_generations
            case "node and pods":
                generations = cluster.generations
            case _:
                return step
        if prepare:
            skips = self.profile.plugins[step.plugin].skip_on_error
            prepare = CachedState(prepare, skips_on_error=skips)
        if isinstance(run, Hook):
            freshness = Freshness(cluster, generations, per_node=run.name in ("filter", "score"))
            cached = CachedFilter if _POINT_OF[run.name] == "filter" else CachedScore
            run = cached(run, cluster, freshness)
        return _Step(step.plugin, prepare, run, step.weight)

    def _feed_indexes(self, cluster: Cluster) -> None:
        hooks = {1: self.hooks("add_pod"), -1: self.hooks("remove_pod")}

        def count(pod: Pod, node: NodeInfo, sign: int) -> None:
            for hook in hooks[sign]:
                hook.quietly(pod, node)

        if any(hooks.values()):
            cluster.add_counter(count)


def _filter_the_rest(run: _Run, pod: Pod, state: Any, verdicts: Verdicts) -> None:
    """Spare a plugin that takes one node at a time the nodes that are rejected already."""
    positions = np.flatnonzero(verdicts.fits)
    rejections = run(pod, verdicts.nodes.at(positions), state)
    for rejection in () if rejections is SKIP else rejections:
        rejected, rejection.mask = positions[rejection.mask], np.zeros_like(verdicts.fits)
        rejection.mask[rejected] = True
        verdicts.add(run.plugin, rejection)


def _create(enabled: Enabled, host: Host) -> Plugin:
    try:
        return enabled.plugin.create(enabled.args, host)
    except (Exception, SystemExit) as error:
        raise BadInput(f"plugin {enabled.name} cannot start: {describe(error)}") from None
